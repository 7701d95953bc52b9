//! The agent's end of the pipeline: it routes each count, and adds it to the windows of its probe.
//!
//! A count is admitted only once a target is known to want it. So no other process has its stacks
//! named, its files read or its runtime attached to.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::losses::Amount;
use super::metrics::Metrics;
use super::routing::{Outcome, Router, Routing, Series, Verdict, Waiting};
use super::window::{WindowedStack, Windows};
use crate::profile::SampleType;
use crate::sampler::{Ignored, Loss};
use crate::session::{Consumer, Count, Lost, StackBuilder, View};

/// The windows of one kind of time that the agent records.
pub struct ProbeWindows {
    pub sample_type: SampleType,
    pub windows: Windows,
}

pub struct Dispatcher {
    pub router: Router,
    /// There is one for each of the sampler's probes, in the same order.
    pub probes: Vec<ProbeWindows>,
    pub ignored: Ignored,
    /// Whether BPF may be told to ignore a process. It is false while a config is being replaced.
    pub may_ignore: bool,
    view: View,
    stacks: StackBuilder,
    waiting: Waiting,
    metrics: Arc<Metrics>,
}

impl Dispatcher {
    pub fn new(
        router: Router,
        sample_types: Vec<SampleType>,
        ignored: Ignored,
        view: View,
        metrics: Arc<Metrics>,
    ) -> Self {
        for reason in [reason(Loss::RingFull), "unidentified", "unnamed"] {
            metrics.losses.count(reason, Amount::default());
        }
        let open = |sample_type| ProbeWindows {
            sample_type,
            windows: Windows::default(),
        };
        Self {
            router,
            probes: sample_types.into_iter().map(open).collect(),
            ignored,
            may_ignore: true,
            stacks: view.stack_builder(),
            view,
            waiting: Waiting::default(),
            metrics,
        }
    }

    /// Returns the waiting counts that can be routed now. Unless `may_wait`, none waits any longer.
    pub fn retry(&mut self, may_wait: bool) -> Vec<(Count, Routing)> {
        let outcomes = (self.waiting).retry(&mut self.router, Instant::now(), may_wait);
        let mut admitted = Vec::new();
        self.apply(outcomes, &mut admitted);
        admitted
    }

    /// Looks for the names of the containers whose counts wait, and waits briefly for the result.
    pub fn look_again(&mut self) {
        (self.router).look_again(self.waiting.processes(), Instant::now());
    }

    /// Whether counts of this process wait for their container's name.
    pub fn holds(&self, tgid: u32) -> bool {
        self.waiting.processes().any(|sample| sample.tgid == tgid)
    }

    fn apply(&self, outcomes: Vec<Outcome>, admitted: &mut Vec<(Count, Routing)>) {
        for outcome in outcomes {
            match outcome {
                Outcome::Routed(count, routing) => admitted.push((count, routing)),
                Outcome::Dropped {
                    probe,
                    weight,
                    explanation,
                } => (self.metrics.losses).add("unnamed", self.amount(probe, weight), explanation),
            }
        }
    }

    fn amount(&self, probe: usize, weight: u64) -> Amount {
        Amount::of(&self.probes[probe].sample_type, weight)
    }
}

impl Consumer for Dispatcher {
    type Tag = Routing;
    /// `None` if the view drops the stack.
    type Definition = Option<WindowedStack>;
    type Error = Infallible;

    fn stack_builder(&mut self) -> &mut StackBuilder {
        &mut self.stacks
    }

    fn admit(&mut self, count: Count, admitted: &mut Vec<(Count, Routing)>) {
        let now = Instant::now();
        let mut send = |count, series: Rc<[Series]>| {
            let is_repeat = false;
            admitted.extend((!series.is_empty()).then_some((count, Routing { series, is_repeat })));
        };
        match self.router.route(&count.sample, now) {
            Verdict::To(series) if !self.waiting.holds(&count.sample) => send(count, series),
            Verdict::To(_) | Verdict::Nameless(_) => {
                let outcomes = self.waiting.push(count, &mut self.router, now);
                self.apply(outcomes, admitted);
            }
            Verdict::Ignore if self.may_ignore => {
                self.ignored.insert(&count.sample);
            }
            Verdict::Ignore => {}
            Verdict::Unidentified(series) => {
                let why = "their processes exited or stalled before they could be matched";
                let amount = self.amount(count.probe, count.weight);
                self.metrics.losses.add("unidentified", amount, why);
                send(count, series);
            }
        }
    }

    fn define(&mut self, count: &Count) -> Self::Definition {
        let sample_type = &self.probes[count.probe].sample_type;
        let shown = self.view.show(&count.sample, sample_type, &mut self.stacks);
        shown.map(WindowedStack::new)
    }

    fn count(
        &mut self,
        stack: &mut Self::Definition,
        count: &Count,
        routing: Routing,
    ) -> Result<(), Infallible> {
        if let Some(stack) = stack {
            (self.probes[count.probe].windows).add(&routing, stack, count);
        }
        Ok(())
    }

    fn lose(&mut self, lost: Lost) {
        (self.probes[lost.probe].windows).add_lost(self.router.lost(), lost);
        let amount = self.amount(lost.probe, lost.weight);
        self.metrics.losses.count(reason(lost.loss), amount);
    }
}

fn reason(loss: Loss) -> &'static str {
    match loss {
        Loss::RingFull => "ring_full",
        Loss::Unexplained => "unexplained",
    }
}
