//! Memory that the kernel reads and writes while we do.

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::mm::{self, MapFlags, ProtFlags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The mapping is read-only, so only relaxed loads may be used. Other atomic operations may
    /// write, and would fault.
    Read,
    ReadWrite,
}

/// A mapping of a BPF map or a perf buffer, seen as atomic words.
#[derive(Debug)]
pub struct SharedMemory {
    start: NonNull<AtomicU64>,
    len_bytes: usize,
}

// SAFETY: the mapping is owned, and reached only through atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn map(fd: impl AsFd, offset: usize, len_bytes: usize, access: Access) -> io::Result<Self> {
        let protection = match access {
            Access::Read => ProtFlags::READ,
            Access::ReadWrite => ProtFlags::READ | ProtFlags::WRITE,
        };
        let (anywhere, offset) = (ptr::null_mut(), offset as u64);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe {
            mm::mmap(
                anywhere,
                len_bytes,
                protection,
                MapFlags::SHARED,
                fd,
                offset,
            )
        }?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, len_bytes })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. BPF maps
        // and perf buffers cannot shrink under it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len_bytes / 8) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it is left.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len_bytes) };
    }
}
