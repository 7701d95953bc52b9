//! The growth of resident memory.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::workload;
use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::workload::{Running, source};

const MIB: f64 = 1048576.0;

#[track_caller]
fn assert_300_and_100(recorded: &Recorded) {
    for (function, size) in [("touch_large", 300.0), ("touch_small", 100.0)] {
        let has_function = |frames: &[String]| frames.iter().any(|it| it.starts_with(function));
        assert_near(
            recorded.folded.count(has_function) as f64 / MIB,
            size,
            0.1 * size,
            recorded,
        );
    }
    assert_near(recorded.folded.total() as f64 / MIB, 405.0, 10.0, recorded);
}

#[test]
fn c_functions_have_their_bytes_with_and_without_huge_pages() {
    let program = workload();
    for pages in ["small", "huge"] {
        let recorded = record(&["--memory", "--", program.path(), "touch", pages]);
        assert_300_and_100(&recorded);
        assert!(recorded.folded.under("only_read") <= 4096, "{recorded}");
        let line = recorded
            .stderr
            .lines()
            .find(|line| line.starts_with("AnonHugePages:"));
        assert_eq!(
            line.unwrap().ends_with(" 0 kB"),
            pages == "small",
            "{recorded}"
        );
    }
}

#[test]
fn python_functions_have_their_bytes_with_and_without_huge_pages() {
    let script = source("touch_memory.py");
    for pages in [&[][..], &["huge"]] {
        let command = [
            "--memory",
            "--",
            "/usr/bin/python3",
            script.to_str().unwrap(),
        ];
        assert_300_and_100(&record(&[&command, pages].concat()));
    }
}

#[test]
fn memory_that_is_populated_has_no_fault() {
    let recorded = record(&["--memory", "--", workload().path(), "touch", "populate"]);
    assert_near(
        recorded.folded.under("events;[no fault]") as f64 / MIB,
        64.0,
        2.0,
        &recorded,
    );
    assert_near(recorded.folded.total() as f64 / MIB, 64.0, 2.0, &recorded);
}

#[test]
fn joining_small_pages_into_huge_ones_is_no_growth() {
    let recorded = record(&["--memory", "--", workload().path(), "touch", "collapse"]);
    assert_near(recorded.folded.total() as f64 / MIB, 100.0, 4.0, &recorded);
}

/// Like khugepaged, the test fills the target's memory from outside.
#[test]
fn growth_that_another_thread_causes_has_no_fault() {
    let program = workload();
    let mut command = Command::new(program.path());
    let mut target = Running(
        command
            .args(["touch", "remote"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let line = BufReader::new(target.0.stdout.as_mut().unwrap())
        .lines()
        .next();
    let address = u64::from_str_radix(&line.unwrap().unwrap()[2..], 16).unwrap();
    let mut recording = Recording::start(&["--memory", "-p", &target.pid()]);
    recording.await_sampling();
    let memory = std::fs::File::options()
        .write(true)
        .open(format!("/proc/{}/mem", target.pid()));
    memory
        .unwrap()
        .write_all_at(&vec![1; 64 << 20], address)
        .unwrap();
    recording.signal(Signal::INT);
    let recorded = recording.finish();
    assert_near(
        recorded.folded.under("events;[no fault]") as f64 / MIB,
        64.0,
        4.0,
        &recorded,
    );
}
