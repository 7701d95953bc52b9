//! Reads the state that BPF keeps for each CPU.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::layout::cpu_state;
use super::off_cpu::{LeftOut, Limits};
use crate::process::PidSet;
use crate::sys::shared_memory::SharedMemory;

/// What other threads may ask while the sampler runs.
#[derive(Clone, Debug)]
pub struct Gauge {
    pub(super) cpus: Arc<SharedMemory>,
    pub(super) followed: Option<PidSet>,
    pub(super) waits: Option<Limits>,
    /// Set at the stop.
    pub(super) received_bytes: Arc<AtomicU64>,
}

impl Gauge {
    pub fn taken(&self) -> u64 {
        self.each_cpu(cpu_state::TAKEN)
            .map(|n| n.load(Relaxed))
            .sum()
    }

    pub(super) fn lost(&self) -> u64 {
        self.each_cpu(cpu_state::LOST)
            .map(|n| n.load(Relaxed))
            .sum()
    }

    pub fn left_out(&self) -> LeftOut {
        let sum = |field| self.each_cpu(field).map(|n| n.load(Relaxed)).sum::<u64>();
        let mut left_out = self
            .waits
            .as_ref()
            .map(Limits::left_out)
            .unwrap_or_default();
        left_out.short_us += sum(cpu_state::SHORT_US);
        left_out.untimed_waits += sum(cpu_state::UNTIMED_WAITS);
        left_out
    }

    /// The listed processes, some of which may have exited.
    pub fn followed(&self) -> Vec<u32> {
        self.followed.iter().flat_map(PidSet::members).collect()
    }

    pub fn targets_gone(&self) -> bool {
        self.followed.as_ref().is_some_and(|set| !set.any_alive())
    }

    fn each_cpu(&self, field: usize) -> impl Iterator<Item = &AtomicU64> {
        self.cpus
            .words()
            .iter()
            .skip(field)
            .step_by(cpu_state::WORDS)
    }

    /// Waits for the samples that are being handled right now.
    pub(super) fn quiesce(&self) {
        for sequence in self.each_cpu(cpu_state::SEQUENCE) {
            let seen = sequence.load(SeqCst);
            while seen % 2 == 1 && sequence.load(SeqCst) == seen {
                std::hint::spin_loop();
            }
        }
    }
}
