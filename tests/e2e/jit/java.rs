//! JVMs that are already running, each in a container and as another user.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{chown, symlink};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::Signal;

use super::{Target, assert_shares, contained};
use crate::agent::node::Node;
use crate::support::cgroup::Group;
use crate::support::pyroscope::Pyroscope;
use crate::support::recording::{Recording, record};
use crate::support::scene::{NOBODY, Scene, eventually};
use crate::support::workload::{self, Built, Running};
use crate::support::{succeed, text};

const JAVA: &str = "java -XX:-Inline -XX:TieredStopAtLevel=1 -Xbatch";
const FRAME_POINTERS: &str = "-XX:+PreserveFramePointer";
const SPIN: &str = "Shares.spin_[j]";

static CLASS: LazyLock<Vec<u8>> =
    LazyLock::new(|| fs::read(compile("Shares.java").path("Shares.class")).unwrap());

fn compile(source: &str) -> Scene {
    let scene = Scene::new();
    let mut javac = Command::new("javac");
    javac
        .args(["-J-XX:TieredStopAtLevel=1", "-d"])
        .arg(scene.path(""));
    succeed(javac.arg(workload::source(source)));
    scene
}

fn new_scene() -> Scene {
    let scene = Scene::new();
    fs::write(scene.path("Shares.class"), &*CLASS).unwrap();
    scene
}

fn start(scene: &Scene, flags: &str) -> Target {
    Target::contained(scene, &format!("{JAVA} {flags} Shares"))
}

/// What attaching has left in the JVM's /tmp.
fn traces(scene: &Scene) -> Vec<String> {
    let mut names = scene.names();
    names.retain(|name| name.contains("_pid") || name.starts_with("perf-"));
    names
}

#[test]
fn with_frame_pointers_methods_have_their_names_and_shares() {
    let scene = new_scene();
    let target = start(&scene, FRAME_POINTERS);
    let recorded = target.record(1.2, &[]);
    assert_shares(&recorded, |name| {
        format!("Shares.round_[j];Shares.{name}_[j];{SPIN}")
    });
    assert!(recorded.folded.percent("JavaMain") >= 95.0, "{recorded}");
    assert_eq!(traces(&scene), [".java_pid1", "perf-1.map"]);

    fs::remove_file(scene.path("perf-1.map")).unwrap();
    let printed = target.count_by("ustack(folded)");
    assert!(
        printed.contains(&format!("Shares.sixty_[j];{SPIN}")),
        "{printed}"
    );
}

#[test]
fn a_method_that_is_being_entered_or_left_keeps_its_caller() {
    for compiler in ["-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"] {
        let scene = compile("Calls.java");
        let java = format!("java -XX:-Inline -Xbatch {compiler} {FRAME_POINTERS} Calls");
        let recorded = Target::contained(&scene, &java).record(0.5, &[]);
        let under = |path| recorded.folded.under(path);
        let all = [under("Calls.middle_[j]"), under("Calls.leaf_[j]")];
        let right = [
            under("Calls.outer_[j];Calls.middle_[j]"),
            under("Calls.outer_[j];Calls.middle_[j];Calls.leaf_[j]"),
        ];
        assert!(all[1] > 20 && right == all, "{compiler}: {recorded}");
    }
}

#[test]
fn a_frozen_jvm_is_not_signalled() {
    let (scene, group) = (new_scene(), Group::unified());
    let target = start(&scene, "");
    let pid = target.process.pid.to_string();
    fs::write(group.directory.join("cgroup.procs"), &pid).unwrap();
    fs::write(group.directory.join("cgroup.freeze"), "1").unwrap();
    target.signal(Signal::CONT);
    eventually("it is frozen, and no longer stopped", || {
        target.process.stat().unwrap().state == 'S'
    });
    let recorded = record(&["--off-cpu", "-d", "0.3", "-p", &pid]);
    let pending = target.process.status().unwrap().shdpnd;
    fs::write(group.directory.join("cgroup.kill"), "1").unwrap();
    eventually("it is gone", || target.process.stat().is_err());
    assert_eq!(pending & 1 << (libc::SIGQUIT - 1), 0, "{recorded}");
    assert!(recorded.stderr.contains("did not answer"), "{recorded}");
}

#[test]
fn without_them_the_hot_method_is_named_and_the_summary_names_the_flag() {
    let scene = new_scene();
    // A JVM does not handle SIGQUIT under -Xrs, and its command line need not say so.
    fs::write(scene.path("flags"), "-Xrs").unwrap();
    let recorded = start(&scene, "@flags").record(0.3, &[]);
    assert!(
        recorded.folded.percent(&format!("java;[truncated];{SPIN}")) > 90.0,
        "{recorded}"
    );
    assert!(recorded.stderr.contains(FRAME_POINTERS), "{recorded}");
}

#[test]
fn a_jvm_is_left_alone_when_told_so_or_when_it_would_write_through_a_link() {
    let scene = new_scene();
    let target = start(&scene, "");
    let recorded = target.record(0.05, &["--no-jvm-attach"]);
    assert!(recorded.stderr.contains("told not to attach"), "{recorded}");
    assert_eq!(traces(&scene), [""; 0]);

    fs::write(scene.path("precious"), "intact").unwrap();
    chown(scene.path("precious"), Some(NOBODY), None).unwrap();
    symlink("precious", scene.path("perf-1.map")).unwrap();
    let recorded = target.record(0.05, &[]);
    assert!(recorded.stderr.contains("in the way"), "{recorded}");
    assert_eq!(traces(&scene), ["perf-1.map"]);
    assert_eq!(scene.read("precious"), "intact");

    // So brief that the answer is likely to come after the stop.
    fs::remove_file(scene.path("perf-1.map")).unwrap();
    let recorded = target.record(0.02, &[]);
    assert!(recorded.folded.under(SPIN) > 0, "{recorded}");
}

#[test]
fn a_jvm_that_forbids_attaching_is_not_signalled() {
    let scene = new_scene();
    // At a signal it would print its threads, and log that here.
    let flags = "-XX:+DisableAttachMechanism -Xlog:safepoint:file=log";
    fs::write(scene.path("flags"), flags).unwrap();
    let recorded = start(&scene, "@flags").record(0.05, &[]);
    assert!(
        recorded.stderr.contains("allows no attaching"),
        "{recorded}"
    );
    assert!(!scene.read("log").contains("PrintThreads"));
    assert_eq!(traces(&scene), [""; 0]);
}

#[test]
fn a_program_that_embeds_a_jvm_is_not_signalled() {
    let java = succeed(Command::new("sh").args(["-c", "realpath $(command -v java)"]));
    let lib = text(&java.stdout).trim().replace("/bin/java", "/lib");
    let libraries = ["server/libjvm.so", "libinstrument.so"].map(|name| format!("{lib}/{name}"));
    let (host, remedy) = (
        Built::new("jvm_host.c", &["-O2"]),
        "-XX:+StartAttachListener",
    );

    let scene = new_scene();
    succeed(Command::new("cp").arg(host.path()).arg(scene.path("host")));
    let arguments = format!("./host {} -XX:-StartAttachListener", libraries.join(" "));
    let recorded = Target::contained(&scene, &arguments).record(0.05, &[]);
    assert!(!scene.path("quit").exists(), "{recorded}");
    assert_eq!(traces(&scene), [""; 0]);
    assert!(recorded.stderr.contains(remedy), "{recorded}");

    // It runs generated code before it listens, so the first request can come too early.
    let scene = new_scene();
    succeed(Command::new("cp").arg(host.path()).arg(scene.path("host")));
    let start = format!(
        "echo; read go; exec ./host {} {remedy}",
        libraries.join(" ")
    );
    fs::write(scene.path("start"), start).unwrap();
    let mut running = Running::start(contained(&scene, "sh start").stdin(Stdio::piped()));
    let mut recording = Recording::start(&["-F", "999", "-p", &running.pid()]);
    recording.await_sampling();
    drop(running.0.stdin.take());
    let mut lines = BufReader::new(running.0.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"));
    recording.signal(Signal::TERM);
    let recorded = recording.finish();
    assert!(recorded.folded.under("Interpreter_[j]") > 0, "{recorded}");
    assert!(!scene.path("quit").exists(), "{recorded}");
}

#[test]
fn the_agent_attaches_to_its_targets_only() {
    let (node, server) = (Node::new(), Pyroscope::start());
    let scenes = [new_scene(), new_scene()];
    let agent = node.agent(&format!(
        "--url {} --match ^java.*wanted --interval 300ms",
        server.url
    ));
    let _jvms = [(&scenes[0], "other"), (&scenes[1], "wanted")].map(|(scene, word)| {
        let java = contained(scene, &format!("{JAVA} {FRAME_POINTERS} Shares {word}"));
        Running::start(&mut node.inside(&java))
    });
    eventually("a method is named", || {
        let mut stacks = server
            .profiles()
            .into_iter()
            .flat_map(|profile| profile.stacks);
        stacks.any(|(frames, _)| {
            frames
                .join(";")
                .contains(&format!("Shares.sixty_[j];{SPIN}"))
        })
    });
    agent.stop();
    assert_eq!(traces(&scenes[0]), [""; 0]);
}
