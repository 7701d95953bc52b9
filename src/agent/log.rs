//! The agent's log: one line on stderr for each event.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant, SystemTime};

use crate::{error, wall_clock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

pub fn event(level: Level, message: impl Display) {
    let _ = io::stderr().write_all(line(SystemTime::now(), level, message).as_bytes());
}

/// Formats an error with its causes and its remedy on one line.
pub fn explained(error: &anyhow::Error) -> String {
    match error::remedy(error) {
        Some(remedy) => format!("{error:#}; help: {remedy}"),
        None => format!("{error:#}"),
    }
}

fn line(time: SystemTime, level: Level, message: impl Display) -> String {
    let level = match level {
        Level::Info => "info",
        Level::Warning => "warning",
        Level::Error => "error",
    };
    let message = error::printable(&message.to_string().trim_end().replace('\n', " "));
    let time = humantime::format_rfc3339_millis(wall_clock::clamp(time));
    format!("{time} {level}: {message}\n")
}

/// Logs one kind of event at most once a minute, however often it happens.
#[derive(Default)]
pub struct Throttle {
    logged_at: Option<Instant>,
    skipped: u64,
}

impl Throttle {
    pub const PERIOD: Duration = Duration::from_mins(1);

    /// Says whether the event was logged.
    pub fn event(&mut self, level: Level, message: impl Display) -> bool {
        match self.admit(Instant::now()) {
            Some(0) => event(level, message),
            Some(more) => event(level, format_args!("{message} (and {more} more like it)")),
            None => return false,
        }
        true
    }

    /// If a line is due, returns how many events were skipped since the last one.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.logged_at.is_some_and(|at| now < at + Self::PERIOD) {
            self.skipped += 1;
            return None;
        }
        self.logged_at = Some(now);
        Some(std::mem::take(&mut self.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_forge_a_line() {
        assert_eq!(
            line(SystemTime::UNIX_EPOCH, Level::Warning, "a\nb\r\x1b[2J\n"),
            "1970-01-01T00:00:00.000Z warning: a b??[2J\n"
        );
    }

    #[test]
    fn repeats_are_counted_and_logged_once_a_minute() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let admitted = (0..150).filter_map(|s| throttle.admit(start + Duration::from_secs(s)));
        assert_eq!(admitted.collect::<Vec<_>>(), [0, 59, 59]);
    }
}
