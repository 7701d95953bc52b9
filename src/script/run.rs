//! Feeds a program's probes with samples and timer ticks, in the order in which they happened.
//!
//! Every sample taken before a tick has been run before that tick's probe, and none while it runs.
//! So nothing falls between a `print` and its `clear`.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::interpreter::Interpreter;
use super::plan::{Feed, plan};
use super::program::{Program, When};
use crate::process;
use crate::sampler::{Delivery, Options, Route, Target};
use crate::session::{Backlog, Batch, Collector, Notice};

/// A timer that falls further behind than this skips ticks, as the kernel's do.
const MAX_LAG: Duration = Duration::from_millis(100);

/// A program whose sampling has begun.
pub struct Attached<'a> {
    program: &'a Program,
    feeds: Vec<Feed>,
    sampling: Option<(Collector, Receiver<Batch>)>,
}

impl<'a> Attached<'a> {
    /// `pid` is that of `-p`, and `cpid` that of a command that has yet to call exec.
    pub fn new(program: &'a Program, pid: Option<u32>, cpid: Option<u32>) -> Result<Self> {
        let feeds = plan(program, cpid.unwrap_or(0));
        let options = Options {
            target: target(&feeds, pid, cpid),
            probes: feeds.iter().map(|feed| feed.sampling.clone()).collect(),
            idle: true,
            may_fall_back: false,
            identify: false,
        };
        let sampling = (!feeds.is_empty()).then(|| Collector::start(&options));
        Ok(Self {
            program,
            sampling: sampling.transpose()?,
            feeds,
        })
    }

    /// Runs `BEGIN`. The program's time starts when that ends.
    pub fn begin(self, interpreter: Interpreter<'a>) -> io::Result<Running<'a>> {
        let mut running = Running {
            attached: self,
            backlog: interpreter.backlog(),
            interpreter,
            timers: Vec::new(),
            counts: Counts::default(),
            has_ended: false,
        };
        running.run_all(When::Begin)?;
        running.has_ended = running.interpreter.exit_status().is_some();
        drop(running.flushed());
        let now = Instant::now();
        for (probe, definition) in running.attached.program.probes.iter().enumerate() {
            if let When::Interval(period) = definition.when
                && let Some(due) = now.checked_add(period)
            {
                running.timers.push(Timer { due, probe, period });
            }
        }
        Ok(running)
    }
}

/// Where every probe names its process, the files of other processes need not be followed.
fn target(feeds: &[Feed], pid: Option<u32>, cpid: Option<u32>) -> Target {
    let named: Option<Vec<u32>> = feeds.iter().map(|feed| feed.sampling.only.tgid).collect();
    let children = pid.is_some();
    match (pid.map(|pid| vec![pid]).or(named), cpid) {
        (Some(pids), Some(pid)) if pids.iter().all(|&named| named == pid) => {
            Target::Command { pid, children }
        }
        (Some(pids), _) if children || pids.iter().all(|&p| process::check_pid(p).is_ok()) => {
            Target::Processes { pids, children }
        }
        _ => Target::Machine,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    due: Instant,
    probe: usize,
    period: Duration,
}

/// Of the samples that passed the kernel's filters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub samples: u64,
    pub collapsed_in_kernel: u64,
    pub lost: u64,
}

pub struct Outcome {
    pub status: u8,
    pub counts: Counts,
    pub notices: Vec<Notice>,
    /// Why sampling ended early, if it did.
    pub failure: Option<anyhow::Error>,
}

pub struct Running<'a> {
    attached: Attached<'a>,
    pub interpreter: Interpreter<'a>,
    backlog: Backlog,
    timers: Vec<Timer>,
    counts: Counts,
    /// Whether `exit` came at a time up to which all samples had been run.
    has_ended: bool,
}

impl Running<'_> {
    /// Whether a probe other than `END` can still run.
    pub fn has_events(&self) -> bool {
        self.attached.sampling.is_some() || !self.timers.is_empty()
    }

    /// Whether sampling has ended by a fault of its own.
    pub fn has_failed(&self) -> bool {
        let sampling = self.attached.sampling.as_ref();
        sampling.is_some_and(|(collector, _)| collector.failure.check().is_err())
    }

    pub fn has_exited(&self) -> bool {
        self.interpreter.exit_status().is_some()
    }

    pub fn time_to_tick(&self) -> Option<Duration> {
        let next = self.timers.iter().min()?;
        Some(next.due.saturating_duration_since(Instant::now()))
    }

    /// Runs the samples that are waiting.
    pub fn take_samples(&mut self) -> io::Result<()> {
        let Some((_, batches)) = &self.attached.sampling else {
            return Ok(());
        };
        // Only these, or a fast producer would keep the caller from its signals.
        let waiting: Vec<_> = batches.try_iter().take(batches.len()).collect();
        self.deliver(waiting, false)
    }

    /// Runs all samples up to now, the counted ones included.
    pub fn catch_up(&mut self) -> io::Result<()> {
        let batches = self.flushed();
        self.deliver(batches, true)
    }

    /// Runs the timer that is due first.
    pub fn tick(&mut self) -> io::Result<()> {
        self.catch_up()?;
        let has_exited = self.has_exited();
        let Some(timer) = self.timers.iter_mut().min().filter(|_| !has_exited) else {
            return Ok(());
        };
        timer.due = (timer.due + timer.period).max(Instant::now() - MAX_LAG);
        self.interpreter.run(timer.probe, None, 1)?;
        self.has_ended = self.has_exited();
        Ok(())
    }

    /// Ends sampling, runs `END`, and prints the maps.
    pub fn finish(mut self) -> io::Result<Outcome> {
        let (mut notices, mut failure) = (Vec::new(), None);
        if let Some((collector, batches)) = self.attached.sampling.take() {
            let (coverage, noted) = collector.stop();
            if !self.has_ended {
                self.deliver(batches, true)?;
            }
            (notices, failure) = (coverage.take_notices(), noted.check().err());
        }
        self.run_all(When::End)?;
        let status = self.interpreter.exit_status().unwrap_or(0);
        notices.append(&mut self.interpreter.finish()?);
        Ok(Outcome {
            status,
            counts: self.counts,
            notices,
            failure,
        })
    }

    fn flushed(&self) -> Vec<Batch> {
        let mut all: Vec<Batch> = Vec::new();
        if let Some((collector, batches)) = &self.attached.sampling {
            collector.flush();
            while !all.last().is_some_and(|batch| batch.is_flush)
                && let Ok(batch) = batches.recv()
            {
                all.push(batch);
            }
        }
        all
    }

    fn run_all(&mut self, when: When) -> io::Result<()> {
        let probes = self.attached.program.probes.iter().enumerate();
        probes
            .filter(|(_, probe)| probe.when == when)
            .try_for_each(|(index, _)| self.interpreter.run(index, None, 1))
    }

    /// Unless `is_due`, samples whose names are on their way are left for later.
    fn deliver(
        &mut self,
        batches: impl IntoIterator<Item = Batch>,
        is_due: bool,
    ) -> io::Result<()> {
        self.backlog.poll();
        for batch in batches {
            self.backlog.push_batch(batch);
            self.run_ready()?;
        }
        if is_due {
            self.backlog.settle();
        }
        self.run_ready()
    }

    fn run_ready(&mut self) -> io::Result<()> {
        while let Some((delivery, ())) = self.backlog.pop() {
            match delivery {
                Delivery::Lost { weight, .. } => {
                    self.counts.samples += weight;
                    self.counts.lost += weight;
                    self.interpreter.lose(weight);
                }
                Delivery::Samples {
                    sample,
                    weight,
                    route,
                } => {
                    let feed = &self.attached.feeds[sample.facts.probe];
                    // A count that arrives after the exit is mostly of samples from before it.
                    if self.has_exited() && feed.sampling.wants.one_by_one {
                        continue;
                    }
                    self.counts.samples += weight;
                    self.counts.collapsed_in_kernel += weight * u64::from(route == Route::Counted);
                    self.interpreter.run(feed.probe, Some(&sample), weight)?;
                }
            }
        }
        Ok(())
    }
}
