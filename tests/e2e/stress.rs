//! Under stress, each sample that BPF takes is in the output or counted as lost.
//!
//! `Recording::finish` checks that sum. These tests also hold it against the workload's CPU time.

use std::ffi::OsStr;
use std::process::Command;

use rustix::process::Signal;

use crate::support::cgroup::Group;
use crate::support::recording::{Recording, assert_near};
use crate::support::scene::assert_fails;
use crate::support::steal::Steal;
use crate::support::workload::{Built, Running};
use crate::support::{ebprof, text};

const HZ: f64 = 1999.0;

/// `path` is the whole way to the storm's work.
fn assert_storm_adds_up(kind: &str, count: &str, path: &str) {
    let storm = Built::new("storm.c", &["-O2", "-pthread"]);
    // A process's own CPU time lacks the last of each thread's exit, which is sampled.
    let group = Group::unified();
    let mut workload = group.shell();
    workload.args([storm.path(), kind, count]);
    let mut arguments = ["-F", "1999", "--no-inline", "--", "sh"]
        .map(OsStr::new)
        .to_vec();
    arguments.extend(workload.get_args());

    let steal = Steal::start();
    let recorded = Recording::start(&arguments).finish();
    let expected = HZ * group.cpu_seconds();
    let total = steal.discount(recorded.folded.total() as f64, expected, HZ);
    println!("{kind}: {total} samples for {expected:.0}");
    let (whole, all) = (recorded.folded.under(path), recorded.folded.under("brief"));
    assert!(whole * 10 > all * 9, "{recorded}");
    assert_near(total, expected, 0.03 * expected, &recorded.stats);
}

#[test]
fn a_fork_storm_adds_up() {
    assert_storm_adds_up("forks", "6000", "main;forks;brief");
}

#[test]
fn two_thousand_threads_add_up() {
    assert_storm_adds_up("threads", "2000", "start_thread;in_thread;brief");
}

#[test]
fn two_profilers_each_get_every_sample() {
    let shares = Built::new("shares.c", &["-O0"]);
    let mut target = Running::start(&mut Command::new(shares.path()));
    let pid = rustix::process::Pid::from_child(&target.0);
    rustix::process::kill_process(pid, Signal::STOP).unwrap();
    let mut both = [0; 2].map(|_| Recording::start(&["-F", "1999", "-p", &target.pid()]));
    both.iter_mut().for_each(Recording::await_sampling);
    rustix::process::kill_process(pid, Signal::CONT).unwrap();
    let steal = Steal::start();
    target.await_cpu(1.5);
    drop(target);
    for recorded in both.map(Recording::finish) {
        let total = steal.discount(recorded.folded.total() as f64, 1.5 * HZ, HZ);
        assert_near(total, 1.5 * HZ, 0.15 * HZ, &recorded);
        let share = recorded.folded.percent("main;sixty;spin");
        assert_near(share, 60.0, 4.0, &recorded);
    }
}

#[test]
fn too_few_descriptors_give_an_error_or_a_profile_that_says_what_it_lacks() {
    let limited = |limit: &str| {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nofile={limit}"));
        command.arg(ebprof().get_program());
        command
    };
    let refusal = |limit| {
        let mut command = limited(limit);
        text(&assert_fails(command.args(["record", "--", "true"]), 125, "`ulimit -n`").stderr)
    };
    refusal("5");
    let stderr = refusal("40");
    let (_, rest) = stderr.split_once("at least ").expect(&stderr);
    let least = rest.split(' ').next().unwrap();

    // Each job is another binary, and they outnumber the descriptors.
    let [spawner, job] = ["spawner.c", "short_job.c"].map(|name| Built::new(name, &["-O2"]));
    let directory = tempfile::tempdir().unwrap();
    let mut command = limited(least);
    command.current_dir(&directory);
    let jobs = [spawner.path(), "150", "0.005", "0", job.path()];
    let arguments = [&["-F", "1999", "--no-inline", "--"][..], &jobs].concat();
    let recorded = Recording::start_with(command, &arguments).finish();
    println!("{}", recorded.stderr);
    let samples = recorded.folded.under("short_job") as f64;
    assert_near(samples, 0.8 * HZ, 0.2 * HZ, &recorded);
    let named = recorded.folded.under("main;job_00000000") as f64;
    let explains = recorded.stderr.contains("limit on open files");
    assert!(
        named > 0.0 && (named > 0.7 * samples || explains),
        "{recorded}"
    );
}
