//! Wall-clock time: each thread adds up to its life.

use std::process::Command;

use super::workload;
use crate::support::recording::{Recorded, assert_near, record};
use crate::support::scene::eventually;
use crate::support::workload::Running;

fn time_of(recorded: &Recorded, thread: &str, test: impl Fn(&str) -> bool) -> f64 {
    let is_counted = |frames: &[String]| frames[1] == thread && test(frames.last().unwrap());
    recorded.folded.count(is_counted) as f64
}

#[test]
fn two_threads_on_one_cpu_are_half_runnable_and_each_adds_up_to_its_life() {
    let program = workload();
    let recorded = record(&[
        "--wall",
        "--threads",
        "--",
        program.path(),
        "compete",
        "1500",
    ]);
    assert_eq!(
        (recorded.stat("lost"), recorded.stat("untimed_waits")),
        (0, 0)
    );
    for thread in ["first", "second", "napper"] {
        let line = recorded
            .stderr
            .lines()
            .find(|line| line.starts_with(thread));
        let words = Vec::from_iter(line.unwrap().split(' '));
        let [lived, ran] = [2, 4].map(|at| words[at].parse::<f64>().unwrap());
        let all = time_of(&recorded, thread, |_| true);
        let [runnable, blocked] =
            ["[runnable]", "[blocked]"].map(|it| time_of(&recorded, thread, |leaf| leaf == it));
        assert_near(all, lived, 0.03 * lived, &recorded);
        // The thread's own clock leaves out the time that a hypervisor steals.
        assert_near(all - runnable - blocked, ran, 0.1 * lived, &recorded);
        match thread {
            "napper" => assert!(blocked > 0.5 * lived && runnable > 0.0, "{recorded}"),
            _ => assert!(
                runnable > 0.45 * lived && blocked < 0.02 * lived,
                "{recorded}"
            ),
        }
    }
    let spinning = recorded.folded.under("live;spin") as f64;
    let both = time_of(&recorded, "first", |_| true) + time_of(&recorded, "second", |_| true);
    assert!(spinning > 0.9 * both, "{recorded}");
}

#[test]
fn threads_that_are_older_than_the_recording_add_up_to_its_length() {
    let program = workload();
    let running = Running(
        Command::new(program.path())
            .args(["compete", "60000"])
            .spawn()
            .unwrap(),
    );
    let names = || {
        std::fs::read_dir(format!("/proc/{}/task", running.pid()))
            .unwrap()
            .flatten()
    };
    let is_named =
        |task: &std::fs::DirEntry| std::fs::read(task.path().join("comm")).unwrap() != b"events\n";
    eventually("three threads", || names().filter(is_named).count() == 3);
    let recorded = record(&["--wall", "--threads", "-p", &running.pid(), "-d", "1s"]);
    let length_us = recorded.stats["duration_seconds"].as_f64().unwrap() * 1e6;
    // The main thread sleeps throughout, so its time is that in which the others were timed.
    let timed_us = time_of(&recorded, "events", |leaf| leaf == "[blocked]");
    assert!(timed_us > 0.97 * length_us, "{recorded}");
    for thread in ["first", "second", "napper"] {
        assert_near(
            time_of(&recorded, thread, |_| true),
            timed_us,
            0.01 * timed_us,
            &recorded,
        );
    }
}
