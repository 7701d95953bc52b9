//! What each sample costs the program that it interrupts, on a known stack of 30 frames.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::sys::{Stats, enable_stats};

use crate::measure::{self, Job, Spawned};
use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "sample";
const FREQUENCY_HZ: u32 = 999;
/// After this time the tool has started, and has already seen the workload's stack.
const SETTLED_AFTER: Duration = Duration::from_millis(700);
const WATCHED_FOR: Duration = Duration::from_secs(2);
/// A program that calls `bpf_get_stackid` once, and updates no map.
const ONLY_STACK_ID: &str = "profile:hz:HZ /pid == PID/ { $stack = ustack; } END { @[0] = 1; }";

/// A program that returns at once, to measure the timer interrupt that every sampler pays for.
const ONLY_TIMER: &str = "profile:hz:HZ /pid == 4194305/ { @[1] = 1; } END { @[0] = 1; }";

pub fn run(runs: u16) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    println!("\n{NAME}: a stack of 30 frames at {FREQUENCY_HZ} Hz; medians of {runs} runs\n");

    let programs = [(Tool::Ebprof, None), (Tool::Bpftrace, Some(ONLY_STACK_ID))];
    let [ours, theirs] = in_turns(programs, runs, |(tool, program)| {
        microseconds_in_bpf(tool, program, directory)
    })?;
    table::print_head(["ebprof", "`bpf_get_stackid`", "ratio"]);
    let cells = [ours.show(2), theirs.show(2), ours.ratio(theirs)];
    table::print_row("time in BPF (µs)", cells);

    println!();
    let cases = [
        (Tool::Ebprof, None),
        (Tool::PerfDwarf, None),
        (Tool::Bpftrace, Some(ONLY_TIMER)),
    ];
    let slowdowns = in_turns(cases, runs, |(tool, program)| {
        slowdown_percent(tool, program, directory)
    })?;
    table::print_head(["ebprof", "perf dwarf", "the timer alone"]);
    table::print_row("slowdown (%)", slowdowns.map(|spread| spread.show(2)));
    Ok(())
}

fn in_turns<T: Copy, const N: usize>(
    cases: [T; N],
    runs: u16,
    measure: impl Fn(T) -> Result<f64>,
) -> Result<[Spread; N]> {
    let mut figures = cases.map(|_| Vec::new());
    for _ in 0..runs {
        for (&case, figures) in cases.iter().zip(&mut figures) {
            figures.push(measure(case)?);
        }
    }
    Ok(figures.map(Spread::of))
}

fn start(threads: usize, directory: &Path) -> Result<(Spawned, Job<'_>)> {
    let flags = ["-O2", "-pthread", "-fno-omit-frame-pointer"].map(String::from);
    let workload = scenario::start("deep.c", &flags, &[threads.to_string()], directory)?;
    let job = Job {
        pid: workload.child.id(),
        frequency_hz: FREQUENCY_HZ,
        directory,
        program: None,
    };
    Ok((workload, job))
}

/// Measures the mean run time of the BPF program. The workload has a thread on each CPU, so that
/// every run walks its stack.
fn microseconds_in_bpf(tool: Tool, program: Option<&str>, directory: &Path) -> Result<f64> {
    let (_workload, job) = start(std::thread::available_parallelism()?.get(), directory)?;
    let mut used = None;
    measure::watch(tool, Job { program, ..job }, |profiler| {
        sleep(SETTLED_AFTER);
        let timing = enable_stats(Stats::RunTime);
        sleep(WATCHED_FOR);
        drop(timing);
        used = measure::sampling_program_use(profiler);
    })?;
    let (time_ns, count) = used.context("the kernel did not time the program")?;
    Ok(time_ns as f64 / count as f64 / 1e3)
}

/// Measures the share of its time that the workload loses while profiled, less what it loses
/// without a profiler.
fn slowdown_percent(tool: Tool, program: Option<&str>, directory: &Path) -> Result<f64> {
    let (mut workload, job) = start(1, directory)?;
    let mut stdin = workload.child.stdin.take().context("no stdin")?;
    let mut answers = BufReader::new(workload.child.stdout.take().context("no stdout")?).lines();
    let mut lost_share = || -> Option<f64> {
        sleep(SETTLED_AFTER);
        stdin.write_all(b"\n").ok()?;
        sleep(WATCHED_FOR);
        stdin.write_all(b"\n").ok()?;
        answers.nth(1)?.ok()?.parse().ok()
    };
    let (alone, mut profiled) = (lost_share(), None);
    measure::run(tool, Job { program, ..job }, || profiled = lost_share())?;
    let (alone, profiled) = alone.zip(profiled).context("the workload did not answer")?;
    Ok(100.0 * (profiled - alone))
}
