//! How each profiler is asked for the same thing: named kernel and user stacks of one process.

use std::process::Command;

use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub enum Tool {
    Ebprof,
    Bpftrace,
    Perf,
}

impl Tool {
    /// ebprof comes first.
    pub const ALL: [Self; 3] = [Self::Ebprof, Self::Bpftrace, Self::Perf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ebprof => "ebprof",
            Self::Bpftrace => "bpftrace",
            Self::Perf => "perf",
        }
    }

    pub fn command(self) -> Command {
        Command::new(match self {
            Self::Ebprof => env!("CARGO_BIN_EXE_ebprof"),
            _ => self.name(),
        })
    }

    /// Records until SIGINT.
    pub fn record(self, scenario: &Scenario, pid: u32) -> Command {
        let (hz, pid) = (scenario.frequency_hz.to_string(), pid.to_string());
        let mut command = self.command();
        match self {
            Self::Ebprof => command.args(["record", "-F", &hz, "-p", &pid]),
            Self::Bpftrace => command.arg("-e").arg(format!(
                "profile:hz:{hz} /pid == {pid}/ {{ @[kstack, ustack, comm] = count(); }}"
            )),
            Self::Perf => command
                .args(["record", "-e", "cpu-clock", "-F", &hz, "-p", &pid])
                // Otherwise it copies binaries to ~/.debug, and spends up to a second in leaving.
                .args(["--no-buildid-cache", "--no-bpf-event", "-o", "perf.data"])
                .args(["--call-graph", &scenario.perf_call_graph]),
        };
        command
    }

    /// Prints the stacks, if recording did not.
    pub fn report(self) -> Option<Command> {
        let mut command = matches!(self, Self::Perf).then(|| self.command())?;
        command.args(["script", "-i", "perf.data"]);
        Some(command)
    }

    /// The number of samples in what the tool printed.
    pub fn samples(self, output: &str) -> u64 {
        let count = |line: &str| match self {
            Self::Ebprof => line.rsplit_once(' ')?.1.parse::<u64>().ok(),
            Self::Bpftrace => line.rsplit_once("]: ")?.1.parse().ok(),
            Self::Perf => line.contains(" cpu-clock").then_some(1),
        };
        output.lines().filter_map(count).sum()
    }
}
