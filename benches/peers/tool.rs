//! How each profiler is asked for the same thing: named kernel and user stacks of one process.

use std::path::Path;
use std::process::Command;

use crate::measure::Job;

const PROGRAM: &str = "profile:hz:HZ /pid == PID/ { @[kstack, ustack, comm] = count(); }";

#[derive(Clone, Copy)]
pub enum Tool {
    Ebprof,
    /// ebprof without inlined frames, which the other profilers do not resolve either.
    EbprofNoInline,
    /// ebprof with an interpreter's own C frames, which are all that the other profilers show.
    EbprofNative,
    Bpftrace,
    PerfFp,
    PerfDwarf,
}

impl Tool {
    /// ebprof comes first.
    pub const ALL: [Self; 4] = [Self::Ebprof, Self::Bpftrace, Self::PerfFp, Self::PerfDwarf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ebprof => "ebprof",
            Self::EbprofNoInline => "ebprof --no-inline",
            Self::EbprofNative => "ebprof --native",
            Self::Bpftrace => "bpftrace",
            Self::PerfFp => "perf -g",
            Self::PerfDwarf => "perf dwarf",
        }
    }

    pub fn command(self) -> Command {
        Command::new(match self {
            Self::Ebprof | Self::EbprofNoInline | Self::EbprofNative => {
                env!("CARGO_BIN_EXE_ebprof")
            }
            Self::Bpftrace => "bpftrace",
            Self::PerfFp | Self::PerfDwarf => "perf",
        })
    }

    /// Records until SIGINT.
    pub fn record(self, job: Job<'_>) -> Command {
        let (hz, pid) = (job.frequency_hz.to_string(), job.pid.to_string());
        let program = job.program.unwrap_or(PROGRAM);
        let program = program.replace("HZ", &hz).replace("PID", &pid);
        let mut command = self.command();
        match self {
            Self::Ebprof if job.program.is_none() => {
                command.args(["record", "-F", &hz, "-p", &pid, "--stats", "stats.json"])
            }
            Self::EbprofNoInline => return with(Self::Ebprof.record(job), "--no-inline"),
            Self::EbprofNative => return with(Self::Ebprof.record(job), "--native"),
            Self::Ebprof => command.args(["-e", &program]),
            Self::Bpftrace => command
                .env("BPFTRACE_CACHE_USER_SYMBOLS", "1")
                .args(["-e", &program]),
            Self::PerfFp | Self::PerfDwarf => command
                .args(["record", "-e", "cpu-clock", "-F", &hz, "-p", &pid])
                // Without these options perf copies binaries to ~/.debug, and takes up to a second
                // to exit.
                .args(["--no-bpf-event", "-B", "-N", "-o", "perf.data"])
                .args([
                    "--call-graph",
                    if matches!(self, Self::PerfFp) {
                        "fp"
                    } else {
                        "dwarf"
                    },
                ]),
        };
        command
    }

    /// The command that prints the stacks, for a tool that does not print them when it records.
    pub fn report(self) -> Option<Command> {
        let mut command = matches!(self, Self::PerfFp | Self::PerfDwarf).then(|| self.command())?;
        // perf's search for inlined functions takes minutes in a large library.
        command.args(["script", "--no-inline", "-i", "perf.data"]);
        Some(command)
    }

    /// The bytes that the kernel sent to the tool, read from the files that the tool wrote.
    /// bpftrace does not report this.
    pub fn bytes_from_kernel(self, directory: &Path) -> Option<u64> {
        match self {
            Self::Ebprof | Self::EbprofNoInline | Self::EbprofNative => {
                let stats = std::fs::read(directory.join("stats.json")).ok()?;
                let stats: serde_json::Value = serde_json::from_slice(&stats).ok()?;
                stats["bytes_from_kernel"].as_u64()
            }
            Self::Bpftrace => None,
            Self::PerfFp | Self::PerfDwarf => {
                Some(directory.join("perf.data").metadata().ok()?.len())
            }
        }
    }

    /// The number of samples in what the tool printed.
    pub fn samples(self, output: &str) -> u64 {
        let count = |line: &str| match self {
            Self::Ebprof | Self::EbprofNoInline | Self::EbprofNative => {
                line.rsplit_once(' ')?.1.parse::<u64>().ok()
            }
            Self::Bpftrace => line.rsplit_once("]: ")?.1.parse().ok(),
            Self::PerfFp | Self::PerfDwarf => line.contains(" cpu-clock").then_some(1),
        };
        output.lines().filter_map(count).sum()
    }

    /// The user frames of each stack in what the tool printed, with its count.
    pub fn user_stacks(self, output: &str) -> Vec<(Vec<&str>, u64)> {
        let stacks = output.split_terminator(match self {
            Self::Ebprof | Self::EbprofNoInline | Self::EbprofNative => "\n",
            Self::Bpftrace => "@[",
            Self::PerfFp | Self::PerfDwarf => "\n\n",
        });
        let frames = |stack| -> Vec<&str> {
            match self {
                Self::Ebprof | Self::EbprofNoInline | Self::EbprofNative => {
                    let frames = str::rsplit_once(stack, ' ')
                        .unwrap_or_default()
                        .0
                        .split(';');
                    frames
                        .skip(1)
                        .filter(|frame| !frame.ends_with("_[k]"))
                        .collect()
                }
                Self::Bpftrace => {
                    let user = str::split(stack, ", \n").nth(1).unwrap_or_default();
                    user.lines()
                        .filter_map(|line| line.strip_prefix("    "))
                        .collect()
                }
                Self::PerfFp | Self::PerfDwarf => {
                    let frames = str::lines(stack).skip(1);
                    frames
                        .filter(|line| !line.trim().starts_with("ffff"))
                        .collect()
                }
            }
        };
        let stacks = stacks.map(|stack| (frames(stack), self.samples(stack)));
        stacks.filter(|(frames, _)| !frames.is_empty()).collect()
    }
}

fn with(mut command: Command, argument: &str) -> Command {
    command.arg(argument);
    command
}
