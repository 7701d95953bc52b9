//! What one process does costs neither the others nor their profiles.

use std::process::Command;

use procfs::process::Process;
use rustix::process::Signal;

use crate::support::cgroup::Group;
use crate::support::recording::{Recording, record};
use crate::support::scene::{NOBODY, Scene};
use crate::support::succeed;
use crate::support::workload::{self, Built, Running};

/// How often the thread that reads process records has gone to sleep.
fn watcher_sleeps(recording: &Recording) -> u64 {
    let tasks = Process::new(recording.pid() as i32).unwrap().tasks();
    let mut statuses = tasks.unwrap().map(|task| task.unwrap().status().unwrap());
    let watcher = statuses.find(|status| status.name == "ebprof-watch");
    watcher.unwrap().voluntary_ctxt_switches.unwrap()
}

#[test]
fn other_processes_do_not_wake_a_recording_of_a_pid_a_command_or_a_cgroup() {
    let churn = Built::new("churn.c", &["-O2"]);
    let group = Group::unified();
    let sleeper = Running::start(group.shell().args(["sh", "-c", "echo; exec sleep 600"]));
    for target in [
        &["-p", &sleeper.pid()][..],
        &["--cgroup", group.path()],
        &["--", "sleep", "600"],
    ] {
        let mut recording = Recording::start(target);
        recording.await_sampling();
        let before = watcher_sleeps(&recording);
        for kind in ["flips", "forks"] {
            succeed(Command::new(churn.path()).args(["0.2", kind]));
        }
        // The command's own exec may come late.
        let wakeups = watcher_sleeps(&recording) - before;
        assert!(wakeups < 20, "{target:?}: {wakeups}");
        recording.signal(Signal::TERM);
        recording.end();
    }
}

#[test]
fn a_jit_that_flips_its_pages_is_counted_in_the_kernel() {
    let churn = Built::new("churn.c", &["-O2"]);
    let recorded = record(&["-U", "-F", "999", "--", churn.path(), "1.5", "flips"]);
    let samples = recorded.stat("samples");
    assert!(recorded.folded.percent("main;flips") > 95.0, "{recorded}");
    assert!(
        recorded.stat("collapsed_in_kernel") * 10 > samples * 9,
        "{recorded}"
    );
}

#[test]
fn a_process_that_fills_the_unwind_table_costs_the_others_no_rules() {
    let [churn, shares] = ["churn.c", "shares.c"].map(|name| Built::new(name, &["-O2"]));
    let script = r#""$0" 2 maps & "$1" 2; wait"#;
    let recorded = record(&[
        "-F",
        "999",
        "--",
        "sh",
        "-c",
        script,
        churn.path(),
        shares.path(),
    ]);
    let of = |name| recorded.folded.count(|frames| frames[0] == name);
    // Each of the churner's samples is of a new generation, and so is copied.
    let others_copied = recorded.stat("copied").saturating_sub(of("churn"));
    assert!(of("churn") > 500 && others_copied < 30, "{recorded}");
    assert!(
        recorded.folded.under("main;maps") * 10 > of("churn") * 9,
        "{recorded}"
    );
    assert_eq!(recorded.stat("truncated"), 0, "{recorded}");
}

/// The kernel takes a process's inherited perf events away when it gains a user's rights.
#[test]
fn processes_below_a_set_user_id_program_keep_their_names() {
    let scene = Scene::new();
    let job = workload::build("short_job.c", &scene.path("job"), &["-O2"]);
    let env = scene.path("env");
    succeed(
        Command::new("install")
            .args(["-m4755", "-o65533", "/usr/bin/env"])
            .arg(&env),
    );
    let script = r#""$0" 0.2; for i in $(seq 60); do "$0" 0.005; done"#;
    let (user, env, job) = (
        NOBODY.to_string(),
        env.to_str().unwrap(),
        job.to_str().unwrap(),
    );
    let command = ["setpriv", "--reuid", &user, env, "sh", "-c", script, job];
    let recorded = record(&[&["-F", "999", "--"][..], &command].concat());
    assert!(
        recorded.folded.under("main;job_00000000") > 400,
        "{recorded}"
    );
    assert!(recorded.stat("truncated") < 10, "{recorded}");
}
