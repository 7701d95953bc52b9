//! Makes room in the unwind table by dropping what no running process needs.
//!
//! Every generation adds its mappings, so a process that keeps mapping code fills the table. The
//! other processes must not lose their rules for that.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::{HashMap, HashSet};

use super::{Contents, Full, UnwindTable, range, take};
use crate::sampler::layout::table::*;

/// The top bits of a directory key, which tell its kind.
const KIND: u64 = KEY_CHUNK | KEY_SITE;
const MAPPING_WORDS: usize = 4;

impl UnwindTable {
    /// Keeps the latest generation of each running process, the newest first, up to half of the
    /// room for mappings. The rules of files that none of those maps are dropped too if room for
    /// rules is short. Fails if that leaves too little room. `quiesce` is as for `start_over`.
    pub fn compact(&mut self, quiesce: impl FnOnce()) -> Result<(), Full> {
        let generations = self.live_generations();
        let entries = self.directory().iter();
        let entries = entries.map(|[key, value]| (key.load(Relaxed), value.load(Relaxed)));
        let mut entries = Vec::from_iter(entries.filter(|&(key, _)| key != 0));
        entries.retain(|&(key, _)| file_of(key).is_some() || generations.contains(&(key & !KIND)));

        let mut payloads = HashMap::from_iter(entries.iter().filter_map(|&(key, value)| {
            let (first, count) = (value as u32 as usize, (value >> 32) as usize);
            let (position, words) = match key & KIND {
                0 => (MAPPINGS + MAPPING_WORDS * first, MAPPING_WORDS * count),
                KEY_CHUNK => (ROWS + first / 2, count.div_ceil(2)),
                _ => return None,
            };
            let words = self.memory.words()[position..][..words].iter();
            Some((key, Vec::from_iter(words.map(|word| word.load(Relaxed)))))
        }));
        let mut files = std::mem::take(&mut self.contents.files);
        if entries.len() > MAX_ENTRIES / 4 || self.contents.rows > MAX_ROWS / 2 {
            let mappings = generations.iter().filter_map(|key| payloads.get(key));
            let mappings = mappings.flat_map(|words| words.as_chunks().0);
            let mapped = HashSet::from_iter(mappings.map(|[_, _, _, file]| *file));
            entries.retain(|&(key, _)| file_of(key).is_none_or(|file| mapped.contains(&file)));
            files.retain(|_, (file, _)| mapped.contains(file));
        }

        let mut old = std::mem::take(&mut self.contents);
        old.generations.retain(|key, _| generations.contains(key));
        self.start_over(quiesce);
        self.contents = Contents {
            entries: 0,
            mappings: 0,
            rows: 0,
            files,
            ..old
        };
        // A generation is written last, as BPF starts from it.
        entries.sort_by_key(|&(key, _)| key & KIND == 0);
        for (key, value) in entries {
            self.restore(key, value, payloads.remove(&key))?;
        }
        let has_room = self.contents.entries < MAX_ENTRIES * 3 / 8
            && self.contents.rows < MAX_ROWS * 3 / 4
            && self.contents.rules.len() < MAX_RULES
            && self.contents.numbered_files < MAX_FILES / 2;
        has_room.then_some(()).ok_or(Full)
    }

    fn live_generations(&self) -> HashSet<u64> {
        let mut all = Vec::from_iter(&self.contents.generations);
        all.sort_by_key(|(_, generation)| std::cmp::Reverse(generation.time_ns));
        let (mut seen, mut mappings) = (HashSet::default(), 0);
        all.retain(|(_, generation)| seen.insert(generation.tgid) && !generation.space.has_ended());
        all.retain(|(_, generation)| take(&mut mappings, generation.len, MAX_MAPPINGS / 2).is_ok());
        all.into_iter().map(|(&key, _)| key).collect()
    }

    fn restore(&mut self, key: u64, value: u64, payload: Option<Vec<u64>>) -> Result<(), Full> {
        let Some(words) = payload else {
            return self.set(key, value);
        };
        let count = (value >> 32) as usize;
        let (first, position) = if key & KIND == KEY_CHUNK {
            let first = take(&mut self.contents.rows, 2 * words.len(), MAX_ROWS)?;
            (first, ROWS + first / 2)
        } else {
            let first = take(&mut self.contents.mappings, count, MAX_MAPPINGS)?;
            (first, MAPPINGS + MAPPING_WORDS * first)
        };
        self.write(position, words);
        self.set(key, range(first, count))
    }
}

/// File numbers must stay below the bits of a key's kind.
const MAX_FILES: u64 = 1 << (KIND.trailing_zeros() - FILE_SHIFT);

/// `None` for the keys that belong to a generation.
fn file_of(key: u64) -> Option<u64> {
    matches!(key & KIND, KEY_CHUNK | KEY_POINT | KEY_SITE).then_some((key & !KIND) >> FILE_SHIFT)
}
