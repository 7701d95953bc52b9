//! Reads the jumps of arm64: those of PLT stubs, and those between the parts of a function.

use object::elf;

use super::decode::{self, Op, instructions, word_at};
use crate::elf::{Binary, ElfAddr};

pub const RELATIVE: u32 = elf::R_AARCH64_RELATIVE;
pub const RESOLVED: u32 = elf::R_AARCH64_IRELATIVE;
pub const BOUND: [u32; 2] = [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT];

/// `bti c`, which marks where an indirect call may land.
const LANDING_PAD: u32 = 0xd503_245f;
/// A stub takes 16 bytes, or 24 with branch protection.
const MAX_STUB_BYTES: u64 = 24;

pub fn stub_around(binary: &Binary, address: ElfAddr, offset: u64) -> Option<(ElfAddr, u64)> {
    let distances = (address.0 % 4..MAX_STUB_BYTES.min(offset + 1)).step_by(4);
    let mut starts = distances.map(|distance| ElfAddr(address.0 - distance));
    starts.find_map(|start| Some((start, slot_of(binary, start)?)))
}

fn after_landing_pad(binary: &Binary, ElfAddr(start): ElfAddr) -> u64 {
    start.wrapping_add(4 * u64::from(word_at(binary, start) == LANDING_PAD))
}

/// A stub begins with `adrp x16, PAGE; ldr x17, [x16, #OFFSET]`.
pub fn slot_of(binary: &Binary, start: ElfAddr) -> Option<u64> {
    let start = after_landing_pad(binary, start);
    match [start, start.wrapping_add(4)].map(|address| decode::at(binary, address)) {
        [Op::Constant { to: 16, address }, Op::Access(load)] if load.base == 16 && load.is_load => {
            address.checked_add_signed(load.offset)
        }
        _ => None,
    }
}

pub fn jump_target(binary: &Binary, start: ElfAddr) -> Option<ElfAddr> {
    match decode::at(binary, after_landing_pad(binary, start)) {
        Op::Jump(target) => Some(ElfAddr(target)),
        _ => None,
    }
}

pub fn targets(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    instructions(code, start).filter_map(|(_, op)| match op {
        Op::Jump(target) | Op::Branch(target) => Some(target),
        _ => None,
    })
}
