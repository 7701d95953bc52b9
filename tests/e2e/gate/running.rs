//! How the gate runs its commands, what it writes, and what it does without privileges.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{Gated, gate};
use crate::support::scene::{NOBODY, Scene, assert_fails, eventually};
use crate::support::{ebprof, workload};

const BASE: &str = "./app 600 100 100";
const SLOWER: &str = "./app 600 200 100";

fn with_app() -> Scene {
    let scene = Scene::new();
    workload::build("stages.c", &scene.path("app"), &["-O1", "-DPARSE=parse"]);
    scene
}

#[test]
fn every_output_names_the_cause() {
    let scene = with_app();
    let gated = gate(&scene, "-o a.md -o a.svg -o a.html", [BASE, SLOWER]);
    assert!(
        gated.status == 1 && (25.0..55.0).contains(&gated.percent()),
        "{gated}"
    );
    assert!(gated.stdout.contains("main → request → parse"), "{gated}");
    assert!(scene.read("a.md").contains("| `parse`"));
    assert!(scene.read("a.svg").contains("<title>parse ("));
    assert_fails(&mut scene.ebprof("report a.html"), 2, "diff");
    let cause = &gated.json["causes"][0];
    let ratio = cause["new_ms"].as_f64().unwrap() / cause["base_ms"].as_f64().unwrap();
    assert!((1.5..2.7).contains(&ratio), "{gated}");
}

#[test]
fn include_and_exclude_choose_the_time_that_is_judged() {
    let scene = with_app();
    let included = gate(&scene, "--include ^parse$", [BASE, SLOWER]);
    assert!(
        included.status == 1 && included.percent() > 60.0,
        "{included}"
    );
    let excluded = gate(&scene, "--exclude ^parse$ -F 4999", [BASE, SLOWER]);
    assert_eq!(excluded.status, 0, "{excluded}");
    workload::build(
        "stages.c",
        &scene.path("renamed"),
        &["-O1", "-DPARSE=decode"],
    );
    let typo = gate(&scene, "--include ^parse$", [BASE, "./renamed 600 200 100"]);
    assert!(
        typo.status == 2 && typo.stderr.contains("no sample to judge in the new"),
        "{typo}"
    );
}

#[test]
fn children_count_even_as_orphans() {
    let scene = with_app();
    let gated = gate(&scene, "", [BASE, &format!("({BASE} &); {BASE}")]);
    assert!(gated.status == 1 && gated.percent() > 70.0, "{gated}");
}

#[test]
fn a_process_that_is_left_behind_counts_for_its_own_run_only() {
    let scene = with_app();
    let once = "if mkdir left; then ./app 60000000 100 100 & fi >/dev/stderr";
    let mut command = scene.ebprof_under_sudo("gate --threshold 50");
    fs::set_permissions(scene.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    command.env("PATH", "/usr/bin:/bin");
    let gated = Gated::run(&scene, command, [BASE, &format!("{once}; {BASE}")]);
    assert!(gated.status == 0 && gated.percent().abs() < 25.0, "{gated}");
    assert_eq!(gated.stderr.matches("were killed").count(), 1, "{gated}");
}

#[test]
fn only_wall_sees_a_sleep() {
    let (scene, commands) = (
        with_app(),
        [
            "./app 600 100 100; exec sleep 0",
            "./app 600 100 100; exec sleep 0.04",
        ],
    );
    assert_eq!(gate(&scene, "", commands).status, 0);
    let gated = gate(&scene, "--wall", commands);
    assert!(
        gated.status == 1 && gated.stdout.contains("nanosleep"),
        "{gated}"
    );
}

#[test]
fn the_order_is_balanced_and_the_commands_keep_their_priority() {
    let scene = Scene::new();
    let log = |side| format!("echo {side}$(nice) >>log");
    let mut command = Command::new("nice");
    command.args(["-n", "3"]).arg(ebprof().get_program());
    command
        .args(["gate", "--threshold", "300"])
        .current_dir(scene.path(""));
    let gated = Gated::run(&scene, command, [&log("a"), &log("b")]);
    let nice = rustix::process::getpriority_process(None).unwrap() + 3;
    let order = scene
        .read("log")
        .replace(&format!("{}\n", nice.min(19)), "");
    let blocks = order.as_bytes()[2..].chunks(4);
    assert!(gated.status == 0 && blocks.len() >= 2, "{gated}");
    assert!(
        blocks.into_iter().all(|it| it == b"abba" || it == b"baab"),
        "{order}"
    );
}

#[test]
fn a_command_that_fails_is_an_error_with_its_output() {
    let scene = Scene::new();
    let gated = gate(
        &scene,
        "",
        [
            "echo fine",
            r"printf 'no \033[2Jluck'; echo ' at all' >&2; exit 7",
        ],
    );
    let expected =
        "the new command failed with status 7; its output ends with:\nno ?[2Jluck at all\n";
    assert!(
        gated.status == 2 && gated.stderr.contains(expected),
        "{gated}"
    );
    assert!(gated.json.is_null() && gated.stdout.is_empty(), "{gated}");
    assert_fails(
        &mut scene.ebprof("gate -o a.png true true"),
        2,
        "cannot tell what to write",
    );
}

#[test]
fn a_command_that_hangs_is_killed_when_the_time_is_over() {
    let scene = Scene::new();
    let command = scene.ebprof("gate --max-time 1s");
    let gated = Gated::run(
        &scene,
        command,
        ["true", "setsid sleep 600 & echo $! >pid; wait"],
    );
    assert_eq!(
        (gated.status, &gated.json["verdict"]),
        (3, &"undecided".into()),
        "{gated}"
    );
    let pid = scene.read("pid").trim().parse().unwrap();
    eventually("it is killed", || {
        let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
        stat.is_err() || stat.is_ok_and(|stat| stat.state == 'Z')
    });
}

/// Runs ebprof after `setup`, in a mount namespace of its own.
fn without_bpf(scene: &Scene, setup: &str) -> Gated {
    fs::set_permissions(scene.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(ebprof().get_program(), scene.path("ebprof")).unwrap();
    let script = format!(
        r#"mount -t tmpfs none /sys/kernel/btf && {setup} ./ebprof gate --threshold 10 "$@""#
    );
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", &script, "sh"])
        .current_dir(scene.path(""));
    Gated::run(scene, command, [BASE, SLOWER])
}

#[test]
fn the_fallback_gives_the_explanation() {
    let gated = without_bpf(&with_app(), "exec");
    assert_eq!((gated.status, gated.cause()), (1, "parse"), "{gated}");
}

#[test]
fn where_nothing_can_be_sampled_there_is_a_verdict_and_one_warning() {
    let user = format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let gated = without_bpf(
        &with_app(),
        &format!("exec prlimit --nofile=40 setpriv {user}"),
    );
    assert_eq!((gated.status, gated.cause()), (1, ""), "{gated}");
    assert_eq!(gated.stderr.matches("warning: ").count(), 1, "{gated}");
    assert!(
        gated.stderr.contains("without its cause") && gated.stderr.contains("help: "),
        "{gated}"
    );
}

#[test]
fn the_github_action_reports_each_verdict() {
    let scene = with_app();
    let directory = std::path::Path::new(env!("CARGO_BIN_EXE_ebprof"))
        .parent()
        .unwrap();
    let path = format!("{}:{}", directory.display(), std::env::var("PATH").unwrap());
    for (new, max_time, status, output) in [
        (SLOWER, "60s", 1, "verdict=regression\n"),
        ("sleep 600", "500ms", 0, "verdict=undecided\n"),
        ("false", "60s", 2, ""),
    ] {
        fs::write(scene.path("output"), "").unwrap();
        let mut action = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/.github/actions/gate/run"
        ));
        action.current_dir(scene.path("")).envs([
            ("PATH", &*path),
            ("BASE", BASE),
            ("NEW", new),
            ("THRESHOLD", "10"),
            ("MAX_TIME", max_time),
            ("OPTIONS", "--exclude\r\nno such function\n\n"),
            ("FAIL_IF_UNDECIDED", "false"),
            ("DIRECTORY", "my reports"),
            ("GITHUB_OUTPUT", "output"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ]);
        let ended = action.output().unwrap();
        assert_eq!(
            (ended.status.code(), &*scene.read("output")),
            (Some(status), output),
            "{ended:?}"
        );
    }
    assert!(scene.read("summary").contains("| `parse`"));
}
