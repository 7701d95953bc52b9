//! Keeps the names of threads, for a sampler whose samples carry none.

use foldhash::HashMap;

use super::proc_dir;
use crate::perf::CommChange;

#[derive(Debug, Default)]
pub struct ThreadNames {
    by_tid: HashMap<u32, [u8; 16]>,
}

impl ThreadNames {
    /// Returns a thread's name. It is read from /proc if no record has reported it.
    pub fn of(&mut self, tid: u32) -> [u8; 16] {
        *self.by_tid.entry(tid).or_insert_with(|| {
            let line = std::fs::read(proc_dir(tid).join("comm")).unwrap_or_default();
            let text = line.strip_suffix(b"\n").unwrap_or(b"[unknown]");
            std::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
        })
    }

    pub fn apply(&mut self, comm_change: CommChange) {
        let (tid, name) = match comm_change {
            CommChange::Set { tid, name } => (tid, name),
            CommChange::Inherited { tid, parent_tid } => (tid, self.of(parent_tid)),
            CommChange::ThreadExited { tid } => return self.forget(tid),
        };
        self.by_tid.insert(tid, name);
    }

    pub fn forget(&mut self, tid: u32) {
        self.by_tid.remove(&tid);
    }
}
