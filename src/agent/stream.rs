//! One kind of time on its way from the kernel into windows.
//!
//! Each kind has a BPF object of its own, so that neither's programs can disturb the other's.

use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::routing::{Router, Series, Verdict};
use super::window::Windows;
use crate::profile::SampleType;
use crate::sampler::{Delivery, Loss, Options, Probe, Target};
use crate::session::{Backlog, Batch, Builder, Collector};

/// The deliveries that may wait for their container's name.
const MAX_WAITING: usize = 4096;

pub struct Stream {
    pub sample_type: SampleType,
    pub started: Instant,
    /// Absent once sampling has stopped.
    pub collector: Option<Collector>,
    pub batches: Receiver<Batch>,
    /// Whether the kernel may be told to ignore a process: not on the word of an outgoing config.
    pub may_ignore: bool,
    /// Each with the time of its batch.
    waiting: Vec<(Delivery, u64)>,
    /// Only a target's samples get here, so no other JVM is attached to.
    backlog: Backlog<Rc<[Series]>>,
    pub windows: Windows,
    /// The open window's weight that may have been a target's, and is in no series.
    pub unidentified: u64,
    /// What was lost since this was last emptied.
    pub losses: Vec<(Loss, u64)>,
    untimed_waits: u64,
}

impl Stream {
    /// Returns once sampling has begun. `names` lends its symbols.
    pub fn start(sample_type: SampleType, probe: Probe, names: &Builder) -> Result<Self> {
        let (collector, batches) = Collector::start(&Options {
            target: Target::Machine,
            probes: vec![probe],
            idle: false,
            may_fall_back: false,
            identify: true,
        })?;
        Ok(Self {
            sample_type: sample_type.clone(),
            started: Instant::now(),
            collector: Some(collector),
            batches,
            may_ignore: true,
            waiting: Vec::new(),
            backlog: names.backlog(),
            windows: Windows::new(names.sibling().of_type(sample_type)),
            unidentified: 0,
            losses: Vec::new(),
            untimed_waits: 0,
        })
    }

    pub fn take(&mut self, batch: Batch, router: &mut Router) {
        let now = Instant::now();
        for delivery in batch.deliveries {
            let may_wait = self.waiting.len() < MAX_WAITING;
            self.place((delivery, batch.time_ns), router, now, may_wait);
        }
        self.add_ready();
    }

    /// Takes batches up to the one that answers a flush, or else up to the last.
    pub fn catch_up(&mut self, router: &mut Router) {
        while let Ok(batch) = self.batches.recv() {
            let is_flush = batch.is_flush;
            self.take(batch, router);
            if is_flush {
                break;
            }
        }
    }

    /// Offers the waiting deliveries again.
    pub fn retry(&mut self, router: &mut Router, may_wait: bool) {
        let now = Instant::now();
        for delivery in std::mem::take(&mut self.waiting) {
            self.place(delivery, router, now, may_wait);
        }
        if !may_wait {
            self.backlog.settle();
        }
        self.add_ready();
    }

    fn add_ready(&mut self) {
        self.backlog.poll();
        while let Some((delivery, series)) = self.backlog.pop() {
            self.windows.add(&series, &delivery);
        }
    }

    /// The waits that could not be timed since the last call.
    pub fn take_untimed_waits(&mut self) -> u64 {
        let progress = self.collector.as_ref().map(|c| c.progress.left_out());
        let all = progress.map_or(self.untimed_waits, |left_out| left_out.untimed_waits);
        all - std::mem::replace(&mut self.untimed_waits, all)
    }

    fn place(
        &mut self,
        (delivery, time_ns): (Delivery, u64),
        router: &mut Router,
        now: Instant,
        may_wait: bool,
    ) {
        match delivery {
            Delivery::Lost { weight, loss } => {
                self.windows.add_lost(router.lost(), &delivery, weight);
                self.losses.push((loss, weight));
            }
            Delivery::Samples {
                ref sample, weight, ..
            } => match router.route(sample, now) {
                Verdict::Early(_) if may_wait => self.waiting.push((delivery, time_ns)),
                Verdict::Early(series) | Verdict::To(series) => {
                    self.backlog.push(delivery, series, time_ns)
                }
                Verdict::Ignore => {
                    if let Some(collector) = self.collector.as_ref().filter(|_| self.may_ignore) {
                        collector.ignore(sample);
                    }
                }
                Verdict::Unidentified => self.unidentified += weight,
            },
        }
    }
}
