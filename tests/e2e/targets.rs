//! Whose samples are kept.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::folded::Folded;
use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::scene::Scene;
use crate::support::succeed;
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

#[test]
fn tid_keeps_only_those_threads() {
    let family = Built::new("family.c", &["-O0"]);
    let target = Running::start(Command::new(family.path()).stdin(Stdio::piped()));
    let process = procfs::process::Process::new(target.0.id() as i32).unwrap();
    let mut tids = process.tasks().unwrap().map(|task| task.unwrap().tid);
    let worker = tids.find(|&tid| tid != process.pid).unwrap().to_string();

    let recorded = record(&["-F", "999", "-d", "0.4", "--tid", &worker]);
    let own = recorded.folded.under("early_thread");
    assert!(own > 20 && own == recorded.folded.total(), "{recorded}");
    // The main thread only waits, and its ID is also that of the process.
    let recorded = record(&["-F", "999", "-d", "0.2", "--tid", &target.pid()]);
    assert_eq!(recorded.folded.total(), 0, "{recorded}");
    let recorded = record(&["--off-cpu", "-d", "0.2", "--tid", &target.pid()]);
    assert_near(recorded.folded.under("main") as f64, 2e5, 5e4, &recorded);
    assert_eq!(recorded.folded.percent("main"), 100.0, "{recorded}");
}

#[test]
fn match_keeps_present_and_future_processes_but_no_ancestor() {
    let (scene, shares) = (Scene::new(), Built::new("shares.c", &["-O0"]));
    for name in ["early", "late", "other"] {
        std::fs::copy(shares.path(), scene.path(name)).unwrap();
    }
    // The shell is busy, and has the pattern in its command line.
    let script = r#"./early 600 chosen & ./other 600 &
        "$0" record -F 999 -o out --match 'chosen$' -- ./late 0.2 chosen && touch done &
        while [ ! -e done ] && kill -0 $!; do :; done"#;
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        script,
        EBPROF,
        "chosen",
    ]);
    succeed(unshare.current_dir(scene.path("")));
    let folded = Folded::parse(scene.read("out").as_bytes());
    let [early, late] = ["early", "late"].map(|name| folded.count(|frames| frames[0] == name));
    assert!(
        early > 20 && early + late == folded.total(),
        "{}",
        scene.read("out")
    );
    assert_near(late as f64, 200.0, 40.0, scene.read("out"));
}
