//! Recognizes code that a process has copied from its file to other memory at the same address.
//!
//! Servers do that to run from huge pages. The kernel then reports anonymous memory or a hugetlbfs
//! file. The rest of the program is still mapped from its own file, which shows what code belongs
//! in the gap.

use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Task;
use super::mappings::{Backing, Mapping};
use super::proc::{Maps, memory};
use crate::elf::{Binary, ElfAddr, FileOffset};
use crate::perf::Mmap;

const PAGE_BYTES: u64 = 4096;
/// Linkers leave up to a huge page between two segments.
const MAX_GAP_BYTES: u64 = 4 << 20;
/// The limit on ranges to examine in one process. Each costs a read of its memory.
const MAX_PIECES: usize = 64;
/// No more than this many segments share a page, or hold code.
const MAX_SEGMENTS: usize = 4;

/// Whether a mapping is of a kind that code is moved to.
pub fn may_hold(mapping: &Mapping) -> bool {
    match &mapping.backing {
        Backing::Anonymous => true,
        Backing::File(binary) => mapping.offset.0 == 0 && !binary.is_vdso(),
        Backing::Unopened(_) => mapping.offset.0 == 0,
    }
}

/// The moved code of the thread's process, as if it were still mapped from its files.
pub fn find(task: Task, open: impl Fn(&Mmap<'_>) -> Mapping) -> Vec<Mapping> {
    let (mut found, mut tries) = (Vec::new(), MAX_PIECES);
    // The executable ranges since the last mapping of a file, each with its inode.
    let mut pending: Vec<(Range<u64>, u64)> = Vec::new();
    // If the process has exited, its known mappings stay as they are.
    let Some(maps) = Maps::read(task.tgid, task.tid) else {
        return found;
    };
    maps.for_each(|next, is_executable| {
        if next.inode != 0 && next.offset != 0 {
            let is_near = (pending.last())
                .is_some_and(|(last, _)| next.start.saturating_sub(last.end) <= MAX_GAP_BYTES);
            pending.retain(|&(_, inode)| is_near && inode != next.inode);
            pending.truncate(tries);
            tries -= pending.len();
            if !pending.is_empty()
                && let Backing::File(binary) = open(&next).backing
            {
                let pieces = pending.iter();
                found.extend(pieces.filter_map(|(range, _)| place(task, range, &binary, &next)));
            }
        }
        if next.inode != 0 && (next.offset != 0 || !is_executable) {
            pending.clear();
        }
        if is_executable {
            pending.push((next.start..next.end, next.inode));
        }
    });
    found
}

/// The part of `range` that holds code of `binary`, of which `anchor` is another mapping.
fn place(
    task: Task,
    range: &Range<u64>,
    binary: &Arc<Binary>,
    anchor: &Mmap<'_>,
) -> Option<Mapping> {
    let mut fitting = Vec::new();
    let pages = binary.page_addresses(FileOffset(anchor.offset));
    let mut pages = Vec::from_iter(pages.take(MAX_SEGMENTS));
    pages.dedup();
    for page in pages {
        let bias = anchor.start.wrapping_sub(page.0);
        for (offsets, address) in binary.code_segments().take(MAX_SEGMENTS) {
            let code_start = address.0.wrapping_add(bias);
            let code_end = code_start.saturating_add(offsets.end.0 - offsets.start.0);
            let (start, end) = (range.start.max(code_start), range.end.min(code_end));
            if start < end && is_copy(task, start..end, binary, ElfAddr(start.wrapping_sub(bias))) {
                fitting.push(Mapping {
                    start,
                    end,
                    offset: FileOffset(offsets.start.0 + (start - code_start)),
                    backing: Backing::File(binary.clone()),
                });
            }
        }
    }
    fitting.pop().filter(|_| fitting.is_empty())
}

/// Whether the start of `range` matches the file's code at `address`. A few breakpoints are
/// tolerated, and so is memory that is still empty. Memory that we may not read is assumed to
/// match.
fn is_copy(task: Task, range: Range<u64>, binary: &Binary, address: ElfAddr) -> bool {
    let mut copy = vec![0; (range.end - range.start).min(PAGE_BYTES) as usize];
    let Some(memory) = memory(task.tgid, task.tid) else {
        return true;
    };
    if let Err(error) = memory.read_exact_at(&mut copy, range.start) {
        return error.kind() != ErrorKind::TimedOut;
    }
    let pairs = copy
        .iter()
        .zip(binary.bytes_at(address).unwrap_or_default());
    let written = pairs.filter(|(copied, _)| **copied != 0);
    let differing = written.clone().filter(|(copied, own)| copied != own);
    differing.count() * 8 <= written.count()
}
