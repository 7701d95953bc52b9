//! The agent's main loop: deliveries into windows, and windows into the outbox.
//!
//! A window ends with the batch that answers a flush, so each sample is in exactly one. A reload
//! takes effect at such a boundary, and nothing changes unless all of it can.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, select_biased};

use super::clock::Moment;
use super::config::Config;
use super::listen::Listener;
use super::log::{self, Level, Throttle};
use super::metrics::Metrics;
use super::outbox::Outbox;
use super::routing::{Pins, Router, Verdict};
use super::window::{MAX_SERIES, Windows};
use crate::error::with_help;
use crate::perf::Trigger;
use crate::profile::Meta;
use crate::sampler::{Delivery, Loss, Options, Target};
use crate::session::{Batch, Builder, Collector, View};

/// How often the loop shows that it is alive, and offers waiting samples again.
const TICK: Duration = Duration::from_secs(1);
/// The deliveries that may wait for their container's name.
const MAX_WAITING: usize = 4096;

pub enum Request {
    Reload,
    /// With the time by which to be done.
    Stop(Instant),
}

pub struct Agent {
    /// Absent once sampling has stopped.
    collector: Option<Collector>,
    batches: Receiver<Batch>,
    frequency_hz: u32,
    interval: Duration,
    router: Router,
    /// Whether the kernel may be told to ignore a process: not on the word of an outgoing config.
    may_ignore: bool,
    waiting: Vec<Delivery>,
    windows: Windows,
    opened: Moment,
    /// The open window's samples that may have been a target's, and are in no series.
    unidentified: u64,
    unidentified_log: Throttle,
    outbox: Outbox,
    metrics: Arc<Metrics>,
    listener: Option<(SocketAddr, Listener)>,
}

impl Agent {
    /// A listed process that has exited stops a start but not a reload, so it is only a warning.
    pub fn check(config: &Config) -> Result<()> {
        Trigger::at_frequency(config.frequency_hz)?;
        if let Err(missing) = Pins::default().renewed(&config.targets) {
            warn(format_args!("{}", log::explained(&missing)));
        }
        Ok(())
    }

    /// Returns once sampling has begun.
    pub fn start(config: Config, view: View) -> Result<Self> {
        let probe = view.probe(Trigger::at_frequency(config.frequency_hz)?);
        let pins = Pins::default().renewed(&config.targets)?;
        let metrics = Arc::new(Metrics::default());
        let listener = listen(config.listen, &metrics)?;
        let summary = summary(&config);
        let outbox = Outbox::start(config.destination, metrics.clone())?;
        let (collector, batches) = Collector::start(&Options {
            target: Target::Machine,
            probes: vec![probe],
            idle: false,
            may_fall_back: false,
            identify: true,
        })?;
        let opened = Moment::now();
        metrics.beat();
        metrics.add_loss(reason(Loss::RingFull), 0);
        log::event(Level::Info, format_args!("started: {summary}"));
        Ok(Self {
            collector: Some(collector),
            batches,
            frequency_hz: config.frequency_hz,
            interval: config.interval,
            router: Router::new(config.targets, config.labels, pins, config.host_root),
            may_ignore: true,
            waiting: Vec::new(),
            windows: Windows::new(Builder::new(view)),
            opened,
            unidentified: 0,
            unidentified_log: Throttle::default(),
            outbox,
            metrics,
            listener,
        })
    }

    /// Runs until it is asked to stop. Returns whether every window was delivered. `load` reads
    /// the config anew, and `set_limit` is told the shutdown timeout of each that is adopted.
    pub fn run(
        mut self,
        requests: &Receiver<Request>,
        load: impl Fn() -> Result<Config>,
        set_limit: impl Fn(Duration),
    ) -> Result<bool> {
        let batches = self.batches.clone();
        let mut tick = Instant::now() + TICK;
        loop {
            let due = tick.min(self.opened.instant + self.interval);
            select_biased! {
                recv(requests) -> request => match request? {
                    Request::Reload => self.reload(load(), &set_limit),
                    Request::Stop(deadline) => return Ok(self.stop(deadline)),
                },
                recv(batches) -> batch => match batch {
                    Ok(batch) => self.take(batch.deliveries),
                    Err(_) => {
                        self.stop(Instant::now() + TICK);
                        bail!("the sampler has stopped");
                    }
                },
                default(due.saturating_duration_since(Instant::now())) => {}
            }
            let now = Instant::now();
            if now >= self.opened.instant + self.interval || self.windows.is_full() {
                self.turn();
            }
            if now >= tick {
                tick = now + TICK;
                self.metrics.beat();
                let waiting = std::mem::take(&mut self.waiting);
                self.take(waiting);
                self.router.sweep();
            }
        }
    }

    fn take(&mut self, deliveries: Vec<Delivery>) {
        let now = Instant::now();
        for delivery in deliveries {
            self.place(delivery, now, self.waiting.len() < MAX_WAITING);
        }
    }

    fn place(&mut self, delivery: Delivery, now: Instant, may_wait: bool) {
        match delivery {
            Delivery::Lost { weight, loss } => {
                self.windows.add_lost(self.router.lost(), &delivery, weight);
                self.metrics.add_loss(reason(loss), weight);
            }
            Delivery::Samples {
                ref sample, weight, ..
            } => match self.router.route(sample, now) {
                Verdict::Early(_) if may_wait => self.waiting.push(delivery),
                Verdict::Early(series) | Verdict::To(series) => {
                    self.windows.add(&series, &delivery)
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

    /// Ends the window with every sample taken so far.
    fn turn(&mut self) {
        let ended = self.router.pins.ended();
        let end = Moment::now();
        self.collector.iter().for_each(Collector::flush);
        while let Ok(batch) = self.batches.recv() {
            self.take(batch.deliveries);
            if batch.is_flush {
                break;
            }
        }
        self.close(end);
        for pid in ended {
            self.router.pins.release(pid);
            log::event(
                Level::Info,
                format_args!("the listed process {pid} has exited"),
            );
        }
    }

    fn close(&mut self, end: Moment) {
        let now = Instant::now();
        for delivery in std::mem::take(&mut self.waiting) {
            self.place(delivery, now, false);
        }
        let span = self.opened.advance(end);
        let closed = self.windows.close(Meta {
            frequency_hz: Some(self.frequency_hz),
            start: Some(span.start),
            duration: Some(span.duration),
            ..Meta::default()
        });
        for (labels, profile) in closed.profiles {
            self.outbox.put(&labels, &profile);
        }
        self.metrics.add_window(&closed.stats);
        for notice in closed.advice {
            warn(format_args!("{}; help: {}", notice.what, notice.remedy));
        }
        if closed.stats.lost > 0 {
            warn(format_args!(
                "{} samples were lost, and are stored as [lost] in {}; help: lower the frequency, or narrow the targets",
                closed.stats.lost,
                self.router.lost()
            ));
        }
        let unidentified = std::mem::take(&mut self.unidentified);
        self.metrics.add_loss("unidentified", unidentified);
        if unidentified > 0 {
            self.unidentified_log.event(Level::Warning, format_args!("{unidentified} samples are left out: their processes exited before they could be matched"));
        }
        if closed.overflowed > 0 {
            warn(format_args!(
                "this window has over {MAX_SERIES} series: {} samples have only their target's labels",
                closed.overflowed
            ));
        }
        if let Some(seconds) = span.step_seconds {
            warn(format_args!(
                "the clock has jumped by {seconds:+.1} s; windows follow the new time"
            ));
        }
    }

    fn reload(&mut self, config: Result<Config>, set_limit: impl Fn(Duration)) {
        let outcome = config.and_then(|config| {
            let limit = config.shutdown_timeout;
            self.adopt(config).inspect(|_| set_limit(limit))
        });
        self.metrics.add_reload(outcome.is_ok());
        match outcome {
            Ok(summary) => log::event(Level::Info, format_args!("reloaded: {summary}")),
            Err(failure) => {
                let why = log::explained(&failure);
                log::event(
                    Level::Error,
                    format_args!("reload failed, so the old config stays: {why}"),
                );
            }
        }
    }

    fn adopt(&mut self, config: Config) -> Result<String> {
        if config.frequency_hz != self.frequency_hz {
            return Err(with_help(
                format!(
                    "the frequency cannot change from {} Hz while sampling",
                    self.frequency_hz
                ),
                "restart the agent to change it",
            ));
        }
        let mut pins = self.router.pins.renewed(&config.targets)?;
        let moves = config.listen != self.listener.as_ref().map(|(address, _)| *address);
        let listener = listen(config.listen.filter(|_| moves), &self.metrics)?;
        let summary = summary(&config);

        self.may_ignore = false;
        self.collector.iter().for_each(Collector::reconsider);
        let ended = pins.ended();
        self.turn();
        ended.into_iter().for_each(|pid| pins.release(pid));
        self.may_ignore = true;

        self.outbox.redirect(config.destination)?;
        if moves {
            self.listener = listener;
        }
        self.interval = config.interval;
        self.router = Router::new(config.targets, config.labels, pins, config.host_root);
        Ok(summary)
    }

    fn stop(mut self, deadline: Instant) -> bool {
        let end = Moment::now();
        self.collector.take().into_iter().for_each(Collector::stop);
        while let Ok(batch) = self.batches.recv() {
            self.take(batch.deliveries);
        }
        self.close(end);
        let is_delivered = self
            .outbox
            .finish(deadline.saturating_duration_since(Instant::now()));
        match is_delivered {
            true => log::event(Level::Info, "stopped"),
            false => log::event(
                Level::Error,
                "stopped, with profiles that were not delivered",
            ),
        }
        is_delivered
    }
}

fn listen(
    address: Option<SocketAddr>,
    metrics: &Arc<Metrics>,
) -> Result<Option<(SocketAddr, Listener)>> {
    let start = |address| Ok((address, Listener::start(address, metrics.clone())?));
    address.map(start).transpose()
}

fn reason(loss: Loss) -> &'static str {
    match loss {
        Loss::RingFull => "ring_full",
        Loss::Unexplained => "unexplained",
    }
}

fn warn(message: std::fmt::Arguments) {
    log::event(Level::Warning, message);
}

/// What `config` does, in a few words.
pub fn summary(config: &Config) -> String {
    let destination = &config.destination;
    let server = destination
        .client
        .iter()
        .map(|client| client.endpoint().to_string());
    let directory = destination
        .directory
        .iter()
        .map(|path| path.display().to_string());
    let targets = match config.targets.as_slice() {
        [only] if only.conditions.is_empty() => "every process".to_owned(),
        [_] => "1 target".to_owned(),
        all => format!("{} targets", all.len()),
    };
    format!(
        "{targets} at {} Hz, every {} to {}",
        config.frequency_hz,
        humantime::format_duration(config.interval),
        Vec::from_iter(server.chain(directory)).join(" and ")
    )
}
