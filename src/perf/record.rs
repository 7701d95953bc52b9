//! Decodes the side-band records of include/uapi/linux/perf_event.h.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_MISC_COMM_EXEC,
    PERF_RECORD_MMAP2,
};

/// A range of executable memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub device: (u32, u32),
    /// The file's inode number, or 0 for anonymous memory.
    pub inode: u64,
    pub path: &'a Path,
}

/// A side-band record. Its IDs are those of our PID namespace, and are 0 for tasks outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Mmap {
        tgid: u32,
        tid: u32,
        mmap: Mmap<'a>,
    },
    Exec {
        tgid: u32,
    },
    /// A new process was created. New threads are not reported.
    Fork {
        tgid: u32,
        parent_tgid: u32,
    },
    /// The main thread has exited. Others may live on.
    Exit {
        tgid: u32,
    },
}

impl<'a> Record<'a> {
    /// Returns the record with its time, or `None` for one that does not matter to us.
    pub fn decode(words: &'a [u64]) -> Option<(u64, Self)> {
        let [header, ids, body @ .., time_ns] = words else {
            return None;
        };
        let (tgid, second_id) = halves(*ids);
        let record = match (*header as u32, body) {
            (
                PERF_RECORD_MMAP2,
                &[
                    start,
                    len,
                    offset,
                    device,
                    inode,
                    _generation,
                    _flags,
                    ref path @ ..,
                ],
            ) => {
                let path = bytemuck::cast_slice::<u64, u8>(path)
                    .split(|&b| b == 0)
                    .next()?;
                let path = Path::new(OsStr::from_bytes(path));
                let (end, device) = (start.checked_add(len)?, halves(device));
                let mmap = Mmap {
                    start,
                    end,
                    offset,
                    device,
                    inode,
                    path,
                };
                Self::Mmap {
                    tgid,
                    tid: second_id,
                    mmap,
                }
            }
            (PERF_RECORD_COMM, _) if halves(*header).1 & PERF_RECORD_MISC_COMM_EXEC != 0 => {
                Self::Exec { tgid }
            }
            (PERF_RECORD_FORK, &[tids, ..]) if halves(tids).0 == tgid => Self::Fork {
                tgid,
                parent_tgid: second_id,
            },
            (PERF_RECORD_EXIT, &[tids, ..]) if halves(tids).0 == tgid => Self::Exit { tgid },
            _ => return None,
        };
        Some((*time_ns, record))
    }
}

/// What a record says about the name of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommChange {
    Set {
        tid: u32,
        name: [u8; 16],
    },
    Inherited {
        tid: u32,
        parent_tid: u32,
    },
    /// A thread other than the main one has exited. The main thread's name is kept, because it is
    /// also the process's name.
    ThreadExited {
        tid: u32,
    },
}

impl CommChange {
    pub fn decode(words: &[u64]) -> Option<(u64, Self)> {
        let [header, ids, body @ .., time_ns] = words else {
            return None;
        };
        let (tgid, second_id) = halves(*ids);
        let (tid, parent_tid) = halves(*body.first()?);
        let comm_change = match *header as u32 {
            PERF_RECORD_COMM => Self::Set {
                tid: second_id,
                name: bytemuck::cast([body[0], body.get(1).copied().unwrap_or(0)]),
            },
            PERF_RECORD_FORK => Self::Inherited { tid, parent_tid },
            PERF_RECORD_EXIT if tid != tgid => Self::ThreadExited { tid },
            _ => return None,
        };
        Some((*time_ns, comm_change))
    }
}

/// The two 32-bit fields of a word, in their order in memory.
pub fn halves(word: u64) -> (u32, u32) {
    bytemuck::cast::<u64, [u32; 2]>(word).into()
}
