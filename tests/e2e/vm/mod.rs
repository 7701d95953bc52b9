//! The tests that `scripts/test-kernels` runs, one at a time, on other kernels.
//!
//! An emulated CPU is twenty times slower, and misses ticks whenever its host is busy. So these
//! sample slowly, and are strict about each stack rather than about their number.

mod agent;
#[cfg(target_arch = "aarch64")]
mod arm64;
mod kprobes;
mod languages;
mod sampler;
mod settings;
// The tests run in the order of their names, and nothing can sample after this one.
mod with_lockdown;

#[track_caller]
fn assert_in_vm() {
    let command_line = std::fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        command_line.contains("ebprof_test_vm"),
        "only scripts/test-kernels may run this test"
    );
}
