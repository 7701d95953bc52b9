//! Reads little-endian words by their index, with bounds checks.

use crate::arch::INSTRUCTION_BYTES;

/// The header's first word: a version, two zeros, and the sizes of an instruction and a pointer.
pub const GO_1_18: u64 = 0x0800_0000_ffff_fff0 | INSTRUCTION_BYTES << 48;
pub const GO_1_20: u64 = GO_1_18 + 1;

pub fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

pub fn half_word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}
