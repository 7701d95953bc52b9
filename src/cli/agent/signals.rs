//! Turns signals into requests to the agent, and enforces its shutdown timeout.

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

/// The extra time after the timeout, in which the agent can log what it did not deliver.
const GRACE: Duration = Duration::from_secs(1);

/// The time that the agent has for stopping. A reload can change it.
#[derive(Clone, Default)]
pub struct ShutdownTimeout(Arc<Mutex<Duration>>);

impl ShutdownTimeout {
    pub fn set(&self, limit: Duration) {
        *self.0.lock() = limit;
    }

    fn get(&self) -> Duration {
        *self.0.lock()
    }
}

/// Starts the thread that waits for signals. Call this before any other thread starts, so that all
/// threads block them.
pub fn watch(limit: ShutdownTimeout) -> Result<Receiver<Request>> {
    let wanted = [SIGHUP, SIGINT, SIGTERM];
    signals::block(&wanted);
    // With SIGXFSZ blocked, a write past the file size limit fails instead of killing the process.
    signals::block(&[SIGXFSZ]);
    let signals = Signals::open(&wanted).context("cannot watch for signals")?;
    let (sender, requests) = crossbeam_channel::unbounded();
    let forward = move || {
        loop {
            poll::readable(&[signals.as_fd()], Duration::MAX);
            match signals.next().map(|signal| signal.number) {
                // If a reload is already queued, it will read the newest file, so another is not
                // needed.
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
        std::process::exit(crate::cli::status::ERROR.into());
    };
    let thread = thread::Builder::new().name("ebprof-signals".into());
    thread.spawn(forward).context("cannot start a thread")?;
    Ok(requests)
}
