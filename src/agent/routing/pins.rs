//! Ties each listed PID to the process that had it when it was first listed.

use anyhow::Result;
use foldhash::HashMap;

use crate::agent::target::Target;
use crate::process;

/// Each process's start time, until it has ended and all its samples have been routed.
#[derive(Debug, Default)]
pub struct Pins(HashMap<u32, Option<u64>>);

impl Pins {
    /// The pins of `targets`. A PID that is already pinned stays with its process.
    pub fn renewed(&self, targets: &[Target]) -> Result<Self> {
        let mut pins = HashMap::default();
        for (pid, is_excluded) in targets.iter().flat_map(Target::pids) {
            let pin = match self.0.get(&pid) {
                Some(&pin) => pin,
                None if is_excluded => start_time(pid),
                None => process::check_pid(pid).map(|()| start_time(pid))?,
            };
            pins.insert(pid, pin);
        }
        Ok(Self(pins))
    }

    /// Whether a sample with this PID is of the listed process, which may just have ended.
    pub fn holds(&self, pid: u32) -> bool {
        let pin = self.0.get(&pid).copied().flatten();
        pin.is_some_and(|pinned| start_time(pid).is_none_or(|now| now == pinned))
    }

    pub fn ended(&self) -> Vec<u32> {
        let ended = self
            .0
            .iter()
            .filter(|&(&pid, &pin)| pin.is_some() && start_time(pid) != pin);
        ended.map(|(&pid, _)| pid).collect()
    }

    pub fn release(&mut self, pid: u32) {
        self.0.entry(pid).and_modify(|pin| *pin = None);
    }

    #[cfg(test)]
    pub fn at(pid: u32, start_time: u64) -> Self {
        Self([(pid, Some(start_time))].into_iter().collect())
    }
}

fn start_time(pid: u32) -> Option<u64> {
    process::stat(pid).map(|stat| stat.starttime)
}
