//! What each event adds to the time of the program that causes it, on a known stack of 30 frames.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::measure::{Cost, Spawned};
use crate::scenario;
use crate::table::{self, Spread};
use crate::tool::Tool;

pub const NAME: &str = "events";
/// Both tools have attached their probes by then.
const STARTED_AFTER: Duration = Duration::from_millis(1200);

/// A heading, the workload's argument, ebprof's options, and the nearest program of bpftrace.
const CASES: [(&str, &str, &str, &str); 4] = [
    (
        "uprobe",
        "call",
        "--probe uprobe:BINARY:probed",
        "uprobe:BINARY:probed { @[ustack] = count(); }",
    ),
    (
        "tracepoint",
        "write",
        "--probe tracepoint:syscalls:sys_enter_write",
        "tracepoint:syscalls:sys_enter_write /pid == PID/ { @[ustack] = count(); }",
    ),
    (
        "`--memory`, a page fault",
        "fault",
        "--memory",
        "software:minor-faults:1 /pid == PID/ { @[ustack] = count(); }",
    ),
    (
        "`--wall`, two switches",
        "switch",
        "--wall",
        r#"tracepoint:sched:sched_switch /comm == "deep_events"/ { @[kstack, ustack] = count(); }"#,
    ),
];

pub fn run(runs: u16) -> Result<()> {
    let directory = tempfile::tempdir()?;
    println!("\n{NAME}: nanoseconds for each event; medians of {runs} runs\n");
    table::print_head(["alone", "ebprof adds", "bpftrace adds", "ratio"]);
    for (heading, kind, options, program) in CASES {
        let mut figures = [const { Vec::new() }; 3];
        for _ in 0..runs {
            let (mut ours, mut theirs) = (Tool::Ebprof.command(), bpftrace_with_tracefs());
            let record = format!("record -p PID {options}");
            let (alone, with_ours) = measure(
                kind,
                &mut ours,
                &Vec::from_iter(record.split(' ')),
                directory.path(),
            )?;
            let (again, with_theirs) =
                measure(kind, &mut theirs, &["-e", program], directory.path())?;
            for (list, figure) in
                figures
                    .iter_mut()
                    .zip([alone, with_ours - alone, with_theirs - again])
            {
                list.push(figure);
            }
        }
        let [alone, ours, theirs] = figures.map(Spread::of);
        table::print_row(
            heading,
            [
                alone.show(0),
                ours.show(0),
                theirs.show(0),
                ours.ratio(theirs),
            ],
        );
    }
    Ok(())
}

/// Unlike ebprof, bpftrace needs tracefs to be mounted.
fn bpftrace_with_tracefs() -> Command {
    let mount = "mount -t tracefs none /sys/kernel/tracing; exec bpftrace \"$@\"";
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", mount, "sh"]);
    command
}

/// Returns the time of an event before the tool has started, and once it has seen the stack.
fn measure(
    kind: &str,
    tool: &mut Command,
    arguments: &[&str],
    directory: &Path,
) -> Result<(f64, f64)> {
    // Both ends of a switch are on one CPU, so that no wake-up of an idle CPU is timed.
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let mut one = rustix::thread::CpuSet::new();
    one.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one)?;
    let flags = ["-O2", "-fno-omit-frame-pointer"].map(String::from);
    let workload = scenario::start("deep_events.c", &flags, &[kind.to_owned()], directory);
    rustix::thread::sched_setaffinity(None, &allowed)?;
    let mut workload = workload?;

    let pid = workload.child.id().to_string();
    let binary = std::fs::read_link(format!("/proc/{pid}/exe"))?
        .display()
        .to_string();
    let mut stdin = workload.child.stdin.take().context("no stdin")?;
    let mut answers = BufReader::new(workload.child.stdout.take().context("no stdout")?).lines();
    let mut second_batch = || -> Option<f64> {
        stdin.write_all(b"\n\n").ok()?;
        answers.nth(1)?.ok()?.parse().ok()
    };
    let alone = second_batch();
    tool.args(
        arguments
            .iter()
            .map(|it| it.replace("PID", &pid).replace("BINARY", &binary)),
    );
    let profiler = Spawned::new(tool.stdout(Stdio::null()).stderr(Stdio::null()))?;
    std::thread::sleep(STARTED_AFTER);
    let profiled = second_batch();
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&profiler.child),
        rustix::process::Signal::INT,
    )?;
    profiler.wait_and_measure(&mut Cost::default())?;
    alone.zip(profiled).context("the workload did not answer")
}
