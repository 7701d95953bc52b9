//! A copy of part of a thread's stack, which may have holes.

use std::cell::RefCell;
use std::ops::Range;

use crate::unwind::GoThread;

#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    /// Each run's address and bytes, in rising order.
    runs: Vec<(u64, Vec<u8>)>,
    /// The addresses that have been asked for.
    asked: RefCell<Vec<u64>>,
    /// A thread of a Go program has several stacks.
    pub go: GoThread,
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
        let before = self.runs.partition_point(|(start, _)| *start <= address);
        // The copies of a Go thread's stacks may overlap.
        self.runs[..before].iter().rev().find_map(|(start, run)| {
            let bytes = run.get(usize::try_from(address - start).ok()?..)?;
            Some(u64::from_le_bytes(*bytes.first_chunk()?))
        })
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
