//! Opens the file behind a mapping, once for all the processes that map it.
//!
//! Paths belong to other users, and can be changed under us. So a file is first reached without
//! opening it, and read only if it is a regular file and the one that was mapped.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::mappings::{Backing, Mapping};
use super::proc::proc_dir;
use crate::elf::{Binary, FileOffset, may_keep_open};
use crate::perf::{self, Mmap};
use crate::sys::reopen::{self, descriptor_path};

/// Binaries that no process maps are kept for the next one, up to this many.
const MAX_UNUSED: usize = 128;
/// And for this long after they were last mapped, as each keeps its filesystem busy.
const MAX_IDLE_NS: u64 = 30_000_000_000;
const SQUEEZE_EVERY_NS: u64 = 10_000_000;
/// One file can be mapped under ever new names.
const MAX_NAMES: usize = 4096;

/// Tells files apart, and one content of a file from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Identity {
    device: u64,
    inode: u64,
    len_bytes: u64,
    modified: Option<SystemTime>,
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok();
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            len_bytes: metadata.len(),
            modified,
        }
    }
}

/// What the kernel calls a mapped file. Less sure than `Identity`, but known after an exit.
type MappedName = ((u32, u32), u64, PathBuf);

#[derive(Debug)]
struct Entry {
    binary: Arc<Binary>,
    last_mapped_ns: u64,
}

#[derive(Debug, Default)]
pub struct Binaries {
    by_identity: HashMap<Identity, Entry>,
    by_name: HashMap<MappedName, Identity>,
    /// Root directories other than ours, by device and inode.
    roots: HashMap<(u64, u64), Weak<OwnedFd>>,
    vdso: Option<Option<Arc<Binary>>>,
    /// How many binaries there were after the last eviction.
    kept: usize,
    /// When descriptors last ran out, and all unused binaries were closed.
    squeezed_ns: u64,
}

impl Binaries {
    /// `tids` are threads of the process, of which the first that works is used.
    pub fn open(&mut self, tids: [u32; 2], mmap: &Mmap<'_>, time_ns: u64) -> Mapping {
        let path = without_deleted(mmap.path);
        let mut offset = mmap.offset;
        let binary = if path == Path::new("[vdso]") {
            offset = 0;
            // A 32-bit process has another vDSO than ours.
            let vdso = self
                .vdso
                .get_or_insert_with(|| Binary::vdso().map(Arc::new));
            vdso.clone().filter(|_| mmap.start > u32::MAX.into())
        } else if mmap.inode == 0 || is_shared_memory(path) {
            let (start, end) = (mmap.start, mmap.end);
            return Mapping {
                start,
                end,
                offset: FileOffset(0),
                backing: Backing::Anonymous,
            };
        } else {
            self.open_file(tids, mmap, path, time_ns)
        };
        Mapping {
            start: mmap.start,
            end: mmap.end,
            offset: FileOffset(offset),
            backing: binary.map_or_else(|| Backing::Unopened(path.into()), Backing::File),
        }
    }

    fn open_file(
        &mut self,
        tids: [u32; 2],
        mmap: &Mmap<'_>,
        path: &Path,
        time_ns: u64,
    ) -> Option<Arc<Binary>> {
        let name = (mmap.device, mmap.inode, path.to_owned());
        let dirs = tids.map(proc_dir);
        let found = dirs
            .iter()
            .find_map(|dir| through_map_files(dir, mmap))
            .or_else(|| {
                let roots = dirs.iter().map(|dir| dir.join("root")).chain(["/".into()]);
                let files = roots.filter_map(|root| reach_under(&root, path));
                // Through the program's own link, a deleted program needs no privilege.
                let mut files = files.chain(dirs.iter().filter_map(|dir| reach(&dir.join("exe"))));
                files.find(|(_, metadata)| {
                    metadata.ino() == mmap.inode && !written_since(metadata, time_ns)
                })
            });
        let identity = match &found {
            Some((_, metadata)) => Identity::of(metadata),
            None => *self.by_name.get(&name)?,
        };
        if !self.by_identity.contains_key(&identity) {
            self.evict_unused();
            let file = self.open_within_limit(&found?.0, time_ns)?;
            let root = dirs.iter().find_map(|dir| self.foreign_root(dir));
            let binary = Arc::new(Binary::new(file, path.to_owned(), root));
            self.by_identity.insert(
                identity,
                Entry {
                    binary,
                    last_mapped_ns: time_ns,
                },
            );
        }
        if self.by_name.len() >= MAX_NAMES + self.by_identity.len() {
            self.by_name.clear();
        }
        self.by_name.insert(name, identity);
        let entry = self.by_identity.get_mut(&identity)?;
        entry.last_mapped_ns = time_ns;
        Some(entry.binary.clone())
    }

    fn open_within_limit(&mut self, reached: &OwnedFd, time_ns: u64) -> Option<File> {
        let open = || reopen::for_reading(reached).filter(may_keep_open);
        open().or_else(|| {
            if time_ns.saturating_sub(self.squeezed_ns) < SQUEEZE_EVERY_NS {
                return None;
            }
            self.squeezed_ns = time_ns;
            self.close_idle(u64::MAX);
            open()
        })
    }

    fn foreign_root(&mut self, dir: &Path) -> Option<Arc<OwnedFd>> {
        let inode = |path: &Path| fs::metadata(path).ok().map(|m| (m.dev(), m.ino()));
        let place = |dir: &Path| Some((inode(&dir.join("root"))?, inode(&dir.join("ns/mnt"))?));
        let theirs = place(dir).filter(|&theirs| Some(theirs) != place(Path::new("/proc/self")))?;
        // Namespaces can share a root directory, and differ in what is mounted below it.
        let key = (theirs.0.1, theirs.1.1);
        if let Some(root) = self.roots.get(&key).and_then(Weak::upgrade) {
            return Some(root);
        }
        let root = Arc::new(open_path(&dir.join("root"))?);
        self.roots.insert(key, Arc::downgrade(&root));
        Some(root)
    }

    /// Runs once in so many new binaries, which keeps its cost for each constant.
    fn evict_unused(&mut self) {
        if self.by_identity.len() < self.kept + MAX_UNUSED / 2 {
            return;
        }
        let unused = self
            .by_identity
            .iter()
            .filter(|(_, e)| Arc::strong_count(&e.binary) == 1);
        let mut unused: Vec<_> = unused
            .map(|(identity, e)| (e.last_mapped_ns, *identity))
            .collect();
        unused.sort_unstable_by_key(|&(time_ns, _)| std::cmp::Reverse(time_ns));
        for (_, identity) in unused.iter().skip(MAX_UNUSED / 2) {
            self.by_identity.remove(identity);
        }
        self.forget_closed();
    }

    pub fn close_idle(&mut self, now_ns: u64) {
        self.by_identity.retain(|_, entry| {
            Arc::strong_count(&entry.binary) > 1
                || now_ns.saturating_sub(entry.last_mapped_ns) < MAX_IDLE_NS
        });
        self.forget_closed();
    }

    fn forget_closed(&mut self) {
        self.by_name
            .retain(|_, identity| self.by_identity.contains_key(identity));
        self.roots.retain(|_, root| root.strong_count() > 0);
        self.kept = self.by_identity.len();
    }
}

fn without_deleted(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(
        bytes.strip_suffix(b" (deleted)").unwrap_or(bytes),
    ))
}

/// Anonymous memory that the kernel backs with a hidden file.
fn is_shared_memory(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    [&b"/dev/zero"[..], b"/anon_hugepage", b"/SYSV"]
        .iter()
        .any(|prefix| bytes.starts_with(prefix))
}

fn open_path(path: &Path) -> Option<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn regular(fd: OwnedFd) -> Option<(OwnedFd, Metadata)> {
    let file = File::from(fd);
    let metadata = file.metadata().ok().filter(Metadata::is_file)?;
    Some((file.into(), metadata))
}

/// Follows one of the kernel's own links in /proc.
fn reach(link: &Path) -> Option<(OwnedFd, Metadata)> {
    regular(open_path(link)?)
}

/// The kernel reports paths with symlinks resolved, so any that we meet was put there since.
fn reach_under(root: &Path, path: &Path) -> Option<(OwnedFd, Metadata)> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    regular(rustix::fs::openat2(open_path(root)?, path, flags, Mode::empty(), resolve).ok()?)
}

fn through_map_files(dir: &Path, mmap: &Mmap<'_>) -> Option<(OwnedFd, Metadata)> {
    let link = dir.join(format!("map_files/{:x}-{:x}", mmap.start, mmap.end));
    let (fd, metadata) = reach(&link)?;
    // The range may hold another file by now. Overlayfs can show another inode number than perf's.
    // In a chroot, the process knows only the end of the path that we see.
    let inside = mmap.path.strip_prefix("/").unwrap_or(mmap.path);
    let same_path = || fs::read_link(descriptor_path(&fd)).is_ok_and(|path| path.ends_with(inside));
    let overlay = || rustix::fs::fstatfs(&fd).is_ok_and(|fs| fs.f_type == 0x794c_7630);
    (metadata.ino() == mmap.inode || overlay() && same_path()).then_some((fd, metadata))
}

/// A file that replaces a deleted one often gets its inode number.
fn written_since(metadata: &Metadata, time_ns: u64) -> bool {
    let mapped = SystemTime::now() - Duration::from_nanos(perf::now_ns().saturating_sub(time_ns));
    let after = |time: std::io::Result<SystemTime>| time.is_ok_and(|time| time > mapped);
    // A modification time in the future says nothing.
    let plausible = metadata
        .modified()
        .is_ok_and(|time| time <= SystemTime::now());
    after(metadata.created()) || plausible && after(metadata.modified())
}
