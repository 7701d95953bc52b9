//! One kind of time on its way from the kernel into windows.
//!
//! Each kind has a BPF object of its own, so that neither's programs can disturb the other's.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::losses::Amount;
use super::metrics::Metrics;
use super::routing::{Outcome, Router, Routing, Samples, Series, Verdict, Waiting};
use super::window::Windows;
use crate::profile::SampleType;
use crate::sampler::{Delivery, Loss, Options, Probe, Target};
use crate::session::{Backlog, Batch, Builder, Collector};

pub struct Stream {
    pub sample_type: SampleType,
    pub started: Instant,
    /// Absent once sampling has stopped.
    pub collector: Option<Collector>,
    pub batches: Receiver<Batch>,
    /// Whether the kernel may be told to ignore a process: not on the word of an outgoing config.
    pub may_ignore: bool,
    waiting: Waiting,
    /// Only a target's samples get here, so no other JVM is attached to.
    backlog: Backlog<Routing>,
    pub windows: Windows,
    metrics: Arc<Metrics>,
    untimed_waits: u64,
}

impl Stream {
    /// Returns once sampling has begun. `names` lends its symbols.
    pub fn start(
        sample_type: SampleType,
        probe: Probe,
        names: &Builder,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        let (collector, batches) = Collector::start(&Options {
            target: Target::Machine,
            probes: vec![probe],
            idle: false,
            may_fall_back: false,
            identify: true,
        })?;
        for reason in [reason(Loss::RingFull), "unidentified", "unnamed"] {
            metrics.losses.count(reason, Amount::default());
        }
        Ok(Self {
            sample_type: sample_type.clone(),
            started: Instant::now(),
            collector: Some(collector),
            batches,
            may_ignore: true,
            waiting: Waiting::default(),
            backlog: names.backlog(),
            windows: Windows::new(names.sibling().of_type(sample_type)),
            metrics,
            untimed_waits: 0,
        })
    }

    pub fn take(&mut self, batch: Batch, router: &mut Router) {
        let now = Instant::now();
        for delivery in batch.deliveries {
            self.place(delivery, batch.time_ns, router, now);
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

    /// Offers the deliveries that wait for a name again.
    pub fn retry(&mut self, router: &mut Router) {
        let outcomes = self.waiting.retry(router, Instant::now(), true);
        self.apply(outcomes);
        self.add_ready();
    }

    /// Puts all that can go into the open window there. If `may_wait`, samples that lack their
    /// container's name are kept for a later one.
    pub fn settle(&mut self, router: &mut Router, may_wait: bool) {
        router.look_again(self.waiting.processes(), Instant::now());
        let outcomes = self.waiting.retry(router, Instant::now(), may_wait);
        self.apply(outcomes);
        self.backlog.settle();
        self.add_ready();
    }

    /// Whether samples of this process wait for a name.
    pub fn holds(&self, tgid: u32) -> bool {
        self.waiting.processes().any(|sample| sample.tgid == tgid)
    }

    fn add_ready(&mut self) {
        self.backlog.poll();
        while let Some((delivery, routing)) = self.backlog.pop() {
            self.windows.add(&routing, &delivery);
        }
    }

    /// The waits that could not be timed since the last call.
    pub fn take_untimed_waits(&mut self) -> u64 {
        let progress = self.collector.as_ref().map(|c| c.progress.left_out());
        let all = progress.map_or(self.untimed_waits, |left_out| left_out.untimed_waits);
        all - std::mem::replace(&mut self.untimed_waits, all)
    }

    fn place(&mut self, delivery: Delivery, time_ns: u64, router: &mut Router, now: Instant) {
        let samples = match delivery {
            Delivery::Lost { weight, loss, .. } => {
                self.windows.add_lost(router.lost(), &delivery, weight);
                return self.metrics.losses.count(reason(loss), self.amount(weight));
            }
            Delivery::Samples {
                sample,
                weight,
                route,
            } => Samples {
                sample,
                weight,
                route,
                time_ns,
            },
        };
        match router.route(&samples.sample, now) {
            Verdict::To(series) if !self.waiting.holds(&samples.sample) => {
                self.send(samples, series)
            }
            Verdict::To(_) | Verdict::Nameless(_) => {
                let outcomes = self.waiting.push(samples, router, now);
                self.apply(outcomes);
            }
            Verdict::Ignore => {
                if let Some(collector) = self.collector.as_ref().filter(|_| self.may_ignore) {
                    collector.ignore(&samples.sample);
                }
            }
            Verdict::Unidentified(series) => {
                let why = "their processes exited or stalled before they could be matched";
                (self.metrics.losses).add("unidentified", self.amount(samples.weight), why);
                self.send(samples, series);
            }
        }
    }

    fn send(&mut self, samples: Samples, series: Rc<[Series]>) {
        let (time_ns, is_repeat) = (samples.time_ns, false);
        if !series.is_empty() {
            let routing = Routing { series, is_repeat };
            self.backlog.push(samples.into_delivery(), routing, time_ns);
        }
    }

    fn apply(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            match outcome {
                Outcome::Routed(samples, routing) => {
                    let time_ns = samples.time_ns;
                    self.backlog.push(samples.into_delivery(), routing, time_ns);
                }
                Outcome::Dropped {
                    weight,
                    explanation,
                } => {
                    (self.metrics.losses).add("unnamed", self.amount(weight), explanation);
                }
            }
        }
    }

    fn amount(&self, weight: u64) -> Amount {
        Amount::of(&self.sample_type, weight)
    }
}

fn reason(loss: Loss) -> &'static str {
    match loss {
        Loss::RingFull => "ring_full",
        Loss::Unexplained => "unexplained",
    }
}
