//! Finds the files that a running process has unmapped, of which the kernel sends no record.

use std::ops::Range;

use procfs::FromRead;
use procfs::process::Status;

use super::mappings::{Backing, Mappings};
use super::proc::{Maps, proc_dir};

/// The result of the last check of one process.
#[derive(Debug, Default)]
pub struct Unmapped {
    /// The size of the process's executable memory. Its mappings are read only when this changes.
    code_kib: Option<(Option<u64>, Option<u64>)>,
    /// The ranges that were found to be unmapped. They are removed a little later, because samples
    /// that are still in the ring may need them.
    ranges: Vec<Range<u64>>,
}

impl Unmapped {
    pub fn check(&mut self, tgid: u32, mappings: &Mappings) {
        let status = Status::from_file(proc_dir(tgid).join("status")).ok();
        let code_kib = status.map(|status| (status.vmexe, status.vmlib));
        if code_kib.is_some() && code_kib == self.code_kib {
            return;
        }
        let mut present = Vec::new();
        if let Some(maps) = Maps::read(tgid, tgid) {
            maps.for_each_executable(|mmap| present.push(mmap.start..mmap.end));
        }
        // A main thread that has exited shows no mappings.
        if present.is_empty() {
            return;
        }
        let is_gone = |range: &Range<u64>| {
            let next = present.get(present.partition_point(|r| r.end <= range.start));
            next.is_none_or(|next| next.start >= range.end)
        };
        let files = mappings.as_slice().iter();
        let files = files.filter(|mapping| matches!(mapping.backing, Backing::File(_)));
        self.ranges = files.map(|m| m.start..m.end).filter(is_gone).collect();
        self.code_kib = code_kib;
    }

    /// Cancels the removal of any range that `new` has mapped again.
    pub fn note_mapped(&mut self, new: &Range<u64>) {
        let overlaps = |range: &mut Range<u64>| range.start < new.end && new.start < range.end;
        if self.ranges.extract_if(.., overlaps).count() > 0 {
            self.force_next_check();
        }
    }

    /// Makes the next check read the mappings even if their size is unchanged.
    pub fn force_next_check(&mut self) {
        self.code_kib = None;
    }

    pub fn take(&mut self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.ranges)
    }
}
