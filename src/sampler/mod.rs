//! Takes samples with BPF or else with perf events, and hands each on exactly once.

mod attach;
mod bpf;
mod choice;
mod counters;
mod fallback;
mod gauge;
mod handover;
mod layout;
mod program;
mod ring;
mod sample;
mod support;
mod table;

use crate::process::Cgroup;
pub use choice::{Progress, Sampler};
pub use fallback::Status as FallbackStatus;
use gauge::Gauge;
pub use sample::{Delivery, Loss, Route, Sample};
pub use support::checks;

/// Whose samples are kept. PIDs are those of the profiler's own namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Machine,
    /// With the cgroups below it.
    Cgroup(Cgroup),
    Processes {
        pids: Vec<u32>,
        children: bool,
    },
    /// A child that has not yet called exec, and is sampled from when it does.
    Command {
        pid: u32,
        children: bool,
    },
}

impl Target {
    fn lists_processes(&self) -> bool {
        matches!(self, Self::Processes { .. } | Self::Command { .. })
    }

    fn follows_children(&self) -> bool {
        matches!(
            self,
            Self::Processes { children: true, .. } | Self::Command { children: true, .. }
        )
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub frequency_hz: u32,
    pub kernel_stacks: bool,
    pub user_stacks: bool,
    pub thread_names: bool,
    pub idle: bool,
}
