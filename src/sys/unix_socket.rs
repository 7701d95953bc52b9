//! Connects to a Unix socket within a time limit, and says who listens there.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Connects to `path`, and also returns the listener's PID in our namespace. `limit` applies to
/// connecting and to each write.
pub fn connect(path: &Path, limit: Duration) -> io::Result<(UnixStream, u32)> {
    let check = |result: libc::c_int| match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    };
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as libc::sa_family_t,
        sun_path: [0; 108],
    };
    let name = path.as_os_str().as_bytes();
    if name.len() >= address.sun_path.len() {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    for (slot, &byte) in address.sun_path.iter_mut().zip(name) {
        *slot = byte as libc::c_char;
    }
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let stream = unsafe { UnixStream::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?) };
    // This is also how long connect waits for a listener whose queue is full.
    stream.set_write_timeout(Some(limit))?;
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: each pointer is valid for the length that goes with it.
    unsafe {
        let fd = stream.as_raw_fd();
        check(libc::connect(
            fd,
            (&raw const address).cast(),
            size_of_val(&address) as libc::socklen_t,
        ))?;
        check(libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        ))?;
    }
    Ok((stream, peer.pid as u32))
}
