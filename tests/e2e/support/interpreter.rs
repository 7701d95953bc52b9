//! Records scripts, and judges the stacks of their interpreters.

use std::process::Command;

use rustix::process::Signal;

use super::folded::Folded;
use super::recording::{Recorded, Recording, assert_near};
use super::workload::Running;

/// At the rate of [`watch`], 3 points of a share are four standard deviations in this much CPU time.
pub const SHARES_SECONDS: f64 = 1.5;

/// Starts `command`, and once it is busy, records it for so much of its CPU time.
pub fn watch(command: &mut Command, options: &[&str], cpu_seconds: f64) -> Recorded {
    let mut target = Running::start(command);
    let mut recording = Recording::start(&[&["-F", "2999", "-p", &target.pid()], options].concat());
    recording.await_sampling();
    target.await_cpu(cpu_seconds);
    recording.signal(Signal::TERM);
    recording.finish()
}

/// Only the frames of the file `script`, without its name, and the frames that are in `others`.
pub fn frames_of(folded: &Folded, script: &str, others: &[&str]) -> Folded {
    let file = format!(" ({script})");
    let keep = |frame: &String| {
        let other = others.contains(&&**frame).then_some(&**frame);
        frame.strip_suffix(&file).or(other).map(String::from)
    };
    let stacks = folded.stacks.iter();
    Folded {
        stacks: stacks
            .map(|(frames, count)| (frames.iter().filter_map(keep).collect(), *count))
            .collect(),
    }
}

/// Fails unless this percentage of the stacks is whole, and has no `stand_in` such as `[ruby]`.
#[track_caller]
pub fn assert_whole(folded: &Folded, stand_in: &str, percent: f64) {
    let is_flaw = |frame: &String| ["[truncated]", "[lost]", stand_in].contains(&&**frame);
    let mut stacks = folded.stacks.clone();
    stacks.retain(|(frames, _)| frames.iter().any(is_flaw));
    let flawed = Folded { stacks };
    let whole = 100.0 - 100.0 * flawed.total() as f64 / folded.total() as f64;
    println!("whole and named: {whole:.2}% of {}", folded.total());
    assert!(whole >= percent, "these are not:\n{flawed}");
}

/// Fails unless the paths for `sixty`, `thirty` and `ten` have those shares, within 3 points.
#[track_caller]
pub fn assert_shares(folded: &Folded, path_of: impl Fn(&str) -> String) {
    for (name, share) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        let percent = folded.percent(&path_of(name));
        println!("{name}: {percent:.1}%");
        assert_near(percent, share, 3.0, folded);
    }
}
