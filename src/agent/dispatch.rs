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
use crate::perf::Trigger;
use crate::profile::SampleType;
use crate::sampler::{Ignored, Loss, Probe};
use crate::session::{Consumer, Count, Event, Lost, StackBuilder, View};

/// A stack as each of its probe's kinds of profile shows it, with that kind's position.
pub type Definition = Vec<(usize, WindowedStack)>;

/// The windows of one kind of profile.
pub struct Kind {
    pub sample_type: SampleType,
    pub windows: Windows,
}

/// The kinds of profile, and for each of the sampler's probes the positions of those that it feeds.
#[derive(Default)]
pub struct Plan {
    kinds: Vec<Kind>,
    feeds: Vec<Vec<usize>>,
}

impl Plan {
    /// The sampler times waits only once, so those of wall-clock time also serve time off the CPU.
    pub fn new(
        events: impl Iterator<Item = Event>,
        view: &View,
        frequency_hz: u32,
    ) -> anyhow::Result<(Vec<Probe>, Self)> {
        let (mut probes, mut plan) = (Vec::<Probe>::new(), Self::default());
        for (kind, event) in events.enumerate() {
            for probe in event.probes(view, frequency_hz)? {
                match probes.iter().position(|it| it.trigger == Trigger::Wait) {
                    Some(waits) if matches!(event, Event::OffCpu(_)) => {
                        plan.feeds[waits].push(kind)
                    }
                    _ => {
                        probes.push(probe);
                        plan.feeds.push(vec![kind]);
                    }
                }
            }
            plan.kinds.push(Kind {
                sample_type: event.sample_type(),
                windows: Windows::default(),
            });
        }
        Ok((probes, plan))
    }
}

pub struct Dispatcher {
    pub router: Router,
    pub kinds: Vec<Kind>,
    feeds: Vec<Vec<usize>>,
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
        Plan { kinds, feeds }: Plan,
        ignored: Ignored,
        view: View,
        metrics: Arc<Metrics>,
    ) -> Self {
        for reason in [reason(Loss::RingFull), "unidentified", "unnamed"] {
            metrics.losses.count(reason, Amount::default());
        }
        Self {
            router,
            kinds,
            feeds,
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
        Amount::of(&self.kinds[self.feeds[probe][0]].sample_type, weight)
    }
}

impl Consumer for Dispatcher {
    type Tag = Routing;
    type Definition = Definition;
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
        let show = |&kind: &usize| {
            let shown = (self.view).show(
                &count.sample,
                &self.kinds[kind].sample_type,
                &mut self.stacks,
            );
            Some((kind, WindowedStack::new(shown?)))
        };
        self.feeds[count.probe].iter().filter_map(show).collect()
    }

    fn count(
        &mut self,
        stacks: &mut Self::Definition,
        count: &Count,
        routing: Routing,
    ) -> Result<(), Infallible> {
        for (kind, stack) in stacks {
            self.kinds[*kind].windows.add(&routing, stack, count);
        }
        Ok(())
    }

    fn lose(&mut self, lost: Lost) {
        for &kind in &self.feeds[lost.probe] {
            self.kinds[kind].windows.add_lost(self.router.lost(), lost);
        }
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
