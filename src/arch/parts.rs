//! Finds the parts into which a compiler has split a function.

use std::ops::Range;

use super::native::jumps;
use crate::elf::{Binary, ElfAddr};

/// A longer function is not searched for jumps.
const MAX_PART_BYTES: u64 = 1 << 20;
const MAX_PARTS: usize = 4;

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
        for target in jumps::targets(bytes, part.start.0).map(ElfAddr) {
            if parts.len() < MAX_PARTS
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
    jumps::slot_of(binary, address).is_some()
}
