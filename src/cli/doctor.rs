//! `ebprof doctor`: tries what a recording needs, and says how to fix what does not work.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use object::Object;
use procfs::process::{MMapPath, Process};

use super::output::Output;
use crate::elf::debug_file::hex;
use crate::error::{self, Help, with_help};
use crate::profile::DEFAULT_FREQUENCY_HZ;
use crate::sampler;
use crate::session::{Config, Event, Recorder, Target, View};

/// The exit status when a check fails.
const FAILED: u8 = 1;
/// sudo's `secure_path` on Debian and Ubuntu.
const SUDO_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const TRIAL_SAMPLES: u64 = 10;
const TRIAL_LIMIT: Duration = Duration::from_secs(10);

pub fn run() -> anyhow::Result<u8> {
    let output = Output::open(None)?;
    let checks = sampler::checks().into_iter();
    let mut needed: Vec<_> = checks.map(|check| (check.name, check.outcome)).collect();
    // If a check above failed, a trial recording would only report the same failure.
    if needed.iter().all(|(_, outcome)| outcome.is_ok()) {
        needed.push(("recording".into(), trial_recording()));
    }
    needed.push(("kernel symbols".into(), kernel_symbols()));
    let advised = [
        ("libc symbols", libc_symbols()),
        ("sudo's PATH", found_by_sudo()),
    ];

    let mut report = String::new();
    for (name, outcome) in &needed {
        report += &entry(name, outcome, "FAIL");
    }
    for (name, outcome) in &advised {
        report += &entry(name, outcome, "note");
    }
    output.write(&|out| Ok(out.write_all(error::printable(&report).as_bytes())?))?;
    let failed = needed.iter().any(|(_, outcome)| outcome.is_err());
    Ok(if failed { FAILED } else { 0 })
}

fn entry(name: &str, outcome: &anyhow::Result<String>, if_bad: &str) -> String {
    match outcome {
        Ok(detail) => format!("ok    {name}: {detail}\n"),
        Err(cause) => {
            let help = error::remedy(cause).map(|remedy| format!("      help: {remedy}\n"));
            format!("{if_bad}  {name}: {cause:#}\n{}", help.unwrap_or_default())
        }
    }
}

fn trial_recording() -> anyhow::Result<String> {
    // The loop exits when this process does, even if this process is killed.
    let mut busy = Command::new("/bin/sh")
        .args(["-c", "while kill -0 $PPID; do :; done"])
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start /bin/sh to have something to record")
        .help("try `ebprof record -d 1` instead")?;
    let result = record(busy.id());
    let _ = busy.kill();
    let _ = busy.wait();
    result
}

fn record(pid: u32) -> anyhow::Result<String> {
    let recorder = Recorder::start(Config {
        event: Event::Cpu,
        time_axis: false,
        target: Target::Processes {
            pids: vec![pid],
            children: false,
            tids: Vec::new(),
        },
        frequency_hz: DEFAULT_FREQUENCY_HZ,
        view: View::default(),
        command_lines: Vec::new(),
    })?;
    let start = Instant::now();
    while recorder.samples() < Some(TRIAL_SAMPLES) && start.elapsed() < TRIAL_LIMIT {
        std::thread::sleep(Duration::from_millis(20));
    }
    let stats = recorder.finish()?.stats;
    let arrived = stats.samples.saturating_sub(stats.lost);
    if arrived == 0 {
        return Err(with_help(
            "a busy shell gave no samples",
            "see whether perf events fire here: `perf record -e cpu-clock -a sleep 1`",
        ));
    }
    Ok(format!("{arrived} samples of a busy shell"))
}

fn kernel_symbols() -> anyhow::Result<String> {
    if sampler::KernelNames::load().is_ok() {
        return Ok("the kernel names its addresses through BPF".into());
    }
    let file = File::open("/proc/kallsyms")
        .context("cannot read /proc/kallsyms")
        .help("mount /proc, and use a kernel built with CONFIG_KALLSYMS")?;
    let has_address = |line: String| !line.trim_start_matches('0').starts_with(' ');
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    if lines.any(has_address) {
        return Ok("/proc/kallsyms shows addresses".into());
    }
    let setting = fs::read_to_string("/proc/sys/kernel/kptr_restrict").unwrap_or_default();
    let remedy = match setting.trim() {
        "2" => {
            "mend BPF, which names them at any setting; or run `sudo sysctl kernel.kptr_restrict=1`, as at 2 that file hides them even from root"
        }
        _ => "run as root, or with CAP_SYSLOG",
    };
    Err(with_help(
        "/proc/kallsyms hides its addresses, so kernel frames have no names",
        remedy,
    ))
}

/// Checks for libc's debug file. Nearly every stack passes through libc, and only that file names
/// its internal functions.
fn libc_symbols() -> anyhow::Result<String> {
    let maps = Process::myself()?.maps()?;
    let libc = maps.into_iter().find_map(|map| match map.pathname {
        MMapPath::Path(path) if path.ends_with("libc.so.6") => Some(path),
        _ => None,
    });
    let Some(libc) = libc else {
        return Ok("not checked, because this build does not load glibc".into());
    };
    let bytes = fs::read(&libc).with_context(|| format!("cannot read {}", libc.display()))?;
    let elf = object::File::parse(&*bytes)?;
    if elf.symbol_table().is_some() {
        return Ok(format!("in {}", libc.display()));
    }
    if let Some([first, rest @ ..]) = elf.build_id()? {
        let rest = hex(rest);
        let debug_file = format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug");
        if Path::new(&debug_file).exists() {
            return Ok(format!("in {debug_file}"));
        }
    }
    Err(with_help(
        "no debug file, so libc's inner functions read like libc.so.6+0x271d0",
        "install libc6-dbg (Debian, Ubuntu) or glibc-debuginfo (Fedora)",
    ))
}

fn found_by_sudo() -> anyhow::Result<String> {
    let mut candidates = std::env::split_paths(SUDO_PATH).map(|directory| directory.join("ebprof"));
    if let Some(path) = candidates.find(|path| path.exists()) {
        return Ok(format!("has {}", path.display()));
    }
    let this = std::env::current_exe()?;
    Err(with_help(
        "`sudo ebprof` will not be found: sudo leaves out directories such as ~/.cargo/bin",
        format!("run `sudo install {} /usr/local/bin`", this.display()),
    ))
}
