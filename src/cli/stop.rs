//! Decides when a recording ends: by a key, a signal, the clock, or its COMMAND's exit.
//!
//! From [`Stopper::new`] on, no request to stop kills ebprof before it can write what it has.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGXFSZ};

use super::console::say;
use super::output;
use crate::sys::child::Child;
use crate::sys::poll;
use crate::sys::signals::{self, Mask, Received, Signals};
use crate::sys::terminal::InterruptKey;

/// How often the caller's condition and the terminal's mode are polled.
const TICK: Duration = Duration::from_millis(100);
/// A pager in the same pipeline saves the terminal's mode when it starts, and restores it when it
/// ends. ebprof waits this long before it changes the mode, so that the pager saves the original
/// one.
const PAGER_START: Duration = Duration::from_millis(200);
/// sudo and timeout(1) can deliver one request twice. Signals this close count as one.
pub const SAME_REQUEST: Duration = Duration::from_secs(1);
/// How long a COMMAND may take to end before the user is told what ebprof waits for.
const SLOW_EXIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Ctrl-C was read from the terminal as a key, so no other process received a signal.
    Key,
    Signal(Received),
    Deadline,
    /// The caller's condition came true.
    Done,
}

pub struct Stopper {
    signals: Signals,
    original_mask: Mask,
    key: Option<InterruptKey>,
    created: Instant,
}

impl Stopper {
    /// Call this before any thread starts, so that all threads block the signals. With
    /// `shield_reader`, Ctrl-C is kept from the rest of the pipeline where that is possible. Do not
    /// set it with a COMMAND, which needs the terminal for itself.
    pub fn new(shield_reader: bool) -> anyhow::Result<Self> {
        // A shell script's background job is in the foreground process group, but ignores SIGINT.
        // It must not read the script's keys.
        let shield =
            shield_reader && super::console::has_terminal() && !signals::is_ignored(SIGINT);
        let mut wanted = vec![SIGINT, SIGTERM, SIGCHLD];
        wanted.extend((!signals::is_ignored(SIGHUP)).then_some(SIGHUP));
        wanted.extend(shield.then_some(SIGTSTP));
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        signals::reset(SIGCHLD);
        let original_mask = signals::block(&wanted);
        // With these signals blocked, the calls that would raise them fail with an error instead.
        signals::block(&[SIGXFSZ]);
        if shield {
            signals::block(&[SIGTTIN, SIGTTOU]);
        }
        Ok(Self {
            signals: Signals::open(&wanted).context("cannot watch for signals")?,
            original_mask,
            key: shield.then(InterruptKey::open).flatten(),
            created: Instant::now(),
        })
    }

    /// The signal mask that ebprof was started with.
    pub fn original_mask(&self) -> Mask {
        self.original_mask
    }

    /// Waits for a reason to stop. Calls `done` on every tick, and when a child exits.
    pub fn wait(&self, limit: Option<Duration>, mut done: impl FnMut() -> bool) -> Reason {
        let start = Instant::now();
        loop {
            if let Some(signal) = self.request() {
                return Reason::Signal(signal);
            }
            if done() {
                return Reason::Done;
            }
            let left = limit.map_or(TICK, |limit| limit.saturating_sub(start.elapsed()));
            if left.is_zero() {
                return Reason::Deadline;
            }
            let settled = self.created.elapsed() >= PAGER_START;
            let key = self.key.as_ref().filter(|_| settled);
            let mut fds = vec![self.signals.as_fd()];
            fds.extend(key.and_then(InterruptKey::claim));
            if poll::readable(&fds, left.min(TICK)) && key.is_some_and(InterruptKey::pressed) {
                return Reason::Key;
            }
        }
    }

    /// Restores the terminal and runs `work`. Meanwhile a second request to stop ends the process,
    /// because writing to a reader that never reads would otherwise block forever.
    pub fn run_interruptibly<T>(&mut self, work: impl FnOnce() -> T) -> anyhow::Result<T> {
        self.key = None;
        let (finished, working) = io::pipe().context("cannot watch for signals")?;
        let start = Instant::now();
        Ok(std::thread::scope(|scope| {
            scope.spawn(|| {
                while !poll::readable(&[finished.as_fd()], Duration::ZERO) {
                    poll::readable(&[finished.as_fd(), self.signals.as_fd()], Duration::MAX);
                    if let Some(signal) = self.request()
                        && start.elapsed() >= SAME_REQUEST
                    {
                        output::exit_between_files(128 + signal.number);
                    }
                }
            });
            let _working = working;
            work()
        }))
    }

    /// Waits for `command` to end, passing on further signals. Returns its exit status.
    pub fn wait_for_exit(&self, command: &mut Child) -> u8 {
        let mut limit = Some(SLOW_EXIT);
        loop {
            let reason = self.wait(limit, || command.status().is_some());
            if let Some(status) = command.status() {
                return status;
            }
            if reason == Reason::Deadline {
                let pid = command.pid();
                say(format_args!("waiting for the command (PID {pid}) to exit"));
                limit = None;
            } else {
                forward_stop(reason, command);
            }
        }
    }

    /// The next pending signal that asks ebprof to stop.
    fn request(&self) -> Option<Received> {
        loop {
            let signal = self.signals.next()?;
            match signal.number {
                SIGCHLD => {}
                SIGTSTP => {
                    self.key.iter().for_each(InterruptKey::give_back);
                    signals::raise_unblocked(SIGTSTP);
                }
                _ => return Some(signal),
            }
        }
    }
}

/// Forwards the request to stop to `command`, unless the terminal has already sent it the signal.
pub fn forward_stop(reason: Reason, command: &Child) {
    match reason {
        // Ctrl-C reaches the whole process group, whereas a hang-up reaches only the session
        // leader.
        Reason::Signal(signal) if signal.from_terminal && signal.number == SIGINT => {}
        Reason::Signal(signal) => command.signal(signal.number),
        Reason::Key | Reason::Deadline | Reason::Done => command.signal(SIGTERM),
    }
}
