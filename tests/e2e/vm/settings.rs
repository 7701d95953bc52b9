//! What must not be tried on a real machine.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::assert_in_vm;
use crate::support::recording::{Recording, record};
use crate::support::scene::{NOBODY, assert_fails, eventually};
use crate::support::workload::{Built, Running};
use crate::support::{ebprof, text};

pub const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";
const MAX_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";
const IN_KERNEL: [&str; 5] = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=20"];

/// Holds until it is dropped.
pub struct Setting(&'static str, String);

impl Setting {
    pub fn new(path: &'static str, value: &str) -> Self {
        assert_in_vm();
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.0, &self.1).unwrap();
    }
}

fn as_nobody() -> Command {
    let mut command = ebprof();
    command.uid(NOBODY).gid(NOBODY);
    command
}

#[test]
#[ignore = "needs a VM"]
fn the_whole_machine_has_processes_kernel_threads_and_idle_time() {
    assert_in_vm();
    let shares = Built::new("shares.c", &["-O0"]);
    let mut recording = Recording::start(&["-a", "--idle", "-F", "199"]);
    recording.await_sampling();
    // Each write gives a job to a kernel thread on every CPU.
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        fs::write("/proc/sys/vm/stat_refresh", "1").unwrap();
    }
    std::thread::sleep(Duration::from_millis(500));
    // Last, since ebprof spends its first emulated seconds in learning its own code.
    Running::start(&mut Command::new(shares.path())).await_cpu(2.0);
    recording.signal(Signal::INT);
    let recorded = recording.finish();

    let folded = &recorded.folded;
    assert!(folded.under("main;sixty;spin") > 40, "{recorded}");
    for (process, function) in [
        ("kworker/", "worker_thread_[k]"),
        ("swapper", "do_idle_[k]"),
    ] {
        let own = |frames: &[String]| frames[0].starts_with(process);
        let named = folded.count(|f| own(f) && f.contains(&function.into()));
        assert!(named > 5, "{process}: {recorded}");
        let user = folded.count(|f| own(f) && f[1..].iter().any(|f| !f.ends_with("_[k]")));
        assert_eq!(user, 0, "{process}: {recorded}");
    }
}

#[test]
#[ignore = "needs a VM"]
fn an_offline_cpu_costs_nothing_and_is_sampled_each_time_that_it_returns() {
    let offline = Setting::new(SECOND_CPU, "0");
    let shares = Built::new("shares.c", &["-O0"]);
    let mut target = Running::start(&mut Command::new(shares.path()));
    let mut recording = Recording::start(&["-a", "-F", "199"]);
    recording.await_sampling();
    target.await_cpu(1.0);
    drop(target);
    // Each link of the program to an event has an ID of its own.
    let links = || {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", recording.pid())).unwrap();
        let texts = files
            .flatten()
            .filter_map(|f| fs::read_to_string(f.path()).ok());
        let id = |text: String| {
            text.split_once("link_id:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<u32>()
                .ok()
        };
        texts.filter_map(id).max()
    };
    let mut before = links();
    drop(offline);
    // The second time it is back before ebprof has seen it go.
    for program in ["first", "second"] {
        let program = std::path::Path::new(shares.path()).with_file_name(program);
        fs::copy(shares.path(), &program).unwrap();
        eventually("that CPU has new events", || links() > before);
        Running::start(Command::new("taskset").arg("2").arg(program)).await_cpu(1.0);
        before = links();
        drop(Setting::new(SECOND_CPU, "0"));
    }
    recording.signal(Signal::INT);
    let recorded = recording.finish();
    let samples = recorded.folded.under("shares");
    assert!((120..=260).contains(&samples), "{recorded}");
    let idle = recorded.folded.count(|f| f[0].starts_with("swapper"));
    assert_eq!(idle, 0, "{recorded}");
    for program in ["first", "second"] {
        let named = |f: &[String]| f[0] == program && f.contains(&"spin".into());
        assert!(
            (120..=260).contains(&recorded.folded.count(named)),
            "{recorded}"
        );
    }
}

#[test]
#[ignore = "needs a VM"]
fn a_rate_above_the_kernels_limit_is_refused_or_reported() {
    let _low = Setting::new(MAX_RATE, "500");
    let arguments = ["record", "-F", "999", "-d", "1"];
    assert_fails(ebprof().args(arguments), 2, "max_sample_rate is 500");

    let lower = format!("echo 100 >{MAX_RATE}");
    let recorded = record(&["-F", "500", "--", "sh", "-c", &lower]);
    assert!(recorded.stderr.contains("limit fell"), "{recorded}");
}

#[test]
#[ignore = "needs a VM"]
fn hidden_kernel_addresses_are_named_by_bpf_and_marked_without_it() {
    let _settings = [
        Setting::new(KPTR_RESTRICT, "2"),
        Setting::new(PARANOID, "1"),
    ];
    let arguments = [&["--"][..], &IN_KERNEL].concat();
    let recorded = record(&arguments);
    assert!(recorded.folded.percent("vfs_read_[k]") > 30.0, "{recorded}");

    let recorded = Recording::start_fallback(NOBODY, as_nobody(), &arguments).finish();
    let hidden = recorded.folded.percent("[kallsyms hidden]_[k]");
    assert!(hidden > 30.0, "{recorded}");
    assert!(recorded.stderr.contains("have no name"), "{recorded}");
}

#[test]
#[ignore = "needs a VM"]
fn a_paranoid_kernel_serves_root_and_tells_others_what_to_do() {
    let _paranoid = Setting::new(PARANOID, "3");
    let recorded = record(&[&["--"][..], &IN_KERNEL].concat());
    assert!(recorded.folded.under("vfs_read_[k]") > 0, "{recorded}");

    let mut command = as_nobody();
    command.args(["record", "--", "true"]);
    let stderr = text(&assert_fails(&mut command, 125, "perf_event_paranoid is 3").stderr);
    assert!(stderr.contains("sudo"), "{stderr}");
}
