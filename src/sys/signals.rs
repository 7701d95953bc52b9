//! Receives signals through a descriptor, so that no handler interrupts any thread.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use libc::c_int;

/// A set of signals.
#[derive(Clone, Copy)]
pub struct Mask(libc::sigset_t);

impl Mask {
    pub(super) fn of(signals: &[c_int]) -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: a zeroed `sigset_t` is valid, and both calls write only to it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for &signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    /// Returns the mask that held before.
    fn apply(&self, how: c_int) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both pointers are to valid sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Makes this the calling thread's mask. Safe between fork and exec.
    pub fn restore(&self) {
        self.apply(libc::SIG_SETMASK);
    }
}

/// Blocks `signals` in this thread and those that it starts. Returns the mask that held before.
pub fn block(signals: &[c_int]) -> Mask {
    Mask::of(signals).apply(libc::SIG_BLOCK)
}

/// Blocks all signals but those that a thread's own faults raise. Returns the mask that held before.
pub fn block_asynchronous() -> Mask {
    let faults = [libc::SIGBUS, libc::SIGSEGV, libc::SIGILL, libc::SIGFPE];
    let others = (1..=libc::SIGRTMAX()).filter(|signal| !faults.contains(signal));
    block(&Vec::from_iter(others))
}

/// Whether `signal` is ignored, as `nohup` arranges, or a script for its background jobs.
pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a zeroed `sigaction` is valid, and a null new action changes nothing.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Gives `signal` its default action. Safe between fork and exec.
pub fn reset(signal: c_int) {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Lets the blocked `signal` take its usual effect on this process, once.
pub fn raise_unblocked(signal: c_int) {
    let before = Mask::of(&[signal]).apply(libc::SIG_UNBLOCK);
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
    before.restore();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    pub number: c_int,
    /// Whether a terminal sent the signal, in which case every process of the foreground job got
    /// it.
    pub from_terminal: bool,
}

/// The queue of some blocked signals.
pub struct Signals(OwnedFd);

impl Signals {
    /// `signals` must be blocked in every thread.
    pub fn open(signals: &[c_int]) -> io::Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is valid for the call.
        let fd = unsafe { libc::signalfd(-1, &Mask::of(signals).0, flags) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The next pending signal. Does not wait.
    pub fn next(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the buffer has the struct's size, and the struct holds only integers.
        let info: libc::signalfd_siginfo = unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) };
        Some(Received {
            number: info.ssi_signo as c_int,
            from_terminal: info.ssi_code == libc::SI_KERNEL,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
