//! Whose samples are kept.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::workload::{Built, Running};

const EBPROF: &str = env!("CARGO_BIN_EXE_ebprof");

/// Records a family until it exits, with a stranger at work beside it.
fn record_family(flags: &[&str]) -> Recorded {
    let (family, shares) = (
        Built::new("family.c", &["-O0"]),
        Built::new("shares.c", &["-O0"]),
    );
    let _stranger = Running::start(&mut Command::new(shares.path()));
    let mut target = Running::start(Command::new(family.path()).stdin(Stdio::piped()));
    let mut recording = Recording::start(&[flags, &["-F", "999", "-p", &target.pid()]].concat());
    recording.await_sampling();
    target.0.stdin.take().unwrap().write_all(b"go\n").unwrap();
    target.await_cpu(0.6);
    target.0.kill().unwrap();
    let recorded = recording.finish();
    assert_eq!(recorded.folded.under("shares"), 0, "{recorded}");
    recorded
}

#[test]
fn a_pid_has_its_threads_and_children_present_and_future() {
    let recorded = record_family(&["--threads"]);
    for (root, function) in [
        (["family", "[NET 0]"], "early_thread"),
        (["family", "Worker_1"], "late_thread"),
        (["a:b", "a:b"], "early_child"),
        (["t", "t"], "late_child"),
    ] {
        let samples = recorded
            .folded
            .count(|f| f.len() > 2 && f[..2] == root && f.contains(&function.into()));
        assert!(samples > 20, "{function}: {recorded}");
    }
}

#[test]
fn no_children_leaves_the_threads() {
    let recorded = record_family(&["--no-children"]);
    assert!(recorded.folded.under("late_thread") > 20, "{recorded}");
    assert_eq!(recorded.folded.count(|f| f[0] != "family"), 0, "{recorded}");
}

#[test]
fn a_command_is_sampled_from_its_exec_and_across_the_next() {
    let shares = Built::new("shares.c", &["-O0", "-no-pie"]);
    let script = format!(
        "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exec {} 0.5",
        shares.path()
    );
    let recorded = record(&["-F", "4999", "--", "sh", "-c", &script]);
    assert_eq!(
        recorded.folded.count(|f| f[0] != "sh" && f[0] != "shares"),
        0,
        "{recorded}"
    );
    assert!(recorded.folded.count(|f| f[0] == "sh") > 20, "{recorded}");
    assert_eq!(
        recorded
            .folded
            .count(|f| f[0] == "sh" && f.contains(&"spin".into())),
        0,
        "{recorded}"
    );
    assert!(recorded.folded.under("main;sixty;spin") > 500, "{recorded}");
}

/// Runs `script` as the first process of a new PID namespace, with ebprof's command line as "$@".
fn in_namespace(flags: &[&str], script: &str, arguments: &[&str]) -> Recorded {
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--pid", "--fork", "--kill-child"])
        .args(flags)
        .args(["sh", "-c", script, "sh", EBPROF]);
    Recording::start_with(unshare, arguments).finish()
}

#[test]
fn an_inner_pid_works_with_or_without_an_inner_proc() {
    let shares = Built::new("shares.c", &["-O0"]);
    let script = format!(r#"{} >/dev/null & "$@" -p $!"#, shares.path());
    for flags in [&["--mount-proc"][..], &[]] {
        let recorded = in_namespace(flags, &script, &["-F", "999", "-d", "1", "--show-pid"]);
        assert_eq!(
            recorded.folded.under("shares-2"),
            recorded.folded.total(),
            "{recorded}"
        );
        assert!(recorded.folded.percent("spin") > 80.0, "{recorded}");
    }
}

#[test]
fn the_whole_machine_is_what_the_namespace_sees() {
    let (shares, distinct) = (
        Built::new("shares.c", &["-O0"]),
        Built::new("distinct.c", &["-O0"]),
    );
    let _outside = Running::start(&mut Command::new(distinct.path()));
    // One process runs from before the start, and one in a namespace below comes and goes.
    let script = format!(
        r#"{0} >/dev/null & "$@" & sleep 1; unshare --pid --fork {0} 0.5 >/dev/null; kill $!; wait $!"#,
        shares.path()
    );
    let recorded = in_namespace(
        &["--mount-proc"],
        &script,
        &["-a", "-F", "999", "--show-pid"],
    );
    let spinning = |own: bool| {
        recorded
            .folded
            .count(|f| (f[0] == "shares-2") == own && f.contains(&"spin".into()))
    };
    assert!(spinning(true) > 100, "{recorded}");
    assert_near(spinning(false) as f64, 500.0, 200.0, &recorded);
    let foreign = |f: &[String]| f[0].starts_with("distinct") || f[0].starts_with("swapper");
    assert_eq!(recorded.folded.count(foreign), 0, "{recorded}");
}
