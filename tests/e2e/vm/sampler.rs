//! Each part of the BPF programs does on an older kernel what it does on the host's.

use std::process::Command;

use rustix::process::Signal;

use crate::support::recording::{Recording, assert_near, record};
use crate::support::workload::{Built, Running};
use crate::unwinding::{CLOCK, SIGNAL_PATH, TO_MAIN, awkward, prefixes, strays};

#[test]
#[ignore = "needs a VM"]
fn shares_are_counted_in_the_kernel() {
    let shares = Built::new("shares.c", &["-O0"]);
    let recorded = record(&["-F", "299", "--", shares.path(), "2.5"]);
    let all = recorded.folded.under("spin");
    assert!((400..=750).contains(&all), "{recorded}");
    for (function, share) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        let samples = recorded.folded.under(&format!("main;{function};spin"));
        assert_near(100.0 * samples as f64 / all as f64, share, 9.0, &recorded);
    }
    assert!(recorded.stat("collapsed_in_kernel") * 2 > all, "{recorded}");
}

#[test]
#[ignore = "needs a VM"]
fn bpf_walks_awkward_stacks_exactly() {
    // On arm64, the caller of generated code is left only by its own frame record.
    let flags = &["-fno-omit-frame-pointer"][..usize::from(cfg!(target_arch = "aarch64"))];
    let (awkward, jit) = (awkward(flags), r"\[jit\]_\[j\]");
    for (case, path) in [
        ("prologues", "prologues;variable;saver"),
        ("signals", SIGNAL_PATH),
        ("mixed", &format!("mixed;{jit};callback;{jit};(leaf|saver)")),
    ] {
        let mut target = Running::start(Command::new(awkward.path()).args(["600", case]));
        let mut recording = Recording::start(&["-U", "-F", "199", "-p", &target.pid()]);
        recording.await_sampling();
        target.await_cpu(1.0);
        recording.signal(Signal::TERM);
        let recorded = recording.finish();
        let pattern = format!("awkward;{TO_MAIN};repeat({}|{CLOCK})", prefixes(path));
        // While the kernel enters or leaves a handler, it has changed only some of the registers.
        let allowed = recorded.stat("samples") / 20 * u64::from(case == "signals");
        assert!(strays(&recorded, &pattern) <= allowed, "{case}: {recorded}");
        assert!(
            recorded.stat("collapsed_in_kernel") > 20,
            "{case}: {recorded}"
        );
    }
}

#[test]
#[ignore = "needs a VM"]
fn a_library_at_the_address_of_another_has_its_own_names() {
    let [first, second] = crate::lifetimes::plugins();
    let host = Built::new("plugin_host.c", &["-O2"]);
    let command = [host.path(), "1.5", first.path(), second.path(), "200"];
    let recorded = record(&[&["-F", "199", "--"][..], &command].concat());
    for (user, function) in [("use_first", "in_one"), ("use_second", "in_two")] {
        let folded = &recorded.folded;
        let right = folded.under(&format!("main;{user};run;{function}"));
        let cut = folded.under(&format!("[truncated];{function}"));
        assert!(
            right > 10 && right + cut == folded.under(function),
            "{recorded}"
        );
    }
}

/// Before Linux 6.16, a walk that was put off is made by another hook.
#[test]
#[ignore = "needs a VM"]
fn long_waits_keep_their_stacks_and_their_length() {
    let waits = Built::new("waits.c", &["-O2", "-pthread"]);
    let command = [waits.path(), "chatter", "20"];
    let recorded = record(&[&["--off-cpu", "--min-block", "10ms", "--"][..], &command].concat());
    // Between what it asked for, and what it timed around its calls.
    let true_us = 0.97 * 20.0 * 20_000.0..=crate::off_cpu::times(&recorded)[0];
    let us = recorded.folded.under("main;rest;nap") as f64;
    assert!(true_us.contains(&us), "{true_us:?}: {recorded}");
    assert!(recorded.stat("below_min_block") > 0, "{recorded}");
}

/// A stop comes after its system call has passed that hook.
#[test]
#[ignore = "needs a VM"]
fn a_stop_does_not_count_under_the_next_system_call() {
    let waits = Built::new("waits.c", &["-O2", "-pthread"]);
    let script = r#"$0 stopped 3 & while kill -CONT $! 2>/dev/null; do sleep 0.3; done"#;
    let options = ["--off-cpu", "--min-block", "10ms", "--", "sh", "-c"];
    let recorded = record(&[&options[..], &[script, waits.path()]].concat());
    assert!(recorded.folded.under("main;halt") > 300_000, "{recorded}");
}

/// Since Linux 6.4 it is a thread of the process, with registers that are all 0.
#[test]
#[ignore = "needs a VM"]
fn a_vhost_worker_has_only_kernel_frames() {
    let program = Built::new("vhost_worker.c", &["-O2"]);
    let target = Running::start(&mut Command::new(program.path()));
    let recorded = record(&[
        "--off-cpu",
        "--threads",
        "--duration",
        "1s",
        "-p",
        &target.pid(),
    ]);
    let is_worker = |frames: &[String]| frames[1].starts_with("vhost-");
    let in_kernel = |frames: &[String]| frames[2..].iter().all(|frame| frame.ends_with("_[k]"));
    let threads = std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap();
    let whole = (recorded.folded).count(|frames| is_worker(frames) && in_kernel(frames));
    assert_eq!(whole > 0, threads.count() == 2, "{recorded}");
    assert_eq!(whole, recorded.folded.count(is_worker), "{recorded}");
    assert_eq!(recorded.stat("truncated"), 0, "{recorded}");
}

#[test]
#[ignore = "needs a VM"]
fn the_verifier_accepts_every_runtime() {
    let output = crate::support::ebprof().arg("doctor").output().unwrap();
    let report = crate::support::text(&output.stdout);
    assert!(report.contains("ok    runtimes' BPF programs"), "{report}");
}
