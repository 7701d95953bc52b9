//! Frames have their true names, wherever the symbols are and whatever becomes of the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::support::folded::Folded;
use crate::support::recording;
use crate::support::workload::{Built, Running, build, source};
use crate::support::{ebprof, succeed, text};

const FLAGS: [&str; 3] = ["-O2", "-g", "-fno-omit-frame-pointer"];
const INLINE_CHAIN: &str = "outer;middle;inner;burn";

/// Builds `workload` as `app` in a new directory.
fn program(workload: &str, flags: &[&str]) -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let app = build(workload, &dir.path().join("app"), &[&FLAGS, flags].concat());
    (dir, app)
}

#[track_caller]
fn sh(dir: &TempDir, script: &str) -> String {
    text(&succeed(Command::new("sh").args(["-ec", script]).current_dir(dir)).stdout)
}

fn record() -> Command {
    let mut command = ebprof();
    command.args(["record", "-F", "997"]);
    command
}

/// Profiles `app` from its start until it exits, after 0.3 s of CPU time.
#[track_caller]
fn profile(app: &Path, options: &[&str]) -> Folded {
    Folded::parse(&succeed(record().args(options).arg("--").arg(app).arg("0.3")).stdout)
}

#[track_caller]
fn profile_running(process: &Running) -> Folded {
    Folded::parse(&succeed(record().args(["-d", "1", "-p", &process.pid()])).stdout)
}

#[track_caller]
fn assert_mostly(folded: &Folded, path: &str) {
    assert!(folded.percent(path) > 80.0, "too little {path}:\n{folded}");
}

#[test]
fn a_program_that_has_exited_has_its_inlined_functions_and_lines() {
    let (_dir, app) = program("inlined.c", &["-fPIE", "-pie"]);
    assert_mostly(&profile(&app, &[]), INLINE_CHAIN);

    let physical = profile(&app, &["--no-inline"]);
    assert_mostly(&physical, "outer");
    assert_eq!(physical.under("middle"), 0, "{physical}");

    let path = source("inlined.c");
    let code = fs::read_to_string(&path).unwrap();
    let line = 1 + code
        .lines()
        .position(|l| l.contains("call of inner"))
        .unwrap();
    let frame = format!("middle ({}:{line})", path.display());
    assert_mostly(&profile(&app, &["--lines"]), &frame);
}

#[test]
fn a_stripped_function_is_one_frame_until_its_symbols_are_supplied() {
    let (dir, app) = program("inlined.c", &[]);
    let address = sh(&dir, "nm app | sed -n 's/^0*\\(.*\\) t outer$/\\1/p'");
    sh(&dir, "objcopy --only-keep-debug app app.debug; strip app");
    assert_mostly(&profile(&app, &[]), &format!("app+0x{}", address.trim()));

    sh(
        &dir,
        "objcopy -S --keep-symbol=outer app.debug mini; xz mini",
    );
    sh(&dir, "objcopy --add-section .gnu_debugdata=mini.xz app");
    assert_mostly(&profile(&app, &[]), "outer");

    sh(&dir, "objcopy --add-gnu-debuglink=app.debug app");
    assert_mostly(&profile(&app, &[]), INLINE_CHAIN);
}

#[test]
fn libc_the_kernel_and_the_vdso_are_named() {
    let (_dir, app) = program("system_calls.c", &[]);
    let folded = profile(&app, &[]);
    // Only libc6-dbg, which is found by build ID, has the name of the caller of `main`.
    for frame in [
        "read",
        "vfs_read_[k]",
        "__vdso_clock_gettime",
        "__libc_start_call_main",
    ] {
        assert!(folded.under(frame) > 0, "no {frame}:\n{folded}");
    }
}

#[test]
fn cpp_is_demangled() {
    let (_dir, app) = program("templates.cpp", &[]);
    let path = "geometry::Grid<int>::relax;geometry::Grid<int>::step;burn";
    assert_mostly(&profile(&app, &[]), path);
}

#[test]
fn a_rust_trait_method_on_an_array_is_one_frame() {
    let dir = tempdir().unwrap();
    let flags = ["-O", "-g", "-Cforce-frame-pointers=yes"];
    let app = build("trait_method.rs", &dir.path().join("app"), &flags);
    let folded = profile_running(&Running::start(&mut Command::new(app)));
    let method = "<[u8: 4] as trait_method::Digest>::digest";
    assert_mostly(&folded, method);
    assert!(
        folded.under(&format!("{method};trait_method::mixing::round")) > 0,
        "{folded}"
    );
}

/// Builds `app`, its `lib.so` that works in `original`, and a `new.so` that works in `upgraded`.
fn program_with_library() -> (TempDir, PathBuf) {
    let dir = tempdir().unwrap();
    let library = |file: &str, hot: &str| {
        let flags = [&FLAGS[..], &["-shared", "-fPIC", hot]].concat();
        build("named_library.c", &dir.path().join(file), &flags)
    };
    library("new.so", "-DHOT=upgraded");
    let library = library("lib.so", "-DHOT=original");
    let flags = [&FLAGS[..], &[library.to_str().unwrap()]].concat();
    let app = build("library_user.c", &dir.path().join("app"), &flags);
    (dir, app)
}

#[test]
fn a_library_that_was_deleted_or_upgraded_before_the_recording_keeps_its_names() {
    for change in ["rm lib.so app", "mv new.so lib.so"] {
        let (dir, app) = program_with_library();
        let process = Running::start(&mut Command::new(app));
        sh(&dir, change);
        assert_mostly(&profile_running(&process), "original;burn");
    }
}

#[test]
fn a_library_that_is_upgraded_during_the_recording_is_named_for_each_process() {
    let (dir, _) = program_with_library();
    // The first process has said "ready" when its library is replaced, and runs on after that.
    let script = "./app 0.3 | { read ready; mv new.so lib.so; ./app 0.3; }; rm lib.so app";
    let output = succeed(record().args(["--", "sh", "-c", script]).current_dir(&dir));
    let folded = Folded::parse(&output.stdout);
    for path in ["original;burn", "upgraded;burn"] {
        assert!(folded.percent(path) > 35.0, "too little {path}:\n{folded}");
    }
}

#[test]
fn a_library_that_is_overwritten_in_place_never_lends_its_new_names_to_old_samples() {
    let (dir, _) = program_with_library();
    let script = "./app 0.3; cat new.so > lib.so; ./app 0.6";
    let output = succeed(record().args(["--", "sh", "-c", script]).current_dir(&dir));
    let folded = Folded::parse(&output.stdout);
    let upgraded = folded.percent("upgraded;burn");
    assert!((55.0..78.0).contains(&upgraded), "{upgraded}%:\n{folded}");
}

#[test]
fn a_bpf_program_in_the_place_of_another_has_its_own_name() {
    let programs = Built::new("bpf_programs.c", &["-O2"]);
    let recorded = recording::record(&["-F", "999", "--", programs.path(), "0.4"]);
    let count = |caller: &str, program: &str| {
        let suffix = format!("_{program}_[k]");
        recorded.folded.count(|frames| {
            frames.contains(&format!("run_{caller}"))
                && (frames.iter()).any(|f| f.starts_with("bpf_prog_") && f.ends_with(&suffix))
        })
    };
    for (own, other) in [("first", "second"), ("second", "first")] {
        assert!(count(own, own) > 200, "{own}: {recorded}");
        assert_eq!(count(own, other), 0, "{own}: {recorded}");
    }
}
