//! A copy of part of a thread's stack, which may have holes.

use std::cell::RefCell;
use std::ops::Range;

use crate::sys::walkers::{Target, WalkerState};

#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    /// Each run's address and bytes, in rising order.
    runs: Vec<(u64, Vec<u8>)>,
    /// The addresses that have been asked for.
    asked: RefCell<Vec<u64>>,
    /// What a runtime's walker knows of the thread, if it has several stacks.
    pub walker_state: WalkerState,
}

impl StackCopy {
    /// The pieces of each stack come in rising order.
    pub fn push(&mut self, address: u64, bytes: &[u8]) {
        let before = self.runs.partition_point(|(start, _)| *start <= address);
        match self.runs[..before].last_mut() {
            Some((start, run)) if start.wrapping_add(run.len() as u64) == address => {
                run.extend(bytes)
            }
            _ => self.runs.insert(before, (address, bytes.to_vec())),
        }
    }

    /// The longest stretch that lies between two words that have been asked for.
    pub fn widest_unread(&self) -> Range<u64> {
        let mut asked = self.asked.borrow_mut();
        asked.sort_unstable();
        let gaps = asked
            .windows(2)
            .map(|pair| pair[0].saturating_add(8)..pair[1]);
        gaps.max_by_key(|gap| gap.end.saturating_sub(gap.start))
            .unwrap_or_default()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.asked.borrow_mut().push(address);
        Some(u64::from_le_bytes(*self.bytes(address, 8)?.first_chunk()?))
    }

    fn bytes(&self, address: u64, len: usize) -> Option<&[u8]> {
        let before = self.runs.partition_point(|(start, _)| *start <= address);
        // The copies of a thread's several stacks may overlap.
        let mut runs = self.runs[..before].iter().rev();
        runs.find_map(|(start, run)| {
            run.get(usize::try_from(address - start).ok()?..)?
                .get(..len)
        })
    }
}

impl Target for &StackCopy {
    fn read(&mut self, address: u64, to: &mut [u8]) -> bool {
        // A walker also tries addresses that are on no stack, which do not count as asked for.
        let Some(bytes) = self.bytes(address, to.len()) else {
            return false;
        };
        self.asked.borrow_mut().push(address);
        to.copy_from_slice(bytes);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_may_span_pieces_but_not_a_hole() {
        let mut stack = StackCopy::default();
        stack.push(100, &[1, 0, 0, 0]);
        stack.push(104, &[2, 0, 0, 0, 0]);
        stack.push(200, &[7; 8]);
        assert_eq!(stack.word(100), Some(2 << 32 | 1));
        assert_eq!(stack.word(200), Some(0x0707_0707_0707_0707));
        for missing in [0, 99, 102, 150, 201, u64::MAX] {
            assert_eq!(stack.word(missing), None);
        }
    }
}
