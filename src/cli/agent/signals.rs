//! Turns signals into the agent's requests, and holds it to its time limit for stopping.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use parking_lot::Mutex;

use crate::agent::Request;
use crate::agent::log::{self, Level};
use crate::sys::poll;
use crate::sys::signals::{self, Signals};

/// The time past the limit in which the agent may still say what it left undone.
const GRACE: Duration = Duration::from_secs(1);

/// The time that the agent has for stopping. A reload can change it.
#[derive(Clone, Default)]
pub struct Limit(Arc<Mutex<Duration>>);

impl Limit {
    pub fn set(&self, limit: Duration) {
        *self.0.lock() = limit;
    }

    fn get(&self) -> Duration {
        *self.0.lock()
    }
}

/// Call this before any thread starts, so that all of them block the signals.
pub fn watch(limit: Limit) -> Result<Receiver<Request>> {
    let wanted = [SIGHUP, SIGINT, SIGTERM];
    signals::block(&wanted);
    // This becomes an error of the write that would raise it.
    signals::block(&[SIGXFSZ]);
    let signals = Signals::open(&wanted).context("cannot watch for signals")?;
    let (sender, requests) = crossbeam_channel::unbounded();
    let forward = move || {
        loop {
            poll::readable(&[signals.as_fd()], Duration::MAX);
            match signals.next().map(|signal| signal.number) {
                // A reload that is still to come will read the newest file.
                Some(SIGHUP) if sender.is_empty() => drop(sender.send(Request::Reload)),
                Some(SIGHUP) | None => {}
                Some(_) => break,
            }
        }
        let _ = sender.send(Request::Stop(Instant::now() + limit.get()));
        thread::sleep(limit.get() + GRACE);
        log::event(
            Level::Error,
            "stopped at the time limit, before the last window was ready",
        );
        std::process::exit(crate::cli::ERROR.into());
    };
    let thread = thread::Builder::new().name("ebprof-signals".into());
    thread.spawn(forward).context("cannot start a thread")?;
    Ok(requests)
}
