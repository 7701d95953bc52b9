//! The counts are true, and add up, whatever fills up.

use std::process::Command;

use rustix::process::Signal;

use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::steal::Steal;
use crate::support::workload::{Built, Running};

#[test]
fn shares_and_total_are_those_of_the_workload() {
    let shares = Built::new("shares.c", &["-O0"]);
    let steal = Steal::start();
    let recorded = record(&["-F", "1999", "--", shares.path(), "3"]);
    for (function, share) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        let percent = recorded.folded.percent(&format!("main;{function};spin"));
        assert_near(percent, share, 3.0, &recorded);
    }
    let expected = 3.0 * 1999.0;
    assert_near(
        steal.discount(recorded.folded.total() as f64, expected, 1999.0),
        expected,
        0.05 * expected,
        &recorded,
    );
    assert!(
        recorded.stat("collapsed_in_kernel") * 10 > recorded.stat("samples") * 9,
        "{recorded}"
    );
}

#[track_caller]
fn assert_no_stack_is_mixed_up(recorded: &Recorded, depth: usize) {
    let mut checked = 0;
    for (frames, _) in &recorded.folded.stacks {
        let count = |name| frames.iter().filter(|frame| *frame == name).count();
        if count("even") + count("odd") == 1 && count("main") == 1 {
            assert_eq!(
                count("left") + count("right"),
                depth,
                "{}",
                frames.join(";")
            );
            assert_eq!(count("left") % 2, count("odd"), "{}", frames.join(";"));
            checked += 1;
        }
    }
    assert!(checked > 100, "{recorded}");
}

#[test]
fn more_stacks_than_a_table_holds_are_all_kept() {
    let distinct = Built::new("distinct.c", &["-O0"]);
    let steal = Steal::start();
    let recorded = record(&["-F", "10000", "--", distinct.path(), "4", "30"]);
    assert!(recorded.folded.stacks.len() > 32_768, "{recorded}");
    let total = steal.discount(recorded.folded.total() as f64, 40_000.0, 10_000.0);
    assert_near(total, 40_000.0, 4000.0, &recorded);
    assert_no_stack_is_mixed_up(&recorded, 30);
}

#[test]
fn samples_that_find_the_ring_full_are_counted_as_lost() {
    let distinct = Built::new("distinct.c", &["-O0"]);
    let mut target = Running::start(Command::new(distinct.path()).args(["600", "900"]));
    // On a slow machine, a walk this deep outlasts the period of a higher rate.
    let mut recording = Recording::start(&["-F", "1500", "-p", &target.pid()]);
    recording.await_sampling();
    target.await_cpu(0.2);
    recording.signal(Signal::STOP);
    // 43 MB of stacks, which is more than the ring of any machine.
    target.await_cpu(4.0);
    target.0.kill().unwrap();
    recording.signal(Signal::CONT);
    let recorded = recording.finish();
    assert!(recorded.stat("lost") > 500, "{recorded}");
    assert!(
        recorded.folded.total() as f64 > 0.9 * 4.2 * 1500.0,
        "{recorded}"
    );
    assert!(
        recorded.stderr.contains("lost: new stacks came faster"),
        "{recorded}"
    );
    assert_no_stack_is_mixed_up(&recorded, 900);
}

#[test]
fn one_side_keeps_the_total() {
    let shares = Built::new("shares.c", &["-O0"]);
    let script = format!(
        "{} 0.5; dd if=/dev/urandom of=/dev/null bs=1M count=100",
        shares.path()
    );
    let side =
        |flags: &[&str]| record(&[flags, &["-F", "999", "--", "sh", "-c", &script]].concat());
    let is_kernel = |frame: &String| frame.ends_with("_[k]");
    let of_shares = |recorded: &Recorded| recorded.folded.count(|f| f[0] == "shares") as f64;

    let user = side(&["-U"]);
    assert_eq!(user.folded.count(|f| f.iter().any(is_kernel)), 0, "{user}");
    let in_kernel = user
        .folded
        .count(|f| f[0] == "dd" && f[f.len() - 1] == "[kernel]");
    assert!(in_kernel * 10 > user.folded.under("dd") * 8, "{user}");
    assert_near(of_shares(&user), 500.0, 75.0, &user);

    let kernel = side(&["-K"]);
    let only_kernel = |f: &[String]| f[1..].iter().all(|f| f == "[user]" || is_kernel(f));
    assert_eq!(
        kernel.folded.count(only_kernel),
        kernel.folded.total(),
        "{kernel}"
    );
    assert!(kernel.folded.under("vfs_read_[k]") > 0, "{kernel}");
    assert_near(of_shares(&kernel), 500.0, 75.0, &kernel);

    let dropping = side(&["-K", "--drop-empty"]);
    assert_eq!(
        dropping.folded.count(|f| !f.iter().any(is_kernel)),
        0,
        "{dropping}"
    );
    assert!(dropping.stat("dropped") > 400, "{dropping}");
}
