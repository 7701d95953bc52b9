//! Where samples are counted, and that none goes missing.

use std::fs;
use std::process::Command;

use super::run::{Faults, watch, watch_pausing};
use crate::support::cgroup::Group;
use crate::support::ebprof;
use crate::support::workload::{Built, Running};

#[test]
fn counting_programs_stay_collapsed_in_the_kernel() {
    let mut faults = Faults::start();
    for statement in [
        "@[kstack, ustack, comm] = count()",
        "@[ustack]++",
        "@[tid] = sum(1)",
    ] {
        let program = format!("s:faults:1 /pid == $1/ {{ {statement} }}");
        let mut tool = ebprof();
        tool.args(["-v", &faults.pid()]);
        // The first round is handed over, and has the rules loaded. All 20 would not outlast that.
        let [printed] = watch_pausing([tool], &program, |catch_up| {
            faults.cause(1);
            catch_up();
            faults.cause(19);
        });
        let printed = printed.succeeded();
        let tally = printed.tally();
        let counts = (printed.total("@"), tally.samples, tally.lost);
        assert_eq!(counts, (2000, 2000, 0), "{printed}");
        assert!(tally.in_kernel >= 1890, "{printed}");
    }
}

#[test]
fn a_predicate_keeps_other_processes_out_in_the_kernel() {
    let group = Group::unified();
    let (mut faults, mut stranger) = (Faults::start(), Faults::start());
    fs::write(group.directory.join("cgroup.procs"), faults.pid()).unwrap();
    for (predicate, expected) in [
        (format!("pid == {}", faults.pid()), 100),
        (format!("uid > 0 && {} == pid", faults.pid()), 100),
        (format!("comm == {:?}", faults.name), 90),
        (format!("cgroup == cgroupid({:?})", group.path()), 100),
    ] {
        let program = format!("s:faults:1 /{predicate}/ {{ @[ustack] = count() }}");
        let printed = watch(&["-v"], &program, || {
            stranger.cause(3);
            faults.cause(1);
        });
        let counts = (printed.total("@"), printed.tally().samples);
        assert_eq!(counts, (expected, expected), "{predicate}: {printed}");
    }
}

#[test]
fn nothing_is_lost_between_print_and_clear() {
    let mut faults = Faults::start();
    let program = "s:faults:1 /pid == $1/ { @[comm] = count() } i:ms:5 { print(@); clear(@) }";
    let printed = watch(&[&faults.pid()], program, || {
        for _ in 0..50 {
            faults.cause(4);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    });
    assert!(printed.values("@").len() > 4, "{printed}");
    assert_eq!(printed.total("@"), 20_000, "{printed}");
}

#[test]
fn a_map_holds_more_than_4096_keys() {
    let mut faults = Faults::start();
    let program = "s:faults:1 /pid == $1/ { @[nsecs] = count(); @all = count(); }";
    let printed = watch(&[&faults.pid()], program, || faults.cause(60));
    assert_eq!(printed.total("@all"), 6000, "{}", printed.stderr);
    assert_eq!(printed.total("@"), 6000);
    assert!(printed.values("@").len() > 4096);
}

#[test]
fn every_order_of_a_key_counts_the_same() {
    let mut orders = vec![vec![]];
    for part in ["pid", "comm", "cpu", "kstack", "ustack"] {
        let insertions = |order: &Vec<&'static str>| {
            Vec::from_iter(
                (0..=order.len()).map(|at| [&order[..at], &[part], &order[at..]].concat()),
            )
        };
        orders = orders.iter().flat_map(insertions).collect();
    }
    let statement = |(n, order): (_, &Vec<_>)| format!("@m{n}[{}] = count();", order.join(", "));
    let body: String = orders.iter().enumerate().map(statement).collect();
    let mut faults = Faults::start();
    let program = format!("s:faults:1 /pid == $1/ {{ {body} }}");
    let printed = watch(&[&faults.pid()], &program, || faults.cause(1));
    for n in 0..120 {
        assert_eq!(printed.values(&format!("@m{n}")), [10, 30, 60], "{printed}");
    }
}

#[test]
fn usermode_and_kstack_agree() {
    let built = Built::new("system_calls.c", &["-O2"]);
    let mut target = Running::start(&mut Command::new(built.path()));
    let program = "profile:hz:999 /pid == $1/ {
        if (usermode) { @user = count(); @frames = sum(len(kstack)) }
        else { @kernel = count(); @named = sum(len(kstack) > 0) }
    }";
    let printed = watch(&[&target.pid()], program, || target.await_cpu(0.4));
    assert!(printed.total("@user") > 5, "{printed}");
    assert!(printed.total("@kernel") > 5, "{printed}");
    assert_eq!(printed.values("@frames"), [0], "{printed}");
    assert_eq!(
        printed.total("@named"),
        printed.total("@kernel"),
        "{printed}"
    );
}
