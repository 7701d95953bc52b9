//! What faulty programs are told.

use super::{error, in_probe};

#[test]
fn an_error_quotes_and_underlines_its_line() {
    assert_eq!(
        error("profile:xx:9 /pid==8373/ { @ = count(); }"),
        "stdin:1:1-13: ERROR: xx is not an accepted unit of time\n\
         profile:xx:9 /pid==8373/ { @ = count(); }\n\
         ~~~~~~~~~~~~\n\
         help: use hz, s, ms or us"
    );
    assert_eq!(
        error("BEGIN {\r\n\t/* é\x1b */ @ = 1 2\r\n}"),
        "stdin:2:17-18: ERROR: syntax error, unexpected 2, expecting ; or }\n \
         /* é? */ @ = 1 2\n                ~"
    );
}

#[test]
fn a_long_line_is_shortened_around_the_fault() {
    let padding = "@++; ".repeat(1000);
    let message = error(&in_probe(&format!("{padding} oops; {padding}")));
    let lines: Vec<_> = message.lines().collect();
    assert!(lines[1].starts_with("...") && lines[1].ends_with("...") && lines[1].len() < 250);
    assert_eq!(lines[1].find("oops"), lines[2].find("~~~~"));
}

#[test]
fn what_is_outside_the_subset_points_to_bpftrace() {
    let programs = [
        "fentry:vfs_read { @++ }",
        "BEGIN {} uprobe:/bin/sh:main+4 {}",
        "#include <linux/sched.h>\nBEGIN {}",
        "struct a { int b; } BEGIN {}",
    ];
    let bodies = [
        "@ = curtask",
        "@ = curtask->pid",
        "@ = kaddr(\"jiffies\")",
        "@ = *reg(\"sp\")",
        "@ = (struct task_struct *)0",
        "@ = (uint64 *)0",
        "@ = str(reg(\"di\"))",
        "@ = sarg0",
        "@ = 1.5",
        "while (1) {}",
        "for ($i : 0..9) {}",
    ];
    for source in programs
        .map(String::from)
        .into_iter()
        .chain(bodies.map(in_probe))
    {
        let message = error(&source);
        assert!(
            message.contains('~') && message.contains("use bpftrace"),
            "{message}"
        );
    }
}

#[test]
fn faulty_statements_are_explained() {
    for (body, expected) in [
        (
            "@ = count(); @ = sum(1)",
            "it holds count(), and is given sum()",
        ),
        ("@ = count(); @++", "it holds count()"),
        (
            "@ = lhist(1, 0, 9, 1); @ = lhist(1, 0, 9, 3)",
            "Type mismatch for @",
        ),
        (
            "@[1]++; @[comm]++",
            "the key is [string] here, and [integer] elsewhere",
        ),
        ("@[ustack]++; @[ustack(2)]++", "Argument mismatch"),
        ("@ = hist(1); @x = @", "not a single value"),
        ("@ = lhist(1, 0, 9999, 1)", "1 to 1000 buckets"),
        ("@ = lhist(1, 0, 9, 0)", "at least 1"),
        ("@ = hist(1, 6)", "at most 5"),
        ("@ = hist(1, 2); @ = hist(1)", "it holds hist(_, 2)"),
        ("@ = arg0", "only in a uprobe or kprobe"),
        ("@ = args.fd", "only in a tracepoint"),
        ("@ = (1, 2).2", "no tuple with a part 2"),
        ("$t = (1, 2); $t = (1, comm)", "expected (integer, integer)"),
        ("@ = 1; for ($kv : @) {}", "only a map with keys"),
        (
            "@[1] = 1; for ($kv : @) {} print($kv)",
            "undeclared variable",
        ),
        ("break", "only in a loop"),
        ("@ = count(1)", "write count()"),
        ("print(@nope)", "Undefined map: @nope"),
        ("@ = $x", "undeclared variable: $x"),
        ("$x = 1; $x = comm", "which $x holds"),
        ("$x = count()", "directly assigned"),
        ("@ = comm == 1", "string and integer"),
        ("@ = 1 ? 2 : comm", "first branch"),
        ("if (comm) {}", "expected an integer"),
        ("pid = 1", "can be changed"),
        ("@ = $2", "given \"sshd\""),
        ("@ = $0", "not a parameter"),
        ("@ = 18446744073709551616", "64 bits"),
        ("@ = cpid", "-c"),
        ("system(\"true\")", "--unsafe"),
        ("printf(\"%d %d\", 1)", "Not enough"),
        ("printf(\"%d\", 1, 2)", "Too many"),
        ("printf(\"%s\", 1)", "a string for %s"),
        ("printf(\"%d\", ustack)", "an integer for %d"),
        ("printf(\"%n\", 1)", "invalid conversion"),
        ("printf(\"%99999d\", 1)", "at most 4096"),
        ("printf(\"a)", "closing quote"),
        ("/* a", "closing */"),
        ("@[ustack(flame)]++", "not a stack mode"),
        ("@ = reg(\"pc\")", "not a valid register"),
        (
            r#"@[reg("ax"), reg("bx"), reg("cx"), reg("dx"), reg("si"), reg("di"), ppid]++"#,
            "at most 6 different",
        ),
        ("@ = cgroupid(\"/\")", "not in a cgroup2"),
    ] {
        let message = error(&in_probe(body));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn faulty_probes_and_settings_are_explained() {
    for (source, expected) in [
        ("", "expecting a probe"),
        ("BEGIN {", "unexpected end of file"),
        ("profil:hz:9 {}", "Invalid probe type"),
        ("profile:hz:0 {}", "positive integer"),
        ("profile:99 {}", "shorter than a microsecond"),
        ("interval:s:1e19 {}", "positive integer"),
        ("interval:s:1e18 {}", "too long"),
        ("interval:s:$4 {}", "needs the parameter $4"),
        ("let @a = tree(1); BEGIN {}", "one of hash"),
        ("uprobe:malloc {}", "wrong number of parts"),
        ("software:cycles {}", "page-faults"),
        (
            "config = { colour = 1 } BEGIN {}",
            "Unrecognized config variable",
        ),
        ("config = { stack_mode = 1 } BEGIN {}", "invalid value"),
        (&"p:hz:9 {}".repeat(17), "at most 16 sampling probes"),
        (&" ".repeat((1 << 20) + 1), "larger than 1 MiB"),
    ] {
        let message = error(source);
        assert!(message.contains(expected), "{message}");
    }
}
