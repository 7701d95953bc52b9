//! Programs and command lines that are refused.

use super::run::Printed;
use crate::support::ebprof;
use crate::support::scene::{Scene, assert_fails};

/// Fails unless `program` is refused before it runs, with an underline that touches `culprit`.
#[track_caller]
fn refusal(program: &str, culprit: &str) -> String {
    let source = format!("BEGIN {{ print(1); exit() }}\n{program}");
    let printed = Printed::of(ebprof().args(["-e", &source]));
    assert_eq!(
        (printed.status, &*printed.stdout),
        (Some(2), ""),
        "{printed}"
    );
    assert!(printed.stderr.contains("stdin:2:"), "{printed}");
    assert!(!printed.stderr.contains("Attaching"), "{printed}");
    let mut lines = printed.stderr.lines().skip_while(|line| *line != program);
    let underline = lines.nth(1).unwrap_or_else(|| panic!("{printed}"));
    let start = program.find(culprit).unwrap();
    let marked = underline.chars().skip(start).take(culprit.len());
    assert!(marked.into_iter().any(|mark| mark == '~'), "{printed}");
    printed.stderr
}

#[test]
fn what_is_outside_the_subset_points_to_bpftrace() {
    for (program, culprit) in [
        ("fentry:vfs_read { @ = count() }", "fentry"),
        ("usdt:/bin/sh:start { @ = count() }", "usdt"),
        (
            "t:syscalls:sys_enter_openat { print(str(args.filename)) }",
            "args.filename",
        ),
        (
            "t:sched:sched_switch { @[args.prev_comm] = count() }",
            "args.prev_comm",
        ),
        ("i:s:1 { @[curtask->pid] = count() }", "curtask->pid"),
        (r#"i:s:1 { print(*kaddr("avenrun")) }"#, "*kaddr"),
        ("i:s:1 { $p = (struct page *)0; }", "(struct page *)"),
    ] {
        let message = refusal(program, culprit);
        assert!(message.contains("bpftrace"), "{message}");
    }
}

#[test]
fn syntax_and_type_errors_are_underlined() {
    for (program, culprit) in [
        ("profile:xx:9 { }", "xx"),
        ("profile:hz:0 { }", "hz:0"),
        ("software:nothing:1 { }", "nothing"),
        ("END { @a = 1 + ; }", ";"),
        ("END { print($missing) }", "$missing"),
        ("END { nothing(1) }", "nothing"),
        ("END { @a = count(); @a = sum(1) }", "@a = sum(1)"),
        (r#"END { @a[1] = 1; @a["s"] = 1 }"#, r#"@a["s"]"#),
        (r#"END { $x = 1 + "s" }"#, r#"1 + "s""#),
        (r#"END { printf("%d %d", 1) }"#, r#"printf("%d %d", 1)"#),
        ("END { @h = lhist(1, 0, 10, 0) }", "lhist(1, 0, 10, 0)"),
    ] {
        refusal(program, culprit);
    }
}

#[test]
fn system_needs_unsafe() {
    let message = refusal(r#"END { system("true") }"#, "system");
    assert!(message.contains("--unsafe"), "{message}");
}

#[test]
fn an_error_in_a_script_names_the_file() {
    let scene = Scene::new();
    std::fs::write(scene.path("bad.bt"), b"\n\nBEGIN { \xff }").unwrap();
    let printed = Printed::of(&mut scene.ebprof("bad.bt"));
    assert_eq!(printed.status, Some(2), "{printed}");
    assert!(printed.stderr.contains("bad.bt:3:"), "{printed}");
}

#[test]
fn deep_nesting_is_an_error() {
    let program = format!("BEGIN {{ @a = {}1 }}", "(-!".repeat(30_000));
    let printed = Printed::of(ebprof().args(["-e", &program]));
    assert_eq!(printed.status, Some(2), "{printed}");
}

#[test]
fn bad_command_lines_exit_2() {
    let scene = Scene::new();
    for (options, cause) in [
        ("missing.bt", "missing.bt"),
        ("-f yaml -e BEGIN{exit()}", "yaml"),
        ("-B some -e BEGIN{exit()}", "some"),
        ("-p 1 -c true -e BEGIN{exit()}", "-c"),
        ("-p 4194305 -e p:hz:9{exit()}", "4194305"),
        ("-c ./missing -e BEGIN{}", "missing"),
        ("-o no/such/file -e BEGIN{exit()}", "no/such/file"),
        ("-e BEGIN{print(cpid);exit()}", "-c"),
        ("-e BEGIN{print($1);exit()} word", "$1"),
        ("-c true -e p:hz:900000/pid==cpid/{}", "max_sample_rate"),
    ] {
        let printed = Printed::of(&mut scene.ebprof(options));
        assert_eq!(printed.status, Some(2), "{options}: {printed}");
        assert!(printed.stderr.contains(cause), "{options}: {printed}");
    }
}

#[test]
fn a_hardware_probe_counts_or_says_that_there_are_no_counters() {
    let scene = Scene::new();
    scene.shares();
    let mut command = scene.ebprof("-e hardware:cycles:1000000/pid==cpid/{@=count()} -c");
    let printed = Printed::of(command.arg("./shares 0.2"));
    if printed.status == Some(0) {
        assert!(printed.total("@") > 20, "{printed}");
    } else {
        assert_fails(&mut command, 2, "counter");
    }
}
