//! The options and messages of `record`, `svg` and `doctor`, and the shipped manual.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::folded::Folded;
use crate::support::scene::{NOBODY, Scene, assert_fails, eventually};
use crate::support::workload::Running;
use crate::support::{succeed, text};

#[test]
fn the_summary_and_the_stats_agree_with_the_profile() {
    let scene = Scene::new();
    scene.shares();
    let output = succeed(&mut scene.ebprof("record -F 499 --stats stats -- ./shares 0.3"));
    let total = Folded::parse(&output.stdout).total();
    let stats: serde_json::Value = serde_json::from_str(&scene.read("stats")).unwrap();
    assert_eq!(stats["samples"], total);
    assert_eq!(stats["frequency_hz"], 499);
    assert_eq!(stats["sampler"], "bpf");
    assert!(stats["duration_seconds"].as_f64().unwrap() >= 0.3);
    for key in ["lost", "truncated", "collapsed_in_kernel", "dropped"] {
        assert!(stats[key].as_u64().unwrap() <= total, "{key}");
    }
    let stderr = text(&output.stderr);
    assert!(stderr.contains(&format!("at 499 Hz: {total} samples in ")));
    assert!(!stderr.contains(['\r', '\x1b']), "progress: {stderr:?}");
}

#[test]
fn the_format_follows_the_extension_unless_it_is_given() {
    let scene = Scene::new();
    scene.shares();
    for options in [
        "-o a.svg",
        "-o a.pb.gz",
        "-o b.svg --format folded",
        "-o c --lines",
    ] {
        succeed(&mut scene.ebprof(&format!("record {options} -- ./shares 0.2")));
    }
    let graph = scene.read("a.svg");
    assert!(graph.contains(">shares, ") && graph.contains(" s at 99 Hz<"));
    scene.assert_profile("b.svg");
    assert!(scene.read("c").contains("shares.c:"));
    // pprof has a place for source files, so it gets them unasked.
    let mut pprof = Vec::new();
    let mut gunzip = flate2::read::GzDecoder::new(File::open(scene.path("a.pb.gz")).unwrap());
    gunzip.read_to_end(&mut pprof).unwrap();
    assert!(text(&pprof).contains("shares.c") && !text(&pprof).contains("shares.c:"));
}

#[test]
fn a_recording_without_samples_warns_even_if_quiet_and_succeeds() {
    let scene = Scene::new();
    let idle = Running(Command::new("sleep").arg("600").spawn().unwrap());
    eventually("it sleeps", || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", idle.pid()));
        stat.unwrap().contains("(sleep) S")
    });
    for (command, expected) in [("record", ""), ("svg", "</svg>")] {
        let arguments = format!("{command} -q -d 200ms -p {}", idle.pid());
        let output = succeed(&mut scene.ebprof(&arguments));
        assert_eq!(text(&output.stdout).lines().last().unwrap_or(""), expected);
        let stderr = text(&output.stderr);
        assert!(stderr.starts_with("warning: no samples: the target was idle"));
        assert!(stderr.contains("\nhelp: "));
    }
}

#[test]
fn svg_reads_stdin_unless_it_is_told_to_record() {
    let scene = Scene::new();
    fs::write(scene.path("in.txt"), "app;work 12\n").unwrap();
    let draw = |arguments: &str| {
        let stdin = File::open(scene.path("in.txt")).unwrap();
        text(&succeed(scene.ebprof(arguments).stdin(stdin)).stdout)
    };
    assert!(draw("svg").contains("work (12 samples"));
    assert!(draw("svg - --unit ms").contains("work (12 ms"));
    assert!(draw("svg in.txt -F 49").contains(">in.txt at 49 Hz<"));
    assert!(draw("svg --title Mine").contains(">Mine<"));
    assert!(draw("svg -- true").contains(">true, "));
    assert_fails(&mut scene.ebprof("svg in.txt -U"), 2, "--user applies to");
}

#[test]
fn a_malformed_line_leaves_no_graph() {
    let scene = Scene::new();
    fs::write(scene.path("in.txt"), "app;work 12\napp;rest\n").unwrap();
    assert_fails(&mut scene.ebprof("svg in.txt -o out.svg"), 2, "line 2");
    assert_eq!(scene.names(), ["in.txt"]);
}

#[test]
fn doctor_passes_for_root_and_tells_others_what_to_do() {
    let scene = Scene::new();
    let report = text(&succeed(&mut scene.ebprof("doctor")).stdout);
    assert!(report.contains("ok    recording: "), "{report}");

    // The build directory may be closed to other users. cp keeps the descriptor that writes the
    // copy away from this process's other children, which would make it "busy".
    let copy = scene.path("ebprof");
    succeed(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_ebprof"))
            .arg(&copy),
    );
    let mut doctor = Command::new(copy);
    let output = doctor.arg("doctor").uid(NOBODY).output().unwrap();
    let report = text(&output.stdout);
    assert_eq!(output.status.code(), Some(1), "{report}");
    assert!(report.contains("FAIL  ") && report.contains("help: "));
}

#[test]
fn man_and_the_shells_accept_the_generated_files() {
    for (line, expected) in [
        ("man --warnings -l man/ebprof-record.1", "--drop-empty"),
        (
            r#"bash -c '. completions/ebprof.bash; COMP_WORDS=(ebprof rec); COMP_CWORD=1
               _ebprof ebprof rec ebprof; echo "${COMPREPLY[@]}"'"#,
            "record",
        ),
        (
            r#"fish -N -c 'source completions/ebprof.fish; complete -C "ebprof svg --dur"'"#,
            "--duration",
        ),
        ("zsh -fn completions/_ebprof && echo parsed", "parsed"),
    ] {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).env("LC_ALL", "C.UTF-8");
        let output = succeed(shell.current_dir(env!("CARGO_MANIFEST_DIR")));
        assert!(text(&output.stdout).contains(expected), "{line}");
        assert_eq!(text(&output.stderr), "", "{line}");
    }
}
