//! The `--verbose` log.

use std::fs;

use crate::support::folded::Folded;
use crate::support::pyroscope::{Pyroscope, Reply};
use crate::support::scene::Scene;
use crate::support::{succeed, text};

/// Fails unless each of `expected` is part of a line of the log in `stderr`.
#[track_caller]
fn assert_logged(stderr: &str, expected: &[&str]) {
    let lines = Vec::from_iter(stderr.lines().filter(|line| line.contains("Z debug: ")));
    for part in expected {
        let is_logged = lines.iter().any(|line| line.contains(part));
        assert!(is_logged, "no `{part}` in:\n{stderr}");
    }
}

#[test]
fn a_recording_logs_its_binaries_as_text_and_only_on_request() {
    let scene = Scene::new();
    let name = "./a\x1b[2J\nb";
    fs::rename(scene.shares(), scene.path(name)).unwrap();
    let record = |options: &str| {
        let mut command = scene.ebprof(&format!("record -F 499 {options} --"));
        let output = succeed(command.args([name, "0.1", "hush"]));
        assert!(Folded::parse(&output.stdout).under("main") > 0);
        text(&output.stderr)
    };
    let stderr = record("--verbose");
    assert_logged(
        &stderr,
        &[
            "the target is Command",
            "loaded the BPF sampler in",
            "/a?[2J?b, which PID",
            "/a?[2J?b with a full symbol table",
            "libc.so.6 is /usr/lib/debug/",
        ],
    );
    assert!(
        !stderr.contains('\x1b') && !stderr.contains("hush"),
        "{stderr}"
    );
    assert!(!record("").contains("debug:"));
}

#[test]
fn a_bpftrace_program_logs_with_v() {
    let scene = Scene::new();
    scene.shares();
    let mut command = scene.ebprof("-v -e profile:hz:499/pid==cpid/{@[ustack]=count()} -c");
    let output = succeed(command.arg("./shares 0.1"));
    assert_logged(&text(&output.stderr), &["/shares with a full symbol table"]);
}

#[test]
fn an_upload_logs_each_attempt_but_no_credential() {
    let scene = Scene::new();
    fs::write(scene.path("f"), "a;b 1\n").unwrap();
    let server = Pyroscope::scripted(&[Reply::Error(503, "who is hush?"), Reply::Normal]);
    let url = server.url.replace("://", "://me:hush@");
    let output = succeed(&mut scene.ebprof(&format!("--verbose push f --url {url}")));
    let stderr = text(&output.stderr);
    let attempts = [503, 200].map(|status| format!("bytes to {}: {status}", server.url));
    assert_logged(
        &stderr,
        &["read f: format Folded", &attempts[0], &attempts[1]],
    );
    let header = server.requests()[0].headers["authorization"].replace("Basic ", "");
    assert!(
        !stderr.contains("hush") && !stderr.contains(&header),
        "{stderr}"
    );
    // The HTTP client's own records would add lines.
    assert_eq!(stderr.matches("Z debug: ").count(), 4, "{stderr}");
}
