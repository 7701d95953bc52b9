//! How much a recording of one idle process slows down another process.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

use crate::measure::{self, Cost, Job, Spawned};
use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "bystander";
/// A machine's speed drifts, so many short trials are compared with their neighbours.
const TRIALS_PER_RUN: u16 = 8;
const TRIAL_SECONDS: &str = "0.1";
/// Time for a recording to finish its start, and for the kernel to finish detaching it.
const SETTLE: Duration = Duration::from_millis(300);

/// Each operation's heading in the table, and its argument to `churn.c`.
const OPERATIONS: [(&str, &str); 4] = [
    ("page faults", "faults"),
    ("fork and wait", "forks"),
    ("`mprotect` of data", "mprotect"),
    ("`mprotect` to and from executable", "flips"),
];

type Rates = [f64; OPERATIONS.len()];

pub fn run(runs: u16) -> anyhow::Result<()> {
    let trials = runs * TRIALS_PER_RUN;
    println!("\n{NAME}: time for each operation, as a ratio to no profiler; {trials} trials\n");
    let directory = tempfile::tempdir()?;
    let churn = scenario::build("churn.c", &["-O2".into()], directory.path())?;
    let sleeper = Spawned::new(Command::new("sleep").arg("86400"))?;
    // perf is not installed in the test VMs.
    let has_perf = Tool::PerfFp.command().arg("--version").output().is_ok();
    let tools = &[Tool::Ebprof, Tool::PerfFp][..1 + usize::from(has_perf)];
    let job = Job {
        pid: sleeper.child.id(),
        frequency_hz: 99,
        directory: directory.path(),
        program: None,
    };
    // For each tool: the rates before it, beside it and after it, in each trial.
    let mut measured = vec![Vec::new(); tools.len()];
    let mut before = rates(&churn)?;
    for _ in 0..trials {
        for (&tool, measured) in tools.iter().zip(&mut measured) {
            let recorder = record(tool, job)?;
            let beside = rates(&churn)?;
            kill_process(Pid::from_child(&recorder.child), Signal::INT)?;
            recorder.wait_and_measure(&mut Cost::default())?;
            sleep(SETTLE);
            let after = rates(&churn)?;
            measured.push([std::mem::replace(&mut before, after), beside, after]);
        }
    }
    table::print_head(tools.iter().map(|tool| tool.name()).chain(["noise"]));
    for (index, (heading, _)) in OPERATIONS.iter().enumerate() {
        let spread = |trials: &[[Rates; 3]], ratio: fn([f64; 3]) -> f64| {
            Spread::of(trials.iter().map(|t| ratio(t.map(|rates| rates[index])))).show(3)
        };
        let slowdown = |[before, beside, after]: [f64; 3]| before.midpoint(after) / beside;
        let slowdowns = measured.iter().map(|trials| spread(trials, slowdown));
        let noise = spread(&measured[0], |[before, _, after]| before / after);
        table::print_row(heading, slowdowns.chain([noise]));
    }
    Ok(())
}

/// Starts `tool`, and returns once it is sampling.
fn record(tool: Tool, job: Job<'_>) -> anyhow::Result<Spawned> {
    let mut command = tool.record(job);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut recorder = Spawned::new(command.current_dir(job.directory))?;
    measure::await_sampling(&mut recorder)?;
    sleep(SETTLE);
    Ok(recorder)
}

/// Measures how often each operation runs in a second.
fn rates(churn: &Path) -> anyhow::Result<Rates> {
    let mut rates = Rates::default();
    for (rate, (_, argument)) in rates.iter_mut().zip(OPERATIONS) {
        let output = Command::new(churn)
            .args([TRIAL_SECONDS, argument])
            .output()?;
        let printed = String::from_utf8(output.stdout)?;
        *rate = printed.lines().last().context("no rate")?.parse()?;
    }
    Ok(rates)
}
