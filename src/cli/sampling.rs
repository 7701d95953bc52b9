//! The options that say what to record and how, shared by every command that records.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueHint, value_parser};
use regex::Regex;

use super::console::say;
use super::symbols::Symbols;
use super::values::{Pids, parse_duration, parse_min_block, parse_pids};
use crate::error::{self, printable_line, with_help};
use crate::process::{Cgroup, find_container, tgid_of};
use crate::profile::DEFAULT_FREQUENCY_HZ;
use crate::script::{self, Search};
use crate::session::{Config, Event, Side, Target, View};
use crate::trace::TracePoint;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Recording")]
pub struct Sampling {
    /// Record these processes, with their threads and their descendants, present and future
    #[arg(short, long, value_name = "PID", value_parser = parse_pids)]
    pub pid: Vec<Pids>,

    /// Record only these threads
    #[arg(long, value_name = "TID", value_parser = parse_pids,
          conflicts_with_all = ["pid", "all", "cgroup", "container"])]
    tid: Vec<Pids>,

    /// Record the processes, present and future, with REGEX in their command line; repeatable. With
    /// another target, only those of that
    #[arg(long = "match", value_name = "REGEX", conflicts_with = "tid")]
    command_line: Vec<Regex>,

    /// Record everything in this cgroup and below it: a directory under /sys/fs/cgroup, or a path
    /// or line of /proc/PID/cgroup
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath,
          conflicts_with_all = ["pid", "all", "no_children", "container"])]
    cgroup: Option<PathBuf>,

    /// Record everything in this container of Docker, containerd, CRI-O or Podman; the start of
    /// its ID is enough
    #[arg(long, value_name = "ID", conflicts_with_all = ["pid", "all", "no_children"])]
    container: Option<String>,

    /// Record the whole machine, as without a target
    #[arg(short, long, conflicts_with_all = ["pid", "no_children"])]
    pub all: bool,

    /// Leave out the descendants of the processes or the command
    #[arg(long)]
    no_children: bool,

    /// Samples for each second of CPU time [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u32).range(1..))]
    pub frequency: Option<u32>,

    /// Stop after TIME: 30s, 500ms, 2m, or seconds [default: at Ctrl-C, SIGTERM, or the last
    /// target's exit]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,

    /// Show user frames only; the kernel's become one [kernel] frame
    #[arg(short = 'U', long, group = "side")]
    user: bool,

    /// Show kernel frames only; user frames become one [user] frame
    #[arg(short = 'K', long, group = "side")]
    kernel: bool,

    /// Drop the samples that have no frame on the side asked for, and report how many
    #[arg(long)]
    drop_empty: bool,

    /// Add the thread's name below the process
    #[arg(long)]
    threads: bool,

    /// Add the PID to the process's name
    #[arg(long)]
    show_pid: bool,

    /// Add the source file and line to each function
    #[arg(long)]
    pub lines: bool,

    /// Leave out inlined functions
    #[arg(long)]
    no_inline: bool,

    /// Keep an interpreter's own C frames among those of its language
    #[arg(long)]
    native: bool,

    /// Keep the samples of idle CPUs
    #[arg(long)]
    idle: bool,

    /// Record the time that threads spend blocked, in microseconds, instead of their CPU time;
    /// or, of a folded file that is read, say that it holds such time
    #[arg(long, group = "measure", conflicts_with_all = ["frequency", "idle"])]
    pub off_cpu: bool,

    /// Record all of each thread's time, in microseconds: running, [runnable] and [blocked]
    #[arg(long, group = "measure", conflicts_with = "idle")]
    wall: bool,

    /// Record the bytes by which resident memory grows, by the stack that first touches them. This
    /// does not show what is still in use
    #[arg(long, group = "measure", conflicts_with_all = ["frequency", "idle"])]
    memory: bool,

    /// Count each time that PROBE fires, such as tracepoint:syscalls:sys_enter_write,
    /// uprobe:libc:malloc, kprobe:vfs_read or software:faults:1
    #[arg(
        long,
        value_name = "PROBE",
        group = "measure",
        conflicts_with = "frequency"
    )]
    probe: Option<String>,

    /// With --probe, add arg0 to arg5, retval or args.FIELD instead of 1
    #[arg(long, value_name = "VALUE", requires = "probe")]
    weight: Option<String>,

    /// Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]
    #[arg(long, value_name = "TIME", requires = "off_cpu", value_parser = parse_min_block)]
    min_block: Option<Duration>,

    #[command(flatten)]
    symbols: Symbols,

    /// Write where the samples went to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,

    /// Under sudo, run the command as root, not as the user who ran sudo
    #[arg(long, requires = "command")]
    pub as_root: bool,

    /// Start this command and record it until it exits; with another target, record that meanwhile
    #[arg(last = true, value_name = "COMMAND", value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

impl Sampling {
    fn pids(&self) -> impl Iterator<Item = u32> {
        self.pid.iter().flat_map(|pids| &pids.0).copied()
    }

    fn tids(&self) -> Vec<u32> {
        Vec::from_iter(self.tid.iter().flat_map(|tids| &tids.0).copied())
    }

    /// Whether an option or a COMMAND says what to record.
    pub fn has_target(&self) -> bool {
        let has_ids = !(self.pid.is_empty() && self.tid.is_empty());
        let has_cgroup = self.cgroup.is_some() || self.container.is_some();
        self.all
            || has_ids
            || has_cgroup
            || !self.command_line.is_empty()
            || !self.command.is_empty()
    }

    /// Builds the recording's configuration. `command` is the PID of the COMMAND, which has not
    /// started running yet.
    pub fn config(&self, command: Option<u32>, format_has_lines: bool) -> anyhow::Result<Config> {
        let children = !self.no_children;
        let target = match command {
            _ if let Some(path) = &self.cgroup => Target::Cgroup(Cgroup::find(path)?),
            _ if let Some(id) = &self.container => Target::Cgroup(find_container(id)?),
            _ if !self.pid.is_empty() => Target::Processes {
                pids: self.pids().collect(),
                children,
                tids: Vec::new(),
            },
            _ if !self.tid.is_empty() => {
                let tgids = self.tids().into_iter().map(tgid_of);
                Target::Processes {
                    pids: Vec::from_iter(tgids.collect::<anyhow::Result<BTreeSet<_>>>()?),
                    children: false,
                    tids: self.tids(),
                }
            }
            Some(pid) if !self.all && self.command_line.is_empty() => Target::Command {
                pid,
                program: self.command.first().cloned().unwrap_or_default(),
                children,
            },
            _ => Target::Machine,
        };
        let side = match (self.user, self.kernel) {
            (true, _) => Side::User,
            (_, true) => Side::Kernel,
            _ => Side::Both,
        };
        let sources = self.symbols.sources()?;
        Ok(Config {
            event: self.event(&target, &sources.directories)?,
            target,
            command_lines: self.command_line.clone(),
            frequency_hz: self.frequency.unwrap_or(DEFAULT_FREQUENCY_HZ),
            time_axis: false,
            view: View {
                side,
                drop_empty: self.drop_empty,
                threads: self.threads,
                show_pid: self.show_pid,
                lines: self.lines || format_has_lines,
                inline: !self.no_inline,
                labels: false,
                native: self.native,
                idle: self.idle,
                sources,
            },
        })
    }

    fn event(&self, target: &Target, debug_directories: &[PathBuf]) -> anyhow::Result<Event> {
        let Some(probe) = &self.probe else {
            return Ok(match (self.off_cpu, self.wall, self.memory) {
                (true, ..) => Event::OffCpu(self.min_block.unwrap_or_default()),
                (_, true, _) => Event::Wall,
                (.., true) => Event::Memory,
                _ => Event::Cpu,
            });
        };
        let pid = match target {
            Target::Processes { pids, .. } => pids.first().copied(),
            Target::Cgroup(cgroup) => cgroup.processes().next(),
            Target::Machine | Target::Command { .. } => None,
        };
        let search = Search {
            pid,
            debug_directories,
            allow_unsafe: false,
        };
        let (probes, left_out) = script::probes(probe, self.weight.as_deref(), search)?;
        for cause in left_out {
            let remedy = error::remedy(&cause).unwrap_or_default();
            say(format_args!("warning: {cause:#}\nhelp: {remedy}"));
        }
        let mut points = probes
            .triggers
            .iter()
            .filter_map(|(_, it, _)| it.trace_point());
        if *target == Target::Machine && !self.all && points.any(TracePoint::is_uprobe) {
            return Err(with_help(
                "a uprobe needs a target, because it would otherwise trap every process that runs its code",
                "give -p, --cgroup, --container or `-- COMMAND`; or -a, if all processes are meant",
            ));
        }
        Ok(Event::Probes(probes))
    }

    /// Returns the name of an option that was given and applies only to a new recording, if there
    /// is one.
    pub fn only_for_recording(&self) -> Option<&'static str> {
        let options = [
            (self.no_children, "--no-children"),
            (self.user, "--user"),
            (self.kernel, "--kernel"),
            (self.drop_empty, "--drop-empty"),
            (self.threads, "--threads"),
            (self.show_pid, "--show-pid"),
            (self.no_inline, "--no-inline"),
            (self.native, "--native"),
            (self.idle, "--idle"),
            (self.wall, "--wall"),
            (self.memory, "--memory"),
            (self.probe.is_some(), "--probe"),
            (self.min_block.is_some(), "--min-block"),
            (self.stats.is_some(), "--stats"),
        ];
        let mut given = options.into_iter().filter(|(given, _)| *given);
        given.next().map(|(_, name)| name).or(self.symbols.given())
    }

    /// Describes the target for a title. Call this while the processes still exist, since it reads
    /// their names.
    pub fn subject(&self) -> String {
        const MAX_CHARS: usize = 80;
        let words = if !self.command_line.is_empty() {
            let patterns = Vec::from_iter(self.command_line.iter().map(Regex::as_str));
            format!("processes matching {}", patterns.join(" or "))
        } else if !self.pid.is_empty() {
            Vec::from_iter(self.pids().map(|pid| task_name("PID", pid))).join(", ")
        } else if !self.tid.is_empty() {
            Vec::from_iter(self.tids().into_iter().map(|tid| task_name("TID", tid))).join(", ")
        } else if let Some(path) = &self.cgroup {
            format!("cgroup {}", path.display())
        } else if let Some(id) = &self.container {
            format!("container {id}")
        } else if self.all || self.command.is_empty() {
            "the whole machine".to_owned()
        } else {
            // The arguments are left out, because they can hold secrets and flame graphs get
            // shared.
            let program = std::path::Path::new(&self.command[0]);
            let name = program.file_name().unwrap_or(program.as_os_str());
            name.display().to_string()
        };
        let words = printable_line(&words);
        match words.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{}…", &words[..end]),
            None => words,
        }
    }
}

fn task_name(kind: &str, pid: u32) -> String {
    match std::fs::read(crate::process::proc_dir(pid).join("comm")) {
        Ok(name) => format!(
            "{} ({kind} {pid})",
            String::from_utf8_lossy(&name).trim_end()
        ),
        Err(_) => format!("{kind} {pid}"),
    }
}
