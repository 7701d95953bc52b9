//! Finds code in a stripped binary by what it refers to.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::elf::{Binary, ElfAddr};

/// A longer function is not searched for jumps.
const MAX_PART_BYTES: u64 = 1 << 20;
const MAX_PARTS: usize = 4;

/// How CPython's `_PyJIT_Entry` calls generated code: it clears edi, esi and edx, which cache the top
/// of the stack of values, and calls through r12.
pub const JIT_SHIM_CALL: &[u8] = b"\x31\xff\x31\xf6\x31\xd2\x41\xff\x54\x24";

const LEA: u8 = 0x8d;
const MOV_TO_EDI: u8 = 0xbf;

/// The places in `code`, which lies at `start`, that load the address `target` as a call's first
/// argument. Instructions are not decoded, so any four bytes may match by chance.
pub fn loads_of(code: &[u8], start: ElfAddr, target: ElfAddr) -> impl Iterator<Item = ElfAddr> {
    let address_of = move |index: usize| start.0.wrapping_add(index as u64);
    let loads = move |index: usize| {
        Some(match (code[index], code.get(index + 1..)?) {
            (LEA, [form, rest @ ..]) if form & 0xc7 == 5 => {
                let distance = i32::from_le_bytes(*rest.first_chunk()?);
                address_of(index + 6).wrapping_add_signed(distance.into())
            }
            (MOV_TO_EDI, rest) => u32::from_le_bytes(*rest.first_chunk()?).into(),
            _ => return None,
        })
    };
    memchr::memchr2_iter(LEA, MOV_TO_EDI, code)
        .filter(move |&index| loads(index) == Some(target.0))
        .map(move |index| ElfAddr(address_of(index)))
}

/// The parts of the function that holds `address`, starting with the one that does.
///
/// A compiler moves the code that seldom runs to a part with an FDE of its own. A tail call goes to
/// the start of a function, so a jump to the middle of one stays within the same function.
pub fn function_parts(binary: &Binary, address: ElfAddr) -> Vec<Range<ElfAddr>> {
    let mut parts = Vec::from_iter(binary.fde(address).map(|fde| fde.range()));
    let mut searched = 0;
    while let Some(part) = parts.get(searched).cloned() {
        searched += 1;
        let len_bytes = (part.end.0 - part.start.0).min(MAX_PART_BYTES) as usize;
        let bytes = binary.bytes_at(part.start).unwrap_or_default();
        let bytes = bytes.get(..len_bytes).unwrap_or_default();
        for instruction in Decoder::with_ip(64, bytes, part.start.0, DecoderOptions::NONE) {
            let target = ElfAddr(instruction.near_branch_target());
            if matches!(
                instruction.flow_control(),
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
            ) && parts.len() < MAX_PARTS
                && !parts.iter().any(|known| known.contains(&target))
                && let Some(other) = binary.fde(target).map(|fde| fde.range())
                && other.start != target
                && !is_stub(binary, target)
            {
                parts.push(other);
            }
        }
    }
    parts
}

/// One FDE covers all the stubs of a PLT.
fn is_stub(binary: &Binary, address: ElfAddr) -> bool {
    super::plt::slot_of(binary, address).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_relative_or_absolute_and_never_past_the_end() {
        // lea rdi, [rip + 0xff9]; mov edi, 0x2000; lea rdi, [rax + 0xfed]
        let code = b"\x48\x8d\x3d\xf9\x0f\0\0\xbf\0\x20\0\0\x48\x8d\xb8\xed\x0f\0\0";
        let found = |len| Vec::from_iter(loads_of(&code[..len], ElfAddr(0x1000), ElfAddr(0x2000)));
        for len in 0..=code.len() {
            let whole = usize::from(len >= 7) + usize::from(len >= 12);
            assert_eq!(found(len), [ElfAddr(0x1001), ElfAddr(0x1007)][..whole]);
        }
    }
}
