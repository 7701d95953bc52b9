//! Where a binary's bytes come from, and whether they are still those that were opened.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, Statx, StatxTimestamp};

use crate::sys::deadline::{self, Resource};
use crate::sys::guarded_file::{GuardedFile, cached_status, stalling_filesystem};
use crate::sys::mapped::Bytes;
use crate::sys::reopen;

/// The length of the prefix that is checksummed. The headers and the build ID lie in a file's first
/// page.
const HEAD_BYTES: usize = 4096;

/// Identifies a file and the version of its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: (u32, u32),
    pub inode: u64,
    len_bytes: u64,
    modified: (i64, u32),
    /// The ctime. Users cannot set it, but a rename or a change of mode also updates it.
    changed: (i64, u32),
}

impl Stamp {
    /// Returns `None` for anything but a regular file.
    pub fn new(status: &Statx) -> Option<Self> {
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        let is_regular = FileType::from_raw_mode(status.stx_mode.into()).is_file();
        is_regular.then(|| Self {
            device: (status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            len_bytes: status.stx_size,
            modified: time(status.stx_mtime),
            changed: time(status.stx_ctime),
        })
    }

    fn of(fd: impl AsFd) -> Option<Self> {
        Self::new(&cached_status(fd).ok()?)
    }

    /// Whether both are of one file, with the same size and time of modification.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let changed = other.changed;
        Self { changed, ..*self } == *other
    }

    pub fn filesystem(&self) -> Resource {
        Resource::Device(rustix::fs::makedev(self.device.0, self.device.1))
    }
}

#[derive(Debug)]
pub enum Source {
    /// A file on a disk or in memory, which is mapped when it is first read.
    Local {
        file: File,
        opened: OpenedState,
    },
    /// A file whose filesystem can stall. It is not kept open, because even closing it could stall.
    Guarded {
        /// A descriptor that was opened with `O_PATH`.
        located: Arc<OwnedFd>,
        bytes: Bytes,
        opened: OpenedState,
    },
    Memory(Bytes),
}

/// The state of a file at the time when it was opened.
#[derive(Debug)]
pub struct OpenedState {
    stamp: Stamp,
    head_checksum: u32,
}

impl Source {
    /// Call this on a [`deadline`] worker if the file belongs to another process. A file that is
    /// not regular, or that cannot be mapped, reads as empty.
    pub fn new(file: File) -> Self {
        Self::try_new(file).unwrap_or(Self::Memory(Bytes::default()))
    }

    fn try_new(file: File) -> Option<Self> {
        let stamp = Stamp::of(&file)?;
        let opened = OpenedState {
            stamp,
            head_checksum: head_checksum(&file)?,
        };
        let Some(filesystem) = stalling_filesystem(&file) else {
            return Some(Self::Local { file, opened });
        };
        let bytes = Bytes::map_guarded(&file, stamp.len_bytes, filesystem).ok()?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let located = rustix::fs::open(reopen::descriptor_path(&file), flags, Mode::empty());
        Some(Self::Guarded {
            located: Arc::new(located.ok()?),
            bytes,
            opened,
        })
    }

    pub fn map(&self) -> Option<Bytes> {
        match self {
            Self::Local { file, opened } => Bytes::map(file, opened.stamp.len_bytes).ok(),
            Self::Guarded { bytes, .. } | Self::Memory(bytes) => Some(bytes.clone()),
        }
    }

    /// Opens the file again, to see data that was appended since. Returns `None` for an image in
    /// memory.
    pub fn reopen(&self) -> Option<GuardedFile> {
        match self {
            Self::Local { file, .. } => file.try_clone().ok().map(GuardedFile::new),
            Self::Guarded {
                located, opened, ..
            } => {
                let located = located.clone();
                let open = move || reopen::for_reading(&located).map(GuardedFile::new);
                deadline::run(opened.stamp.filesystem(), open)?
            }
            Self::Memory(_) => None,
        }
    }

    /// Returns the file's current stamp, or `None` if its filesystem could block.
    pub fn local_stamp(&self) -> Option<Stamp> {
        match self {
            Self::Local { file, .. } => Stamp::of(file),
            _ => None,
        }
    }

    /// Whether a part of the file could not be read because its filesystem stalled.
    pub fn has_stalled(&self) -> bool {
        matches!(self, Self::Guarded { bytes, .. } if bytes.has_stalled())
    }

    pub fn is_unchanged(&self) -> bool {
        let (now, opened) = match self {
            Self::Local { file, opened } => (Stamp::of(file), opened),
            Self::Guarded {
                located, opened, ..
            } => {
                let located = located.clone();
                let now = deadline::run(opened.stamp.filesystem(), move || Stamp::of(located));
                (now.flatten(), opened)
            }
            Self::Memory(_) => return true,
        };
        let Some(now) = now else {
            return false;
        };
        let before = opened.stamp;
        // Overwriting with `cp -p` changes only the ctime, just as deleting or renaming does. So
        // the first page is compared to tell them apart.
        let has_same_head = || self.reopen().and_then(|file| head_checksum(&file));
        (now.len_bytes, now.modified) == (before.len_bytes, before.modified)
            && (now.changed == before.changed || has_same_head() == Some(opened.head_checksum))
    }
}

fn head_checksum(file: &impl FileExt) -> Option<u32> {
    let mut head = [0; HEAD_BYTES];
    let len = file.read_at(&mut head, 0).ok()?;
    Some(crc32fast::hash(&head[..len]))
}
