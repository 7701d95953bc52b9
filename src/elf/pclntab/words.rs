//! Reads little-endian words by their index, with bounds checks.

pub fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

pub fn half_word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}
