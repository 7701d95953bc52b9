//! Finds out whether this machine and this user can sample, and says what is missing.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rustix::thread::CapabilitySet;

use super::diagnosis::Kernel;
use super::program::{Program, summarize_failure};
use super::stages::StageLoader;
use super::{Only, Options, Probe, Target, Wants};
use crate::error::with_help;
use crate::perf;
use crate::profile::DEFAULT_FREQUENCY_HZ;
use crate::sys::walkers::Stage;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const LOWER_PARANOID: &str = "run `sudo sysctl kernel.perf_event_paranoid=2`";

/// One thing that sampling needs: how it stands, or why it fails.
#[derive(Debug)]
pub struct Check {
    pub name: String,
    pub outcome: Result<String>,
}

pub fn checks() -> Vec<Check> {
    // The other checks' remedies would not help.
    if let Err(other) = architecture() {
        return vec![Check {
            name: "architecture".into(),
            outcome: Err(other),
        }];
    }
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let trigger = perf::Trigger::clock(perf::period_ns(DEFAULT_FREQUENCY_HZ));
    let options = Options {
        target: Target::Processes {
            pids: Vec::new(),
            children: true,
            tids: Vec::new(),
        },
        probes: vec![Probe {
            trigger: trigger.clone(),
            wants: Wants {
                user_frames: 1,
                labels: true,
                ..Wants::default()
            },
            only: Only::default(),
        }],
        may_fall_back: false,
        identify: false,
        idle: false,
    };
    let clocks = trigger.open().map_err(explain_refusal);
    let outcomes = [
        ("architecture", Ok(std::env::consts::ARCH.into())),
        (
            "privileges",
            privileges().map(|()| "may load BPF programs".into()),
        ),
        (
            "kernel types",
            btf().map(|()| format!("{BTF_PATH} is there")),
        ),
        (
            "BPF program",
            load(&options).map(|_| format!("loads on Linux {release}")),
        ),
        (
            "perf events",
            clocks.map(|clocks| format!("cpu-clock on {} CPUs", clocks.len())),
        ),
    ];
    let no_bpf = outcomes
        .iter()
        .find_map(|(_, outcome)| outcome.as_ref().err());
    let without_bpf = no_bpf.map(|no_bpf| {
        let describe = |sees_kernel| {
            let side = if sees_kernel {
                ""
            } else {
                ", but not their time in the kernel"
            };
            format!("-p and `-- COMMAND` record this user's processes with perf events{side}")
        };
        ("fallback", fallback(no_bpf).map(describe))
    });
    let runtimes =
        (no_bpf.is_none()).then(|| ("runtimes' BPF programs", runtime_programs(options)));
    outcomes
        .into_iter()
        .chain(runtimes)
        .chain(without_bpf)
        .map(|(name, outcome)| Check {
            name: name.into(),
            outcome,
        })
        .collect()
}

/// Loads the program, or names the first thing that it lacks.
pub fn load(options: &Options) -> Result<Program> {
    privileges()?;
    btf()?;
    Program::load(options)
        .map_err(|error| Kernel::running().explain_failed_load(&summarize_failure(&error)))
}

/// Loads every runtime's programs for every event source.
fn runtime_programs(mut options: Options) -> Result<String> {
    options
        .probes
        .extend(options.probes.first().cloned().map(|probe| Probe {
            trigger: perf::Trigger::Block {
                min: Duration::ZERO,
            },
            ..probe
        }));
    let program = load(&options)?;
    let loader = StageLoader::new(&program)?;
    loader.load_now(Stage::of_runtimes());
    let names = Vec::from_iter(Stage::of_runtimes().map(Stage::name)).join(", ");
    let fault = loader.take_faults().pop();
    fault.map_or_else(|| Ok(format!("load for {names}")), Err)
}

/// Whether this thread may open a perf event on a whole CPU.
pub fn perf_events() -> std::io::Result<()> {
    let cpu = perf::online_cpus().pop_first().unwrap_or(0);
    perf::PerfEvent::open(perf::dummy(), None, cpu).map(drop)
}

/// Gives a failure to start sampling its remedy, if the kernel refuses all perf events.
pub fn explain_refusal(failure: anyhow::Error) -> anyhow::Error {
    let Err(refusal) = perf_events() else {
        return failure;
    };
    let cause = format!("cannot open a perf event: {refusal}");
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective);
    let holds = |capability| held.is_ok_and(|held| held.intersects(capability));
    match (
        refusal.raw_os_error(),
        perf::kernel_setting("perf_event_paranoid"),
    ) {
        (Some(libc::EACCES), _) if !holds(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN) => {
            with_help(cause, rerun_with_sudo())
        }
        (Some(libc::EACCES), Some(level @ 3..))
            if !holds(CapabilitySet::SYS_ADMIN) && crate::sys::perf_broker::pid().is_none() =>
        {
            with_help(
                format!(
                    "{cause}: kernel.perf_event_paranoid is {level}, at which CAP_PERFMON is not enough"
                ),
                format!("grant CAP_SYS_ADMIN too, as the files in deploy/ do; or {LOWER_PARANOID}"),
            )
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), _) => with_help(
            cause,
            "allow the perf_event_open call in the seccomp, AppArmor or SELinux profile, and run \
             ebprof outside any user namespace",
        ),
        _ => failure,
    }
}

/// Whether the fallback sees the kernel's side. Fails if it is forbidden too.
pub fn fallback(no_bpf: &anyhow::Error) -> Result<bool> {
    let level = perf::kernel_setting("perf_event_paranoid");
    perf::may_sample_kernel().map_err(|error| forbidden(no_bpf, &error, level))
}

fn forbidden(no_bpf: &anyhow::Error, error: &anyhow::Error, level: Option<i64>) -> anyhow::Error {
    let (cause, other) = match level {
        Some(level @ 3..) => (
            format!("kernel.perf_event_paranoid is {level}"),
            LOWER_PARANOID,
        ),
        _ => (
            error.to_string(),
            "allow the perf_event_open call in the seccomp profile",
        ),
    };
    let remedy = crate::error::remedy(no_bpf).unwrap_or_default();
    with_help(
        format!("{no_bpf}; nor can perf events be used: {cause}"),
        format!("{remedy}; or, to record your own processes, {other}"),
    )
}

/// The error for a target that the fallback cannot record.
pub fn needs_bpf(no_bpf: &anyhow::Error) -> anyhow::Error {
    let remedy = crate::error::remedy(no_bpf).unwrap_or_default();
    let first = match perf::kernel_setting("perf_event_paranoid") {
        Some(3..) if perf::may_sample_kernel().is_err() => format!("{LOWER_PARANOID} and "),
        _ => String::new(),
    };
    with_help(
        format!("cannot record the whole machine or a cgroup: {no_bpf}"),
        format!("{remedy}; or {first}record your own processes, with -p PID or `-- COMMAND`"),
    )
}

pub fn architecture() -> Result<()> {
    if std::env::consts::ARCH == crate::arch::NAME {
        return Ok(());
    }
    Err(with_help(
        format!("ebprof cannot record on {}", std::env::consts::ARCH),
        "record on an x86-64 or arm64 machine; the commands that read files work here",
    ))
}

/// The loader takes a lack of descriptors for a kernel that lacks features, so it is ruled out first.
pub fn descriptors(options: &Options) -> Result<()> {
    /// For the maps, the programs with every runtime's stages, the output and a few binaries.
    const BASE: u64 = 96;
    // Each CPU has two events to follow it and its processes, and for each probe two with a link each.
    // A trace point has one link for all CPUs.
    let traced = options
        .probes
        .iter()
        .filter(|it| it.trigger.trace_point().is_some())
        .count();
    let per_cpu = 2 + 4 * (options.probes.len() - traced);
    let needed = BASE + (perf::online_cpus().len() * per_cpu + traced) as u64;
    match rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        Some(limit) if limit < needed => Err(with_help(
            format!("sampling needs at least {needed} open files, and the limit is {limit}"),
            crate::error::MORE_DESCRIPTORS,
        )),
        _ => Ok(()),
    }
}

fn privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Ok(());
    }
    Err(with_help(
        "no permission to use BPF: it takes root, or CAP_BPF and CAP_PERFMON",
        rerun_with_sudo(),
    ))
}

fn btf() -> Result<()> {
    if Path::new(BTF_PATH).exists() {
        return Ok(());
    }
    Err(with_help(
        format!("the kernel does not describe its types: {BTF_PATH} is missing"),
        "use a kernel built with CONFIG_DEBUG_INFO_BTF, as those of Debian 12 and Ubuntu 24.04 are",
    ))
}

pub fn rerun_with_sudo() -> String {
    if rustix::process::geteuid().is_root() {
        return "give the container these capabilities, as `docker run --privileged` does".into();
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "ebprof".into());
    format!(
        "run `sudo {} …`, with the full path: sudo's PATH lacks ~/.cargo/bin",
        program.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paranoid_kernel_gets_both_remedies() {
        let no_bpf = with_help("no BPF", "use sudo");
        let error = forbidden(&no_bpf, &anyhow::anyhow!("denied"), Some(4));
        let text = crate::error::render(&error);
        assert!(text.contains("paranoid is 4\nhelp: use sudo; or"), "{text}");
        assert!(
            text.contains("sysctl kernel.perf_event_paranoid=2"),
            "{text}"
        );
    }
}
