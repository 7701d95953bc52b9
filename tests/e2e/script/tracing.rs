//! Programs with tracepoints and uprobes.

use std::process::Command;

use super::differential::{compare_each, unequal};
use super::run::{run, watch_with};
use crate::events::workload;
use crate::support::folded::Folded;
use crate::support::{ebprof, succeed};

#[test]
fn counts_and_sums_equal_bpftraces() {
    let program = workload();
    compare_each("tracing.bt", 5, |source| {
        let work = || {
            drop(succeed(
                Command::new(program.path()).args(["family", "300"]),
            ))
        };
        let source = source.replace("BINARY", program.path());
        // Unlike ebprof, bpftrace needs tracefs to be mounted.
        let mount = "mount -t tracefs none /sys/kernel/tracing; exec bpftrace -q \"$@\"";
        let (mut theirs, mut ours) = (Command::new("unshare"), ebprof());
        theirs.args(["-m", "sh", "-c", mount, "sh"]);
        ours.arg("-q");
        Vec::from_iter(unequal(&watch_with([theirs, ours], &source, work)))
    });
}

#[test]
fn a_sum_by_stack_is_exact_and_made_in_the_kernel() {
    let program = workload();
    let source = "tracepoint:syscalls:sys_enter_write /pid == cpid/ { @[ustack(folded)] = sum(args.count); }";
    let printed = run(&[
        "--verbose",
        "--cmd",
        &format!("{} calls 50000", program.path()),
        "-e",
        source,
    ]);
    let folded = Folded::parse(printed.stdout.as_bytes());
    assert_eq!(folded.total(), 50_000 * 1027, "{printed}");
    assert!(
        folded.under("make_calls;write_long") > 45_000_000,
        "{printed}"
    );
    let summary = printed
        .stderr
        .lines()
        .find_map(|line| line.split_once(" samples: "))
        .unwrap()
        .1;
    assert!(
        summary.split(' ').next().unwrap().parse::<u64>().unwrap() > 40_000_000,
        "{printed}"
    );
}

#[test]
fn events_of_all_cpus_run_in_the_order_of_their_times() {
    let program = workload();
    let source =
        "uprobe:libc:write { @calls++; @backwards += nsecs < @last; @last = nsecs; @in[tid] = 1 }
        uretprobe:libc:write { @unpaired += !@in[tid]; delete(@in[tid]) } END { clear(@last) }";
    let printed = run(&[
        "--quiet",
        "-c",
        &format!("{} family 1000", program.path()),
        "-e",
        source,
    ]);
    let lines = Vec::from_iter(printed.stdout.lines().filter(|line| !line.is_empty()));
    assert_eq!(
        lines,
        ["@backwards: 0", "@calls: 32000", "@unpaired: 0"],
        "{printed}"
    );
}

#[test]
fn probes_are_listed() {
    let listed = run(&["-lv", "t:syscalls:sys_*_fsync"]).stdout;
    assert!(
        listed.starts_with("tracepoint:syscalls:sys_enter_fsync\n")
            && listed.contains("\n    unsigned int fd\n")
    );
    assert_eq!(run(&["-l", "*:major-*"]).stdout, "software:major-faults:\n");
    let program = workload();
    let file = program.path();
    let expected = format!("uprobe:{file}:doubled\nuprobe:{file}:doubled_next\n");
    assert_eq!(
        run(&["--list", &format!("u:{file}:doub*")]).stdout,
        expected
    );
    assert_eq!(
        run(&["-l", "-e", &format!("u:{file}:doub* {{ }}")]).stdout,
        expected
    );
}

#[test]
fn a_program_can_ask_about_the_parent_the_user_and_the_cgroup() {
    let program = workload();
    let source = r#"t:syscalls:sys_enter_fsync /pid == cpid/ {
        printf("%d %s %s %d %s\n", ppid == @ebprof, username, curtask->comm, cpu < ncpus, cgroup_path(cgroup)) }
        BEGIN { @ebprof = pid } END { clear(@ebprof) }"#;
    let printed = run(&[
        "-q",
        "-c",
        &format!("{} calls 1", program.path()),
        "-e",
        source,
    ]);
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let path = cgroups
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap();
    assert_eq!(
        printed.stdout.trim(),
        format!("1 root events 1 unified:{path}")
    );
}
