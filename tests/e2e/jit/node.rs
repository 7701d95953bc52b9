//! Node, with its flags and without.

use std::fs;
use std::process::Command;

use super::{Target, assert_shares, assert_whole};
use crate::support::scene::Scene;
use crate::support::workload::{self, Running};

const FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";

fn start(scene: &Scene, flags: &str) -> Target {
    let mut node = Command::new("node");
    node.args(flags.split_whitespace())
        .arg("--no-turbo-inlining");
    node.arg(workload::source("shares.js"))
        .current_dir(scene.path(""));
    let running = Running::start(&mut node);
    Target::of(&running.pid(), running)
}

#[test]
fn with_its_flags_functions_have_their_names_and_shares() {
    let scene = Scene::new();
    let target = start(&scene, FLAGS);
    // Until its compiler threads are idle.
    target.signal(rustix::process::Signal::CONT);
    target.await_cpu(0.2);
    let recorded = target.record(1.2, &[]);
    fs::remove_file(format!("/tmp/perf-{}.map", target.process.pid)).unwrap();
    let frame = |name: &str| format!("{name} ({})_[j]", workload::source("shares.js").display());
    assert_shares(&recorded, |name| {
        ["main", name, "spin"].map(frame).join(";")
    });
    assert!(recorded.folded.percent("node::Start") >= 95.0, "{recorded}");
    assert!(!recorded.stderr.contains(FLAGS), "{recorded}");
}

#[test]
fn without_them_stacks_are_whole_and_the_summary_names_the_flags() {
    let scene = Scene::new();
    let recorded = start(&scene, "").record(0.4, &[]);
    assert_whole(&recorded);
    let is_merged = |frames: &[String]| {
        ["node::Start", "[jit]_[j]"]
            .iter()
            .all(|name| frames.iter().any(|frame| frame == name))
    };
    assert!(
        recorded.folded.count(is_merged) > recorded.folded.total() * 3 / 4,
        "{recorded}"
    );
    assert!(recorded.stderr.contains(FLAGS), "{recorded}");
}
