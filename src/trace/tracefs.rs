//! Reaches tracefs, by a private mount where it is not mounted.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::error::with_help;

const USUAL: &str = "/sys/kernel/tracing";

/// A private mount is preferred, because a container may have the usual one read-only.
static PRIVATE: LazyLock<io::Result<OwnedFd>> =
    LazyLock::new(|| crate::sys::private_mount::mount(c"tracefs"));

pub fn path(file: &str) -> Result<PathBuf> {
    match &*PRIVATE {
        Ok(root) => Ok(format!("/proc/self/fd/{}/{file}", root.as_raw_fd()).into()),
        Err(_) if Path::new(USUAL).join("events").exists() => Ok(Path::new(USUAL).join(file)),
        Err(error) => Err(with_help(
            format!("probes need tracefs, which cannot be read at {USUAL} or mounted: {error}"),
            "run ebprof as root, on a kernel with CONFIG_FTRACE",
        )),
    }
}

pub fn read(file: &str) -> Result<String> {
    fs::read_to_string(path(file)?).with_context(|| format!("cannot read {file} in tracefs"))
}

/// The number by which perf knows the event `GROUP/NAME`.
pub fn event_id(event: &str) -> Result<u64> {
    Ok(read(&format!("events/{event}/id"))?.trim().parse()?)
}
