//! Reads the state that BPF keeps for each event source on each CPU.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::EventSource;
use super::layout::cpu_state;
use super::off_cpu::{LeftOut, Limits};
use crate::process::PidSet;
use crate::sys::shared_memory::SharedMemory;

/// What other threads may ask while the sampler runs.
#[derive(Clone, Debug)]
pub struct BpfStatus {
    pub(super) cpus: Arc<SharedMemory>,
    /// The sources in use, in the order of their parts of `cpus`.
    pub(super) sources: Vec<EventSource>,
    pub(super) followed: Option<PidSet>,
    pub(super) waits: Option<Limits>,
    /// Set at the stop.
    pub(super) received_bytes: Arc<AtomicU64>,
}

impl BpfStatus {
    /// What the clock has taken, or without one, the microseconds of the waits that have ended.
    pub fn taken(&self) -> u64 {
        self.sources
            .first()
            .map_or(0, |&first| self.taken_by(first))
    }

    pub fn taken_by(&self, source: EventSource) -> u64 {
        self.sum(source, cpu_state::TAKEN)
    }

    pub(super) fn lost_by(&self, source: EventSource) -> u64 {
        self.sum(source, cpu_state::LOST)
    }

    fn sum(&self, source: EventSource, field: usize) -> u64 {
        let Some(slot) = self.sources.iter().position(|&each| each == source) else {
            return 0;
        };
        let cpus = self.cpus.words().len() / cpu_state::WORDS / self.sources.len();
        let own = self.each_cpu(field).skip(slot * cpus).take(cpus);
        own.map(|n| n.load(Relaxed)).sum()
    }

    pub fn left_out(&self) -> LeftOut {
        let sum = |field| self.sum(EventSource::Switch, field);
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
