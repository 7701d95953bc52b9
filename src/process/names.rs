//! Keeps the names of threads, for a sampler whose samples carry none.

use foldhash::HashMap;

use super::proc_dir;
use crate::perf::Naming;

#[derive(Debug, Default)]
pub struct Names {
    by_tid: HashMap<u32, [u8; 16]>,
}

impl Names {
    /// Reads /proc for a thread that no record has told of.
    pub fn of(&mut self, tid: u32) -> [u8; 16] {
        *self.by_tid.entry(tid).or_insert_with(|| {
            let line = std::fs::read(proc_dir(tid).join("comm")).unwrap_or_default();
            let text = line.strip_suffix(b"\n").unwrap_or(b"[unknown]");
            std::array::from_fn(|index| text.get(index).copied().unwrap_or(0))
        })
    }

    pub fn apply(&mut self, naming: Naming) {
        let (tid, name) = match naming {
            Naming::Set { tid, name } => (tid, name),
            Naming::Inherited { tid, parent_tid } => (tid, self.of(parent_tid)),
            Naming::ThreadExited { tid } => return self.forget(tid),
        };
        self.by_tid.insert(tid, name);
    }

    pub fn forget(&mut self, tid: u32) {
        self.by_tid.remove(&tid);
    }
}
