//! `--probe` and `--weight`: counts and sums are exact, and no process is harmed.

use std::os::unix::fs::FileExt;
use std::process::Command;

use rustix::process::Signal;

use super::workload;
use crate::support::recording::{Recorded, Recording, record};
use crate::support::scene::eventually;
use crate::support::workload::{Built, Running, source};
use crate::support::{ebprof, succeed, text};

fn probed(probe: &str, weight: Option<&str>, command: &[&str]) -> Recorded {
    let weight = weight.map_or(Vec::new(), |weight| vec!["--weight", weight]);
    record(&[&["--probe", probe], &weight[..], &["--"], command].concat())
}

#[test]
fn a_tracepoint_is_counted_and_summed_by_stack() {
    let program = workload();
    let command = [program.path(), "calls", "200"];
    let by_function = |recorded: &Recorded| {
        let under = |function| recorded.folded.under(&format!("make_calls;{function}"));
        ["write_short", "write_long", "write_nowhere"].map(under)
    };
    let counted = probed("tracepoint:syscalls:sys_enter_write", None, &command);
    assert_eq!(by_function(&counted), [400, 200, 200], "{counted}");
    let written = probed("t:syscalls:sys_exit_write", Some("args->ret"), &command);
    assert_eq!(by_function(&written), [4000, 200_000, 0], "{written}");
    assert_eq!(written.stat("negative"), 200);
    let both = probed("t:syscalls:sys_*_fsync", None, &command);
    for side in ["enter", "exit"] {
        let leaf = format!("fsync;tracepoint:syscalls:sys_{side}_fsync");
        assert_eq!(both.folded.under(&leaf), 2, "{both}");
    }
}

/// A thread's exit once detached the program, or took the breakpoints from its process.
#[test]
fn a_uprobe_follows_threads_and_children_that_come_and_go() {
    let program = workload();
    let both = format!("{0} family 1000 & {0} family 3000; wait", program.path());
    let recorded = probed("uprobe:libc:malloc", Some("arg0"), &["sh", "-c", &both]);
    let is_ours = |frames: &[String]| frames[0] == "events";
    // Each thousand rounds ask for 100 to 1,099 bytes. A new thread allocates a little as well.
    let expected = 8 * 4 * 599_500;
    let total = recorded.folded.count(is_ours);
    assert!((expected..expected + 20_000).contains(&total), "{recorded}");
    assert!(
        recorded.folded.under("make_calls;allocate;malloc") > expected / 2,
        "{recorded}"
    );
}

#[test]
fn a_return_is_counted_once_although_it_lies_in_another_function() {
    let program = workload();
    let probe = format!("uretprobe:{}:doubled_next", program.path());
    let recorded = probed(&probe, Some("retval"), &[program.path(), "calls", "100"]);
    assert_eq!(
        recorded.folded.under("main;make_calls"),
        100 * 101,
        "{recorded}"
    );
}

#[test]
fn a_return_probe_survives_exceptions_and_gos_moving_stacks() {
    let program = Built::new("throws.cpp", &["-O2"]);
    let probe = format!("uretprobe:{}:shop::sometimes_throws", program.path());
    let recorded = probed(&probe, Some("retval"), &[program.path()]);
    assert!(recorded.stderr.contains("caught 50"), "{recorded}");
    assert_eq!(recorded.folded.total(), 50 * 5, "{recorded}");

    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("returns").display().to_string();
    succeed(
        Command::new("go")
            .args(["build", "-ldflags=-s", "-o", &program])
            .arg(source("go_returns.go")),
    );
    let recorded = probed(
        &format!("uretprobe:{program}:main.descend"),
        None,
        &[&program],
    );
    assert!(recorded.stderr.contains("depth 300"), "{recorded}");
    assert_eq!(recorded.folded.total(), 301, "{recorded}");
}

#[test]
fn a_uprobe_is_only_in_its_target_and_leaves_nothing_behind() {
    let program = workload();
    let start = || {
        Running(
            Command::new(program.path())
                .args(["compete", "60000"])
                .spawn()
                .unwrap(),
        )
    };
    let (target, bystander) = (start(), start());
    let code = |process: &Running| {
        let id = process.0.id() as i32;
        let maps = procfs::process::Process::new(id).unwrap().maps().unwrap();
        let is_code = |it: &procfs::process::MemoryMap| it.perms.as_str() == "r-xp";
        let (start, end) = maps.into_iter().find(is_code).unwrap().address;
        let (mut bytes, memory) = (
            vec![0; (end - start) as usize],
            std::fs::File::open(format!("/proc/{id}/mem")),
        );
        memory.unwrap().read_exact_at(&mut bytes, start).unwrap();
        bytes
    };
    let has_threads = |it: &Running| {
        std::fs::read_dir(format!("/proc/{}/task", it.pid()))
            .unwrap()
            .count()
            == 4
    };
    eventually("both have started", || {
        has_threads(&target) && has_threads(&bystander)
    });
    let original = code(&target);
    let definitions = || {
        let list =
            "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events";
        text(&succeed(Command::new("unshare").args(["-m", "sh", "-c", list])).stdout)
    };
    // The second run removes what the first could not.
    for signal in [Signal::KILL, Signal::INT] {
        let mut recording =
            Recording::start(&["--probe", "uprobe:events:allocate", "-p", &target.pid()]);
        recording.await_sampling();
        assert!(code(&target) != original && code(&bystander) == original);
        assert_eq!(definitions().matches("ebprof/").count(), 1);
        recording.signal(signal);
        recording.end();
        assert!(code(&target) == original);
    }
    assert!(!definitions().contains("ebprof/"));
}

#[test]
fn what_cannot_be_probed_is_refused_with_a_remedy() {
    let program = workload();
    let unsafe_return = format!("uretprobe:{}:through_pointer", program.path());
    for (arguments, expected) in [
        (&["uprobe:libc:malloc"][..], "needs a target"),
        (&["uprobe:libc:memcpy"], "variants"),
        (&["uprobe:libnone:f"], "no 64-bit program or library"),
        (&[&unsafe_return], "cannot be probed safely"),
        (&["t:syscalls:sys_enter_nothing"], "-l 'tracepoint:*'"),
        (
            &["t:syscalls:sys_enter_write", "--weight", "args.size"],
            "fd, buf, count",
        ),
        (
            &["t:syscalls:sys_enter_write", "--weight", "arg0"],
            "only in a uprobe or kprobe",
        ),
        (
            &["t:sched:sched_switch", "--weight", "args.prev_comm"],
            "not integers",
        ),
        (&["profile:hz:99"], "is a timer"),
    ] {
        let output = ebprof()
            .args(["record", "-d", "1ms", "--probe"])
            .args(arguments)
            .output()
            .unwrap();
        let message = text(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(
            message.contains(expected) && message.contains("help:"),
            "{message}"
        );
    }
}
