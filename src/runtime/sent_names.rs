//! Keeps the names that BPF sends ahead of its samples (ebpf/core/sent_name.h), by their marks.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

/// Several times what one CPU remembers having sent, so a name is rarely dropped while BPF counts
/// on it. It is then read from the process.
const MAX_RECENT_NAMES: usize = 1 << 15;

/// Drops the names that have not been sent or used for the longest time, half of them at once.
#[derive(Debug, Default)]
pub struct SentNames<Mark> {
    recent: HashMap<Mark, Arc<[u64]>>,
    older: HashMap<Mark, Arc<[u64]>>,
}

impl<Mark: Copy + Eq + Hash> SentNames<Mark> {
    pub fn insert(&mut self, mark: Mark, words: Arc<[u64]>) {
        if self.recent.len() >= MAX_RECENT_NAMES {
            self.drop_older();
        }
        self.recent.insert(mark, words);
    }

    /// Drops the names that have not been sent or used since the last call.
    pub fn drop_older(&mut self) {
        self.older = std::mem::take(&mut self.recent);
    }

    pub fn get(&mut self, mark: Mark) -> Option<Arc<[u64]>> {
        if let Some(words) = self.older.remove(&mark) {
            self.insert(mark, words);
        }
        self.recent.get(&mark).cloned()
    }

    pub fn remove(&mut self, mark: Mark) -> Option<Arc<[u64]>> {
        (self.recent.remove(&mark)).or_else(|| self.older.remove(&mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_outlasts_any_number_of_others() {
        let mut names = SentNames::default();
        for mark in 0..4 * MAX_RECENT_NAMES as u64 {
            names.insert(mark, [mark].into());
            assert_eq!(names.get(0).as_deref(), Some(&[0][..]));
        }
        assert_eq!(names.get(1), None);
        assert!(names.recent.len() + names.older.len() <= 2 * MAX_RECENT_NAMES);
    }
}
