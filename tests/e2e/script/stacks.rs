//! Whole, named stacks from programs, as text and as folded lines.

use std::fs;
use std::process::Command;

use super::run::{Faults, Printed, run, watch};
use crate::support::recording::assert_near;
use crate::support::scene::Scene;
use crate::support::workload::{self, Built, Running};
use crate::support::{ebprof, text};

const NO_FRAME_POINTERS: &[&str] = &["-O2", "-fomit-frame-pointer"];

/// Runs `script` in a shell in a new PID namespace, where `$0` is ebprof.
#[track_caller]
fn in_namespace(script: &str, arguments: &[&str]) -> Printed {
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    unshare.args(["sh", "-c", script]);
    Printed::of(unshare.arg(ebprof().get_program()).args(arguments)).succeeded()
}

/// Runs `program` on `seconds` of a workload's CPU time.
#[track_caller]
fn on_command(options: &[&str], program: &str, workload: &Built, seconds: f64) -> Printed {
    let command = format!("{} {seconds}", workload.path());
    let mut printed = run(&[options, &["-e", program, "-c", &command]].concat());
    printed.stdout = printed.stdout.replacen("ready\n", "", 1);
    printed
}

#[test]
fn the_classic_one_liner_counts_kernel_stacks() {
    let built = Built::new("system_calls.c", NO_FRAME_POINTERS);
    let script = r#""$0" -e "$2" & "$1" 1.5 >/dev/null; kill $!; wait $!"#;
    let program = "profile:hz:99 { @[kstack()] = count(); }";
    let printed = in_namespace(script, &[built.path(), program]);
    assert!(printed.stdout.starts_with("\n\n@["), "{printed}");
    assert!(printed.stdout.contains("\n    vfs_read+"), "{printed}");
    assert!(printed.total("@") > 20, "{printed}");
}

#[test]
fn folded_stack_modes_feed_a_flame_graph() {
    let built = Built::new("system_calls.c", NO_FRAME_POINTERS);
    let program = "profile:hz:49 { @[kstack(folded), ustack(folded)]++ } interval:s:30 { exit() }";
    let program = program.replace("s:30", "s:3");
    let printed = in_namespace(
        r#""$1" >/dev/null & "$0" -e "$2""#,
        &[built.path(), &program],
    );
    let whole = |frames: &[String]| {
        let position = |name: &str| frames.iter().position(|frame| frame == name);
        frames[0] == "_start"
            && position("main").is_some()
            && position("main") < position("vfs_read_[k]")
    };
    assert!(printed.folded().count(whole) > 0, "{printed}");
    let mut svg = Vec::new();
    inferno::flamegraph::from_reader(&mut Default::default(), printed.stdout.as_bytes(), &mut svg)
        .unwrap();
    let title = format!("all ({} samples, 100%)", printed.folded().total());
    assert!(text(&svg).contains(&title), "{printed}");
}

#[test]
fn stacks_are_whole_and_named_after_the_program_has_exited() {
    let shares = Built::new("shares.c", NO_FRAME_POINTERS);
    let program = "profile:hz:999 /pid == cpid/ { @[ustack] = count(); @leaf[func] = count() }";
    let printed = on_command(&[], program, &shares, 0.3);
    let offsets = regex::Regex::new(r"\+\d+\n +").unwrap();
    let stacks = offsets.replace_all(&printed.stdout, " ");
    let whole = regex::Regex::new(r"spin sixty main \S+ __libc_start_main _start\+").unwrap();
    assert!(whole.is_match(&stacks), "{printed}");
    let hottest = printed.stdout.lines().last().unwrap();
    assert!(hottest.starts_with("@leaf[spin]: "), "{printed}");
}

#[test]
fn folded_output_has_one_line_a_call_path() {
    let shares = Built::new("shares.c", NO_FRAME_POINTERS);
    let program = "profile:hz:999 /pid == cpid/ { @[ustack, kstack, comm] = count() }";
    let printed = on_command(&["-v", "-f", "folded"], program, &shares, 0.6);
    let folded = printed.folded();
    assert_eq!(folded.total(), printed.tally().samples, "{printed}");
    assert_near(folded.percent("main;sixty;spin"), 60.0, 12.0, &printed);
    assert!(folded.percent("shares;_start") > 90.0, "{printed}");
    let lines = printed.stdout.lines();
    assert_eq!(lines.filter(|l| l.contains(";sixty;spin ")).count(), 1);
}

#[test]
fn a_side_without_frames_and_a_depth_limit_keep_the_totals() {
    let mut faults = Faults::start();
    let name = faults.name.clone();
    for (key, expected) in [
        ("kstack(folded)", "[user] 100\n".to_owned()),
        (
            "ustack(folded, 2)",
            "one;touch 10\nsix;touch 60\nthree;touch 30\n".to_owned(),
        ),
        (
            "ustack(folded, 1), comm, uid",
            format!("{name};65534;touch 90\nhelper;65534;touch 10\n"),
        ),
    ] {
        let program = format!("s:faults:1 /pid == $1/ {{ @[{key}] = count() }}");
        let printed = watch(&[&faults.pid()], &program, || faults.cause(1));
        let header = "# ebprof type=faults unit=samples 0\n";
        assert_eq!(printed.stdout, format!("{header}{expected}"), "{printed}");
    }
}

#[test]
fn awkward_thread_names_stay_one_frame() {
    let built = Built::new("family.c", &["-O2", "-pthread"]);
    let script = r#"echo | "$1" >/dev/null & "$0" -e "$2""#;
    let program = "p:hz:499 { @[comm, ustack(folded, 1)]++; @all++ }
        i:ms:100 /@all > 300/ { clear(@all); exit() } END { clear(@all) }";
    let printed = in_namespace(script, &[built.path(), program]);
    for path in [
        "[NET 0];early_thread",
        "Worker_1;late_thread",
        "a:b;early_child",
        "t;late_child",
    ] {
        assert!(printed.folded().under(path) > 0, "{path}: {printed}");
    }
}

#[test]
fn pids_are_those_of_the_namespace() {
    let shares = Built::new("shares.c", NO_FRAME_POINTERS);
    let program = "p:hz:499 /pid == $1/ { @[pid, tid, ustack(folded, 1)]++ } i:s:1 { exit() }";
    let printed = in_namespace(
        r#""$1" >/dev/null & "$0" -e "$2" $!"#,
        &[shares.path(), program],
    );
    assert!(printed.folded().percent("2;2;spin") > 80.0, "{printed}");
}

#[test]
fn a_deleted_library_keeps_its_names() {
    let scene = Scene::new();
    let flags = ["-O2", "-shared", "-fPIC", "-DHOT=original"];
    let library = workload::build("named_library.c", &scene.path("libnamed.so"), &flags);
    let user = Built::new("library_user.c", &[library.to_str().unwrap()]);
    let mut target = Running::start(&mut Command::new(user.path()));
    fs::remove_file(library).unwrap();
    let program = "p:hz:499 { @[ustack(folded)]++ }";
    let printed = watch(&["-p", &target.pid()], program, || target.await_cpu(0.2));
    let share = printed.folded().percent("main;library_work;original");
    assert!(share > 80.0, "{printed}");
}

#[test]
fn inline_frames_are_only_in_folded_stacks_and_demangling_can_be_off() {
    let built = Built::new("templates.cpp", &["-O2", "-g"]);
    let with = |config: &str, key: &str| {
        let program = format!("{config} p:hz:499 /pid == cpid/ {{ @[{key}]++ }}");
        on_command(&[], &program, &built, 0.1).stdout
    };
    let (folded, plain) = (with("", "ustack(folded)"), with("", "ustack"));
    assert!(
        folded.contains("::relax;geometry::Grid<int>::step"),
        "{folded}"
    );
    assert!(
        plain.contains("geometry::Grid<int>::relax") && !plain.contains("::step"),
        "{plain}"
    );
    let mangled = with("config = { cpp_demangle = 0 }", "ustack");
    assert!(
        mangled.contains("    _ZNK8geometry4GridIiE5relaxEPKcm+"),
        "{mangled}"
    );
}

#[test]
fn a_trait_method_on_an_array_is_one_frame() {
    let built = Built::new("trait_method.rs", &["-O"]);
    let mut target = Running::start(&mut Command::new(built.path()));
    let program = "p:hz:499 { @[ustack(folded, 1)]++ }";
    let printed = watch(&["-p", &target.pid()], program, || target.await_cpu(0.2));
    let frame = "<[u8: 4] as trait_method::Digest>::digest";
    assert!(printed.folded().percent(frame) > 80.0, "{printed}");
}
