//! The kernel's lockdown, which lasts until the machine restarts.

use std::process::Command;

use crate::support::scene::assert_fails;
use crate::support::{ebprof, succeed, text};

#[test]
#[ignore = "needs a VM"]
fn lockdown_is_named_as_the_cause() {
    super::assert_in_vm();
    succeed(Command::new("mount").args(["-t", "securityfs", "none", "/sys/kernel/security"]));
    std::fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
    let output = assert_fails(
        ebprof().args(["record", "-d", "1"]),
        2,
        "lockdown=integrity",
    );
    assert!(!text(&output.stderr).contains("5.17"));
}
