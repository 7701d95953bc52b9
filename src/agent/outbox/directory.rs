//! A directory as a destination: one pprof file for each window and series, within a bound.
//!
//! Others may be able to write there. So all access goes through one descriptor, no file is opened
//! unless it is new, and only a regular file with our owner and our form of name is ever removed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use regex::Regex;
use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::exporter::Sink;
use super::queue::Payload;
use crate::agent::losses::Amount;
use crate::agent::metrics::{Metrics, Traffic};
use crate::error::Help;
use crate::format::pprof;
use crate::profile::Profile;
use crate::pyroscope::{Failure, Labels, SERVICE_LABEL};
use crate::wall_clock;

const MAX_SERVICE_CHARS: usize = 64;
/// A file takes whole blocks, and most windows are smaller than one.
const BLOCK_BYTES: u64 = 4096;
/// How many of the oldest names are kept in memory. The directory is read again for more.
const MAX_LISTED: usize = 8192;
/// After this long the directory is read again before anything is removed, in case the user has
/// made room.
const MAX_LISTING_AGE: Duration = Duration::from_mins(10);
const MAX_SYMLINKS: u32 = 40;

/// A leading dot marks a file that is being written.
static OWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^\.?ebprof-[0-9]{8}T[0-9]{6}\.[0-9]{3}Z-[A-Za-z0-9_.-]*-[0-9a-f]{8}\.(pb\.gz|tmp)$";
    Regex::new(pattern).expect("the pattern is valid")
});

pub struct Document {
    /// The name without its extension. Names sort by time.
    stem: String,
    bytes: Vec<u8>,
}

pub fn encode(
    labels: &Labels,
    profile: &Profile,
    start: SystemTime,
) -> anyhow::Result<Payload<Document>> {
    let mut labelled = profile.clone();
    labelled.meta.labels = labels.iter().map(|(k, v)| (k.into(), v.into())).collect();
    let mut bytes = Vec::new();
    pprof::write(&labelled, &mut bytes)?;
    bytes.shrink_to_fit();

    let time = humantime::format_rfc3339_millis(wall_clock::clamp(start)).to_string();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let service = labels.get(SERVICE_LABEL).unwrap_or_default();
    let kind = match &profile.meta.sample_type {
        sample_type if sample_type.is_cpu() => String::new(),
        sample_type => format!(".{}", sample_type.name()),
    };
    let stem = format!(
        "ebprof-{}-{:.MAX_SERVICE_CHARS$}{kind}-{:08x}",
        time.replace(['-', ':'], ""),
        service.replace(|c| !is_plain(c), "_"),
        fastrand::u32(..),
    );
    let len_bytes = bytes.capacity() + stem.capacity();
    let amount = Amount::of(&profile.meta.sample_type, profile.total());
    let document = Document { stem, bytes };
    Ok(Payload::new(document, len_bytes, amount, start))
}

pub struct Directory {
    path: PathBuf,
    fd: OwnedFd,
    max_bytes: u64,
    /// The directory is first read at the first write, so that the main thread does not wait.
    listing: Option<Listing>,
}

struct Listing {
    read_at: Instant,
    /// The size of all our files, whether or not their names are in memory.
    used_bytes: u64,
    oldest: BTreeSet<String>,
}

impl Sink for Directory {
    type Content = Document;
    const NAME: &str = "the output directory";
    const FULL: &str = "file_queue_full";
    const EXPIRED: &str = "file_expired";
    const REJECTED: &str = "file_rejected";

    fn traffic(metrics: &Metrics) -> &Traffic {
        &metrics.directory
    }

    fn deliver(&mut self, document: &Document) -> Result<(), Failure> {
        let stored = self.store(document).or_else(|_| {
            // The directory may have been removed or replaced.
            *self = Self::open(self.path.clone(), self.max_bytes)?;
            self.store(document)
                .with_context(|| format!("cannot write to {}", self.path.display()))
                .help("free some space there, or lower --output-dir-max")
        });
        stored.map_err(|error| Failure {
            error,
            is_transient: true,
            is_bad_profile: false,
            is_server_error: false,
            may_be_stored: false,
            retry_after: None,
        })
    }
}

impl Directory {
    /// Creates the directory if need be.
    pub fn open(path: PathBuf, max_bytes: u64) -> anyhow::Result<Self> {
        let fd = descend(fs::CWD, &path, &mut 0)
            .and_then(|fd| {
                fs::accessat(&fd, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
                Ok(fd)
            })
            .with_context(|| format!("cannot write to {}", path.display()))
            .help("give --output-dir a directory that this user can write to")?;
        Ok(Self {
            path,
            fd,
            max_bytes,
            listing: None,
        })
    }

    fn store(&mut self, document: &Document) -> anyhow::Result<()> {
        let size = (document.bytes.len() as u64).next_multiple_of(BLOCK_BYTES);
        let mut listing = self.shrink_to(self.max_bytes.saturating_sub(size))?;
        let (fd, stem) = (&self.fd, &document.stem);
        let (partial, name) = (format!(".{stem}.tmp"), format!("{stem}.pb.gz"));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(fd, &partial, flags, Mode::from(0o640))?);
        let written = file
            .write_all(&document.bytes)
            .and_then(|()| file.sync_data())
            .and_then(|()| Ok(fs::renameat(fd, &partial, fd, &name)?));
        if written.is_err() {
            let _ = fs::unlinkat(fd, &partial, AtFlags::empty());
        }
        written?;
        listing.used_bytes += size;
        self.listing = Some(listing);
        Ok(())
    }

    /// Removes our oldest files until the rest take at most `bytes`.
    fn shrink_to(&mut self, bytes: u64) -> anyhow::Result<Listing> {
        let is_usable =
            |l: &Listing| l.used_bytes <= bytes || l.read_at.elapsed() < MAX_LISTING_AGE;
        let mut listing = match self.listing.take().filter(is_usable) {
            Some(listing) => listing,
            None => self.list()?,
        };
        while listing.used_bytes > bytes {
            if let Some(name) = listing.oldest.pop_first()
                && let Some(size) = self.size_if_own(&name)
            {
                fs::unlinkat(&self.fd, &name, AtFlags::empty())?;
                listing.used_bytes = listing.used_bytes.saturating_sub(size);
            } else {
                listing = self.list()?;
            }
        }
        Ok(listing)
    }

    /// Also removes what a killed agent left half written.
    fn list(&self) -> anyhow::Result<Listing> {
        let (mut used_bytes, mut oldest) = (0u64, BTreeSet::new());
        for entry in fs::Dir::read_from(&self.fd)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            match self.size_if_own(&name) {
                Some(_) if name.starts_with('.') => fs::unlinkat(&self.fd, name, AtFlags::empty())?,
                Some(size) => {
                    used_bytes = used_bytes.saturating_add(size);
                    oldest.insert(name);
                    if oldest.len() > MAX_LISTED {
                        oldest.pop_last();
                    }
                }
                None => {}
            }
        }
        Ok(Listing {
            read_at: Instant::now(),
            used_bytes,
            oldest,
        })
    }

    fn size_if_own(&self, name: &str) -> Option<u64> {
        if !OWN_NAME.is_match(name) || name.starts_with('.') != name.ends_with(".tmp") {
            return None;
        }
        let stat = fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        (is_file && stat.st_uid == geteuid().as_raw())
            .then(|| (stat.st_size as u64).next_multiple_of(BLOCK_BYTES))
    }
}

/// Opens `path` a step at a time, creating what is missing. It follows only the symlinks that root
/// or this user made, and counts them in `links`.
fn descend(from: BorrowedFd, path: &Path, links: &mut u32) -> anyhow::Result<OwnedFd> {
    let step = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut here: Option<OwnedFd> = None;
    for name in path {
        let parent = here.as_ref().map_or(from, AsFd::as_fd);
        let open = || fs::openat(parent, name, step, Mode::empty());
        let mut next = open().or_else(|_| match fs::mkdirat(parent, name, Mode::from(0o750)) {
            Ok(()) | Err(Errno::EXIST) => open(),
            Err(error) => Err(error),
        })?;
        let stat = fs::fstat(&next)?;
        if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink {
            let is_trusted = [0, geteuid().as_raw()].contains(&stat.st_uid);
            ensure!(is_trusted, "{name:?} is another user's symlink");
            *links += 1;
            ensure!(*links <= MAX_SYMLINKS, Errno::LOOP);
            let target = fs::readlinkat(&next, "", Vec::new())?;
            next = descend(parent, OsStr::from_bytes(target.as_bytes()).as_ref(), links)?;
        }
        here = Some(next);
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let here = here.context("the path is empty")?;
    Ok(fs::openat(here, ".", flags, Mode::empty())?)
}
