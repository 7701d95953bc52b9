//! The `--verbose` log: one line on stderr for each of ebprof's own `log` records.
//!
//! Records of libraries are dropped, because those of the HTTP client quote URLs and headers.

use std::time::SystemTime;

use log::{LevelFilter, Log, Metadata, Record};

use super::console::say;
use crate::error::printable_line;
use crate::wall_clock;

struct Logger;

pub fn enable() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

/// Whether the log is on. Progress bars are hidden then, because log lines would break them.
pub fn is_enabled() -> bool {
    log::max_level() != LevelFilter::Off
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let time = humantime::format_rfc3339_millis(wall_clock::clamp(SystemTime::now()));
            let message = printable_line(&record.args().to_string());
            say(format_args!("{time} debug: {message}"));
        }
    }

    fn flush(&self) {}
}
