//! Stacks that pass through code that CPython generates. A free-threaded build has no JIT.

use std::process::Command;

use super::{assert_kinds, assert_true_shares, bridge, own, work};
use crate::support::interpreter::{SHARES_SECONDS, watch};

/// The variable does what `-X perf` does.
fn with_trampolines(arguments: &[&str]) -> Command {
    let mut command = work(arguments);
    command.env("PYTHONPERFSUPPORT", "1");
    command
}

fn with_jit(arguments: &[&str]) -> Command {
    let mut command = work(arguments);
    command.env("PYTHON_JIT", "1");
    command
}

/// Fails unless the interpreter does run generated code, which is hidden unless `--native` is given.
fn check(start: impl Fn(&[&str]) -> Command) {
    let native = watch(&mut start(&["shares"]), &["--native"], 0.3).folded;
    assert!(native.percent("[jit]_[j]") > 20.0, "{native}");

    let recorded = watch(&mut start(&["shares"]), &[], SHARES_SECONDS);
    assert_true_shares(&recorded);
    assert!(recorded.folded.percent("[jit]_[j]") < 1.0, "{recorded}");

    let bridge = bridge();
    let recorded = watch(&mut start(&["kinds", bridge.path()]), &[], 0.6);
    assert_kinds(&own(&recorded.folded));
}

#[test]
#[ignore = "needs Python 3.12"]
fn since_3_12_trampolines_are_passed() {
    check(with_trampolines);
}

#[test]
#[ignore = "needs Python 3.13, built with the JIT"]
fn since_3_13_the_jits_code_is_passed() {
    check(with_jit);
}
