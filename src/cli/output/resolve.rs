//! Finds where an output path leads, without following a link that another user may have planted.
//!
//! The path is walked one name at a time from open directories, so nothing can be swapped between
//! a check and its use.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, Stat};
use rustix::fs::{fstat, fstatfs, openat, readlinkat};
use rustix::io::Errno;

use crate::cli::sudo;
use crate::error::with_help;

/// The kernel's own limit on links in one path.
const MAX_LINKS: usize = 40;

pub enum Destination {
    /// A regular file, or a name that is free.
    File {
        directory: OwnedFd,
        name: OsString,
        existing: Option<Stat>,
    },
    /// A device, a FIFO or one of the process's descriptors, open for writing.
    Stream(File),
}

/// Waits for a reader if `path` is a FIFO.
pub fn resolve(path: &Path) -> anyhow::Result<Destination> {
    let mut directory = handle(CWD, ".".as_ref(), OFlags::DIRECTORY)?;
    let mut pending = names_in_reverse(path.as_os_str());
    let mut links = 0;
    while let Some(name) = pending.pop() {
        let last = pending.is_empty();
        let node = match handle(&directory, &name, OFlags::NOFOLLOW) {
            Err(error) if last && error.kind() == io::ErrorKind::NotFound => {
                return Ok(regular_file(directory, name, None));
            }
            node => node?,
        };
        let stat = fstat(&node)?;
        match FileType::from_raw_mode(stat.st_mode) {
            // Links such as /proc/self/fd/1 are made by the kernel and are safe to follow, but
            // their text is not a path.
            FileType::Symlink if fstatfs(&node)?.f_type == PROC_SUPER_MAGIC => {
                if last {
                    return stream(&directory, &name, OFlags::APPEND);
                }
                directory = handle(&directory, &name, OFlags::DIRECTORY)?;
            }
            FileType::Symlink => {
                check_link(&name, stat.st_uid, last)?;
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::from(Errno::LOOP).into());
                }
                let target = readlinkat(&node, "", Vec::new())?;
                pending.extend(names_in_reverse(OsStr::from_bytes(target.as_bytes())));
            }
            _ if !last => directory = node,
            FileType::RegularFile | FileType::Fifo if is_planted(&stat, &fstat(&directory)?) => {
                return Err(with_help(
                    format!("it belongs to user {}, in a shared directory", stat.st_uid),
                    "remove it, or choose another name",
                ));
            }
            FileType::RegularFile => return Ok(regular_file(directory, name, Some(stat))),
            _ => return stream(&directory, &name, OFlags::NOFOLLOW),
        }
    }
    Err(io::Error::from(Errno::NOENT).into())
}

/// Splits `path` into its components, last first. An absolute path gets the component `/`, and a
/// trailing slash becomes `.`.
fn names_in_reverse(path: &OsStr) -> Vec<OsString> {
    let mut names: Vec<OsString> = Path::new(path).iter().map(OsStr::to_owned).collect();
    if path.as_bytes().ends_with(b"/") {
        names.push(".".into());
    }
    names.reverse();
    names
}

/// Refuses a symbolic link that root does not own. The user who ran sudo may own a link to a
/// directory, but not the final link: any program of theirs could otherwise make root overwrite a
/// system file and give it to them.
fn check_link(name: &OsStr, owner: u32, last: bool) -> anyhow::Result<()> {
    if is_ours(owner) || (!last && is_invokers(owner)) {
        return Ok(());
    }
    Err(with_help(
        format!(
            "{} is a symbolic link that belongs to user {owner}",
            name.display()
        ),
        "remove the link, or name the place that it points to",
    ))
}

/// Whether another user created this file in a shared directory such as /tmp. That user must not
/// receive the output.
fn is_planted(file: &Stat, directory: &Stat) -> bool {
    let shared = Mode::from_raw_mode(directory.st_mode).contains(Mode::SVTX);
    shared && !is_ours(file.st_uid) && !is_invokers(file.st_uid)
}

fn is_ours(owner: u32) -> bool {
    owner == 0 || owner == rustix::process::geteuid().as_raw()
}

fn is_invokers(owner: u32) -> bool {
    sudo::invoker().is_some_and(|user| user.uid == owner)
}

fn handle(at: impl std::os::fd::AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    Ok(openat(at, name, flags, Mode::empty())?)
}

fn regular_file(directory: OwnedFd, name: OsString, existing: Option<Stat>) -> Destination {
    Destination::File {
        directory,
        name,
        existing,
    }
}

fn stream(directory: &OwnedFd, name: &OsStr, flags: OFlags) -> anyhow::Result<Destination> {
    let flags = flags | OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let fd = openat(directory, name, flags, Mode::empty()).map_err(io::Error::from)?;
    Ok(Destination::Stream(fd.into()))
}
