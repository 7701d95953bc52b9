//! Reads the jumps of x86-64: those of PLT stubs, and those between the parts of a function.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::elf;

use crate::elf::{Binary, ElfAddr};

pub const RELATIVE: u32 = elf::R_X86_64_RELATIVE;
/// The relocations of a GOT slot that a resolver fills, and of one that is bound to a symbol.
pub const RESOLVED: u32 = elf::R_X86_64_IRELATIVE;
pub const BOUND: [u32; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];
const JMP_DIRECT: &[u8] = &[0xe9];
const JMP_RIP_RELATIVE: &[u8] = &[0xff, 0x25];

/// The start and the slot of the stub that holds `address`, which is `offset` bytes into its section.
pub fn stub_around(binary: &Binary, address: ElfAddr, offset: u64) -> Option<(ElfAddr, u64)> {
    // A stub takes 8 or 16 bytes, and the section's header does not always say which.
    [8, 16].into_iter().find_map(|stub_bytes| {
        let start = ElfAddr(address.0 - offset % stub_bytes);
        Some((start, slot_of(binary, start)?))
    })
}

/// The GOT slot through which the stub at `start` jumps.
pub fn slot_of(binary: &Binary, start: ElfAddr) -> Option<u64> {
    jump_operand(binary, start, JMP_RIP_RELATIVE)
}

/// Where the function at `start` goes, if it begins with a jump.
pub fn jump_target(binary: &Binary, start: ElfAddr) -> Option<ElfAddr> {
    jump_operand(binary, start, JMP_DIRECT).map(ElfAddr)
}

/// The address that the instruction at `start` refers to, if it is the jump `opcode`.
fn jump_operand(binary: &Binary, start: ElfAddr, opcode: &[u8]) -> Option<u64> {
    let code = binary.bytes_at(start)?;
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(BND_PREFIX).unwrap_or(rest);
    let (displacement, rest) = rest.strip_prefix(opcode)?.split_first_chunk()?;
    let next_instruction = start.0.checked_add((code.len() - rest.len()) as u64)?;
    next_instruction.checked_add_signed(i32::from_le_bytes(*displacement).into())
}

/// Where the direct jumps and branches of `code`, which is at `start`, lead.
pub fn targets(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    let all = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    all.filter_map(|instruction| match instruction.flow_control() {
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            Some(instruction.near_branch_target())
        }
        _ => None,
    })
}
