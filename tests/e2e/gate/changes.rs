//! The common kinds of change, in each language.

use std::fs;

use super::{Gated, gate};
use crate::support::scene::Scene;
use crate::support::workload;

/// `run` has `DIR` for a checkout, and lacks the workload's two percentages. The checkouts are `base`,
/// `same`, `renamed`, in which `parse` is `decode`, and `inlined`, which has fewer calls.
fn assert_verdicts(scene: &Scene, run: &str) {
    let command =
        |directory: &str, percents: &str| format!("{} {percents}", run.replace("DIR", directory));
    let base = command("base", "100 100");
    let against = |directory, percents| gate(scene, "", [&base, &command(directory, percents)]);

    let slower = against("same", "100 140");
    assert!(slower.status == 1 && slower.percent() < 55.0, "{slower}");
    let same = against("same", "100 100");
    assert!(
        same.status == 0 && same.json["renames"][0].is_null(),
        "{same}"
    );
    let renamed = against("renamed", "100 100");
    assert!(
        renamed.status == 0 && renamed.stdout.contains("is now decode"),
        "{renamed}"
    );
    let inlined = against("inlined", "100 81");
    assert!(inlined.status == 0 && inlined.percent() < 0.0, "{inlined}");
    let parse = against("same", "200 100");
    assert_eq!((parse.status, parse.cause()), (1, "parse"), "{parse}");

    let brief = scene.ebprof("gate --max-time 300ms");
    let brief = Gated::run(scene, brief, [&base, &command("same", "100 140")]);
    assert!(
        brief.status == 3 && brief.stderr.contains("--max-time"),
        "{brief}"
    );
}

fn with_checkouts(script: &str) -> Scene {
    let (scene, source) = (
        Scene::new(),
        fs::read_to_string(workload::source(script)).unwrap(),
    );
    for (directory, source) in [
        ("base", source.clone()),
        ("same", source.clone()),
        ("renamed", source.replace("parse(", "decode(")),
        ("inlined", source.replace("execute(6", "spin(6")),
    ] {
        fs::create_dir(scene.path(directory)).unwrap();
        fs::write(scene.path(directory).join(script), source).unwrap();
    }
    scene
}

#[test]
fn in_c() {
    let scene = Scene::new();
    for (directory, flag) in [
        ("base", "-O1"),
        ("same", "-O1"),
        ("renamed", "-DPARSE=decode"),
        ("inlined", "-DINLINED"),
    ] {
        fs::create_dir(scene.path(directory)).unwrap();
        workload::build(
            "stages.c",
            &scene.path(directory).join("app"),
            &["-O1", flag],
        );
    }
    assert_verdicts(&scene, "DIR/app 1000");
}

#[test]
fn in_python() {
    assert_verdicts(
        &with_checkouts("stages.py"),
        "/usr/bin/python3 -IS $PWD/DIR/stages.py 600",
    );
}

#[test]
fn in_node() {
    assert_verdicts(&with_checkouts("stages.js"), "node DIR/stages.js 500");
}
