//! One recording: start, stop, and drain into a profile.
//!
//! One thread keeps up with the kernel, and another names what it collects. So a slow lookup in
//! a large binary delays no sample, and the output is ready soon after the stop.

mod backlog;
mod builder;
mod collector;
mod config;
mod coverage;
mod cpu_time;
mod frames;
mod pacing;
mod shortfall;
mod tally;

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::perf::Trigger;
use crate::profile::{Meta, SampleType};
pub use crate::sampler::Target;
use crate::sampler::{Options, Progress};
pub use backlog::Backlog;
pub use builder::Builder;
pub use collector::{Batch, Collector};
pub use config::{Config, Notice, Recording, Side, Stats, View};
use cpu_time::CpuTime;
pub use frames::{Frames, Naming, Unnamed, root_first};
pub use tally::{Flaw, Tally};

/// How often samples that wait for their names are tried again.
const POLL_EVERY: Duration = Duration::from_millis(20);

/// A recording in progress. Its threads inherit the caller's signal mask.
#[derive(Debug)]
pub struct Recorder {
    collector: Collector,
    builder: JoinHandle<Builder>,
    target: Target,
    /// `None` if time off the CPU is recorded.
    cpu_time: Option<CpuTime>,
    frequency_hz: u32,
    sample_type: SampleType,
    started: (SystemTime, Instant),
}

impl Recorder {
    /// Returns once sampling has begun.
    pub fn start(config: Config) -> Result<Self> {
        let Config {
            target,
            frequency_hz,
            off_cpu,
            view,
        } = config;
        let (sample_type, trigger) = match off_cpu {
            Some(min) => (SampleType::OFF_CPU, Trigger::Block { min }),
            None => (SampleType::CPU, Trigger::at_frequency(frequency_hz)?),
        };
        let (collector, batches) = Collector::start(&Options {
            target: target.clone(),
            probes: vec![view.probe(trigger)],
            may_fall_back: true,
            identify: false,
            idle: view.idle,
        })?;
        let started = (SystemTime::now(), Instant::now());
        let built_type = sample_type.clone();
        let progress = collector.progress.clone();
        let cpu_time = (off_cpu.is_none()).then(|| CpuTime::start(target.clone(), progress));
        let failure = collector.failure.clone();
        let build = move || {
            let mut builder = Builder::new(view).of_type(built_type);
            failure.catch(|| name_all(&batches, &mut builder));
            builder
        };
        let builder = thread::Builder::new()
            .name("ebprof-name".into())
            .spawn(build);
        Ok(Self {
            collector,
            builder: builder.context("cannot start a thread")?,
            target,
            cpu_time,
            frequency_hz,
            sample_type,
            started,
        })
    }

    /// The samples taken so far.
    pub fn samples(&self) -> u64 {
        self.collector.progress.taken()
    }

    /// Whether every target has exited, followed descendants included, or the cgroup has been
    /// removed. Never for the whole machine.
    pub fn targets_gone(&self) -> bool {
        match &self.target {
            Target::Cgroup(cgroup) => cgroup.is_removed(),
            _ => self.collector.progress.targets_gone(),
        }
    }

    /// A test of whether a followed process still runs, which also works after [`Self::finish`].
    pub fn has_survivors(&self) -> impl Fn() -> bool + use<> {
        let progress = self.collector.progress.clone();
        move || !progress.targets_gone()
    }

    /// To be called now and then. Returns whether the recording has ended by a fault of its own.
    pub fn poll(&mut self) -> bool {
        self.cpu_time.iter_mut().for_each(CpuTime::poll);
        self.collector.failure.check().is_err()
    }

    pub fn finish(mut self) -> Result<Recording> {
        let duration = self.started.1.elapsed();
        let progress = self.collector.progress.clone();
        self.cpu_time.iter_mut().for_each(CpuTime::update);
        let (coverage, failure) = self.collector.stop();
        let mut builder = self
            .builder
            .join()
            .map_err(|_| anyhow!("naming the samples failed"))?;
        if let Progress::Perf(_) = progress {
            builder.note_fallback();
        }
        let advice = builder.take_advice();
        let mut recording = builder.finish(Meta {
            start: Some(self.started.0),
            duration: Some(duration),
            ..Meta::recorded(self.sample_type.clone(), self.frequency_hz)
        });
        recording.stats.bytes_from_kernel = progress.received_bytes();
        shortfall::report_waits(progress.left_out(), &mut recording);
        recording.notices.splice(..0, coverage.take_notices());
        recording.failure = failure.check().err();
        recording.notices.extend(advice);
        if let Progress::Perf(status) = progress {
            shortfall::report(&status, self.frequency_hz, &mut recording);
        }
        if let Some(cpu_time) = &self.cpu_time {
            cpu_time.report(self.frequency_hz, &mut recording);
        }
        if matches!(&self.target, Target::Cgroup(cgroup) if cgroup.has_unseen_processes()) {
            recording.notices.push(Notice {
                what: "the cgroup has processes outside ebprof's PID namespace, which are left out"
                    .into(),
                remedy: "run ebprof in the host's PID namespace, as `docker run --pid=host` does"
                    .into(),
            });
        }
        Ok(recording)
    }
}

fn name_all(batches: &Receiver<Batch>, builder: &mut Builder) {
    let mut backlog = builder.backlog();
    let mut is_open = true;
    while is_open {
        let next = match backlog.is_waiting() {
            true => batches.recv_timeout(POLL_EVERY),
            false => batches.recv().map_err(RecvTimeoutError::from),
        };
        backlog.poll();
        match next {
            Ok(batch) => backlog.push_batch(batch),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                backlog.settle();
                is_open = false;
            }
        }
        while let Some((delivery, ())) = backlog.pop() {
            builder.add(&delivery);
        }
    }
}
