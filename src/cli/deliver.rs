//! Gets a recording to its output, or else to a file: it cannot be made again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::output::{self, Delivery, Output, Render};
use super::stop::Reason;
use super::{say, sudo};
use crate::error::with_help;

/// A reader that is being killed can still empty its pipe, so it gets time to go first: much
/// after a Ctrl-C, which it surely got too, and little after a signal that it may not have.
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
            // sudo relays a Ctrl-C from the terminal outside its own as an ordinary signal.
            Reason::Signal(signal) if signal.from_terminal || sudo::is_in_use() => {
                READER_DIES_AT_CTRL_C
            }
            Reason::Signal(_) => READER_DIES_AT_SIGNAL,
            Reason::Key | Reason::Deadline | Reason::Done => Duration::ZERO,
        };
        grace.saturating_sub(self.at.elapsed())
    }
}

/// `extension` is for the file that takes the data if `output` does not.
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
