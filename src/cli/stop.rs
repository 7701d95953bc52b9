//! Decides when a recording ends: by a key, a signal, the clock, or its COMMAND's exit.
//!
//! From [`Stopper::new`] on, no request to stop kills ebprof before it can write what it has.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGXFSZ};

use super::{output, say};
use crate::sys::child::Child;
use crate::sys::poll;
use crate::sys::signals::{self, Mask, Received, Signals};
use crate::sys::terminal::InterruptKey;

/// How often the caller's condition and the terminal's mode are looked at.
const TICK: Duration = Duration::from_millis(100);
/// A pager in the same pipeline saves the terminal's mode as it starts, and restores it as it
/// ends. The key is left alone for this long, so that it saves the true one.
const PAGER_START: Duration = Duration::from_millis(200);
/// sudo and timeout(1) can deliver one request twice. Signals this close count as one.
const SAME_REQUEST: Duration = Duration::from_secs(1);
/// How long a COMMAND may take to end before the user is told what ebprof waits for.
const SLOW_EXIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Ctrl-C, taken as input: no other process saw it.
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
    /// Call this before any thread starts, so that all of them block the signals. With
    /// `shield_reader`, Ctrl-C is kept from the rest of the pipeline where that is possible; a
    /// COMMAND needs the terminal for itself, so do not ask for it with one.
    pub fn new(shield_reader: bool) -> anyhow::Result<Self> {
        // A script's background job shares the foreground with the script, but not its keys.
        let shield = shield_reader && super::has_terminal() && !signals::is_ignored(SIGINT);
        let mut wanted = vec![SIGINT, SIGTERM, SIGCHLD];
        wanted.extend((!signals::is_ignored(SIGHUP)).then_some(SIGHUP));
        wanted.extend(shield.then_some(SIGTSTP));
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        signals::reset(SIGCHLD);
        let original_mask = signals::block(&wanted);
        // These become errors of the calls that would raise them.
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

    /// Gives the terminal back and runs `work`, during which a further request to stop ends the
    /// process: output to a reader that never reads would otherwise block for good.
    pub fn wind_up<T>(&mut self, work: impl FnOnce() -> T) -> anyhow::Result<T> {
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
    pub fn outlast(&self, command: &mut Child) -> u8 {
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
                pass_on(reason, command);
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
                    signals::suffer(SIGTSTP);
                }
                _ => return Some(signal),
            }
        }
    }
}

/// Asks `command` to end for the reason that the recording did, unless it was asked already.
pub fn pass_on(reason: Reason, command: &Child) {
    match reason {
        // A hang-up goes to the session's leader alone.
        Reason::Signal(signal) if signal.from_terminal && signal.number == SIGINT => {}
        Reason::Signal(signal) => command.signal(signal.number),
        Reason::Key | Reason::Deadline | Reason::Done => command.signal(SIGTERM),
    }
}
