//! Says where a recording's samples went: in words on stderr, and as JSON for `--stats`.

use std::io::Write;

use super::console::say;
use crate::plural::counted;
use crate::session::{Config, Notice, Recording, Target};

fn seconds(recording: &Recording) -> f64 {
    let duration = recording.profile.meta.duration;
    duration.unwrap_or_default().as_secs_f64()
}

/// Builds a title such as "nginx (PID 412), 30.0 s at 99 Hz".
pub fn title(subject: &str, recording: &Recording, config: &Config) -> String {
    let (seconds, hz) = (seconds(recording), config.frequency_hz);
    let digits = if seconds < 0.1 { 3 } else { 1 };
    match config.off_cpu {
        Some(_) => format!("{subject}, off-CPU time in {seconds:.digits$} s"),
        None => format!("{subject}, {seconds:.digits$} s at {hz} Hz"),
    }
}

fn amount(recording: &Recording, weight: u64) -> String {
    match recording.profile.meta.sample_type.is_off_cpu() {
        false => counted(weight, "sample"),
        true => format!("{:.6} s blocked", weight as f64 / 1e6),
    }
}

/// Says what the options kept out of the profile.
fn left_out(recording: &Recording) -> impl Iterator<Item = String> {
    let causes = [
        ("--drop-empty dropped", recording.stats.dropped),
        ("--min-block left out", recording.stats.left_out.short_us),
    ];
    (causes.into_iter().filter(|&(_, weight)| weight > 0))
        .map(|(cause, weight)| format!("{cause} {}", amount(recording, weight)))
}

pub fn print(title: &str, recording: &Recording) {
    let samples = amount(recording, recording.stats.samples);
    let stacks = counted(recording.profile.stacks().len() as u64, "stack");
    say(format_args!("recorded {title}: {samples} in {stacks}"));
    left_out(recording).for_each(say);
    warn(&recording.notices);
}

/// Lists all that is missing from the recording, for a format that keeps it with the profile.
pub fn stored_warnings(recording: &Recording) -> Vec<String> {
    let notices = recording.notices.iter();
    let notices = notices.map(|notice| format!("{}\nhelp: {}", notice.what, notice.remedy));
    let failure = (recording.failure.iter()).map(|e| format!("the recording ended early: {e:#}"));
    failure.chain(left_out(recording)).chain(notices).collect()
}

pub fn warn(notices: &[Notice]) {
    for notice in notices {
        say(format_args!(
            "warning: {}\nhelp: {}",
            notice.what, notice.remedy
        ));
    }
}

pub fn warn_if_empty(recording: &Recording, config: &Config) {
    if recording.stats.samples > 0 {
        return;
    }
    let period_ms = 1000.0 / f64::from(config.frequency_hz);
    let (cause, remedy) = if recording.stats.dropped > 0 {
        let dropped = recording.stats.dropped;
        (
            format!("--drop-empty dropped all {dropped} of them"),
            "leave out --drop-empty, or ask for the other side",
        )
    } else if !config.command_lines.is_empty() {
        (
            "no process whose command line matches was seen at work".to_owned(),
            "try the pattern with `pgrep -af REGEX`, and record while those processes are busy",
        )
    } else if config.off_cpu.is_some() && recording.stats.left_out.short_us > 0 {
        (
            "no thread was blocked for long enough to count".to_owned(),
            "lower --min-block, or leave out --off-cpu to see where the target runs",
        )
    } else if config.off_cpu.is_some() {
        (
            "no thread was blocked during the recording".to_owned(),
            "leave out --off-cpu to see where the target runs",
        )
    } else if config.target == Target::Machine {
        (
            "the CPUs were idle, or ran nothing that this PID namespace can see".to_owned(),
            "record while there is work to do, or for longer; --idle keeps idle time",
        )
    } else {
        (
            format!(
                "the target was idle or too brief; one is taken for each {period_ms:.1} ms that \
                 it runs on a CPU"
            ),
            "record while it is busy, for longer, or at a higher rate (-F)",
        )
    };
    say(format_args!("warning: no samples: {cause}\nhelp: {remedy}"));
}

pub fn write_stats(
    recording: &Recording,
    config: &Config,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let stats = &recording.stats;
    let mut json = serde_json::json!({
        "samples": stats.samples,
        "lost": stats.lost,
        "truncated": stats.truncated,
        "collapsed_in_kernel": stats.collapsed_in_kernel,
        "copied": stats.copied,
        "dropped": stats.dropped,
        "unseen": stats.unseen,
        "bytes_from_kernel": stats.bytes_from_kernel,
        "frequency_hz": config.frequency_hz,
        "duration_seconds": seconds(recording),
        "sampler": stats.sampler,
    });
    if config.off_cpu.is_some() {
        json["frequency_hz"] = serde_json::Value::Null;
        json["unit"] = "microseconds".into();
        json["below_min_block"] = stats.left_out.short_us.into();
        json["untimed_waits"] = stats.left_out.untimed_waits.into();
    }
    Ok(writeln!(out, "{json:#}")?)
}
