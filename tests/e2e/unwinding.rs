//! Stacks without frame pointers are exact, in BPF and in user space alike.

use std::process::Command;

use regex::Regex;
use rustix::process::Signal;

use crate::support::recording::{Recorded, Recording, record};
use crate::support::workload::{Built, Running};

pub const TO_MAIN: &str = r"_start;__libc_start_main(_impl)?;[^;]+;main";
/// The workload's look at its clock, between rounds.
pub const CLOCK: &str =
    r"(;[^;]*(clock_gettime|vdso|plt|awkward\+)[^;]*)*(;_dl_runtime_resolve.*)?";

/// The samples whose whole line, without the kernel's part, is not `pattern`.
pub fn strays(recorded: &Recorded, pattern: &str) -> u64 {
    let pattern = Regex::new(&format!(r"^(?:{pattern})(;\[kernel\])?$")).unwrap();
    let stray = |frames: &[String]| !pattern.is_match(&frames.join(";"));
    recorded
        .folded
        .stacks
        .iter()
        .filter(|(f, _)| stray(f))
        .take(5)
        .for_each(|s| eprintln!("stray: {s:?}"));
    recorded.folded.count(stray)
}

/// A pattern for every beginning of `path`.
pub fn prefixes(path: &str) -> String {
    path.rsplit(';')
        .fold(String::new(), |rest, frame| format!("(;{frame}{rest})?"))
}

pub fn record_case(command: &mut Command) -> Recorded {
    let mut target = Running::start(command);
    let mut recording = Recording::start(&["-U", "--no-inline", "-F", "4999", "-p", &target.pid()]);
    recording.await_sampling();
    target.await_cpu(0.4);
    recording.signal(Signal::TERM);
    recording.finish()
}

/// Every sample is on the path below `repeat`; and BPF has walked most of them alone.
#[track_caller]
fn check(awkward: &Built, case: &str, below_repeat: &str) -> Recorded {
    let recorded = record_case(Command::new(awkward.path()).args(["600", case]));
    let pattern = format!("awkward;{TO_MAIN};repeat({below_repeat}|{CLOCK})");
    assert_eq!(strays(&recorded, &pattern), 0, "{case}: {recorded}");
    assert!(
        recorded.stat("copied") * 10 < recorded.stat("samples"),
        "{case}: {recorded}"
    );
    recorded
}

pub fn awkward(flags: &[&str]) -> Built {
    Built::new(
        "awkward.c",
        &[&["-O2", "-fomit-frame-pointer"], flags].concat(),
    )
}

#[test]
fn a_leaf_without_a_frame_keeps_its_caller() {
    for flags in [
        &["-fno-omit-frame-pointer"][..],
        &["-static"],
        &["-no-pie"],
        &["-static-pie"],
    ] {
        let shares = Built::new("shares.c", &[&["-O2"], flags].concat());
        let recorded = record_case(&mut Command::new(shares.path()));
        let pattern = format!("shares;{TO_MAIN}(;(sixty|thirty|ten)(;spin)?|{CLOCK})");
        assert_eq!(strays(&recorded, &pattern), 0, "{flags:?}: {recorded}");
        assert!(
            recorded.folded.percent("sixty;spin") > 50.0,
            "{flags:?}: {recorded}"
        );
    }
}

#[test]
fn prologues_epilogues_and_aligned_frames() {
    let awkward = awkward(&[]);
    let recorded = check(&awkward, "prologues", &prefixes("prologues;variable;saver"));
    assert!(recorded.folded.percent("saver") > 20.0, "{recorded}");
    let recorded = check(&awkward, "aligned", &prefixes("aligned;realigned;leaf"));
    assert!(recorded.folded.percent("leaf") > 80.0, "{recorded}");
}

#[test]
fn debug_frame_alone_is_enough() {
    let awkward = awkward(&["-g", "-fno-asynchronous-unwind-tables"]);
    check(&awkward, "prologues", &prefixes("prologues;variable;saver"));
}

pub const SIGNAL_PATH: &str = match cfg!(target_arch = "aarch64") {
    true => "signals;after_trap;__kernel_rt_sigreturn;handler;leaf",
    false => "signals;after_trap;__restore_rt;handler;leaf",
};

#[test]
fn a_handler_stands_on_the_interrupted_instruction() {
    for awkward in [awkward(&[]), awkward(&["-static"])] {
        let recorded = record_case(Command::new(awkward.path()).args(["600", "signals"]));
        let pattern = format!(
            "awkward;{TO_MAIN};repeat({}|{CLOCK})",
            prefixes(SIGNAL_PATH)
        );
        // While the kernel enters or leaves a handler, it has changed only some of the registers.
        assert!(
            strays(&recorded, &pattern) * 200 < recorded.stat("samples"),
            "{recorded}"
        );
        let whole = format!("awkward;{TO_MAIN};repeat;{SIGNAL_PATH}");
        let others = recorded.stat("samples") - recorded.folded.under("handler;leaf");
        assert_eq!(strays(&recorded, &whole), others, "{recorded}");
        assert!(recorded.folded.percent("handler;leaf") > 50.0, "{recorded}");
    }
}

/// A copy cannot hold these stacks, so the samples before BPF knows their code are truncated.
#[test]
fn what_no_copy_can_hold_is_learned() {
    let awkward = awkward(&[]);
    let large = r"larger_than_a_copy(;large_frame){20};leaf|larger_than_a_copy(;large_frame){0,20}(;[^;]*memset[^;]*|;libc[^;]*)?";
    for (case, path) in [
        ("signal_stack", prefixes(SIGNAL_PATH)),
        ("larger_than_a_copy", format!(";({large})")),
    ] {
        let recorded = record_case(Command::new(awkward.path()).args(["600", case]));
        let strays = strays(
            &recorded,
            &format!("awkward;{TO_MAIN};repeat({path}|{CLOCK})"),
        );
        assert!(strays * 20 < recorded.stat("samples"), "{case}: {recorded}");
        assert!(
            strays < recorded.stat("truncated") + 10,
            "{case}: {recorded}"
        );
    }
}

#[test]
fn plt_stubs_and_lazy_binding() {
    let awkward = awkward(&["-fno-builtin", "-Wl,-z,lazy"]);
    check(
        &awkward,
        "library",
        r";library(;[^;]*(plt|awkward\+)[^;]*|;[^;]*strto[^;]*)?",
    );
    // With this variable, every call is the first.
    let recorded = record_case(
        Command::new(awkward.path())
            .args(["600", "library"])
            .env("LD_BIND_NOT", "1"),
    );
    let pattern = format!("awkward;{TO_MAIN};repeat(;library(;.*)?|{CLOCK})");
    assert_eq!(strays(&recorded, &pattern), 0, "{recorded}");
    assert!(recorded.folded.under("_dl_fixup") > 100, "{recorded}");
}

#[test]
fn the_vdso_and_the_kernel() {
    let awkward = awkward(&[]);
    let recorded = check(&awkward, "clocks", &format!(";clocks{CLOCK}"));
    assert!(
        recorded
            .folded
            .count(|f| f.iter().any(|f| f.contains("vdso")))
            > 100,
        "{recorded}"
    );
    let recorded = check(&awkward, "kernel", ";kernel(;syscall(@plt)?)?");
    assert!(
        recorded.folded.percent("kernel;syscall;[kernel]") > 10.0,
        "{recorded}"
    );
}

#[test]
fn a_thread_is_whole_from_its_own_root() {
    let awkward = awkward(&[]);
    let recorded = record_case(Command::new(awkward.path()).args(["600", "thread"]));
    let path = prefixes("aligned;realigned;leaf");
    let pattern = format!("awkward;_*clone3?;start_thread;repeat({path}|{CLOCK})");
    assert_eq!(strays(&recorded, &pattern), 0, "{recorded}");
}

#[test]
fn frames_of_100_kb_and_more_are_whole_from_the_first_sample() {
    let awkward = awkward(&[]);
    for (case, path) in [("large", ";large_frame".repeat(4)), ("huge", String::new())] {
        let recorded = record(&[
            "--no-inline",
            "-F",
            "199",
            "--",
            awkward.path(),
            "0.5",
            case,
        ]);
        let whole = recorded
            .folded
            .under(&format!("main;repeat;{case}{path};leaf"));
        assert!(
            whole > 30 && whole == recorded.folded.under("leaf"),
            "{recorded}"
        );
        assert_eq!(recorded.stat("truncated"), 0, "{recorded}");
    }
}

#[test]
fn a_thousand_frames_are_whole_and_more_keep_the_leaf_end() {
    let awkward = awkward(&[]);
    let recorded = check(&awkward, "deep", ";deep((;recurse){1000};leaf|(;recurse)*)");
    assert!(recorded.folded.percent("leaf") > 50.0, "{recorded}");

    let recorded = record_case(Command::new(awkward.path()).args(["600", "too_deep"]));
    let cut = format!("awkward;[truncated]{};leaf", ";recurse".repeat(1023));
    assert_eq!(
        recorded.folded.under(&cut),
        recorded.folded.under("leaf"),
        "{recorded}"
    );
    assert!(recorded.folded.percent("leaf") > 50.0, "{recorded}");
    assert!(
        recorded.stderr.contains("deeper than 1,024 frames"),
        "{recorded}"
    );
}

#[test]
fn generated_and_native_frames_mix() {
    let awkward = awkward(&[]);
    let jit = r"\[jit\]_\[j\]";
    let recorded = check(
        &awkward,
        "mixed",
        &prefixes(&format!("mixed;{jit};callback;{jit};(leaf|saver)")),
    );
    assert!(recorded.folded.percent("leaf") > 80.0, "{recorded}");

    let recorded = record_case(Command::new(awkward.path()).args(["600", "frameless"]));
    let cut = recorded.folded.under("awkward;[truncated];[jit]_[j];leaf");
    assert!(
        cut > 100 && cut == recorded.folded.under("leaf"),
        "{recorded}"
    );
    assert!(
        recorded
            .stderr
            .contains("generated code keeps no frame pointer"),
        "{recorded}"
    );
    assert!(!recorded.stderr.contains("-XX:"), "{recorded}");
}

#[test]
fn generated_code_that_leaves_bp_alone_hides_no_caller() {
    let whole =
        format!(r"{TO_MAIN};repeat((;framed(;middle(;caller(;\[jit\]_\[j\])?)?)?)?|{CLOCK})");
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let program = Built::new("bare_code.c", &["-O2", flag]);
        let run = |call| record_case(Command::new(program.path()).args(["600", call]));
        let recorded = run("direct");
        let pattern = format!("bare_code;{whole}");
        assert_eq!(strays(&recorded, &pattern), 0, "{flag}: {recorded}");
        assert!(recorded.folded.percent("[jit]_[j]") > 90.0, "{recorded}");
        // Here an old return address in a true frame would look the same.
        let recorded = run("indirect");
        let pattern = format!(r"bare_code;({whole}|\[truncated\];\[jit\]_\[j\])");
        assert_eq!(strays(&recorded, &pattern), 0, "{flag}: {recorded}");
        assert!(recorded.folded.percent("[jit]_[j]") > 90.0, "{recorded}");
        // Only the code with a frame, which takes at most half of the time, is called by `repeat`.
        let recorded = run("mixed");
        let direct = recorded.folded.percent("repeat;[jit]_[j]");
        assert!((10.0..60.0).contains(&direct), "{flag}: {recorded}");
    }
}

#[test]
fn code_that_was_moved_out_of_its_file_keeps_its_rules_and_names() {
    let program = Built::new("huge_text.c", &["-O2", "-fno-toplevel-reorder"]);
    for how in ["remap", "refill", "file"] {
        let attached = record_case(Command::new(program.path()).args(["600", how]));
        let started = record(&["--no-inline", "-F", "999", "--", program.path(), "0.2", how]);
        for recorded in [attached, started] {
            let percent = recorded.folded.percent("main;middle;leaf");
            assert!(percent > 90.0, "{how}: {recorded}");
        }
    }
    let recorded = record_case(Command::new(program.path()).args(["600", "replace"]));
    assert!(recorded.folded.percent("[jit]_[j]") > 99.0, "{recorded}");
}
