//! Samples without BPF: perf copies out each sample's registers and stack, and we unwind them.
//!
//! The clocks also count the time for which they took no sample, so that it can be reported.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::attach::{ChosenClock, attach};
use super::sample::TaskName;
use super::thinning::Thinning;
use super::{Delivery, Interval, Loss, Options, Route, Sample, Target, Wants, layout, support};
use crate::error::with_help;
use crate::perf::{self, Inheritance, PerfEvent, StackSample, Stream, Tick};
use crate::process::{self, Incarnation, Task, Tracker};
use crate::runtime::{Attachments, RuntimeStack, SampleTime};
use crate::unwind::{Cursor, Cut, Registers, StackCopy, Unwinder};

/// What other threads may ask of the fallback.
#[derive(Debug, Default)]
pub struct Status {
    /// Why BPF is not used, and what would help.
    pub cause: String,
    pub remedy: String,
    pub sees_kernel: bool,
    pub stack_bytes: u32,
    /// Descendants of the targets that may not be watched.
    pub refused: usize,
    pub taken: AtomicU64,
    pub targets_gone: AtomicBool,
    /// The targets' CPU time for which no sample was taken, in periods. Set at the stop.
    pub unseen: AtomicU64,
}

#[derive(Debug)]
pub struct Fallback {
    wants: Wants,
    /// Empty if all threads are wanted.
    tids: Vec<u32>,
    thinning: Thinning,
    pub status: Arc<Status>,
    clocks: Stream,
    _side_band: Vec<PerfEvent>,
    tracker: Tracker,
    unwinder: Unwinder,
    attachments: Attachments,
    max_kernel_frames: usize,
    /// Read, but newer than samples that other CPUs may still hold.
    waiting: Vec<StackSample>,
    /// For each thread and CPU.
    chosen: HashMap<(u32, usize), ChosenClock>,
    /// The ticks of all clocks, whether or not they became samples.
    ticks: u64,
    /// Those of them that the buffers have reported as lost.
    lost: u64,
    /// When losses were last looked for.
    lost_until_ns: u64,
}

impl Fallback {
    /// `no_bpf` is why BPF cannot be used.
    pub fn start(options: &Options, no_bpf: &anyhow::Error) -> Result<Self> {
        let probe = options.probes.first().context("there is no probe")?;
        let period_ns = probe.trigger.period_ns().context("the probe is no clock")?;
        let (pids, children, from_exec) = match &options.target {
            Target::Processes { pids, children, .. } => (pids.as_slice(), *children, false),
            Target::Command { pid, children, .. } => (std::slice::from_ref(pid), *children, true),
            Target::Machine | Target::Cgroup(_) => return Err(support::needs_bpf(no_bpf)),
        };
        let sees_kernel = support::fallback(no_bpf)?;
        let remedy = crate::error::remedy(no_bpf).unwrap_or_default().to_owned();
        if !sees_kernel && probe.wants.user_frames == 0 {
            let cause = format!("cannot record kernel frames: {no_bpf}");
            return Err(with_help(cause, format!("leave out -K, or {remedy}")));
        }
        process::check_root()?;
        let inheritance = Inheritance {
            children,
            from_exec,
        };
        let thinning = Thinning::new(period_ns, fastrand::Rng::new());
        let mut side_band = Stream::side_band(inheritance)?;
        let mut clocks = Stream::clocks(inheritance, thinning.tick_ns(), sees_kernel)?;
        let list = || match children && !from_exec {
            true => [pids, &process::descendants(pids)].concat(),
            false => pids.to_vec(),
        };
        let attached = attach(list, pids, &mut [&mut side_band, &mut clocks])?;
        let mut tracker = Tracker::with_names(side_band.buffers, options.identify)?;
        if !from_exec {
            attached.tgids.iter().for_each(|&id| tracker.preload(id));
            for &tid in &attached.tids {
                tracker.name(tid);
            }
            let enabled = clocks.events.iter().try_for_each(PerfEvent::enable);
            enabled.context("cannot start the clock")?;
        }
        let status = Status {
            cause: no_bpf.to_string().lines().take(1).collect(),
            remedy,
            sees_kernel,
            stack_bytes: clocks.stack_bytes(),
            refused: attached.refused.len(),
            ..Status::default()
        };
        let max_stack = perf::kernel_setting("perf_event_max_stack");
        Ok(Self {
            wants: probe.wants.clone(),
            tids: options.target.tids().into(),
            thinning,
            status: Arc::new(status),
            clocks,
            _side_band: side_band.events,
            tracker,
            unwinder: Unwinder::new(crate::runtime::unwind_rules),
            attachments: Attachments::new(probe.wants.lines),
            max_kernel_frames: max_stack.unwrap_or(layout::MAX_KERNEL_FRAMES.into()) as usize,
            waiting: Vec::new(),
            chosen: HashMap::default(),
            ticks: 0,
            lost: 0,
            lost_until_ns: perf::now_ns(),
        })
    }

    pub fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        self.clocks.buffers.iter().map(AsFd::as_fd).collect()
    }

    pub fn drain(&mut self) -> Vec<Delivery> {
        let gone = self.clocks.events.iter().all(PerfEvent::has_hung_up);
        self.status.targets_gone.store(gone, Relaxed);
        let now_ns = perf::now_ns();
        let lost = self.read_buffers();
        // The tracker only moves forward.
        self.waiting.sort_by_key(|raw| raw.time_ns);
        let due = self.waiting.partition_point(|raw| raw.time_ns <= now_ns);
        let due: Vec<_> = self.waiting.drain(..due).collect();
        self.status.taken.fetch_add(due.len() as u64, Relaxed);
        let deliver = |raw: StackSample| Delivery::Samples {
            interval: Interval::at(raw.time_ns),
            sample: Arc::new(self.unwind(raw)),
            weight: 1,
            route: Route::Copied,
        };
        let mut out: Vec<_> = due.into_iter().map(deliver).collect();
        out.extend(self.lose(lost));
        self.tracker.advance(now_ns);
        // No sample is counted ahead of time here, so none can be outdated.
        self.tracker.take_outdated();
        self.tracker.take_unreported();
        out
    }

    pub fn harvest(&mut self) -> Vec<Delivery> {
        let out = self.drain();
        self.tracker.sweep();
        self.unwinder.release_pages();
        self.attachments.forget_ended();
        let tids: HashSet<u32> = self.chosen.keys().map(|&(tid, _)| tid).collect();
        let exists = |tid: &u32| process::proc_dir(*tid).exists();
        let living: HashSet<u32> = tids.into_iter().filter(exists).collect();
        self.chosen.retain(|(tid, _), _| living.contains(tid));
        out
    }

    pub fn stop(&mut self) -> Vec<Delivery> {
        let (mut ran_ns, mut all_lost) = (0, 0);
        for clock in &self.clocks.events {
            // These fail only for a descriptor that is no perf event.
            let _ = clock.disable();
            let [clock_ns, lost] = clock.counts().unwrap_or_default();
            ran_ns += clock_ns;
            all_lost += lost;
        }
        let mut out = self.drain();
        // A buffer tells of a loss only with its next sample, which may never come.
        out.extend(self.lose(all_lost.saturating_sub(self.lost)));
        let due = ran_ns / self.thinning.tick_ns();
        let unseen = self.thinning.samples(due.saturating_sub(self.ticks));
        self.status.unseen.store(unseen, Relaxed);
        out
    }

    /// Returns how many samples the kernel had no room for.
    fn read_buffers(&mut self) -> u64 {
        let mut lost = 0;
        for (cpu, buffer) in self.clocks.buffers.iter_mut().enumerate() {
            buffer.drain(|words| match Tick::decode(words) {
                Some(Tick::Lost(count)) => lost += count,
                Some(Tick::Sample(raw)) => {
                    self.ticks += 1;
                    let chosen = self.chosen.entry((raw.tid, cpu)).or_default();
                    let is_wanted = self.tids.is_empty() || self.tids.contains(&raw.tid);
                    if chosen.accepts(raw.event_id) && is_wanted && self.thinning.keeps() {
                        self.waiting.push(*raw);
                    }
                }
                None => {}
            });
        }
        lost
    }

    fn lose(&mut self, ticks: u64) -> Option<Delivery> {
        let before = self.thinning.samples(self.lost);
        self.ticks += ticks;
        self.lost += ticks;
        let weight = self.thinning.samples(self.lost) - before;
        self.status.taken.fetch_add(weight, Relaxed);
        let (loss, interval) = (Loss::RingFull, Interval::advance(&mut self.lost_until_ns));
        (weight > 0).then_some(Delivery::Lost {
            weight,
            loss,
            probe: 0,
            interval,
        })
    }

    fn unwind(&mut self, raw: StackSample) -> Sample {
        let task = Task {
            tgid: raw.tgid,
            tid: raw.tid,
            stamp: None,
        };
        let mut sample = Sample {
            tgid: raw.tgid,
            identity: self
                .tracker
                .identity(task, Incarnation::default(), raw.time_ns),
            space: self.tracker.address_space(task, raw.time_ns),
            process_name: TaskName(self.tracker.name(raw.tgid)),
            in_kernel: raw.in_kernel,
            ..Sample::default()
        };
        if self.wants.thread_name {
            sample.thread_name = TaskName(self.tracker.name(raw.tid));
        }
        if raw.in_kernel && self.wants.kernel_frames > 0 {
            sample.kernel_cut = !(1..self.max_kernel_frames).contains(&raw.kernel.len());
            sample.kernel = raw.kernel;
        }
        // Inside exec or exit, the registers point into memory that is gone.
        let registers = raw.registers.as_ref().map(Registers::from_perf);
        let registers = registers.filter(|_| !(raw.in_kernel && raw.stack.is_empty()));
        sample.has_user_stack = registers.is_some();
        let Some(registers) = registers.filter(|_| self.wants.user_frames > 0) else {
            return sample;
        };
        let mut frames = Vec::new();
        sample.cut = if raw.is_32_bit {
            frames.push(registers.ip());
            Some(Cut::Bits32)
        } else {
            let mut stack = StackCopy::default();
            stack.push(registers.sp(), &raw.stack);
            let cursor = Cursor {
                registers,
                interrupted: true,
                code: None,
            };
            let locate = |address| sample.space.mappings.code_at(address);
            let ids = [raw.tgid, raw.tid];
            let live = self.attachments.live_walker(ids, &sample.space);
            (self.unwinder).replace_live_walker(live.as_ref().map(|(_, walker)| walker.clone()));
            let cut = (self.unwinder).walk(cursor, &stack, locate, &mut frames, |_| {});
            if let Some((attachment, walker)) = live {
                let time = SampleTime {
                    time_ns: raw.time_ns,
                    walker_state: None,
                };
                let own_frames = attachment.take_late_frames(&walker, &mut self.unwinder, time);
                sample.runtimes.push(RuntimeStack {
                    frames: (self.attachments).name(ids, &attachment, &own_frames, |_| None),
                    stage: attachment.stage,
                    process: attachment.process,
                    cut: None,
                });
            }
            cut
        };
        sample.user = frames.into();
        sample
    }
}
