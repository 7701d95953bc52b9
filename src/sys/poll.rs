//! Waits for descriptors. An interrupted wait looks like a timeout, so callers wait in a loop.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Whether any of `fds` has one of `events`, an error or a hang-up within `timeout`.
fn wait(fds: &[BorrowedFd], events: PollFlags, timeout: Duration) -> bool {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, events)).collect();
    poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

pub fn readable(fds: &[BorrowedFd], timeout: Duration) -> bool {
    wait(fds, PollFlags::IN, timeout)
}

pub fn writable(fd: BorrowedFd, timeout: Duration) -> bool {
    wait(&[fd], PollFlags::OUT, timeout)
}

/// Whether the other end of the pipe or socket `fd` is closed within `timeout`.
pub fn closed(fd: BorrowedFd, timeout: Duration) -> bool {
    wait(&[fd], PollFlags::empty(), timeout)
}
