//! A line on stderr that shows work going on. It appears only on a terminal, and leaves no trace.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The progress of a recording.
pub struct Progress {
    bar: ProgressBar,
    start: Instant,
}

impl Progress {
    /// Shows a bar if the `duration` is known, and a spinner otherwise.
    pub fn new(duration: Option<Duration>, visible: bool) -> Self {
        let (bar, template) = match duration {
            _ if !visible || super::logger::is_enabled() => (ProgressBar::hidden(), ""),
            Some(duration) => (
                ProgressBar::new(duration.as_millis() as u64),
                "recording [{bar:24}] {elapsed}, {wide_msg}",
            ),
            None => (
                ProgressBar::no_length(),
                "recording {spinner} {elapsed}, {wide_msg}",
            ),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let style = style.progress_chars("=> ").tick_chars("|/-\\ ");
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            start: Instant::now(),
        }
    }

    /// Updates the line. `samples` is `None` unless CPU time is recorded.
    pub fn show(&self, samples: Option<u64>) {
        if !self.bar.is_hidden() {
            let elapsed_ms = self.start.elapsed().as_millis() as u64;
            self.bar.update(|state| state.set_pos(elapsed_ms));
            self.bar.set_message(
                samples
                    .map(|n| format!("{n} samples; "))
                    .unwrap_or_default()
                    + "Ctrl-C stops",
            );
        }
    }
}
