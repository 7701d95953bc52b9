//! Finds a binary's separate debug file, in the places where gdb looks.
//!
//! A file is used only if its build ID or checksum proves that it belongs to the binary. The names
//! come from other users, so only regular files are opened for reading, and no symbolic link leads
//! out of the binary's directory or out of its process's root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};

use super::layout::string_at;
use super::{Binary, Source};

/// Only the administrator can write here, so its links are followed.
const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// A larger file needs a build ID: checksumming it would hold up every other name.
const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;
const NAME_MAX: usize = 255;
/// Finds a file without opening it, so a FIFO does not block and a device is not touched.
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The contents of `.gnu_debuglink`.
struct DebugLink {
    name: PathBuf,
    crc: u32,
}

impl DebugLink {
    fn of(binary: &Binary) -> Option<Self> {
        let bytes = binary.section(".gnu_debuglink")?.bytes;
        let name = string_at(&bytes, 0, NAME_MAX);
        let crc = bytes.get((name.len() + 1).next_multiple_of(4)..)?;
        let crc = u32::from_le_bytes(*crc.first_chunk()?);
        let name = OsStr::from_bytes(name);
        (Path::new(name).file_name() == Some(name)).then(|| Self {
            name: name.into(),
            crc,
        })
    }

    fn matches(&self, binary: &Binary, candidate: &Binary) -> bool {
        match (binary.build_id(), candidate.build_id()) {
            (Some(wanted), Some(found)) => wanted == found,
            _ => checksum(candidate) == Some(self.crc),
        }
    }
}

/// Looks under the process's root, then under ours.
pub fn find(binary: &Binary) -> Option<Binary> {
    let theirs = binary.root.as_ref().map(|root| Root(Some(root.as_fd())));
    let mut roots = theirs.into_iter().chain([Root(None)]);
    roots.find_map(|root| by_build_id(binary, root).or_else(|| by_debug_link(binary, root)))
}

fn by_build_id(binary: &Binary, root: Root<'_>) -> Option<Binary> {
    let id = binary.build_id()?;
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (directory, name) = hex.split_at(2);
    let path = PathBuf::from(format!(
        "{DEBUG_DIRECTORY}/.build-id/{directory}/{name}.debug"
    ));
    open(root.locate(&path, ResolveFlags::empty())?, path).filter(|f| f.build_id() == Some(id))
}

fn by_debug_link(binary: &Binary, root: Root<'_>) -> Option<Binary> {
    let link = DebugLink::of(binary)?;
    let directory = binary.path.parent()?;
    // The link may name the binary itself, which has the right build ID and nothing to add.
    let accept = |candidate: &Binary| {
        let adds = |name| has_section(candidate, name) && !has_section(binary, name);
        [".symtab", ".debug_info", ".zdebug_info"]
            .into_iter()
            .any(adds)
            && link.matches(binary, candidate)
    };
    let beside = |name: PathBuf| {
        // The kernel reports paths with links resolved, so a link in one was put there since.
        let parent = root.locate(directory, ResolveFlags::NO_SYMLINKS)?;
        let found = fs::openat2(parent, &name, LOCATE, Mode::empty(), ResolveFlags::BENEATH);
        open(found.ok()?, directory.join(name)).filter(accept)
    };
    let central = || {
        let mirror = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?);
        let path = mirror.join(&link.name);
        open(root.locate(&path, ResolveFlags::empty())?, path).filter(accept)
    };
    beside(link.name.clone())
        .or_else(|| beside(Path::new(".debug").join(&link.name)))
        .or_else(central)
}

fn has_section(binary: &Binary, name: &str) -> bool {
    binary.layout().is_some_and(|l| l.section(name).is_some())
}

/// Another process's root directory, or ours.
#[derive(Clone, Copy)]
struct Root<'a>(Option<BorrowedFd<'a>>);

impl Root<'_> {
    fn locate(self, path: &Path, resolve: ResolveFlags) -> Option<OwnedFd> {
        let (start, resolve) = match self.0 {
            Some(root) => (root, resolve | ResolveFlags::IN_ROOT),
            // Plain `open` also works before Linux 5.6.
            None if resolve.is_empty() => return fs::open(path, LOCATE, Mode::empty()).ok(),
            None => (CWD, resolve),
        };
        let resolve = resolve | ResolveFlags::NO_MAGICLINKS;
        fs::openat2(start, path, LOCATE, Mode::empty(), resolve).ok()
    }
}

fn open(located: OwnedFd, path: PathBuf) -> Option<Binary> {
    if FileType::from_raw_mode(fs::fstat(&located).ok()?.st_mode) != FileType::RegularFile {
        return None;
    }
    // Without O_NONBLOCK, the file's owner could stall us by holding a lease on it.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let same_file = format!("/proc/self/fd/{}", located.as_raw_fd());
    let file = File::from(fs::open(same_file, flags, Mode::empty()).ok()?);
    Some(Binary::new(file, path, None))
}

/// Reads through the descriptor, so that the file never becomes resident.
fn checksum(binary: &Binary) -> Option<u32> {
    let Source::File(file, Some(stamp)) = &binary.source else {
        return None;
    };
    if stamp.len_bytes > MAX_CHECKSUMMED_BYTES {
        return None;
    }
    let mut file = file.take(stamp.len_bytes);
    let mut hasher = crc32fast::Hasher::new();
    let mut chunk = vec![0; 1 << 16];
    loop {
        match file.read(&mut chunk).ok()? {
            0 => return Some(hasher.finalize()),
            count => hasher.update(&chunk[..count]),
        }
    }
}
