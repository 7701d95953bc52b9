//! Writes a regular file atomically, by writing a temporary file and renaming it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::PathBuf;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::fs::{Access, AtFlags, Mode, OFlags, RenameFlags, Stat};
use rustix::fs::{accessat, fchmod, fstat, linkat, openat, renameat, renameat_with, unlinkat};
use rustix::io::Errno;

use super::render::{Render, buffered};
use crate::cli::sudo;
use crate::sys::memory_limit::Cleanup;

/// This lock is held for as long as a temporary file exists.
static TEMPORARY_FILE_LOCK: Mutex<()> = Mutex::new(());

/// Ends the process at a moment when that leaves no temporary file behind.
pub fn exit_between_files(status: i32) -> ! {
    let _guard = TEMPORARY_FILE_LOCK.lock();
    std::process::exit(status)
}

pub struct WholeFile {
    directory: OwnedFd,
    name: OsString,
    existing: Option<Stat>,
}

impl WholeFile {
    /// Checks that the file can be written, by writing one byte to a temporary file and removing
    /// it.
    pub fn check(directory: OwnedFd, name: OsString, existing: Option<Stat>) -> io::Result<Self> {
        if existing.is_some() {
            accessat(&directory, &name, Access::WRITE_OK, AtFlags::empty())?;
        }
        let this = Self {
            directory,
            name,
            existing,
        };
        this.with_temporary_file(|mut file, _| file.write_all(b"\n"))?;
        Ok(this)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let identity = |file: &Self| fstat(&file.directory).map(|s| (s.st_dev, s.st_ino));
        self.name == other.name && identity(self) == identity(other)
    }

    pub fn write(&self, render: Render) -> anyhow::Result<()> {
        self.with_temporary_file(|mut file, temporary| {
            buffered(&mut file, render)?;
            // Network file systems report a full disk only when the data is synced.
            file.sync_data()?;
            let renamed = renameat(&self.directory, temporary, &self.directory, &self.name);
            Ok(renamed.map_err(io::Error::from)?)
        })
    }

    /// Writes under the first of `names` that nothing has, instead of its own name.
    pub fn write_new(
        &self,
        names: impl Iterator<Item = PathBuf>,
        render: Render,
    ) -> anyhow::Result<PathBuf> {
        let (directory, mut written) = (&self.directory, None);
        self.with_temporary_file(|mut file, temporary| {
            buffered(&mut file, render)?;
            file.sync_data()?;
            for name in names {
                let flags = RenameFlags::NOREPLACE;
                let renamed = match renameat_with(directory, temporary, directory, &name, flags) {
                    // NFS does not know the flag, but has hard links.
                    Err(Errno::INVAL) => {
                        linkat(directory, temporary, directory, &name, AtFlags::empty())
                    }
                    renamed => renamed,
                };
                if renamed != Err(Errno::EXIST) {
                    written = Some(renamed.map(|()| name)?);
                    break;
                }
            }
            anyhow::Ok(())
        })?;
        written.context("all names are taken")
    }

    /// Passes a new temporary file and its name to `work`, and unlinks that name afterwards.
    fn with_temporary_file<E: From<io::Error>>(
        &self,
        work: impl FnOnce(File, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let _guard = TEMPORARY_FILE_LOCK.lock();
        let temporary = format!(".ebprof-{:016x}.tmp", fastrand::u64(..));
        let _cleanup = Cleanup::new(self.directory.as_fd(), &temporary)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(self.existing.map_or(0o666, |old| old.st_mode & 0o777));
        let file = openat(&self.directory, &temporary, flags, mode).map_err(io::Error::from)?;
        // File systems without owners or modes, such as FAT, refuse these calls. The data is still
        // worth writing.
        if self.existing.is_some() {
            let _ = fchmod(&file, mode);
        }
        let invoker = sudo::invoker().map(|user| (user.uid, user.gid));
        if let Some((uid, gid)) = invoker.or(self.existing.map(|old| (old.st_uid, old.st_gid))) {
            let _ = fchown(&file, Some(uid), Some(gid));
        }
        let result = work(file.into(), &temporary);
        let _ = unlinkat(&self.directory, &temporary, AtFlags::empty());
        result
    }
}
