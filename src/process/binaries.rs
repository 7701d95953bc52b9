//! Opens the file behind a mapping, once for all the processes that map it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::locate::{self, Located, Wanted};
use super::mappings::{Backing, Mapping};
use super::proc::Maps;
use crate::elf::{Binary, FileOffset, Stamp, may_keep_open};
use crate::perf::Mmap;
use crate::sys::deadline::{self, Resource};
use crate::sys::reopen;

/// Binaries that no process maps are kept for the next one, up to this many.
const MAX_UNUSED: usize = 128;
/// And for this long after they were last mapped, as each keeps its filesystem busy.
const MAX_IDLE_NS: u64 = 10_000_000_000;
const SQUEEZE_EVERY_NS: u64 = 10_000_000;
/// One file can be mapped under ever new names.
const MAX_NAMES: usize = 4096;

/// What the kernel calls a mapped file. Less sure than `Stamp`, but known after an exit.
type MappedName = ((u32, u32), u64, PathBuf);

#[derive(Debug)]
struct Entry {
    binary: Arc<Binary>,
    last_mapped_ns: u64,
    /// The mount that the open file keeps busy, and a process that uses the file through it.
    mount_id: u64,
    user_tgid: u32,
}

#[derive(Debug, Default)]
pub struct Binaries {
    by_stamp: HashMap<Stamp, Entry>,
    by_name: HashMap<MappedName, Stamp>,
    /// Root directories other than ours.
    roots: HashMap<(u64, u64), Weak<OwnedFd>>,
    vdso: Option<Option<Arc<Binary>>>,
    /// How many binaries there were after the last eviction.
    kept: usize,
    /// When descriptors last ran out, and all unused binaries were closed.
    squeezed_ns: u64,
}

impl Binaries {
    /// `tids` are a thread of the process and its main thread, of which the first that works is used.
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
        let stamp = match self.still_open(&name) {
            Some(stamp) => stamp,
            None => {
                let wanted = wanted(tids, mmap, time_ns);
                match deadline::run(Resource::Process(tids[1]), move || wanted.locate()) {
                    Some(Some(file)) => self.adopt(file, tids, path, time_ns)?,
                    _ => *self.by_name.get(&name)?,
                }
            }
        };
        if self.by_name.len() >= MAX_NAMES + self.by_stamp.len() {
            self.by_name.clear();
        }
        self.by_name.insert(name, stamp);
        let entry = self.by_stamp.get_mut(&stamp)?;
        entry.last_mapped_ns = time_ns;
        Some(entry.binary.clone())
    }

    /// While a file is open no other can get its device and inode numbers. So if the kernel names
    /// those, and the file has not changed, it need not be looked for.
    fn still_open(&self, name: &MappedName) -> Option<Stamp> {
        let stamp = *self.by_name.get(name)?;
        let is_same = (stamp.device, stamp.inode) == (name.0, name.1);
        (is_same && self.by_stamp.get(&stamp)?.binary.local_stamp()? == stamp).then_some(stamp)
    }

    /// Opens the file unless it is open already.
    fn adopt(&mut self, file: Located, tids: [u32; 2], path: &Path, time_ns: u64) -> Option<Stamp> {
        let (stamp, mount_id) = (file.stamp, file.mount_id());
        if (self.by_stamp.get(&stamp)).is_some_and(|entry| !entry.binary.has_stalled()) {
            return Some(stamp);
        }
        self.evict_unused();
        let (located, root) = (Arc::new(file.fd), self.foreign_root(tids));
        let open = || {
            let (located, path, root) = (located.clone(), path.to_owned(), root.clone());
            deadline::run(stamp.filesystem(), move || {
                let file = reopen::for_reading(&located).filter(may_keep_open)?;
                Some(Arc::new(Binary::new(file, path, root)))
            })
        };
        let binary = open()?.or_else(|| {
            // Descriptors may have run out.
            if time_ns.saturating_sub(self.squeezed_ns) < SQUEEZE_EVERY_NS {
                return None;
            }
            self.squeezed_ns = time_ns;
            self.close_idle(u64::MAX);
            open()?
        })?;
        let entry = Entry {
            binary,
            last_mapped_ns: time_ns,
            mount_id,
            user_tgid: tids[1],
        };
        self.by_stamp.insert(stamp, entry);
        Some(stamp)
    }

    /// The binaries that were opened through a process which no longer `uses` them.
    pub fn orphans(&self, uses: impl Fn(u32, &Binary) -> bool) -> Vec<Arc<Binary>> {
        let entries = self.by_stamp.values();
        let orphans = entries.filter(|entry| !uses(entry.user_tgid, &entry.binary));
        orphans.map(|entry| entry.binary.clone()).collect()
    }

    /// A file can be reached through several mounts, and an open one keeps its own busy. So if the
    /// process `tgid` reaches an orphan through another mount, this opens it anew and returns it.
    pub fn reopen_through(&mut self, tgid: u32, orphan: &Binary) -> Option<Arc<Binary>> {
        let mut entries = self.by_stamp.iter();
        let (&stamp, _) = entries.find(|(_, entry)| entry.binary.id() == orphan.id())?;
        let mut found = None;
        Maps::read(tgid, tgid)?.for_each_executable(|mmap| {
            if found.is_none() && mmap.inode == stamp.inode {
                found = Some(wanted([tgid; 2], &mmap, crate::perf::now_ns()));
            }
        });
        let (wanted, resource) = (found?, Resource::Process(tgid));
        let (path, time_ns) = (wanted.path.clone(), wanted.mapped_ns);
        let file = deadline::run(resource, move || wanted.locate_exactly())??;
        let entry = self.by_stamp.get_mut(&stamp)?;
        entry.user_tgid = tgid;
        if file.mount_id() == entry.mount_id || !file.stamp.has_content_of(&stamp) {
            return None;
        }
        self.by_stamp.remove(&stamp);
        let stamp = self.adopt(file, [tgid; 2], &path, time_ns)?;
        Some(self.by_stamp.get(&stamp)?.binary.clone())
    }

    fn foreign_root(&mut self, tids: [u32; 2]) -> Option<Arc<OwnedFd>> {
        let found = deadline::run(Resource::Process(tids[1]), move || {
            locate::foreign_root(tids)
        })??;
        if let Some(root) = self.roots.get(&found.key).and_then(Weak::upgrade) {
            return Some(root);
        }
        let root = Arc::new(found.fd);
        self.roots.insert(found.key, Arc::downgrade(&root));
        Some(root)
    }

    /// Runs once in so many new binaries, which keeps its cost for each constant.
    fn evict_unused(&mut self) {
        if self.by_stamp.len() < self.kept + MAX_UNUSED / 2 {
            return;
        }
        let unused = self
            .by_stamp
            .iter()
            .filter(|(_, e)| Arc::strong_count(&e.binary) == 1);
        let mut unused: Vec<_> = unused
            .map(|(stamp, e)| (e.last_mapped_ns, *stamp))
            .collect();
        unused.sort_unstable_by_key(|&(time_ns, _)| std::cmp::Reverse(time_ns));
        for (_, stamp) in unused.iter().skip(MAX_UNUSED / 2) {
            self.by_stamp.remove(stamp);
        }
        self.forget_closed();
    }

    pub fn close_idle(&mut self, now_ns: u64) {
        self.by_stamp.retain(|_, entry| {
            Arc::strong_count(&entry.binary) > 1
                || now_ns.saturating_sub(entry.last_mapped_ns) < MAX_IDLE_NS
        });
        self.forget_closed();
    }

    fn forget_closed(&mut self) {
        self.by_name
            .retain(|_, stamp| self.by_stamp.contains_key(stamp));
        self.roots.retain(|_, root| root.strong_count() > 0);
        self.kept = self.by_stamp.len();
    }
}

fn wanted(tids: [u32; 2], mmap: &Mmap<'_>, mapped_ns: u64) -> Wanted {
    Wanted {
        tids,
        start: mmap.start,
        end: mmap.end,
        inode: mmap.inode,
        reported_path: mmap.path.to_owned(),
        path: without_deleted(mmap.path).to_owned(),
        mapped_ns,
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
