//! Under stress, each sample that BPF takes is in the output or counted as lost.
//!
//! `Recording::finish` checks that sum. These tests also hold it against the workload's CPU time.

use std::ffi::OsStr;
use std::process::Command;

use rustix::process::Signal;

use crate::support::cgroup::Group;
use crate::support::recording::{Recorded, Recording, assert_near};
use crate::support::scene::assert_fails;
use crate::support::steal::Steal;
use crate::support::workload::{Built, Running};
use crate::support::{ebprof, text};

const HZ: f64 = 1999.0;

/// In samples.
struct Storm {
    /// The recording's total, less stolen time.
    total: f64,
    workload_cpu: f64,
    profiler_cpu: f64,
    recorded: Recorded,
}

/// The first and the last CPU that the tests may use.
fn two_cpus() -> [u32; 2] {
    let status = procfs::process::Process::myself().unwrap().status();
    let ranges = status.unwrap().cpus_allowed_list.unwrap();
    let cpus = [ranges[0].0, ranges[ranges.len() - 1].1];
    assert_ne!(cpus[0], cpus[1], "this test needs two CPUs");
    cpus
}

/// `path` is the whole way to the storm's work. `cpus` confine ebprof and the storm to one each.
fn record_storm(kind: &str, count: &str, path: &str, cpus: Option<[u32; 2]>) -> Storm {
    let storm = Built::new("storm.c", &["-O2", "-pthread"]);
    // A process's own CPU time lacks the last of each thread's exit, which is sampled.
    let groups = [Group::unified(), Group::unified()];
    let [mut profiler, mut workload] = groups.each_ref().map(Group::shell);
    if let Some([first, second]) = cpus {
        profiler.args(["taskset", "-c", &first.to_string()]);
        workload.args(["taskset", "-c", &second.to_string()]);
    }
    profiler.arg(ebprof().get_program());
    workload.args([storm.path(), kind, count]);
    let mut arguments = ["-F", "1999", "--no-inline", "--", "sh"]
        .map(OsStr::new)
        .to_vec();
    arguments.extend(workload.get_args());

    let steal = Steal::start();
    let recorded = Recording::start_with(profiler, &arguments).finish();
    let [profiler_cpu, workload_cpu] = groups.map(|group| HZ * group.cpu_seconds());
    let total = recorded.folded.total() as f64;
    println!(
        "{kind}: {total} samples for {workload_cpu:.0}, beside ebprof's {profiler_cpu:.0}: {}",
        recorded.stats
    );
    let (whole, all) = (recorded.folded.under(path), recorded.folded.under("brief"));
    assert!(whole * 10 > all * 9, "{recorded}");
    Storm {
        total: steal.discount(total, workload_cpu, HZ),
        workload_cpu,
        profiler_cpu,
        recorded,
    }
}

#[test]
fn a_fork_storm_on_a_cpu_of_its_own_adds_up() {
    let storm = record_storm("forks", "1500", "main;forks;brief", Some(two_cpus()));
    let expected = storm.workload_cpu;
    assert_near(storm.total, expected, 0.05 * expected, &storm.recorded);
}

/// The limit that docs/architecture.md gives for a CPU that ebprof shares with its target.
#[test]
fn a_fork_storm_on_all_cpus_gains_at_most_the_profilers_time() {
    let storm = record_storm("forks", "1500", "main;forks;brief", None);
    let allowed = 0.9 * storm.workload_cpu..storm.workload_cpu + storm.profiler_cpu;
    assert!(
        allowed.contains(&storm.total),
        "{} is not in {allowed:?}: {}",
        storm.total,
        storm.recorded
    );
}

#[test]
fn two_thousand_threads_add_up() {
    let storm = record_storm("threads", "2000", "start_thread;in_thread;brief", None);
    let expected = storm.workload_cpu;
    assert_near(storm.total, expected, 0.1 * expected, &storm.recorded);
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
