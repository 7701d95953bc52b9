//! Code without call frame information has whole stacks too: musl, and programs built without it.

use std::process::Command;

use crate::support::recording::record;
use crate::support::succeed;
use crate::support::workload::source;

fn assert_whole(compiler: &str, flags: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("every_frame");
    let mut build = Command::new(compiler);
    build.arg(source("every_frame.c")).args(flags);
    succeed(build.args(["-pthread", "-o"]).arg(&program));
    let recorded = record(&["-F", "999", "--", program.to_str().unwrap(), "0.4"]);
    let folded = &recorded.folded;
    assert_eq!(recorded.stat("truncated"), 0, "{recorded}");
    for path in ["in_thread;work", "handler;work", "main;choose;work"] {
        assert!(folded.percent(path) > 25.0, "{path}: {recorded}");
    }
    let has = |frames: &[String], name| frames.iter().any(|frame| frame == name);
    let is_whole =
        |frames: &[String]| frames[1] == "_start" && has(frames, "main") && has(frames, "choose");
    let astray = folded
        .count(|frames| has(frames, "work") && !has(frames, "in_thread") && !is_whole(frames));
    assert_eq!(astray, 0, "{recorded}");
    assert!(
        recorded.stat("copied") * 2 < recorded.stat("samples"),
        "{recorded}"
    );
}

const NO_CFI: &str = "-fno-asynchronous-unwind-tables";

#[test]
fn musl_dynamic() {
    assert_whole("musl-gcc", &["-O2"]);
}

#[test]
fn musl_static() {
    assert_whole("musl-gcc", &["-O2", "-static", NO_CFI]);
}

#[test]
fn glibc_without_frame_pointers() {
    assert_whole("gcc", &["-O2", NO_CFI]);
}

#[test]
fn glibc_with_frame_pointers() {
    assert_whole("gcc", &["-O0", NO_CFI]);
}
