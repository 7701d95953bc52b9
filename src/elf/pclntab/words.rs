//! Reads little-endian words by their index, with bounds checks.

/// The header's first word: a version, two zeros, and the sizes of an instruction and a pointer.
pub const GO_1_18: u64 = 0x0801_0000_ffff_fff0;
pub const GO_1_20: u64 = 0x0801_0000_ffff_fff1;

pub fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

pub fn half_word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}
