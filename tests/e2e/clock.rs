//! The sampling clock is in step with no workload, and the total is the target's CPU time.

use std::ffi::OsStr;
use std::process::Command;

use crate::support::cgroup::Group;
use crate::support::ebprof;
use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::steal::Steal;
use crate::support::workload::Built;

/// Fails unless `early` has 30% of the samples, within four standard deviations.
#[track_caller]
fn assert_true_share(early: u64, late: u64, context: impl std::fmt::Display) {
    let all = (early + late) as f64;
    assert!(all > 100.0, "{context}");
    assert_near(early as f64, 0.3 * all, 4.0 * (0.21 * all).sqrt(), context);
}

fn assert_periodic(recorded: &Recorded) {
    let [early, late] = ["main;early", "main;late"].map(|path| recorded.folded.under(path));
    assert_true_share(early, late, recorded);
}

#[test]
fn a_cycle_of_one_period_gets_its_true_shares() {
    let periodic = Built::new("periodic.c", &["-O2"]);
    for (hz, seconds, cycle_ns) in [
        ("100", "3", "10000000"),
        ("99", "3", "10101010"),
        ("1000", "1", "1000000"),
    ] {
        assert_periodic(&record(&[
            "-F",
            hz,
            "--",
            periodic.path(),
            seconds,
            cycle_ns,
        ]));
    }
}

#[test]
fn work_on_a_timer_is_seen_in_proportion() {
    let periodic = Built::new("periodic.c", &["-O2"]);
    let recorded = record(&["-F", "100", "--", periodic.path(), "3", "10000000", "sleep"]);
    let early = recorded.folded.under("main;early");
    assert_true_share(early, 300 - early.min(300), &recorded);
}

#[test]
fn the_fallback_is_in_step_with_no_cycle_either() {
    let periodic = Built::new("periodic.c", &["-O2"]);
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-bpf,-perfmon,-sys_admin", "--"]);
    command.arg(ebprof().get_program());
    let arguments = ["-F", "100", "--", periodic.path(), "3", "10000000"];
    assert_periodic(&Recording::start_fallback(0, command, &arguments).finish());
}

#[test]
fn a_bpftrace_program_is_in_step_with_no_cycle_either() {
    let periodic = Built::new("periodic.c", &["-O2"]);
    let program = "profile:hz:100 /pid == cpid/ { @[ustack] = count(); }";
    let command = format!("{} 3 10000000", periodic.path());
    let output = crate::support::succeed(ebprof().args(["-e", program, "-c", &command]));
    let printed = crate::support::text(&output.stdout);
    let count = |function: &str| -> u64 {
        let stacks = printed.split("@[").filter(|stack| stack.contains(function));
        let counts = stacks.map(|stack| stack.rsplit(": ").next().unwrap().trim().parse::<u64>());
        counts.map(Result::unwrap).sum()
    };
    assert_true_share(count("early+"), count("late+"), &printed);
}

#[test]
fn the_first_moments_of_a_command_are_sampled() {
    let job = Built::new("short_job.c", &["-O2"]);
    let arguments = ["-F", "19", "--", job.path(), "0.04"];
    let samples = (0..24).map(|_| record(&arguments).folded.total());
    let samples: u64 = samples.sum();
    // 18 are due. A clock that started with the command would give none.
    assert!((6..=32).contains(&samples), "{samples}");
}

/// Records `command` on one CPU that ebprof shares with it. Gives the total and its true value.
fn record_on_one_cpu(hz: u32, command: &[&str]) -> (f64, f64, Recorded) {
    let group = Group::unified();
    let mut profiler = Command::new("taskset");
    profiler.args(["-c", &rustix::thread::sched_getcpu().to_string()]);
    profiler.arg(ebprof().get_program());
    let (mut workload, rate) = (group.shell(), hz.to_string());
    workload.args(command);
    let mut arguments = ["-F", &rate, "--", "sh"].map(OsStr::new).to_vec();
    arguments.extend(workload.get_args());
    let steal = Steal::start();
    let recorded = Recording::start_with(profiler, &arguments).finish();
    let expected = f64::from(hz) * group.cpu_seconds();
    let total = steal.discount(recorded.folded.total() as f64, expected, hz.into());
    (total, expected, recorded)
}

#[test]
fn ebprofs_own_time_is_not_billed_to_a_target_on_its_cpu() {
    let churn = Built::new("churn.c", &["-O2"]);
    for kind in ["flips", "maps", "forks"] {
        let (total, expected, recorded) = record_on_one_cpu(999, &[churn.path(), "3", kind]);
        println!("{kind}: {total} for {expected:.0}");
        assert_near(total, expected, 0.03 * expected, &recorded.stats);
    }
}

#[test]
fn time_in_which_the_kernel_takes_no_sample_is_reported() {
    let calls = Built::new("bpf_calls.c", &["-O2"]);
    let steal = Steal::start();
    let recorded = record(&["-F", "999", "--", calls.path(), "1"]);
    let accounted = (recorded.stat("samples") + recorded.stat("unseen")) as f64;
    assert!(recorded.stat("unseen") > 150, "{recorded}");
    assert_near(
        steal.discount(accounted, 999.0, 999.0),
        999.0,
        40.0,
        &recorded,
    );
    assert!(recorded.stderr.contains("inside the bpf()"), "{recorded}");

    let job = Built::new("short_job.c", &["-O2"]);
    let recorded = record(&["-F", "999", "--", job.path(), "1"]);
    assert_eq!(recorded.stat("unseen"), 0, "{recorded}");
}
