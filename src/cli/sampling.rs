//! The options that say what to record and how, shared by every command that records.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueHint, value_parser};

use super::symbols::Symbols;
use super::values::{Pids, parse_duration, parse_min_block, parse_pids};
use crate::error::printable_line;
use crate::process::{Cgroup, find_container};
use crate::profile::DEFAULT_FREQUENCY_HZ;
use crate::session::{Config, Side, Target, View};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Recording")]
pub struct Sampling {
    /// Record these processes, with their threads and their descendants, present and future
    #[arg(short, long, value_name = "PID", value_parser = parse_pids)]
    pub pid: Vec<Pids>,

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

    /// Keep the samples of idle CPUs
    #[arg(long)]
    idle: bool,

    /// Record the time that threads spend blocked, in microseconds, instead of their CPU time;
    /// or, of a folded file that is read, say that it holds such time
    #[arg(long, conflicts_with_all = ["frequency", "idle"])]
    pub off_cpu: bool,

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

    pub fn names_cgroup(&self) -> bool {
        self.cgroup.is_some() || self.container.is_some()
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
            },
            Some(pid) if !self.all => Target::Command {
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
        Ok(Config {
            target,
            frequency_hz: self.frequency.unwrap_or(DEFAULT_FREQUENCY_HZ),
            off_cpu: self.off_cpu.then(|| self.min_block.unwrap_or_default()),
            view: View {
                side,
                drop_empty: self.drop_empty,
                threads: self.threads,
                show_pid: self.show_pid,
                lines: self.lines || format_has_lines,
                inline: !self.no_inline,
                idle: self.idle,
                sources: self.symbols.sources()?,
            },
        })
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
            (self.idle, "--idle"),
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
        let words = if !self.pid.is_empty() {
            let names: Vec<_> = self.pids().map(process_name).collect();
            names.join(", ")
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

fn process_name(pid: u32) -> String {
    match std::fs::read(crate::process::proc_dir(pid).join("comm")) {
        Ok(name) => format!("{} (PID {pid})", String::from_utf8_lossy(&name).trim_end()),
        Err(_) => format!("PID {pid}"),
    }
}
