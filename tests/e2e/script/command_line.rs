//! The ways to give a program, its options, and how a run ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::run::{Faults, Printed, run, watch, watch_with};
use crate::support::ebprof;
use crate::support::scene::{Scene, eventually, signal};
use crate::support::workload::{Built, Running};

const GREETING: &str = r#"BEGIN { printf("%d %s\n", $1, str($2)); exit(); }"#;

#[test]
fn a_script_runs_by_its_first_line() {
    let scene = Scene::new();
    let script = scene.path("greet");
    let interpreter = ebprof().get_program().display().to_string();
    fs::write(&script, format!("#!{interpreter}\n{GREETING}\n")).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    // A copy is run, because another test's fork may still hold the file open for writing.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"cp "$0" "$0-copy" && "$0-copy" 3 cats"#]);
    let printed = Printed::of(shell.arg(script)).succeeded();
    assert_eq!(printed.stdout, "3 cats\n\n\n");
}

#[test]
fn a_script_may_have_a_bom_and_crlf() {
    let scene = Scene::new();
    let source = format!("\u{feff}#!/bin/ebprof\r\n\r\n// note\r\n{GREETING}\r\n");
    fs::write(scene.path("greet.bt"), source).unwrap();
    let printed = Printed::of(&mut scene.ebprof("-q greet.bt 3 cats")).succeeded();
    assert_eq!((&*printed.stdout, &*printed.stderr), ("3 cats\n\n\n", ""));
}

#[test]
fn output_goes_to_a_file_in_every_buffering_mode() {
    let scene = Scene::new();
    for mode in ["line", "full", "none"] {
        let mut command = scene.ebprof(&format!("-B {mode} -o {mode}.txt -e"));
        let printed = Printed::of(command.arg("BEGIN { print(1); @a = 2; exit() }")).succeeded();
        assert_eq!(printed.stdout.trim(), "");
        let written = scene.read(&format!("{mode}.txt"));
        assert_eq!(written.replace("\n\n", ""), "1\n@a: 2\n");
    }
}

#[test]
fn exit_gives_its_status_after_end_and_the_maps() {
    let program = "BEGIN { @a = 1; exit(7) } END { print(2) }";
    let printed = Printed::of(ebprof().args(["-e", program]));
    assert_eq!(printed.status, Some(7), "{printed}");
    assert_eq!(printed.stdout, "2\n\n\n@a: 1\n");
}

#[test]
fn current_spellings_and_a_program_that_ends_by_itself() {
    let program = "begin { @m[1] = 1; @m[2] = 2; delete(@m, 1); } end { print(len(@m)); }";
    assert_eq!(run(&["-e", program]).stdout, "1\n\n\n@m[2]: 2\n");
    let program = "interval:10ms { @a = 1; exit() }";
    assert_eq!(run(&["-e", program]).total("@a"), 1);
}

#[test]
fn sigusr1_prints_the_maps_and_sigterm_ends_the_run() {
    let scene = Scene::new();
    let mut command = scene.ebprof("-e");
    command.arg("BEGIN { @a = 1; } i:ms:10 /!@up/ { @up = 1; print(0) } END { print(9) }");
    command.stdout(fs::File::create(scene.path("out")).unwrap());
    let mut tool = Running(command.spawn().unwrap());
    eventually("it runs", || scene.read("out") == "0\n");
    signal(&tool.0, Signal::USR1);
    eventually("the maps print", || scene.read("out").contains("@up: 1"));
    signal(&tool.0, Signal::TERM);
    assert!(tool.0.wait().unwrap().success());
    assert!(scene.read("out").ends_with("9\n\n\n@a: 1\n@up: 1\n"));
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let mut command = Scene::new().ebprof("-q -e");
    command.current_dir("/").arg("i:ms:5 { print(1) }");
    let mut tool = command.spawn().unwrap();
    drop(tool.stdout.take());
    let printed = Printed::from(tool.wait_with_output().unwrap()).succeeded();
    assert_eq!(printed.stderr, "");
}

#[test]
fn a_reader_that_has_had_enough_leaves_no_file() {
    let scene = Scene::new();
    let busy = scene.busy();
    let program = r#"BEGIN { printf("first\n"); } p:hz:999 { @ = count(); } i:ms:300 { exit(); }"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" -q -p "$1" -e "$2" | head -1"#]);
    shell
        .arg(ebprof().get_program())
        .args([&busy.pid(), program]);
    let printed = Printed::of(shell.current_dir(scene.path(""))).succeeded();
    assert_eq!((&*printed.stdout, &*printed.stderr), ("first\n", ""));
    assert_eq!(scene.names(), ["shares"]);
}

#[test]
fn equal_probes_run_in_source_order() {
    let mut faults = Faults::start();
    let probe = |letter| format!(r#"s:faults:1 /pid == $1/ {{ printf("{letter}\n"); }}"#);
    let program = ["A", "B", "C"].map(probe).concat();
    let printed = watch(&[&faults.pid()], &program, || faults.cause(1));
    assert_eq!(printed.stdout.replace('\n', ""), "ABC".repeat(100));
}

#[test]
fn p_covers_every_thread_and_no_other_process() {
    let (mut faults, mut stranger) = (Faults::start(), Faults::start());
    let printed = watch(&["-p", &faults.pid()], "s:faults:1 { @[comm]++ }", || {
        stranger.cause(1);
        faults.cause(1);
    });
    let expected = format!("\n\n@[helper]: 10\n@[{}]: 90\n", faults.name);
    assert_eq!(printed.stdout, expected);
}

#[test]
fn p_ends_the_run_with_its_process() {
    let shares = Built::new("shares.c", &["-O2"]);
    let target = Running::start(&mut Command::new(shares.path()));
    let mut command = ebprof();
    command.args(["-q", "-p", &target.pid(), "-e"]);
    command.arg(
        "profile:hz:499 { @ = count() } i:ms:10 /!@up/ { @up = 1; print(0) } END { print(1) }",
    );
    let mut tool = Running::start(&mut command);
    drop(target);
    eventually("it ends", || tool.0.try_wait().unwrap().is_some());
    assert!(tool.0.wait().unwrap().success());
}

#[test]
fn an_interval_fires_while_the_target_sleeps() {
    let sleeper = Running::start(Command::new("sh").args(["-c", "echo; exec sleep 600"]));
    let program = "profile:hz:99 { @ = count() } interval:s:1 { @ms = elapsed / 1000000; exit(); }";
    let start = Instant::now();
    let printed = run(&["-p", &sleeper.pid(), "-e", program]);
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert!((1000..5000).contains(&printed.total("@ms")), "{printed}");
}

#[test]
fn the_status_of_a_command_is_ignored_and_exit_ends_the_command() {
    assert_eq!(run(&["-c", "false", "-e", "END { @a = 1 }"]).total("@a"), 1);
    let program = "i:ms:50 { @child = cpid; exit() }";
    let child = run(&["-c", "sleep 600", "-e", program]).total("@child");
    assert!(child > 0);
    eventually("the command ends", || {
        let stat = procfs::process::Process::new(child as i32).and_then(|p| p.stat());
        stat.map_or(true, |stat| stat.state == 'Z')
    });
}

#[test]
fn settings_come_from_the_environment_or_a_config_block() {
    let mut faults = Faults::start();
    let probe = format!("s:faults:1 /tid == {}/ {{ @[ustack(1)]++ }}", faults.pid());
    let mut with = |variables: &[(&str, &str)], config: &str| {
        let mut tool = ebprof();
        tool.envs(variables.iter().copied());
        let [printed] = watch_with([tool], &format!("{config} {probe}"), || faults.cause(1));
        printed.succeeded().stdout
    };
    let perf = with(&[("BPFTRACE_STACK_MODE", "perf")], "");
    let address = perf.split_once('\t').expect(&perf).1.split(' ').next();
    let raw = format!("\n\n@[\n{}\n]: 90\n", address.unwrap());
    assert_eq!(with(&[], "config = { stack_mode = perf; }"), perf);
    assert_eq!(with(&[], "config = { stack_mode = raw }"), raw);
    assert_eq!(with(&[("BPFTRACE_PRINT_MAPS_ON_EXIT", "0")], "").trim(), "");
    assert_eq!(with(&[], "config = { print_maps_on_exit = 0 }").trim(), "");
    let limits = [
        ("BPFTRACE_MAP_KEYS_MAX", "9"),
        ("BPFTRACE_MAX_MAP_KEYS", "9"),
    ];
    assert!(with(&limits, "config = { cache_user_symbols = NONE }").contains("touch+"));
}
