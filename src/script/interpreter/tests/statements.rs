use super::OutputFormat::{Json, Text};
use super::{begin, drive, sampled, task};
use crate::sampler::Facts;
use crate::sys::signals;

fn printed(body: &str) -> String {
    begin(body, Text).trim_end().to_owned()
}

#[test]
fn printf_follows_c() {
    for (arguments, expected) in [
        (
            r#""%p %p|%5s|%-5s|", 0, 16, "a", "b""#,
            "(nil) 0x10|    a|b    |",
        ),
        (
            r#""%c %x %X %o %u %lu %hhd", 65, 255, 255, 8, -1, -1, 200"#,
            "A ff FF 10 4294967295 18446744073709551615 -56",
        ),
        (
            r#""%05d|%-4d|%.2s|%5.1s", -4, 3, "abc", "xyz""#,
            "-0004|3   |ab|    x",
        ),
        (
            r#""%#x %#o %+d %6.3d %.1s|", 255, 8, 3, 5, "é""#,
            "0xff 010 +3    005 |",
        ),
    ] {
        assert_eq!(printed(&format!("printf({arguments})")), expected);
    }
}

#[test]
fn arithmetic_wraps_and_never_fails() {
    for (expr, expected) in [
        ("7 / $zero", "0"),
        ("7 % $zero", "7"),
        ("$least - 1", "9223372036854775807"),
        ("$least * $least", "0"),
        ("1 << ($zero + 65)", "2"),
        ("(int8)200", "-56"),
        ("(uint8)-1", "255"),
        ("$zero++ + ++$zero", "2"),
        ("$zero && $zero++ ? 5 : $zero", "0"),
        ("-1 < $zero", "1"),
        (
            r#"strncmp("abc", "abd", 2) + 2 * strncmp("ab", "abd", 3)"#,
            "2",
        ),
    ] {
        let body = format!(r#"$zero = 0; $least = 1 << 63; printf("%ld", {expr})"#);
        assert_eq!(printed(&body), expected, "{expr}");
    }
}

#[test]
fn exit_ends_the_block_and_end_still_runs() {
    let outcome = drive(
        "BEGIN { if (1) { exit(3) } print(1) } END { print(2); exit() }",
        Text,
        |_| (),
    );
    assert_eq!((&*outcome.output, outcome.status), ("2\n\n\n", Some(3)));
}

#[test]
fn builtins_come_from_the_sample_or_from_ebprof() {
    let mut sample = task(5, "w");
    sample.facts = Facts {
        tid: 6,
        cpu: 1,
        uid: 2,
        gid: 3,
        cgroup: 4,
        time_ns: 9,
        ..Facts::default()
    };
    sample.facts.operands[..2].copy_from_slice(&[11, 12]);
    let rest = r#"/comm == "w"/ {
        @[pid, tid, cpu, uid, gid, cgroup, nsecs, cpid, usermode, probe, reg("sp"), reg("ip"), reg("sp")]++ }"#;
    assert_eq!(
        sampled(rest, Text, &[(sample, 1), (task(5, "x"), 1)]).output,
        "\n\n@[5, 6, 1, 2, 3, 4, 9, 77, 1, profile:hz:99, 11, 12, 11]: 1\n"
    );
    assert_eq!(printed("print(pid)"), std::process::id().to_string());
}

#[test]
fn times_are_those_of_the_wall_clock() {
    let text = printed(r#"time("%s "); printf("%s", strftime("%s.%f", nsecs))"#);
    let times = Vec::from_iter(text.split(' ').map(|word| word.parse::<f64>().unwrap()));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!(
        times.len() == 2 && times.iter().all(|time| (now - time).abs() < 60.0),
        "{text}"
    );
}

#[test]
fn a_thread_name_cannot_forge_output() {
    let samples = [(task(1, "a\n\x1b\"b"), 1)];
    let rest = r#"{ printf("%s\t", comm); @[comm] = comm }"#;
    assert_eq!(
        sampled(rest, Text, &samples).output,
        "a??\"b\t\n\n@[a??\"b]: a??\"b\n"
    );
    let json = sampled(rest, Json, &samples).output;
    assert!(
        json.contains(r#"{"type": "printf", "data": "a??\"b\t"}"#),
        "{json}"
    );
}

#[test]
fn a_thread_name_is_one_harmless_word_to_the_shell() {
    let samples =
        ["a;echo b", "$(echo c)", "-n", "../x", "", "w-1.2"].map(|name| (task(1, name), 1));
    let rest = r#"{ @name = comm; system("echo %s %s", @name, "| cat"); clear(@name) }"#;
    let output = sampled(rest, Text, &samples).output;
    assert_eq!(output.trim_end(), "a_echo_b\n__echo_c_\n_n\n_._x\n_\nw-1.2");
}

#[test]
fn system_clears_the_signal_mask() {
    let before = signals::block(&[libc::SIGUSR2]);
    let json = begin(r#"system("exec grep SigBlk /proc/self/status")"#, Json);
    before.restore();
    assert!(
        json.contains(r#"{"type": "syscall", "data": "SigBlk:\t0000000000000000\n"}"#),
        "{json}"
    );
}

#[test]
fn tuples_are_values_and_keys_and_a_loop_goes_through_a_map() {
    let body = r#"$t = (2, "b"); @m[$t] = 20; @m[1, "a"] = 10; @m[3, "c"] = 30; @m[4, "d"] = 40;
        for ($kv : @m) { if ($kv.0.0 == 2) { continue } print($kv); if ($kv.1 > 20) { break } }
        for $kv : @m { delete(@m, $kv.0) } print(len(@m))"#;
    let printed = begin(body, Text);
    assert_eq!(printed.trim(), "((1, a), 10)\n((3, c), 30)\n0");
    assert!(begin(body, Json).contains(r#""data": [[1,"a"],10]}"#));
}

#[test]
fn a_finer_histogram_has_the_labels_of_current_bpftrace() {
    let labels = |values: &str| {
        let body = String::from_iter(values.split(' ').map(|it| format!("@ = hist({it}, 2);")));
        let printed = begin(&body, Text);
        let rows = printed.lines().filter_map(|line| line.get(..16));
        Vec::from_iter(rows.map(str::trim_end)).join(" ")
    };
    assert_eq!(labels("6 11"), "[6] [7] [8, 10) [10, 12)");
    assert_eq!(labels("3600 5120"), "[3584, 4K) [4K, 5K) [5K, 6K)");
}
