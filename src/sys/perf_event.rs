//! `perf_event_open` and its ioctls.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// `struct perf_event_attr` as of Linux 4.1.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    pub kind: u32,
    /// Set by [`PerfEvent::open`].
    pub size: u32,
    pub config: u64,
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_watermark_bytes: u32,
    pub breakpoint_type: u32,
    /// Some kinds of event take addresses here, which we never pass.
    unused: [u64; 3],
    pub sample_regs_user: u64,
    pub sample_stack_user_bytes: u32,
    pub clock_id: i32,
    pub sample_regs_interrupt: u64,
}

const _: () = assert!(size_of::<Attributes>() == 104);

const FLAG_FD_CLOEXEC: libc::c_ulong = 1 << 3;
const FLAG_PID_CGROUP: libc::c_ulong = 1 << 2;
const IOC_PERIOD: libc::Ioctl = 0x4008_2404;
const IOC_ENABLE: libc::Ioctl = 0x2400;
const IOC_DISABLE: libc::Ioctl = 0x2401;
const IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_PERF_EVENT: u32 = 41;

#[derive(Debug)]
pub struct PerfEvent {
    fd: OwnedFd,
    cpu: u32,
}

impl PerfEvent {
    /// Watches the thread `tid`, or all threads, while on `cpu`.
    pub fn open(attributes: Attributes, tid: Option<u32>, cpu: u32) -> io::Result<Self> {
        let brokered = tid
            .is_none()
            .then(|| super::perf_broker::open(attributes, cpu));
        let fd = brokered
            .flatten()
            .unwrap_or_else(|| open_directly(attributes, tid, cpu))?;
        Ok(Self { fd, cpu })
    }

    /// Watches the threads in the cgroup whose directory is given, and in those below it.
    pub fn open_in_cgroup(
        attributes: Attributes,
        directory: BorrowedFd<'_>,
        cpu: u32,
    ) -> io::Result<Self> {
        let fd = open_for(attributes, directory.as_raw_fd(), cpu, FLAG_PID_CGROUP)?;
        Ok(Self { fd, cpu })
    }

    pub fn cpu(&self) -> u32 {
        self.cpu
    }

    /// Sends the records to the buffer of another event on the same CPU.
    pub fn write_to(&self, owner: impl AsFd) -> io::Result<()> {
        self.ioctl(IOC_SET_OUTPUT, owner.as_fd().as_raw_fd())
    }

    /// The count of this event and all its inherited copies: for a clock, nanoseconds. Then the
    /// second word of its read format, or 0.
    pub fn counts(&self) -> io::Result<[u64; 2]> {
        let mut words = [0; 2];
        rustix::io::read(&self.fd, bytemuck::bytes_of_mut(&mut words))?;
        Ok(words)
    }

    /// Whether the thread has exited, and all that inherited the event. It must have a buffer.
    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(&self.fd, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())) == Ok(1)
    }

    pub fn enable(&self) -> io::Result<()> {
        self.ioctl(IOC_ENABLE, 0)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.ioctl(IOC_DISABLE, 0)
    }

    /// Restarts a clock, whose next tick then comes a whole period later.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the request reads one `u64`, which outlives the call.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), IOC_PERIOD, &raw const period) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The program stays attached until the result is closed, however the process ends. It can
    /// ask for `cookie`.
    pub fn attach(&self, program: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
        // The link_create member of union bpf_attr.
        let (program, event) = (program.as_raw_fd() as u32, self.fd.as_raw_fd() as u32);
        let request: [u64; 3] = [
            bytemuck::cast([program, event]),
            bytemuck::cast([BPF_PERF_EVENT, 0]),
            cookie,
        ];
        // SAFETY: the request is as long as we say, and holds no pointer.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                BPF_LINK_CREATE,
                &raw const request,
                size_of_val(&request),
            )
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }

    fn ioctl(&self, request: libc::Ioctl, argument: libc::c_int) -> io::Result<()> {
        // SAFETY: each request that comes here takes a number, not a pointer.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request, libc::c_long::from(argument)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The system call itself. It allocates nothing, so a forked child may make it.
pub(super) fn open_directly(
    attributes: Attributes,
    tid: Option<u32>,
    cpu: u32,
) -> io::Result<OwnedFd> {
    open_for(attributes, tid.map_or(-1, |tid| tid as libc::c_int), cpu, 0)
}

fn open_for(
    mut attributes: Attributes,
    subject: libc::c_int,
    cpu: u32,
    flags: libc::c_ulong,
) -> io::Result<OwnedFd> {
    attributes.size = size_of::<Attributes>() as u32;
    let no_group: libc::c_int = -1;
    let attributes = &raw mut attributes;
    // SAFETY: `attributes` is as long as it says, and outlives the call.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_perf_event_open,
            attributes,
            subject,
            cpu,
            no_group,
            flags | FLAG_FD_CLOEXEC,
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
