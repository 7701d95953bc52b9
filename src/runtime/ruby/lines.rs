//! Gives the line of an instruction.
//!
//! An instruction sequence has an array of lines, and an index that says at which instruction each
//! of them starts (`succ_index_table` in Ruby's iseq.c). For the first 54 positions, the index has
//! the number of starts so far, in 7 bits each. For the rest it has blocks with one bit a position.

use super::heap::Heap;

const COUNTED_POSITIONS: usize = 54;
const COUNTS_PER_WORD: usize = 9;
const COUNT_WORDS: usize = COUNTED_POSITIONS / COUNTS_PER_WORD;
/// A block's bits follow two words of counts, which we have no need of.
const BLOCK_WORDS: usize = 10;
const BLOCK_POSITIONS: usize = 512;
/// The instructions beyond this many words have no line.
const MAX_POSITIONS: usize = 1 << 16;

/// Positions in rising order, each with the line that starts there.
#[derive(Debug, Default)]
pub struct Lines(Box<[(u32, u32)]>);

impl Lines {
    pub fn read(heap: Heap<'_>, body: u64) -> Option<Self> {
        let (memory, at) = (heap.memory, &heap.layout.offsets);
        let positions = (memory.u32(body, 4u8)? as usize).min(MAX_POSITIONS);
        let count = memory.u32(body, at.body_line_count)?.min(positions as u64);
        let entry_bytes = usize::from(at.line_bytes).max(4);
        let entries = memory.bytes(
            memory.word(body, at.body_lines)?,
            count * entry_bytes as u64,
        )?;
        let index = memory.word(body, at.body_line_index)?;
        let starts = match count {
            // With one line there is no index.
            0 | 1 => vec![0],
            _ => starts(
                &memory.bytes(index, 8 * index_words(positions) as u64)?,
                positions,
            ),
        };
        let lines = entries
            .chunks(entry_bytes)
            .filter_map(|entry| entry.first_chunk());
        // `eval` can be given a negative line.
        let lines = lines.map(|&line| i32::from_le_bytes(line).max(0) as u32);
        Some(Self(starts.into_iter().zip(lines).collect()))
    }

    /// `position` is a frame's pc, which is past the instruction that runs. Gives 0 if there is no line.
    pub fn at(&self, position: u32) -> u32 {
        let started = (self.0).partition_point(|&(start, _)| start <= position.saturating_sub(1));
        let line = started.checked_sub(1).map(|index| self.0[index].1);
        line.filter(|_| position as usize <= MAX_POSITIONS)
            .unwrap_or(0)
    }

    pub fn len_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

fn index_words(positions: usize) -> usize {
    match positions.checked_sub(COUNTED_POSITIONS) {
        None => positions.div_ceil(COUNTS_PER_WORD),
        Some(rest) => COUNT_WORDS + rest.div_ceil(BLOCK_POSITIONS) * BLOCK_WORDS,
    }
}

/// The positions at which a line starts.
fn starts(index: &[u8], positions: usize) -> Vec<u32> {
    let words = index.as_chunks().0;
    let word = |at: usize| words.get(at).copied().map_or(0, u64::from_le_bytes);
    let count = |at: usize| word(at / COUNTS_PER_WORD) >> (at % COUNTS_PER_WORD * 7) & 0x7f;
    let is_start = |&position: &usize| match position.checked_sub(COUNTED_POSITIONS) {
        None => count(position) > position.checked_sub(1).map_or(0, count),
        Some(rest) => {
            let bits = COUNT_WORDS + rest / BLOCK_POSITIONS * BLOCK_WORDS + 2;
            word(bits + rest % BLOCK_POSITIONS / 64) >> (rest % 64) & 1 == 1
        }
    };
    (0..positions)
        .filter(is_start)
        .map(|at| at as u32)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_starts_of_an_index_of_any_length_are_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for positions in (1..70).chain([565, 566, 567, 1500]) {
            let wanted =
                Vec::from_iter((0..positions).filter(|&at| at == 0 || random.u8(..3) == 0));
            let mut words = vec![0u64; index_words(positions)];
            for at in 0..positions.min(54) {
                let count = wanted.partition_point(|&start| start <= at) as u64;
                words[at / 9] |= count << (7 * (at % 9));
            }
            for rest in wanted.iter().filter_map(|start| start.checked_sub(54)) {
                let block = &mut words[6 + 10 * (rest / 512)..];
                (block[0], block[1]) = (random.u64(..), random.u64(..));
                block[2 + rest % 512 / 64] |= 1 << (rest % 64);
            }
            let found = starts(bytemuck::cast_slice(&words), positions);
            assert!(
                found.iter().map(|&at| at as usize).eq(wanted),
                "{positions}"
            );
        }
    }

    #[test]
    fn a_pc_has_the_line_of_the_instruction_before_it() {
        let lines = Lines([(0, 7), (2, 8), (5, 7)].into());
        assert_eq!(
            [0, 1, 2, 3, 5, 6].map(|pc| lines.at(pc)),
            [7, 7, 7, 8, 8, 7]
        );
        assert_eq!((lines.at(1 << 20), Lines::default().at(1)), (0, 0));
    }
}
