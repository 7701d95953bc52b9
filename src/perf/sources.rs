//! Owns the perf events that trigger the BPF program, with one source for each probe and CPU.
//!
//! A thread gives the clocks among them new periods, at the times that their [`Dither`] plans.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::dither::Dither;
use super::{PerfEvent, Trigger, check_frequency, now_ns, online_cpus, possible_cpus};
use crate::sys::perf_event;

/// The limit on a timer's head start. It covers the longest period of a timer at 16 Hz.
const MAX_HEAD_START_NS: u64 = 250_000_000;

/// The BPF program of each probe that has perf events, by the probe's position.
pub type Programs = BTreeMap<usize, OwnedFd>;

/// Describes the event that triggers one probe.
#[derive(Clone, Debug)]
pub struct Request {
    pub trigger: Trigger,
    /// Whether a clock keeps a fixed period. This is for probes that need evenly spaced ticks more
    /// than unbiased statistics.
    pub is_regular: bool,
}

#[derive(Debug)]
struct Source {
    probe: usize,
    cpu: u32,
    /// A dithered clock has two events.
    events: Vec<PerfEvent>,
    links: Vec<OwnedFd>,
    dither: Option<Dither>,
    /// When the present periods began.
    start_ns: u64,
    change_ns: u64,
}

impl Source {
    /// Opens the events of one probe on `cpu`, or returns `None` if that CPU is offline.
    fn open(probe: usize, request: &Request, cpu: u32, cpus: usize) -> Result<Option<Self>> {
        let period_ns = request.trigger.period_ns().filter(|_| !request.is_regular);
        let dither = period_ns.map(|ns| Dither::new(ns, cpus, fastrand::Rng::new()));
        let periods = match &dither {
            Some(dither) => dither.periods_ns().map(Some).to_vec(),
            None => vec![None],
        };
        let mut events = Vec::new();
        for period in periods {
            let mut opened = request.trigger.open_on(cpu, period)?;
            if opened.is_empty() {
                return Ok(None);
            }
            events.append(&mut opened);
        }
        Ok(Some(Self {
            probe,
            cpu,
            events,
            links: Vec::new(),
            dither,
            start_ns: 0,
            change_ns: u64::MAX,
        }))
    }

    fn enable(&self) -> Result<()> {
        let enabled = self.events.iter().try_for_each(PerfEvent::enable);
        enabled.context("cannot enable a perf event")
    }

    fn disable(&self) {
        for event in &self.events {
            // This fails only for a descriptor that is no perf event.
            let _ = event.disable();
        }
    }

    fn start(&mut self, programs: &Programs) -> Result<()> {
        for event in &self.events {
            let link = perf_event::attach(event, programs[&self.probe].as_fd(), self.probe as u64);
            self.links
                .push(link.context("cannot attach the BPF program to its perf event")?);
        }
        self.enable()?;
        self.start_ns = now_ns();
        self.plan();
        Ok(())
    }

    fn plan(&mut self) {
        if let Some(dither) = &mut self.dither {
            let planned_ns = dither.plan(now_ns() - self.start_ns);
            self.change_ns = self.start_ns.saturating_add(planned_ns);
        }
    }

    fn change_periods(&mut self) {
        if let Some(dither) = &mut self.dither
            && dither.change(now_ns() - self.start_ns)
        {
            for (event, period_ns) in self.events.iter().zip(dither.periods_ns()) {
                // This fails only for a period of 0, or one of 2^63 and more.
                let _ = event.set_period(period_ns);
            }
            self.start_ns = now_ns();
        }
        self.plan();
    }
}

/// Sources that are open but have no program attached yet. Meanwhile their clocks get a random head
/// start.
#[derive(Debug)]
pub struct Idle {
    requests: Vec<Request>,
    head_start: JoinHandle<Vec<Source>>,
    /// Dropping this sender ends the head start early.
    keep_waiting: Sender<()>,
}

impl Idle {
    /// Opens the events. A request's index becomes the BPF cookie that identifies its probe.
    pub fn open(requests: Vec<Request>) -> Result<Self> {
        let mut rates = requests.iter().filter_map(|r| r.trigger.frequency_hz());
        rates.try_for_each(check_frequency)?;
        let mut sources = open_all(&requests, 0..possible_cpus()?)?;
        let (keep_waiting, cut_short) = crossbeam_channel::bounded(0);
        let head_start = spawn(move || {
            give_head_start(&mut sources, &cut_short);
            sources
        })?;
        Ok(Self {
            requests,
            head_start,
            keep_waiting,
        })
    }

    /// Attaches the programs and starts sampling. It waits for the whole head start only if the target
    /// `starts_with_sampling`, because a target that is already running is not in phase with the
    /// clock's start.
    pub fn start(self, programs: Programs, starts_with_sampling: bool) -> Result<Sources> {
        let _keep_waiting = starts_with_sampling.then_some(self.keep_waiting);
        let joined = self.head_start.join();
        let mut sources = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        for source in &mut sources {
            source.start(&programs)?;
        }
        let sources = Arc::new(Mutex::new(sources));
        let (wake, woken) = crossbeam_channel::bounded(1);
        let theirs = sources.clone();
        Ok(Sources {
            requests: self.requests,
            sources,
            programs,
            wake,
            thread: spawn(move || dither_clocks(&theirs, &woken))?,
        })
    }
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name("ebprof-clock".into());
    thread.spawn(work).context("cannot start a thread")
}

#[derive(Debug)]
pub struct Sources {
    requests: Vec<Request>,
    sources: Arc<Mutex<Vec<Source>>>,
    programs: Programs,
    /// Tells the thread of new sources. Dropping it ends the thread.
    wake: Sender<()>,
    thread: JoinHandle<()>,
}

impl Sources {
    /// Starts sampling a CPU that has come online. Its earlier events are dropped, because the
    /// kernel has detached them permanently.
    pub fn add_cpu(&self, cpu: u32) -> Result<()> {
        self.sources.lock().retain(|source| source.cpu != cpu);
        for mut source in open_all(&self.requests, [cpu])? {
            source.start(&self.programs)?;
            self.sources.lock().push(source);
        }
        // If the channel is full, a wake-up is already pending.
        let _ = self.wake.try_send(());
        Ok(())
    }

    /// Panics if the thread has died.
    pub fn check(&self) {
        assert!(
            !self.thread.is_finished(),
            "the thread that varies the clock has ended"
        );
    }

    pub fn disable(&self) {
        self.sources.lock().iter().for_each(Source::disable);
    }
}

/// Gives each timer a random phase, by running it for a random part of its period and then pausing
/// it. A timer that started with the recording would never sample the recording's first moments.
fn give_head_start(sources: &mut [Source], cut_short: &Receiver<()>) {
    let mut timers = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let periods_ns = source.dither.iter().flat_map(Dither::periods_ns);
        for (timer, period_ns) in periods_ns.enumerate() {
            let (age_ns, started_ns) =
                (fastrand::u64(..period_ns.min(MAX_HEAD_START_NS)), now_ns());
            // A failure recurs when sampling starts, and is reported then.
            let _ = source.events[timer].enable();
            timers.push((started_ns + age_ns, started_ns, index, timer));
        }
    }
    timers.sort_unstable();
    let mut ages_ns = vec![[0; 2]; sources.len()];
    for (end_ns, started_ns, index, timer) in timers {
        let _ = cut_short.recv_timeout(Duration::from_nanos(end_ns.saturating_sub(now_ns())));
        let _ = sources[index].events[timer].disable();
        ages_ns[index][timer] = now_ns() - started_ns;
    }
    for (source, ages_ns) in sources.iter_mut().zip(ages_ns) {
        source
            .dither
            .iter_mut()
            .for_each(|dither| dither.set_ages(ages_ns));
    }
}

fn open_all(requests: &[Request], cpus: impl IntoIterator<Item = u32>) -> Result<Vec<Source>> {
    let (mut sources, online) = (Vec::new(), online_cpus().len());
    for cpu in cpus {
        for (probe, request) in requests.iter().enumerate() {
            sources.extend(Source::open(probe, request, cpu, online)?);
        }
    }
    Ok(sources)
}

fn dither_clocks(sources: &Mutex<Vec<Source>>, woken: &Receiver<()>) {
    loop {
        let mut next_ns = u64::MAX;
        for source in sources.lock().iter_mut() {
            if source.change_ns <= now_ns() {
                source.change_periods();
            }
            next_ns = next_ns.min(source.change_ns);
        }
        let wait = Duration::from_nanos(next_ns.saturating_sub(now_ns()));
        if woken.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}
