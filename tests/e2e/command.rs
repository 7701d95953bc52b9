//! `-- COMMAND`: it runs as it would without ebprof, and its status is ebprof's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;

use crate::support::folded::Folded;
use crate::support::scene::{NOBODY, Scene, assert_fails, await_end, eventually, signal};
use crate::support::{succeed, text};

#[test]
fn the_status_is_the_commands_and_the_profile_is_still_written() {
    let scene = Scene::new();
    scene.shares();
    for (ending, status) in [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143)] {
        let mut command = scene.ebprof(&format!("record -o {status} -- sh -c"));
        let output = command.arg(format!("./shares 0.2; {ending}")).output();
        assert_eq!(output.unwrap().status.code(), Some(status));
        scene.assert_profile(&status.to_string());
    }
}

#[test]
fn a_command_that_cannot_start_has_timeouts_status_and_no_profile() {
    let scene = Scene::new();
    fs::write(scene.path("plain"), "").unwrap();
    for (program, status) in [("absent-program", 127), ("./absent", 127), ("./plain", 126)] {
        let mut command = scene.ebprof(&format!("record -o out -- {program}"));
        assert_fails(&mut command, status, &format!("cannot run {program}"));
    }
    let mut command = scene.ebprof_under_sudo("record -- absent-program");
    assert_fails(&mut command, 127, "~/.cargo/bin");
    assert_eq!(scene.names(), ["plain"]);
}

#[test]
fn ebprofs_own_failure_is_125_and_the_command_never_runs() {
    let scene = Scene::new();
    for options in ["-F 2000000000", "-d 0", "--absent-option"] {
        let mut command = scene.ebprof(&format!("record {options} -- touch ran"));
        assert_eq!(command.output().unwrap().status.code(), Some(125));
        assert!(scene.names().is_empty());
    }
}

#[test]
fn its_stdout_moves_to_stderr_only_if_the_profile_takes_stdout() {
    let scene = Scene::new();
    scene.shares();
    let output = succeed(&mut scene.ebprof("record -q -- ./shares 0.2"));
    assert_eq!(text(&output.stderr), "ready\n");
    assert!(Folded::parse(&output.stdout).under("main") > 0);
    let output = succeed(&mut scene.ebprof("record -q -o out -- ./shares 0.2"));
    assert_eq!(text(&output.stdout), "ready\n");
}

#[test]
fn it_inherits_no_priority_limit_mask_or_descriptor() {
    let scene = Scene::new();
    let probes: [&[&str]; 4] = [
        &["nice"],
        &["cat", "/proc/self/limits"],
        &["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"],
        &["ls", "/proc/self/fd"],
    ];
    // A low soft limit gives ebprof something to raise.
    let run = |prefix: &[&str], probe: &[&str]| {
        let mut command = Command::new("prlimit");
        command.arg("--nofile=512:").args(prefix).args(probe);
        text(&succeed(command.current_dir(scene.path(""))).stdout)
    };
    let ebprof = [env!("CARGO_BIN_EXE_ebprof"), "record", "-o", "out", "--"];
    for probe in probes {
        assert_eq!(run(&ebprof, probe), run(&[], probe));
    }
}

#[test]
fn under_sudo_the_user_runs_it_and_owns_the_files() {
    let scene = Scene::new();
    let identity = |options: &str| {
        let mut command = scene.ebprof_under_sudo(&format!("record {options} -- sh -c"));
        command.env("USER", "root");
        text(&succeed(command.arg("echo $(id -u) $(id -G) $USER")).stdout)
    };
    assert_eq!(identity("-o out --stats stats"), "65534 65534 nobody\n");
    assert!(identity("-o out --as-root").starts_with("0 0 "));
    for name in ["out", "stats"] {
        let file = scene.path(name).metadata().unwrap();
        assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY));
    }
}

/// Says when it is ready, and exits with 9 on SIGTERM.
const TRAPS_SIGTERM: &str = "trap 'touch terminated; exit 9' TERM; touch ready; \
                             while kill -0 $PPID; do sleep 0.05; done";

#[test]
fn the_end_of_the_duration_terminates_it_and_is_a_success() {
    let scene = Scene::new();
    succeed(scene.ebprof("record -d 2 -- sh -c").arg(TRAPS_SIGTERM));
    assert_eq!(scene.names(), ["ready", "terminated"]);
}

#[test]
fn a_signal_to_ebprof_is_passed_on() {
    let scene = Scene::new();
    let mut command = scene.ebprof("record -o out -- sh -c");
    let mut profiler = command.arg(TRAPS_SIGTERM).spawn().unwrap();
    eventually("the trap is set", || scene.path("ready").exists());
    signal(&profiler, Signal::TERM);
    assert_eq!(profiler.wait().unwrap().code(), Some(9));
    assert_eq!(scene.names(), ["out", "ready", "terminated"]);
}

#[test]
fn with_a_pid_it_only_times_the_recording() {
    let scene = Scene::new();
    let busy = scene.busy();
    fs::copy(scene.path("shares"), scene.path("timer")).unwrap();
    let arguments = format!("record -p {} -- ./timer 0.5", busy.pid());
    let output = await_end(scene.ebprof(&arguments).spawn().unwrap());
    assert!(output.status.success(), "{}", text(&output.stderr));
    let profile = Folded::parse(&output.stdout);
    assert_eq!(profile.percent("shares"), 100.0, "{profile}");
}
