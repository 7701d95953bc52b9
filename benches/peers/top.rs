//! The share of a core that `ebprof top` uses in each of its views, in tmux.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::scenario;
use crate::table::{self, Spread};

pub const NAME: &str = "top";

/// The recent view is full after this long, and is then measured for as long again.
const WINDOW: Duration = Duration::from_secs(10);
/// Each view, with the keys that lead to it from the one before.
const VIEWS: [(&str, &str); 3] = [
    ("table", "t"),
    ("flame graph", "f"),
    ("flame graph since the start", "a"),
];
/// Each workload, with its arguments.
const WORKLOADS: [(&str, &str, &[&str]); 2] = [
    ("few stacks", "shares.c", &["600"]),
    ("ever new stacks", "distinct.c", &["600", "30"]),
];

/// A tmux server of its own, which ends when this is dropped.
struct Tmux(tempfile::TempDir);

impl Tmux {
    fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]);
        command.arg(self.0.path().join("socket")).args(arguments);
        let output = command.output().context("cannot run tmux")?;
        ensure!(output.status.success(), "{command:?} failed");
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.run(&["kill-server"]);
    }
}

pub fn run(runs: u16) -> Result<()> {
    println!("\n{NAME}: percent of a core at 99 Hz, on 160x50 cells; medians of {runs} runs\n");
    table::print_head(VIEWS.map(|(view, _)| view));
    for (name, source, arguments) in WORKLOADS {
        let shares = (0..runs).map(|_| measure(source, arguments));
        let shares = shares.collect::<Result<Vec<_>>>()?;
        let cell = |view: usize| Spread::of(shares.iter().map(|run| run[view])).show(2);
        table::print_row(name, (0..VIEWS.len()).map(cell));
    }
    Ok(())
}

/// Returns the percentage for each view.
fn measure(source: &str, arguments: &[&str]) -> Result<Vec<f64>> {
    let tmux = Tmux(tempfile::tempdir()?);
    let arguments = Vec::from_iter(arguments.iter().map(|&argument| argument.to_owned()));
    let workload = scenario::start(source, &["-O2".into()], &arguments, tmux.0.path())?;
    let target = workload.child.id().to_string();
    let session = ["new-session", "-dP", "-F#{pane_pid}", "-x160", "-y50"];
    let top = [env!("CARGO_BIN_EXE_ebprof"), "top", "-p", &target];
    let pid = tmux.run(&[&session[..], &top].concat())?;
    let process = procfs::process::Process::new(pid.trim().parse()?)?;
    let cpu_ns = || -> Result<u64> {
        let tasks = process.tasks()?.flatten();
        tasks
            .map(|task| Ok(task.schedstat()?.sum_exec_runtime))
            .sum()
    };
    sleep(WINDOW);
    let measure_view = |(_, keys): &(&str, &str)| {
        tmux.run(&["send-keys", keys])?;
        let (before, start) = (cpu_ns()?, Instant::now());
        sleep(WINDOW);
        let used = cpu_ns()?.saturating_sub(before);
        let screen = tmux.run(&["capture-pane", "-p"])?;
        ensure!(screen.contains("live") && screen.contains('%'), "{screen}");
        Ok(100.0 * used as f64 / start.elapsed().as_nanos() as f64)
    };
    VIEWS.iter().map(measure_view).collect()
}
