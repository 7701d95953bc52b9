//! Finds code in a stripped binary by what it refers to.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::jumps::slot_of;
use crate::elf::{Binary, ElfAddr};

/// How CPython's `_PyJIT_Entry` calls generated code: it clears edi, esi and edx, which cache the top
/// of the stack of values, and calls through r12.
pub const JIT_SHIM_CALL: Option<&[u8]> = Some(b"\x31\xff\x31\xf6\x31\xd2\x41\xff\x54\x24");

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

fn decode(code: &[u8], start: ElfAddr) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter()
}

/// For each access to memory in `code`: its address if the code tells that, and else its offset
/// from a register.
pub fn displacements(code: &[u8], start: ElfAddr) -> Vec<u64> {
    let accesses =
        decode(code, start).filter(|it| it.op_kinds().any(|kind| kind == OpKind::Memory));
    accesses.map(|it| it.memory_displacement64()).collect()
}

/// The GOT slots through which `code` calls functions.
pub fn called_slots(binary: &Binary, code: &[u8], start: ElfAddr) -> impl Iterator<Item = u64> {
    decode(code, start).filter_map(|call| match call.is_call_near() {
        true => slot_of(binary, ElfAddr(call.near_branch64())),
        false => (call.is_call_near_indirect()).then(|| call.ip_rel_memory_address()),
    })
}

/// If `code` moves sp and bp by a register: its part from there to the return of the next call.
pub fn stack_swap(code: &[u8], start: ElfAddr) -> Option<Range<ElfAddr>> {
    let body = Vec::from_iter(decode(code, start));
    let moves = |instruction: &Instruction, register| {
        instruction.mnemonic() == Mnemonic::Add
            && instruction.op0_register() == register
            && instruction.op1_kind() == OpKind::Register
    };
    let is_switch =
        |pair: &[Instruction]| moves(&pair[0], Register::RSP) && moves(&pair[1], Register::RBP);
    let after = &body[body.windows(2).position(is_switch)? + 1..];
    let call = after.iter().find(|i| i.mnemonic() == Mnemonic::Call)?;
    Some(ElfAddr(after[0].ip())..ElfAddr(call.next_ip()))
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
