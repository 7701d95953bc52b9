//! Keeps the perf events that run the BPF program: one source for each probe and CPU.
//!
//! A thread gives the clocks among them new periods, at the times that their [`Dither`] plans.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::dither::Dither;
use super::{PerfEvent, Trigger, check_frequency, now_ns, online_cpus, possible_cpus};

/// About two periods at the default rate.
const MAX_HEAD_START_NS: u64 = 20_000_000;

/// What one probe is run by.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub trigger: Trigger,
    /// Whether a clock keeps one period, because each tick matters more than their statistics.
    pub is_regular: bool,
}

#[derive(Debug)]
struct Source {
    probe: usize,
    cpu: u32,
    /// Two for a dithered clock, else one.
    events: Vec<PerfEvent>,
    links: Vec<OwnedFd>,
    dither: Option<Dither>,
    /// When the present periods began, not counting the time for which the events were disabled.
    start_ns: u64,
    change_ns: u64,
}

impl Source {
    /// Gives `None` if the CPU is offline.
    fn open(probe: usize, request: Request, cpu: u32, cpus: usize) -> Result<Option<Self>> {
        let period_ns = request.trigger.period_ns().filter(|_| !request.is_regular);
        let dither = period_ns.map(|ns| Dither::new(ns, cpus, fastrand::Rng::new()));
        let periods = match &dither {
            Some(dither) => dither.periods_ns().map(Some).to_vec(),
            None => vec![None],
        };
        let open = |period| request.trigger.open_on(cpu, period);
        let events: Option<_> = periods.into_iter().map(open).collect::<Result<_>>()?;
        let Some(events) = events else {
            return Ok(None);
        };
        let source = Self {
            probe,
            cpu,
            events,
            links: Vec::new(),
            dither,
            start_ns: now_ns(),
            change_ns: u64::MAX,
        };
        // See `Idle::start`.
        if source.dither.is_some() {
            source.enable()?;
        }
        Ok(Some(source))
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

    fn start(&mut self, program: &OwnedFd) -> Result<()> {
        // The kernel sets the program before its cookie, so no tick may come in between. A timer
        // that is disabled keeps the rest of its period.
        self.disable();
        let elapsed_ns = now_ns() - self.start_ns;
        for event in &self.events {
            let link = event.attach(program.as_fd(), self.probe as u64);
            self.links
                .push(link.context("cannot attach the BPF program to its perf event")?);
        }
        self.enable()?;
        self.start_ns = now_ns() - elapsed_ns;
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

/// Opened, and not yet running the program.
#[derive(Debug)]
pub struct Idle {
    requests: Vec<Request>,
    sources: Vec<Source>,
    opened: Instant,
}

impl Idle {
    /// A request's position is the cookie by which BPF knows its probe.
    pub fn open(requests: Vec<Request>) -> Result<Self> {
        let mut rates = requests.iter().filter_map(|r| r.trigger.frequency_hz());
        rates.try_for_each(check_frequency)?;
        let sources = open_all(&requests, 0..possible_cpus()?)?;
        Ok(Self {
            requests,
            sources,
            opened: Instant::now(),
        })
    }

    pub fn start(mut self, program: OwnedFd) -> Result<Sources> {
        // A clock that started with the recording would never see the recording's first moments.
        // So the timers have been running, and go on until a random point of their periods.
        let dithers = self.sources.iter().flat_map(|source| &source.dither);
        let longest_ns = dithers.flat_map(Dither::periods_ns).max().unwrap_or(0);
        let age = Duration::from_nanos(fastrand::u64(..=longest_ns.min(MAX_HEAD_START_NS)));
        thread::sleep(age.saturating_sub(self.opened.elapsed()));
        for source in &mut self.sources {
            source.start(&program)?;
        }
        let sources = Arc::new(Mutex::new(self.sources));
        let (wake, woken) = crossbeam_channel::bounded(1);
        let theirs = sources.clone();
        thread::Builder::new()
            .name("ebprof-clock".into())
            .spawn(move || dither_clocks(&theirs, &woken))
            .context("cannot start a thread")?;
        Ok(Sources {
            requests: self.requests,
            sources,
            program,
            wake,
        })
    }
}

#[derive(Debug)]
pub struct Sources {
    requests: Vec<Request>,
    sources: Arc<Mutex<Vec<Source>>>,
    program: OwnedFd,
    /// Tells the thread of new sources. Dropping it ends the thread.
    wake: Sender<()>,
}

impl Sources {
    /// Samples a CPU that has come online, whose earlier events the kernel has detached for good.
    pub fn add_cpu(&self, cpu: u32) -> Result<()> {
        self.sources.lock().retain(|source| source.cpu != cpu);
        for mut source in open_all(&self.requests, [cpu])? {
            source.start(&self.program)?;
            self.sources.lock().push(source);
        }
        // A full channel will wake it too.
        let _ = self.wake.try_send(());
        Ok(())
    }

    pub fn disable(&self) {
        self.sources.lock().iter().for_each(Source::disable);
    }
}

fn open_all(requests: &[Request], cpus: impl IntoIterator<Item = u32>) -> Result<Vec<Source>> {
    let (mut sources, online) = (Vec::new(), online_cpus().len());
    for cpu in cpus {
        for (probe, &request) in requests.iter().enumerate() {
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
