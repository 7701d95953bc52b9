//! The names of a process's generated code, now and just before.
//!
//! A sample is named some time after it was taken. So a name that another has displaced is kept,
//! with the time at which that happened.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// For each of the two layers. About 300,000 functions.
const MAX_BYTES: usize = 48 << 20;
/// What an entry takes besides its name.
const ENTRY_BYTES: usize = 96;

#[derive(Clone, Debug)]
struct CodeRange {
    end: u64,
    name: Arc<str>,
    /// When a present entry began, or a past one ended.
    time_ns: u64,
}

/// Ranges that do not overlap, by their start.
#[derive(Debug, Default)]
struct Layer {
    entries: BTreeMap<u64, CodeRange>,
    len_bytes: usize,
}

impl Layer {
    fn at(&self, address: u64) -> Option<(u64, &CodeRange)> {
        let (&start, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end).then_some((start, entry))
    }

    fn put(&mut self, start: u64, entry: CodeRange) {
        if start < entry.end && self.len_bytes < MAX_BYTES {
            self.len_bytes += ENTRY_BYTES + entry.name.len();
            self.entries.insert(start, entry);
        }
    }

    /// Empties `range`, and passes on the pieces that were in it.
    fn clear(&mut self, range: &Range<u64>, mut each: impl FnMut(Range<u64>, Arc<str>)) {
        while let Some((&start, old)) = self.entries.range(..range.end).next_back()
            && old.end > range.start
            && let Some(old) = self.entries.remove(&start)
        {
            self.len_bytes -= ENTRY_BYTES + old.name.len();
            self.put(
                start,
                CodeRange {
                    end: range.start,
                    ..old.clone()
                },
            );
            self.put(range.end, old.clone());
            each(start.max(range.start)..old.end.min(range.end), old.name);
        }
    }
}

#[derive(Debug, Default)]
pub struct CodeTable {
    present: Layer,
    past: Layer,
}

impl CodeTable {
    pub fn insert(&mut self, start: u64, len_bytes: u64, name: Arc<str>, time_ns: u64) {
        let end = start.saturating_add(len_bytes);
        self.remove(start..end, time_ns);
        self.present.put(start, CodeRange { end, name, time_ns });
    }

    pub fn remove(&mut self, range: Range<u64>, time_ns: u64) {
        if range.is_empty() {
            return;
        }
        if self.past.len_bytes >= MAX_BYTES {
            self.past = Layer::default();
        }
        self.present.clear(&range, |piece, name| {
            self.past.clear(&piece, |_, _| ());
            let end = piece.end;
            self.past.put(piece.start, CodeRange { end, name, time_ns });
        });
    }

    /// Ends every name.
    pub fn retire(&mut self, time_ns: u64) {
        self.past = std::mem::take(&mut self.present);
        for entry in self.past.entries.values_mut() {
            entry.time_ns = time_ns;
        }
    }

    /// Code is often announced a moment after it first runs, so a later name beats none.
    pub fn name(&self, address: u64, time_ns: u64) -> Option<&Arc<str>> {
        let present = self.present.at(address).map(|(_, entry)| entry);
        let past = || Some(self.past.at(address)?.1).filter(|entry| entry.time_ns > time_ns);
        let entry = present.filter(|entry| entry.time_ns <= time_ns);
        Some(&entry.or_else(past).or(present)?.name)
    }

    pub fn is_empty(&self) -> bool {
        self.present.entries.is_empty()
    }

    pub fn len_bytes(&self) -> usize {
        self.present.len_bytes + self.past.len_bytes
    }

    pub fn is_full(&self) -> bool {
        self.present.len_bytes >= MAX_BYTES
    }
}
