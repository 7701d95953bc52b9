//! Kprobes, which the build machines' own kernels lack.

use crate::events::workload;
use crate::support::recording::record;
use crate::support::{ebprof, succeed, text};

#[test]
#[ignore = "needs a VM"]
fn a_kprobe_and_its_return_are_exact() {
    let program = workload();
    let options = ["--probe", "kprobe:vfs_write", "--weight", "arg2", "--"];
    let recorded = record(&[&options[..], &[program.path(), "calls", "50"]].concat());
    assert_eq!(
        recorded.folded.under("ksys_write_[k];vfs_write_[k]"),
        50 * 1020,
        "{recorded}"
    );
    assert_eq!(
        recorded.folded.under("make_calls;write_short"),
        50 * 20,
        "{recorded}"
    );

    let source = "kr:vfs_write* /pid == cpid/ { @[func] = sum(retval) }";
    let command = format!("{} calls 50", program.path());
    let output = succeed(ebprof().args(["-q", "-c", &command, "-e", source]));
    assert_eq!(text(&output.stdout).trim(), "@[vfs_write]: 51000");
}
