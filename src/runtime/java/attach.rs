//! HotSpot's attach mechanism (src/hotspot/os/posix/attachListener_posix.cpp).
//!
//! A JVM that gets SIGQUIT while `.attach_pidN` exists starts to listen at `/tmp/.java_pidN`. A
//! request is a version, a command and three arguments, each ended by a NUL. The reply starts with
//! a status. SIGQUIT kills a process that does not handle it, so it is sent only on proof.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::{Gid, Pid, PidfdFlags, Signal, Uid, getegid, geteuid};

use super::flags::Flags;
use crate::process;
use crate::runtime::process_tmp::{ProcessTmp, Status};
use crate::sys::reopen::descriptor_path;
use crate::sys::unix_socket;

const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";
/// The reply is a status, and at most a short complaint.
const MAX_REPLY_BYTES: usize = 4096;
/// For the JVM to start listening, and again for it to answer.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(5);
/// The thread that acts on SIGQUIT. It starts when the JVM is ready for that, and never under -Xrs.
const DISPATCHER: &str = "Signal Dispatch";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    TurnedOff,
    Disabled,
    TooOld,
    Gone,
    Starting,
    Deaf,
    Forbidden,
    Obstructed,
    Silent,
}

impl Failure {
    /// Whether to give up. A JVM that ignores the trigger prints its threads at each signal.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Starting | Self::Obstructed | Self::Silent)
    }

    pub fn explain(self) -> (&'static str, &'static str) {
        const BY_HAND: &str = "run `jcmd PID Compiler.perfmap` before recording";
        match self {
            Self::TurnedOff => ("ebprof was told not to attach to JVMs", BY_HAND),
            Self::Disabled => (
                "the JVM allows no attaching",
                "start it without -XX:+DisableAttachMechanism",
            ),
            Self::TooOld => (
                "the JVM cannot write a map of its code",
                "use Java 17 or later",
            ),
            Self::Gone | Self::Starting => (
                "the JVM was not running when ebprof came to ask for them",
                "let it run for longer, or use -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
            ),
            Self::Deaf => (
                "the JVM does not listen, and would not take SIGQUIT as a request to",
                "start it with -XX:+StartAttachListener",
            ),
            Self::Forbidden => (
                "ebprof may not act as the JVM's user",
                "run as root or as that user, or with CAP_SETUID and CAP_SETGID",
            ),
            Self::Obstructed => (
                "the JVM's /tmp is not writable, or has another's file in the way",
                "give it a writable /tmp, without another's perf-PID.map or .java_pidPID",
            ),
            Self::Silent => ("the JVM did not answer in time", BY_HAND),
        }
    }
}

/// Has the JVM write its perf map, and returns how long that took it. The calling thread becomes
/// the JVM's user for good.
pub fn write_map(
    tmp: &ProcessTmp,
    flags: Flags,
    is_wanted: &Mutex<bool>,
) -> Result<Duration, Failure> {
    let pid = Pid::from_raw(tmp.tgid as i32).ok_or(Failure::Gone)?;
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).map_err(|_| Failure::Gone)?;
    if !tmp.has_pid() || !process::is_alive(tmp.tgid) {
        return Err(Failure::Gone);
    }
    become_owner(tmp).map_err(|_| Failure::Forbidden)?;
    check_map(tmp)?;
    let socket = match socket(tmp)? {
        Some(socket) => socket,
        None => {
            let is_wanted = is_wanted.lock();
            if !*is_wanted {
                return Err(Failure::Gone);
            }
            start_listener(tmp, flags, &pidfd)?
        }
    };
    // Nobody else may find the name free before the JVM writes to it.
    if !create(tmp, &tmp.map_name())? {
        check_map(tmp)?;
    }
    converse(tmp, &socket).map_err(|failure| match process::is_alive(tmp.tgid) {
        true => failure,
        false => Failure::Gone,
    })
}

/// The JVM would follow a link, and overwrite what it leads to.
fn check_map(tmp: &ProcessTmp) -> Result<(), Failure> {
    match tmp.reach(&tmp.map_name()) {
        Some((_, map)) if !(map.is_file() && map.uid() == tmp.uid && map.nlink() == 1) => {
            Err(Failure::Obstructed)
        }
        _ => Ok(()),
    }
}

/// Makes an empty file in /tmp. False if the name is taken.
fn create(tmp: &ProcessTmp, name: &str) -> Result<bool, Failure> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    match rustix::fs::openat(&tmp.directory, name, flags, Mode::RUSR | Mode::WUSR) {
        Ok(_) => Ok(true),
        Err(rustix::io::Errno::EXIST) => Ok(false),
        Err(_) => Err(Failure::Obstructed),
    }
}

/// A JVM in a user namespace does not know our root, and its /tmp can be any directory. Only the
/// effective IDs change, so the user gains no right to signal or trace us.
fn become_owner(tmp: &ProcessTmp) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(tmp.uid), Gid::from_raw(tmp.gid));
    if uid == geteuid() && (gid == getegid() || !uid.is_root()) {
        return Ok(());
    }
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(None, gid, None)?;
    rustix::thread::set_thread_res_uid(None, uid, None)
}

fn socket(tmp: &ProcessTmp) -> Result<Option<OwnedFd>, Failure> {
    match tmp.reach(&format!(".java_pid{}", tmp.inner_pid)) {
        None => Ok(None),
        Some((fd, found)) if found.file_type().is_socket() && found.uid() == tmp.uid => {
            Ok(Some(fd))
        }
        Some(_) => Err(Failure::Obstructed),
    }
}

fn start_listener(tmp: &ProcessTmp, flags: Flags, pidfd: &OwnedFd) -> Result<OwnedFd, Failure> {
    // With either flag it starts to listen by itself, if it has not come that far yet.
    let will_listen = flags.reduce_signal_usage || flags.start_attach_listener;
    let may_signal = !flags.reduce_signal_usage && !flags.is_embedded;
    if !may_signal && !will_listen {
        return Err(Failure::Deaf);
    }
    if may_signal {
        check_handles_sigquit(tmp)?;
    }
    let trigger = match may_signal {
        true => Trigger::create(tmp)?,
        false => None,
    };
    if trigger.is_some() && socket(tmp)?.is_none() {
        check_handles_sigquit(tmp)?;
        rustix::process::pidfd_send_signal(pidfd, Signal::QUIT).map_err(|_| Failure::Forbidden)?;
    }
    let deadline = Instant::now() + TIME_LIMIT;
    loop {
        match socket(tmp)? {
            Some(socket) => return Ok(socket),
            None if !process::is_alive(tmp.tgid) => return Err(Failure::Gone),
            None if Instant::now() >= deadline => return Err(Failure::Deaf),
            None => std::thread::sleep(POLL_EVERY),
        }
    }
}

fn check_handles_sigquit(tmp: &ProcessTmp) -> Result<(), Failure> {
    let has_dispatcher = tmp.has_thread(DISPATCHER);
    let status = Status::read(tmp.tgid).ok_or(Failure::Gone)?;
    let caught = status
        .field("SigCgt")
        .next()
        .and_then(|mask| u64::from_str_radix(mask, 16).ok());
    if !has_dispatcher {
        Err(Failure::Starting)
    } else if caught.unwrap_or(0) & 1 << (libc::SIGQUIT - 1) == 0 {
        Err(Failure::Deaf)
    } else if tmp.is_paused(&status) {
        // It would get the signal after the trigger is gone.
        Err(Failure::Silent)
    } else {
        Ok(())
    }
}

/// The file that gives SIGQUIT its meaning. Dropping it removes it.
struct Trigger<'a> {
    tmp: &'a ProcessTmp,
    name: String,
}

impl<'a> Trigger<'a> {
    /// `None` if another tool is attaching right now: a second signal would print the threads.
    fn create(tmp: &'a ProcessTmp) -> Result<Option<Self>, Failure> {
        let name = format!(".attach_pid{}", tmp.inner_pid);
        if let Some((_, old)) = tmp.reach(&name)
            && old
                .modified()
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > TIME_LIMIT))
        {
            rustix::fs::unlinkat(&tmp.directory, &name, AtFlags::empty())
                .map_err(|_| Failure::Obstructed)?;
        }
        Ok(create(tmp, &name)?.then(|| Self { tmp, name }))
    }
}

impl Drop for Trigger<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.tmp.directory, &self.name, AtFlags::empty());
    }
}

fn converse(tmp: &ProcessTmp, socket: &OwnedFd) -> Result<Duration, Failure> {
    let connected = unix_socket::connect(&descriptor_path(socket), TIME_LIMIT);
    let (mut stream, listener) = connected.map_err(|_| Failure::Silent)?;
    // Containers can share a /tmp, and each have a PID 1.
    if listener != tmp.tgid {
        return Err(Failure::Obstructed);
    }
    let began = Instant::now();
    let reply = exchange(&mut stream).map_err(|_| Failure::Silent)?;
    let is_unwritten = || (tmp.reach(&tmp.map_name())).is_none_or(|(_, map)| map.len() == 0);
    match reply.get(..2).ok_or(Failure::Silent)? {
        b"0\n" if is_unwritten() => Err(Failure::Obstructed),
        b"0\n" => Ok(began.elapsed()),
        _ => Err(Failure::TooOld),
    }
}

/// Gives the whole reply. Java 25 sends the status first, and has written the map only when it
/// hangs up.
fn exchange(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + TIME_LIMIT;
    stream.write_all(REQUEST)?;
    let (mut reply, mut len) = (vec![0; MAX_REPLY_BYTES], 0);
    while len < reply.len() {
        // A limit of zero is an error.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut reply[len..]) {
            Ok(0) => break,
            Ok(count) => len += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    reply.truncate(len);
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `exchange` gives when the JVM sends these pieces, with a pause after each.
    fn reply_to(pieces: &[&[u8]]) -> Vec<u8> {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                theirs.read_exact(&mut [0; REQUEST.len()]).unwrap();
                for piece in pieces {
                    theirs.write_all(piece).unwrap();
                    std::thread::sleep(POLL_EVERY);
                }
            });
            exchange(&mut ours).unwrap()
        })
    }

    #[test]
    fn a_reply_is_awaited_past_its_status_up_to_a_limit() {
        assert_eq!(reply_to(&[b"0\n", b"written"]), b"0\nwritten");
        let flood = [b'0'; 2 * MAX_REPLY_BYTES];
        assert_eq!(reply_to(&[&flood]).len(), MAX_REPLY_BYTES);
    }
}
