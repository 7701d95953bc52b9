//! Opens the perf events that tell of forks, execs, exits and executable mappings.
//!
//! Each record costs the process that causes it an interrupt, and wakes ebprof. So the events watch
//! only the targets where the kernel allows that, and else the whole machine.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::Result;

use super::Target;
use super::attach::attach;
use crate::perf::{self, Buffer, Inheritance, PerfEvent, Stream};
use crate::process::PidSet;

/// Each thread needs an event on each CPU. Beyond this many they take too long to open, and too much
/// of the kernel's memory.
const MAX_THREAD_EVENTS: u64 = 1 << 15;

#[derive(Debug)]
pub enum SideBand {
    Machine,
    /// Holds the cgroup's directory.
    Cgroup(File),
    /// The events that the targets' threads pass on to those that they start.
    Threads {
        _events: Vec<PerfEvent>,
        cpus: BTreeSet<u32>,
    },
}

impl SideBand {
    /// `followed` has the processes of a target that lists any.
    pub fn open(target: &Target, followed: Option<&PidSet>) -> Result<(Self, Vec<Buffer>)> {
        let narrow = match (target, followed) {
            (Target::Cgroup(cgroup), _) => Self::of_cgroup(File::open(&cgroup.directory)?).ok(),
            (_, Some(set)) => Self::of_threads(set, target.follows_children()),
            _ => None,
        };
        narrow.map_or_else(Self::of_machine, Ok)
    }

    pub fn of_machine() -> Result<(Self, Vec<Buffer>)> {
        Self::Machine.on_each_cpu()
    }

    /// Fails unless the cgroup's hierarchy has the `perf_event` controller, as v2 has by default.
    fn of_cgroup(directory: File) -> Result<(Self, Vec<Buffer>)> {
        Self::Cgroup(directory).on_each_cpu()
    }

    fn of_threads(set: &PidSet, children: bool) -> Option<(Self, Vec<Buffer>)> {
        let cpus = perf::online_cpus();
        // Half of the descriptors are left for binaries.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let most = descriptors.map_or(MAX_THREAD_EVENTS, |n| MAX_THREAD_EVENTS.min(n / 2));
        let threads = set.members().flat_map(crate::process::tids).count();
        // Opening an event on a process waits for its exec, as reading its status does.
        let answers =
            |tgid| crate::process::stat(tgid).is_some() || !crate::process::is_alive(tgid);
        if cpus.is_empty() || (threads * cpus.len()) as u64 > most || !set.members().all(answers) {
            return None;
        }
        let inheritance = Inheritance {
            children,
            from_exec: false,
        };
        let mut stream = Stream::side_band_on(&cpus, inheritance).ok()?;
        let attached = attach(|| set.members().collect(), &[], &mut [&mut stream]).ok()?;
        let scope = Self::Threads {
            _events: stream.events,
            cpus,
        };
        attached
            .refused
            .is_empty()
            .then_some((scope, stream.buffers))
    }

    /// The buffer that `cpu` needs now that it is online, if it needs one.
    pub fn add_cpu(&self, cpu: u32) -> Result<Option<Buffer>> {
        match self {
            // A thread's events outlast their CPU's time offline.
            Self::Threads { cpus, .. } if cpus.contains(&cpu) => Ok(None),
            Self::Threads { .. } | Self::Machine => perf::open_side_band(cpu, None),
            Self::Cgroup(directory) => perf::open_side_band(cpu, Some(directory.as_fd())),
        }
    }

    /// Whether every target process should be known by its records alone.
    pub fn is_inherited(&self) -> bool {
        matches!(self, Self::Threads { .. })
    }

    fn on_each_cpu(self) -> Result<(Self, Vec<Buffer>)> {
        let buffers = (0..perf::possible_cpus()?).map(|cpu| self.add_cpu(cpu));
        let buffers = buffers
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;
        Ok((self, buffers))
    }
}
