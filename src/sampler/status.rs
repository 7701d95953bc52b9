//! Reads the state that BPF keeps for each event source in each lane.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::EventSource;
use super::layout::cpu_state;
use super::off_cpu::{LeftOut, Limits};
use crate::process::PidSet;
use crate::sys::shared_memory::SharedMemory;

/// What other threads may ask while the sampler runs.
#[derive(Clone, Debug)]
pub struct BpfStatus {
    pub(super) cpus: Arc<SharedMemory>,
    /// The sources in use, with their parts of `cpus`.
    pub(super) sources: Vec<(EventSource, Range<usize>)>,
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
            .map_or(0, |(first, _)| self.taken_by(*first))
    }

    pub fn taken_by(&self, source: EventSource) -> u64 {
        self.sum(source, cpu_state::TAKEN) + self.sum(source, cpu_state::TURNED_AWAY)
    }

    pub(super) fn lost_by(&self, source: EventSource) -> u64 {
        self.sum(source, cpu_state::LOST) + self.sum(source, cpu_state::TURNED_AWAY)
    }

    fn sum(&self, source: EventSource, field: usize) -> u64 {
        let Some((_, lanes)) = self.sources.iter().find(|(each, _)| *each == source) else {
            return 0;
        };
        let own = self.each_cpu(field).skip(lanes.start).take(lanes.len());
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

    /// The samples that are being handled right now.
    pub(super) fn in_flight(&self) -> InFlight {
        let sequences = self.each_cpu(cpu_state::SEQUENCE).map(|it| it.load(SeqCst));
        InFlight(
            sequences
                .enumerate()
                .filter(|(_, seen)| seen % 2 == 1)
                .collect(),
        )
    }

    pub(super) fn have_landed(&self, samples: &InFlight) -> bool {
        let sequence =
            |lane: usize| &self.cpus.words()[lane * cpu_state::WORDS + cpu_state::SEQUENCE];
        (samples.0.iter()).all(|&(lane, seen)| sequence(lane).load(SeqCst) != seen)
    }

    /// Waits for the samples that are being handled right now.
    pub(super) fn quiesce(&self) {
        let samples = self.in_flight();
        wait_for_bpf(|| self.have_landed(&samples));
    }
}

/// Lanes, each with the sequence number of its sample.
#[derive(Debug, Default)]
pub(super) struct InFlight(Vec<(usize, u64)>);

/// A BPF program is done in microseconds, unless it was preempted. That may have been by us.
pub(super) fn wait_for_bpf(is_done: impl Fn() -> bool) {
    const SPINS: u32 = 2000;
    let mut spins = 0;
    while !is_done() {
        spins += 1;
        match spins < SPINS {
            true => std::hint::spin_loop(),
            false => std::thread::sleep(Duration::from_micros(100)),
        }
    }
}
