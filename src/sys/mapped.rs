//! Shared views of mapped memory: whole files, and buffers that are filled a part at a time.
//!
//! A view keeps its mapping alive, and reading it never faults. Whoever owns a mapped file can
//! still change the bytes under a view, so readers check bounds on every access, and ask
//! afterwards whether the file has changed.
//!
//! A page fault on a file waits for its filesystem. So a file whose filesystem can stall is mapped
//! twice: readers see an empty mapping, and a worker with a deadline copies each part that they
//! touch from the real one.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::{fmt, ptr, slice};

use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::deadline::{self, Resource};
use super::sigbus::{Guard, Pager};

/// How much of a guarded file is copied at a time.
const PART_BYTES: usize = 128 << 10;

/// Any read of a mapping of this file raises SIGBUS.
static EMPTY_FILE: LazyLock<rustix::io::Result<OwnedFd>> =
    LazyLock::new(|| rustix::fs::memfd_create("unread", rustix::fs::MemfdFlags::CLOEXEC));

struct Mapping {
    address: usize,
    len: usize,
    /// The SIGBUS guard of a file's mapping, or `None` for anonymous memory.
    guard: Option<Guard>,
    /// For a file that is copied in parts, a flag that is set once a copy has stalled.
    stalled: Option<Arc<AtomicBool>>,
}

impl Mapping {
    /// Moves this mapping to `address`, and returns whether that succeeded.
    ///
    /// # Safety
    ///
    /// The range at `address` must be the caller's, and its readers must expect these bytes.
    unsafe fn move_to(self, address: usize) -> bool {
        let (from, to) = (self.address as *mut _, address as *mut _);
        // SAFETY: the source is this value's own, and the caller vouches for the destination.
        let moved = unsafe { mm::mremap_fixed(from, self.len, self.len, MremapFlags::MAYMOVE, to) };
        moved.map(|_| std::mem::forget(self)).is_ok()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // The range may be reused as soon as it is unmapped, so the guard lets go of it first.
        self.guard = None;
        // SAFETY: the range is this value's own mapping, and every view holds this value.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.len) };
    }
}

/// A cheaply cloned part of a mapping. The default is empty.
#[derive(Clone, Default)]
pub struct Bytes {
    mapping: Option<Arc<Mapping>>,
    start: usize,
    len: usize,
}

impl Bytes {
    /// Maps the first `len` bytes of `file`. What is later cut off the file reads as zeros.
    pub fn map(file: &File, len: u64) -> io::Result<Self> {
        Self::map_paged(file, usize::try_from(len).map_err(io::Error::other)?, None)
    }

    /// Like [`Self::map`], but what cannot be read in time from `filesystem` also reads as zeros.
    pub fn map_guarded(file: &File, len: u64, filesystem: Resource) -> io::Result<Self> {
        let (real, stalled) = (Self::map(file, len)?, Arc::new(AtomicBool::new(false)));
        let (len, theirs) = (real.len, stalled.clone());
        let pager = move |address: usize, offset: usize| {
            let (real, start) = (real.clone(), offset - offset % PART_BYTES);
            let copied = deadline::run(filesystem, move || real.copy_part(start));
            theirs.fetch_or(copied.is_none(), Relaxed);
            // SAFETY: the part lies within the mapping that the pager belongs to, and has its bytes.
            (copied.flatten()).is_some_and(|part| unsafe { part.move_to(address + start) })
        };
        let empty = EMPTY_FILE.as_ref().map_err(|&errno| errno)?;
        Self::map_paged(empty, len, Some((Arc::new(pager), stalled)))
    }

    fn copy_part(&self, start: usize) -> Option<Mapping> {
        let part = Self::copy(&self[start..self.len.min(start + PART_BYTES)]).ok()?;
        self.release();
        Arc::into_inner(part.mapping?).filter(|_| !self.has_faulted())
    }

    fn map_paged(
        file: impl AsFd,
        len: usize,
        paging: Option<(Pager, Arc<AtomicBool>)>,
    ) -> io::Result<Self> {
        let (pager, stalled) = paging.unzip();
        let (prot, flags) = (ProtFlags::READ, MapFlags::PRIVATE);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let address = unsafe { mm::mmap(ptr::null_mut(), len, prot, flags, file.as_fd(), 0) }?;
        let mut mapping = Mapping {
            address: address as usize,
            len,
            guard: None,
            stalled,
        };
        // SAFETY: the mapping is read-only, and its `drop` releases the guard before unmapping.
        mapping.guard = Some(unsafe { Guard::new(mapping.address, len, pager) }?);
        Ok(Self {
            mapping: Some(Arc::new(mapping)),
            start: 0,
            len,
        })
    }

    /// Copies `bytes`, which must not be empty.
    pub fn copy(mut bytes: &[u8]) -> io::Result<Self> {
        let len = bytes.len();
        let mut buffer = Buffer::new(len)?;
        buffer.fill(&mut bytes, len)?;
        Ok(buffer.filled())
    }

    /// Returns `None` unless the whole range lies within this view.
    pub fn slice(&self, start: u64, len: u64) -> Option<Self> {
        (start.checked_add(len)? <= self.len as u64).then(|| Self {
            mapping: self.mapping.clone(),
            start: self.start + start as usize,
            len: len as usize,
        })
    }

    /// Takes the whole underlying file out of our resident set. Its pages stay in the page cache,
    /// and come back when they are read.
    pub fn release(&self) {
        let Some(file) = self.mapping.as_ref().filter(|m| m.guard.is_some()) else {
            return;
        };
        let address = file.address as *mut _;
        if file.stalled.is_none() {
            // SAFETY: the mapping has never been written, so dropping pages changes no byte.
            let _ = unsafe { mm::madvise(address, file.len, Advice::LinuxDontNeed) };
        } else if let (Ok(empty), false) = (&*EMPTY_FILE, self.has_faulted()) {
            let flags = MapFlags::PRIVATE | MapFlags::FIXED;
            // SAFETY: the range is this mapping's own, and its pager puts back what is read again.
            let _ = unsafe { mm::mmap(address, file.len, ProtFlags::READ, flags, empty, 0) };
        }
    }

    /// Whether some of the underlying file could not be read in time.
    pub fn has_stalled(&self) -> bool {
        let stalled = self.mapping.as_ref().and_then(|m| m.stalled.as_ref());
        stalled.is_some_and(|stalled| stalled.load(Relaxed))
    }

    /// Whether some of the underlying file could not be read, and zeros took its place.
    pub fn has_faulted(&self) -> bool {
        let guard = self.mapping.as_ref().and_then(|m| m.guard.as_ref());
        guard.is_some_and(Guard::has_faulted)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let Some(mapping) = &self.mapping else {
            return &[];
        };
        // SAFETY: the range lies within the mapping, which `self` keeps alive and readable. We
        // never write under a view. A file's owner can, which no mapping can rule out.
        unsafe { slice::from_raw_parts((mapping.address + self.start) as *const u8, self.len) }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} mapped bytes", self.len)
    }
}

// SAFETY: the bytes live in the mapping, which does not move when a view does.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the mapping and the range.
unsafe impl gimli::CloneStableDeref for Bytes {}

/// Memory that only grows, so that views of its filled part stay valid while more is added.
/// Only the filled part is resident.
pub struct Buffer {
    mapping: Arc<Mapping>,
    filled: usize,
}

impl Buffer {
    pub fn new(capacity: usize) -> io::Result<Self> {
        let prot = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let address = unsafe { mm::mmap_anonymous(ptr::null_mut(), capacity, prot, flags) }?;
        let mapping = Arc::new(Mapping {
            address: address as usize,
            len: capacity,
            guard: None,
            stalled: None,
        });
        Ok(Self { mapping, filled: 0 })
    }

    /// Reads until `len` bytes are filled, the buffer is full, or `source` ends.
    pub fn fill(&mut self, source: &mut dyn Read, len: usize) -> io::Result<()> {
        let len = len.min(self.mapping.len);
        while self.filled < len {
            let spare = (self.mapping.address + self.filled) as *mut u8;
            // SAFETY: the range lies within the mapping, and no view reaches past `filled`.
            let spare = unsafe { slice::from_raw_parts_mut(spare, len - self.filled) };
            match source.read(spare)? {
                0 => break,
                count => self.filled += count.min(spare.len()),
            }
        }
        Ok(())
    }

    pub fn filled(&self) -> Bytes {
        Bytes {
            mapping: Some(self.mapping.clone()),
            start: 0,
            len: self.filled,
        }
    }
}

/// The ELF image that the kernel maps into every process of our own word size.
pub fn vdso() -> Option<&'static [u8]> {
    // SAFETY: `getauxval` has no preconditions.
    let address = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const libc::Elf64_Ehdr;
    // SAFETY: unless null, the address is that of the image, which is never unmapped.
    let header = unsafe { address.as_ref() }.filter(|_| cfg!(target_pointer_width = "64"))?;
    let table_len = usize::from(header.e_shnum) * usize::from(header.e_shentsize);
    // SAFETY: the kernel maps the whole file, which ends with its section headers.
    Some(unsafe { slice::from_raw_parts(address.cast(), header.e_shoff as usize + table_len) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_file_cut_short_under_its_mapping_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 18]).unwrap();
        let bytes = Bytes::map(&file, 1 << 18).unwrap();
        assert_eq!(bytes[200_000], 7);
        file.set_len(1 << 16).unwrap();
        assert!(!bytes.has_faulted());
        let sum: usize = bytes.iter().rev().map(|&byte| usize::from(byte)).sum();
        assert_eq!(sum, 7 << 16);
        assert!(bytes.has_faulted());
    }

    #[test]
    fn a_guarded_file_reads_the_same_before_and_after_a_release() {
        let mut file = tempfile::tempfile().unwrap();
        let content = Vec::from_iter((0..3 * PART_BYTES + 5).map(|at| (at % 251) as u8));
        file.write_all(&content).unwrap();
        let bytes = Bytes::map_guarded(&file, content.len() as u64, Resource::Device(0)).unwrap();
        assert!(*bytes == content);
        bytes.release();
        assert!(bytes.iter().rev().eq(content.iter().rev()) && !bytes.has_faulted());
        bytes.release();
        file.set_len(PART_BYTES as u64).unwrap();
        assert_eq!((bytes[300], bytes[PART_BYTES]), (49, 0));
        assert!(bytes.has_faulted() && !bytes.has_stalled());
    }

    #[test]
    fn a_view_outlasts_growth_and_release() {
        let mut source = &b"abcdefgh"[..];
        let mut buffer = Buffer::new(6).unwrap();
        buffer.fill(&mut source, 2).unwrap();
        let early = buffer.filled();
        buffer.fill(&mut source, 100).unwrap();
        early.release();
        assert_eq!((&*early, &*buffer.filled()), (&b"ab"[..], &b"abcdef"[..]));
        assert!(early.slice(1, 2).is_none());
    }
}
