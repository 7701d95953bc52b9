//! PHP's frames.

mod cli;
mod servers;

use std::process::Command;
use std::time::Duration;

use procfs::process::Process;
use rustix::process::Signal;

use crate::support::folded::Folded;
use crate::support::recording::{Recorded, Recording};
use crate::support::scene::{eventually, signal};
use crate::support::workload::Running;

const FLAWS: &[&str] = &["[truncated]", "[php]"];

/// Waits until ebprof has dealt with the samples so far.
///
/// It takes tens of milliseconds to turn PHP's unwind information into rules, and each sample is
/// copied until then. At 2,999 Hz the ring holds those of 40 ms. So the target pauses after its first
/// samples, or the speed of the machine would decide how many stacks are whole.
fn await_idle(recording: &Recording) {
    let ebprof = Process::new(recording.pid() as i32).unwrap();
    let threads = || ebprof.tasks().unwrap().flatten();
    let used_ns = || {
        let statistics = threads().filter_map(|thread| thread.schedstat().ok());
        statistics.map(|it| it.sum_exec_runtime).sum::<u64>()
    };
    eventually("ebprof is idle", || {
        let before_ns = used_ns();
        // It may put off its answer to a sample for 20 ms.
        std::thread::sleep(Duration::from_millis(25));
        let is_running = threads().any(|it| it.stat().is_ok_and(|stat| stat.state == 'R'));
        !is_running && used_ns() < before_ns + 3_000_000
    });
}

/// Starts `command`, and once it is busy, records it for so much of its CPU time.
fn watch(command: &mut Command, options: &[&str], cpu_seconds: f64) -> Recorded {
    let mut target = Running::start(command);
    signal(&target.0, Signal::STOP);
    let mut recording = Recording::start(&[&["-F", "2999", "-p", &target.pid()], options].concat());
    recording.await_sampling();
    signal(&target.0, Signal::CONT);
    target.await_cpu(0.005);
    signal(&target.0, Signal::STOP);
    await_idle(&recording);
    signal(&target.0, Signal::CONT);
    target.await_cpu(cpu_seconds);
    recording.signal(Signal::TERM);
    recording.finish()
}

fn is_whole(frames: &[String]) -> bool {
    !frames.iter().any(|frame| FLAWS.contains(&&**frame))
}

/// Only PHP's frames without their files and their namespace, and the frames that are in `others`.
fn own(folded: &Folded, others: &[&str]) -> Folded {
    let keep = |frame: &String| {
        let name = frame.split_once(" (").map(|(name, _)| name);
        let name = name.or(others.contains(&&**frame).then_some(frame))?;
        Some(name.replace("Work\\", ""))
    };
    let stacks = folded.stacks.iter();
    Folded {
        stacks: stacks
            .map(|(frames, count)| (frames.iter().filter_map(keep).collect(), *count))
            .collect(),
    }
}

/// Only the stacks that have this frame.
fn with_frame(folded: &Folded, name: &str) -> Folded {
    let mut stacks = folded.stacks.clone();
    stacks.retain(|(frames, _)| frames.iter().any(|frame| frame == name));
    Folded { stacks }
}
