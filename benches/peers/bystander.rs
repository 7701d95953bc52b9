//! How much a recording of one idle process slows down another process.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::measure::{Cost, Spawned};
use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "bystander";
/// A machine's speed drifts, so many short trials are compared with their neighbours.
const TRIALS_PER_RUN: u16 = 8;
const TRIAL_SECONDS: &str = "0.1";
/// Time for the recording's first sweep, and for the kernel to finish detaching it.
const SETTLE: Duration = Duration::from_millis(200);

/// Each with its argument to `churn.c`.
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
    let mut measured = Vec::new();
    for _ in 0..trials {
        let before = rates(&churn)?;
        let recorder = record(sleeper.child.id())?;
        let beside = rates(&churn)?;
        kill_process(Pid::from_child(&recorder.child), Signal::TERM)?;
        recorder.charge(&mut Cost::default())?;
        sleep(SETTLE);
        measured.push([before, beside, rates(&churn)?]);
    }
    table::print_head(["beside `record -p`", "noise: after to before"]);
    for (index, (heading, _)) in OPERATIONS.iter().enumerate() {
        let trials = || measured.iter().map(|trial| trial.map(|rates| rates[index]));
        let slowdown = trials().map(|[before, beside, after]| before.midpoint(after) / beside);
        let noise = trials().map(|[before, _, after]| before / after);
        let spreads = [Spread::of(slowdown), Spread::of(noise)];
        table::print_row(heading, spreads.map(|spread| spread.show(3)));
    }
    Ok(())
}

/// Returns once it samples.
fn record(pid: u32) -> anyhow::Result<Spawned> {
    let mut command = Tool::Ebprof.command();
    command.args(["record", "-p", &pid.to_string()]);
    let mut recorder = Spawned::new(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    let process = procfs::process::Process::new(recorder.child.id() as i32)?;
    let is_collector =
        |task: procfs::process::Task| task.stat().is_ok_and(|stat| stat.comm == "ebprof-collect");
    while !process.tasks()?.flatten().any(is_collector) {
        ensure!(recorder.child.try_wait()?.is_none(), "ebprof exited early");
        sleep(Duration::from_millis(10));
    }
    sleep(SETTLE);
    Ok(recorder)
}

/// Operations a second.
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
