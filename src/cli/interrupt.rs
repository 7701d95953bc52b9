//! Lets the reader of a pipe outlive the Ctrl-C that stops its writer.
//!
//! A terminal signals the whole pipeline, and a recorder writes its profile only afterwards.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use libc::SIGINT;

use super::console::say;
use super::output::exit_between_files;
use super::stop::SAME_REQUEST;
use crate::sys::poll;
use crate::sys::signals::{self, Signals};

/// Holds the time of the first Ctrl-C. A second one ends the process.
pub struct FirstInterrupt(Arc<OnceLock<Instant>>);

impl FirstInterrupt {
    /// Call this before any thread starts. It returns once stdin has data or has ended.
    pub fn survive() -> anyhow::Result<Self> {
        let first = Arc::new(OnceLock::new());
        if signals::is_ignored(SIGINT) {
            return Ok(Self(first));
        }
        signals::block(&[SIGINT]);
        let signals = Signals::open(&[SIGINT]).context("cannot watch for signals")?;
        let note = {
            let first = Arc::clone(&first);
            move || {
                if first.get_or_init(Instant::now).elapsed() >= SAME_REQUEST {
                    exit_between_files(128 + SIGINT);
                }
            }
        };
        let (stdin, mut has_input) = (io::stdin(), false);
        while !has_input {
            poll::readable(&[stdin.as_fd(), signals.as_fd()], Duration::MAX);
            has_input = poll::readable(&[stdin.as_fd()], Duration::ZERO);
            signals.next().inspect(|_| note());
        }
        let seen = Arc::clone(&first);
        let watch = move || {
            loop {
                poll::readable(&[signals.as_fd()], Duration::MAX);
                if signals.next().is_none() {
                    continue;
                }
                if seen.get().is_none() {
                    say(
                        "warning: interrupted while reading: the graph has only what stdin's writer wrote\n\
                         help: press Ctrl-C again to stop without a graph",
                    );
                }
                note();
            }
        };
        let thread = std::thread::Builder::new().spawn(watch);
        thread.context("cannot watch for signals")?;
        Ok(Self(first))
    }

    pub fn happened(&self) -> bool {
        self.0.get().is_some()
    }
}
