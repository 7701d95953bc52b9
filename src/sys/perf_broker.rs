//! A child process that opens perf events for this one, with a capability that this one gives up.
//!
//! The child keeps no other capability, and no descriptor but its socket. It opens only software
//! events on a whole CPU, and seccomp kills it at any system call that this job does not need. It
//! exits when the socket closes, and so never outlives its parent.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;

use libc::{c_int, c_long};
use parking_lot::Mutex;
use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, perf_event_attr};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{child, perf_event, seccomp, signals};

const SYSTEM_CALLS: [c_long; 6] = [
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_perf_event_open,
    libc::SYS_close,
    // Debug builds check a descriptor before they close it.
    libc::SYS_fcntl,
    libc::SYS_exit_group,
];

static BROKER: OnceLock<Broker> = OnceLock::new();

/// A request to open an event. The reply is an errno, or 0 with the event's descriptor.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Request {
    attributes: perf_event_attr,
    cpu: u64,
}

struct Broker {
    pid: u32,
    /// The socket stays locked from a request until its reply.
    socket: Mutex<OwnedFd>,
}

/// Starts the broker. The caller must hold `capability`, and may give it up afterwards.
pub fn start(capability: CapabilitySet) -> io::Result<()> {
    let broker = Broker::fork(capability)?;
    BROKER.get_or_init(|| broker);
    Ok(())
}

pub fn pid() -> Option<u32> {
    BROKER.get().map(|broker| broker.pid)
}

/// Opens an event for all threads on `cpu`, or returns `None` if there is no broker.
pub(super) fn open(attributes: perf_event_attr, cpu: u32) -> Option<io::Result<OwnedFd>> {
    BROKER.get().map(|broker| broker.open(attributes, cpu))
}

impl Broker {
    fn fork(capability: CapabilitySet) -> io::Result<Self> {
        let (mut fds, kind) = ([0; 2], libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC);
        // SAFETY: the call fills in two new descriptors, which nothing else owns.
        let [ours, theirs] = unsafe {
            check(libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()) as isize)?;
            fds.map(|fd| OwnedFd::from_raw_fd(fd))
        };
        // The child blocks these signals, because the parent still needs it after a signal to the
        // whole service or process group.
        let mask = signals::block(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
        // SAFETY: the child allocates nothing and takes no lock before it exits.
        let forked = unsafe { child::fork() };
        if let Ok(None) = forked {
            let confined = confine(&theirs, capability);
            let errno = confined.as_ref().err().map_or(0, errno);
            let _ = send(&theirs, errno, None)
                .and(confined)
                .and_then(|()| serve(&theirs));
            child::exit_at_once(0);
        }
        mask.restore();
        drop(theirs);
        let pid = rustix::process::Pid::as_raw(forked?) as u32;
        await_answer(&ours)?;
        let socket = Mutex::new(ours);
        Ok(Self { pid, socket })
    }

    fn open(&self, attributes: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
        let socket = self.socket.lock();
        let cpu = cpu.into();
        send(&socket, Request { attributes, cpu }, None).map_err(|_| ended())?;
        // The kernel leaves the descriptor out if this process has no room for it.
        await_answer(&socket)?.ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    }
}

fn await_answer(socket: &OwnedFd) -> io::Result<Option<OwnedFd>> {
    match receive::<c_int>(socket).map_err(|_| ended())? {
        (0, event) => Ok(event),
        (errno, _) => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn ended() -> io::Error {
    io::Error::other("the process ebprof-perf, which opens the agent's perf events, has ended")
}

/// Drops the child's descriptors and privileges, and installs its seccomp filter.
fn confine(socket: &OwnedFd, capability: CapabilitySet) -> io::Result<()> {
    rustix::thread::set_name(c"ebprof-perf")?;
    let kept = c_long::from(socket.as_raw_fd());
    for (first, last) in [(0, kept - 1), (kept + 1, c_int::MAX.into())] {
        // SAFETY: the child never uses or drops the owners of these descriptors.
        check(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } as isize)?;
    }
    // An event on a whole CPU also needs CAP_PERFMON.
    let held = capability | CapabilitySet::PERFMON;
    let sets = CapabilitySets {
        effective: held,
        permitted: held,
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, sets)?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    seccomp::allow_only(&SYSTEM_CALLS)
}

/// Answers requests in the child until the socket closes.
fn serve(socket: &OwnedFd) -> io::Result<()> {
    loop {
        let (Request { attributes, cpu }, _) = receive(socket)?;
        let event = match attributes.type_ {
            PERF_TYPE_SOFTWARE => perf_event::open_directly(attributes, None, cpu as u32),
            _ => Err(io::Error::from_raw_os_error(libc::EACCES)),
        };
        match event {
            Ok(event) => send(socket, 0 as c_int, Some(&event))?,
            Err(error) => send(socket, errno(&error), None)?,
        }
    }
}

fn errno(error: &io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// An `SCM_RIGHTS` control message with one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: c_int,
}

const RIGHTS_BYTES: usize = offset_of!(Rights, fd) + size_of::<c_int>();

/// Marks the types that cross the socket. They hold only integers, so any bytes are a value.
trait Message: Copy + Default {}
impl Message for Request {}
impl Message for c_int {}

fn send<T: Message>(socket: &OwnedFd, mut value: T, fd: Option<&OwnedFd>) -> io::Result<()> {
    // SAFETY: zeros are valid for these C structs, and the message points only at locals that
    // outlive the call, with their lengths.
    unsafe {
        let (mut rights, mut message): (Rights, libc::msghdr) = std::mem::zeroed();
        let mut data = io_vector(&mut value);
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        if let Some(fd) = fd {
            rights.header.cmsg_len = RIGHTS_BYTES as _;
            rights.header.cmsg_level = libc::SOL_SOCKET;
            rights.header.cmsg_type = libc::SCM_RIGHTS;
            rights.fd = fd.as_raw_fd();
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = RIGHTS_BYTES as _;
        }
        retry(|| libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL)).map(drop)
    }
}

fn receive<T: Message>(socket: &OwnedFd) -> io::Result<(T, Option<OwnedFd>)> {
    let mut value = T::default();
    // SAFETY: as in `send`. The control buffer has room for one descriptor, which is new.
    let (len, fd) = unsafe {
        let (mut rights, mut message): (Rights, libc::msghdr) = std::mem::zeroed();
        let mut data = io_vector(&mut value);
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = RIGHTS_BYTES as _;
        let flags = libc::MSG_CMSG_CLOEXEC;
        let len = retry(|| libc::recvmsg(socket.as_raw_fd(), &mut message, flags))?;
        let has_fd = rights.header.cmsg_type == libc::SCM_RIGHTS;
        (len, has_fd.then(|| OwnedFd::from_raw_fd(rights.fd)))
    };
    match len == size_of::<T>() {
        true => Ok((value, fd)),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn io_vector<T>(value: &mut T) -> libc::iovec {
    libc::iovec {
        iov_base: std::ptr::from_mut(value).cast(),
        iov_len: size_of::<T>(),
    }
}

fn retry(mut call: impl FnMut() -> isize) -> io::Result<usize> {
    loop {
        match check(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn check(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;
    use procfs::process::Process;
    use rustix::process::{Pid, WaitOptions, waitpid};

    use super::*;

    fn event(kind: u32) -> perf_event_attr {
        let mut attributes = perf_event_attr::default();
        (attributes.type_, attributes.config) = (kind, PERF_COUNT_SW_DUMMY.into());
        attributes
    }

    #[test]
    fn the_broker_serves_several_threads_opens_only_software_events_and_ends_with_its_socket() {
        let broker = Broker::fork(CapabilitySet::SYS_ADMIN).unwrap();
        let process = Process::new(broker.pid as i32).unwrap();
        let status = process.status().unwrap();
        let held = CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON;
        assert_eq!((status.capprm, status.seccomp), (held.bits(), Some(2)));
        assert_eq!(process.fd().unwrap().count(), 1);

        let errno = |kind, cpu| errno(&broker.open(event(kind), cpu).unwrap_err());
        let ask = || {
            for _ in 0..20 {
                let fd = broker.open(event(PERF_TYPE_SOFTWARE), 0).unwrap();
                assert_eq!(rustix::io::read(&fd, &mut [0; 8]), Ok(8));
                assert_eq!(errno(PERF_TYPE_SOFTWARE, 1 << 20), libc::EINVAL);
                assert_eq!(errno(PERF_TYPE_SOFTWARE + 1, 0), libc::EACCES);
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(ask))));

        drop(broker);
        let ended = waitpid(Pid::from_raw(process.pid), WaitOptions::empty());
        assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
    }
}
