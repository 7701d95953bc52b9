//! Finds code in a stripped binary by what it refers to.

use std::ops::Range;

use super::decode::{Op, Place, instructions, places, words};
use super::jumps::slot_of;
use crate::elf::{Binary, ElfAddr};

pub const JIT_SHIM_CALL: Option<&[u8]> = None;
/// How far an `adrp` is looked for before the `add` that completes its address.
const MAX_DISTANCE_BYTES: usize = 64;

/// The places in `code`, which lies at `start`, that load the address `target`.
pub fn loads_of(code: &[u8], start: ElfAddr, target: ElfAddr) -> impl Iterator<Item = ElfAddr> {
    let (page, rest) = (target.0 & !0xfff, target.0 as u32 & 0xfff);
    let adds = words(code)
        .enumerate()
        .filter(move |(_, word)| word >> 10 == 0x24_4000 | rest);
    adds.filter_map(move |(index, word)| {
        let (to, first) = (
            (word >> 5 & 31) as u8,
            (4 * index).saturating_sub(MAX_DISTANCE_BYTES),
        );
        let mut before = instructions(&code[first..4 * index], start.0.wrapping_add(first as u64));
        let load = before.find(|(_, op)| *op == Op::Constant { to, address: page })?;
        Some(ElfAddr(load.0))
    })
}

pub fn displacements(code: &[u8], start: ElfAddr) -> Vec<u64> {
    let all = places(code, start.0).map(|(Place::Address(at) | Place::Field(at), _)| at);
    all.collect()
}

pub fn called_slots(binary: &Binary, code: &[u8], start: ElfAddr) -> impl Iterator<Item = u64> {
    instructions(code, start.0).filter_map(|(_, op)| match op {
        Op::Call(stub) => slot_of(binary, ElfAddr(stub)),
        _ => None,
    })
}

pub fn stack_swap(code: &[u8], start: ElfAddr) -> Option<Range<ElfAddr>> {
    // add sp, sp, xN; add x29, x29, xN
    let is_swap = |(first, second): (u32, u32)| {
        [first, second].map(|word| word & !0x1f_0000) == [0x8b20_63ff, 0x8b00_03bd]
    };
    let index = words(code).zip(words(code).skip(1)).position(is_swap)? + 1;
    let mut after = instructions(code, start.0).skip(index).peekable();
    let first = after.peek()?.0;
    let call = after.find(|(_, op)| matches!(op, Op::Call(_)))?.0;
    Some(ElfAddr(first)..ElfAddr(call.checked_add(4)?))
}
