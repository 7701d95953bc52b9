//! Reaches a file again through a descriptor, so that its name cannot be swapped in between.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};

/// A path that leads to what `fd` is open on.
pub fn descriptor_path(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Opens a regular file that was found with `O_PATH`.
pub fn for_reading(fd: &OwnedFd) -> Option<File> {
    // Without O_NONBLOCK, the file's owner could stall us by holding a lease on it.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = rustix::fs::open(descriptor_path(fd), flags, Mode::empty());
    opened.ok().map(File::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const F_SETSIG: libc::c_int = 10;

    #[test]
    fn a_lease_is_not_waited_for() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let found = rustix::fs::open(file.path(), OFlags::PATH, Mode::empty()).unwrap();
        let control = |command, argument: libc::c_int| {
            // SAFETY: these commands take an integer.
            let status = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
            assert_eq!(status, 0);
        };
        // The holder is told of a reader by a signal, and this one does no harm.
        control(F_SETSIG, libc::SIGURG);
        control(libc::F_SETLEASE, libc::F_WRLCK);
        assert!(for_reading(&found).is_none());
        control(libc::F_SETLEASE, libc::F_UNLCK);
        assert!(for_reading(&found).is_some());
    }
}
