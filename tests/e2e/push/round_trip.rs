//! A running Pyroscope gives back what was pushed. These need `EBPROF_TEST_PYROSCOPE_URL`.

use std::collections::BTreeMap;

use super::{PERIOD_NS, Push};
use crate::support::pyroscope::real::RealServer;

type Counts = BTreeMap<String, u64>;

#[track_caller]
fn round_trip(pushed: &Counts, expected: &Counts) {
    for option in ["--url", "--otlp"] {
        round_trip_by(option, pushed, expected);
    }
}

#[track_caller]
fn round_trip_by(option: &str, pushed: &Counts, expected: &Counts) {
    let server = RealServer::from_env();
    let service = server.fresh_service();
    let content: String = pushed.iter().map(|(s, n)| format!("{s} {n}\n")).collect();
    Push::with(&[option, &server.url], &[&content])
        .args(&["--service", &service, "--label", "zone=é, \"b\""])
        .succeeds();

    let total_ns = expected.values().sum::<u64>() * PERIOD_NS;
    let selector = format!(r#"{{service_name="{service}", zone="é, \"b\""}}"#);
    let stored = server.poll(&selector, |s| s.values().sum::<u64>() >= total_ns);
    assert_eq!(stored.values().sum::<u64>(), total_ns);
    for (stack, count) in expected {
        assert_eq!(
            stored.get(stack),
            Some(&(count * PERIOD_NS)),
            "{stack:.300}"
        );
    }
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn kernel_frames_and_awkward_names() {
    let stacks = [
        "app;main",
        "app;main;memcpy",
        "app;main;read;do_syscall_64_[k];memcpy_[k]",
        "app;main;walk;walk;walk",
        "app;<Vec<T> as core::ops::Drop>::drop;operator\"\" _x",
        "app;[truncated];liblzma.so.5+0x1a2b0",
        "Web Content;[NET 0];größe (模块.py);Lcom/x/Y$1::run_[j]",
        "total;other",
        "[lost]",
    ];
    let counts = stacks.map(String::from).into_iter().zip(1..).collect();
    round_trip(&counts, &counts);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_profile_that_is_split_by_count() {
    let stack = |i: u64| (format!("app;a{};b{}", i / 250, i % 250), 1 + i % 7);
    let counts = (0..60_000).map(stack).collect();
    round_trip(&counts, &counts);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_profile_that_is_split_by_size() {
    let stack = |i| (format!("app;{i}{}", "x".repeat(53_000)), i);
    let counts = (1..=60).map(stack).collect();
    round_trip(&counts, &counts);
}

#[test]
#[ignore = "needs a running Pyroscope"]
fn a_deep_stack_and_a_long_name() {
    let deep: Vec<_> = (0..1500).map(|i| format!("f{i}")).collect();
    let pushed = [(deep.join(";"), 1), ("é".repeat(35_000), 2)];
    let expected = [
        (format!("f0;[truncated];{}", deep[502..].join(";")), 1),
        (format!("{0}…{0}", "é".repeat(16_383)), 2),
    ];
    round_trip(&pushed.into(), &expected.into());
}
