//! Finds out whether this machine and this user can sample, and says what is missing.

use std::path::Path;

use anyhow::Result;
use rustix::thread::CapabilitySet;

use super::program::Program;
use super::{Options, Target};
use crate::error::{Help, with_help};
use crate::perf;
use crate::profile::DEFAULT_FREQUENCY_HZ;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// One thing that sampling needs: how it stands, or why it fails.
#[derive(Debug)]
pub struct Check {
    pub name: String,
    pub outcome: Result<String>,
}

pub fn checks() -> Vec<Check> {
    let release = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let options = Options {
        target: Target::Processes {
            pids: Vec::new(),
            children: true,
        },
        frequency_hz: DEFAULT_FREQUENCY_HZ,
        kernel_stacks: true,
        user_stacks: true,
        thread_names: false,
        idle: false,
    };
    let clocks = perf::open_clocks(DEFAULT_FREQUENCY_HZ).help(rerun_with_sudo());
    let outcomes = [
        (
            "architecture",
            architecture().map(|()| std::env::consts::ARCH.into()),
        ),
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
    outcomes
        .into_iter()
        .map(|(name, outcome)| Check {
            name: name.into(),
            outcome,
        })
        .collect()
}

/// Loads the program, or names the first thing that it lacks.
pub fn load(options: &Options) -> Result<Program> {
    architecture()?;
    privileges()?;
    btf()?;
    Program::load(options).map_err(|error| {
        // The verifier's log can run to megabytes, and ends with its complaint.
        let text = format!("{error:#}");
        let lines: Vec<&str> = text.lines().collect();
        let mut cause = lines.first().copied().unwrap_or_default().to_owned();
        lines[lines.len().saturating_sub(8)..]
            .iter()
            .skip(1)
            .for_each(|line| cause += &format!("\n  {line}"));
        with_help(
            format!("cannot load the BPF program: {cause}"),
            "ebprof needs Linux 5.17 or later with CONFIG_BPF_EVENTS; a container must be allowed \
             the bpf and perf_event_open calls, as by `docker run --privileged`",
        )
    })
}

fn architecture() -> Result<()> {
    if cfg!(target_arch = "x86_64") {
        return Ok(());
    }
    Err(with_help(
        format!("ebprof cannot record on {}", std::env::consts::ARCH),
        "record on an x86-64 machine; the commands that read files work here",
    ))
}

fn privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Ok(());
    }
    Err(with_help(
        "no permission to sample: it takes root, or CAP_BPF and CAP_PERFMON",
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

fn rerun_with_sudo() -> String {
    if rustix::process::geteuid().is_root() {
        return "give the container these capabilities, as `docker run --privileged` does".into();
    }
    let program = std::env::current_exe().unwrap_or_else(|_| "ebprof".into());
    format!(
        "run `sudo {} …`, with the full path: sudo's PATH lacks ~/.cargo/bin",
        program.display()
    )
}
