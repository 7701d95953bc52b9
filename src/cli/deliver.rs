//! Writes a recording to its output. If that fails it is saved to another file, because a recording
//! cannot be repeated.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::console::say;
use super::output::{self, Delivery, Output, Render};
use super::stop::Reason;
use super::sudo;
use crate::error::with_help;

/// How long to wait for the pipe's reader to die before writing. A reader that is being killed
/// could still consume the data and lose it. Ctrl-C certainly reached the reader too, so the wait
/// is long. Another signal may not have, so the wait is short.
const READER_DIES_AT_CTRL_C: Duration = Duration::from_millis(500);
const READER_DIES_AT_SIGNAL: Duration = Duration::from_millis(100);

/// Why and when a recording stopped.
#[derive(Clone, Copy)]
pub struct Stopped {
    pub reason: Reason,
    pub at: Instant,
}

impl Stopped {
    fn reader_grace(self) -> Duration {
        let grace = match self.reason {
            // sudo runs ebprof on a terminal of its own, and relays the user's Ctrl-C as an
            // ordinary signal.
            Reason::Signal(signal) if signal.from_terminal || sudo::is_in_use() => {
                READER_DIES_AT_CTRL_C
            }
            Reason::Signal(_) => READER_DIES_AT_SIGNAL,
            Reason::Key | Reason::Deadline | Reason::Done => Duration::ZERO,
        };
        grace.saturating_sub(self.at.elapsed())
    }
}

/// Writes the recording to `output`. If that fails, it is saved to a new file with this
/// `extension`.
pub fn deliver(
    output: Output,
    stopped: Stopped,
    extension: &str,
    render: Render,
) -> anyhow::Result<()> {
    let delivery = match output.reader_gone_within(stopped.reader_grace()) {
        true => Ok(Delivery::Unread),
        false => output.write(render),
    };
    match delivery {
        Ok(Delivery::Done) => Ok(()),
        Ok(Delivery::Unread) => {
            let here = std::env::current_dir().unwrap_or_else(|_| PathBuf::from("."));
            let path = output::rescue(&[here, std::env::temp_dir()], extension, render)
                .context("the reader of the output has gone, and the profile cannot be saved")?;
            say(format_args!(
                "warning: the reader of the output has gone; the profile is saved in {}\n\
                 help: give the reader that file; with -d or -o, a recording needs no Ctrl-C in a pipe",
                path.display()
            ));
            Ok(())
        }
        Err(error) => match output::rescue(&[std::env::temp_dir()], extension, render) {
            Ok(path) => {
                let remedy = crate::error::remedy(&error).unwrap_or("try again");
                let remedy = format!("{remedy}; this profile is saved in {}", path.display());
                Err(with_help(format_args!("{error:#}"), remedy))
            }
            Err(_) => Err(error),
        },
    }
}
