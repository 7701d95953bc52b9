//! Events that follow threads and all that they start, as an ordinary user may have them.
//!
//! The kernel maps an inherited event only if it is bound to one CPU. So each thread gets an event
//! on each CPU, and all those of a CPU write to one buffer. That buffer belongs to an idle event on
//! ebprof itself, which does not hang up when a target exits.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Context, Result};

use super::sample::SAMPLE_TYPE;
use super::{Attributes, Buffer, DISABLED, PerfEvent, SW_CPU_CLOCK, SW_DUMMY, WATERMARK};
use crate::error::Help;

// include/uapi/linux/perf_event.h
const INHERIT: u64 = 1 << 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const ENABLE_ON_EXEC: u64 = 1 << 12;
const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
/// Since Linux 5.13.
const INHERIT_THREAD: u64 = 1 << 35;
/// Since Linux 6.0.
const FORMAT_LOST: u64 = 1 << 4;

/// A record's length has 16 bits, and must also hold the kernel's frames.
const MAX_STACK_BYTES: usize = 62 << 10;
const MIN_SAMPLES_PER_BUFFER: usize = 8;
const MIN_BUFFER_BYTES: usize = 32 << 10;
const MAX_SAMPLE_BUFFER_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// By default a user may lock 516 KiB a CPU, which leaves 256 KiB for samples beside this.
const SMALL_SIDE_BAND_BYTES: usize = 128 << 10;

/// How the events pass from thread to thread.
#[derive(Clone, Copy, Debug)]
pub struct Inheritance {
    /// To new processes, and not only to new threads.
    pub children: bool,
    /// Nothing is recorded before the thread's next exec.
    pub from_exec: bool,
}

/// One kind of event, and its buffers.
#[derive(Debug)]
pub struct Stream {
    attributes: Attributes,
    cpus: Vec<u32>,
    pub buffers: Vec<Buffer>,
    pub events: Vec<PerfEvent>,
}

impl Stream {
    /// On every CPU that can come online, in buffers that an ordinary user may have.
    pub fn side_band(inheritance: Inheritance) -> Result<Self> {
        let mut attributes = super::side_band();
        attributes.flags |= EXCLUDE_KERNEL;
        let cpus = all_cpus()?;
        Self::map(attributes, &cpus, inheritance, SMALL_SIDE_BAND_BYTES, |_| 1)
    }

    pub fn side_band_on(cpus: &BTreeSet<u32>, inheritance: Inheritance) -> Result<Self> {
        let bytes = super::SIDE_BAND_BYTES;
        Self::map(super::side_band(), cpus, inheritance, bytes, |_| 1)
    }

    /// Clocks whose samples have the registers and the top of the stack. Their second count is of
    /// the samples that found no room, where the kernel keeps it.
    pub fn clocks(inheritance: Inheritance, period_ns: u64, kernel: bool) -> Result<Self> {
        let mut attributes = super::software(SW_CPU_CLOCK);
        attributes.sample_period = period_ns;
        attributes.sample_type = SAMPLE_TYPE;
        attributes.sample_regs_user = crate::arch::PERF_REGISTER_MASK;
        attributes.flags |= DISABLED | EXCLUDE_CALLCHAIN_USER;
        if !kernel {
            attributes.flags |= EXCLUDE_KERNEL | EXCLUDE_CALLCHAIN_KERNEL;
        }
        let mut trial = super::software(SW_DUMMY);
        trial.flags |= EXCLUDE_KERNEL;
        trial.read_format = FORMAT_LOST;
        let cpus = all_cpus()?;
        if on_ourselves(trial, &cpus).is_ok() {
            attributes.read_format = FORMAT_LOST;
        }
        let share = MAX_TOTAL_BYTES / super::possible_cpus()?.next_power_of_two() as usize;
        let wanted = share.clamp(512 << 10, MAX_SAMPLE_BUFFER_BYTES);
        let mut stream = Self::map(attributes, &cpus, inheritance, wanted, |bytes| bytes / 8)?;
        let room = stream.buffers[0].data_bytes() / MIN_SAMPLES_PER_BUFFER;
        stream.attributes.sample_stack_user_bytes = room.min(MAX_STACK_BYTES) as u32;
        Ok(stream)
    }

    /// Halves the buffers until they fit into the memory that this user may lock.
    fn map(
        mut attributes: Attributes,
        cpus: &BTreeSet<u32>,
        inheritance: Inheritance,
        mut bytes: usize,
        watermark: fn(usize) -> usize,
    ) -> Result<Self> {
        attributes.flags |= INHERIT;
        if !inheritance.children {
            attributes.flags |= INHERIT_THREAD;
        }
        if inheritance.from_exec {
            attributes.flags |= DISABLED | ENABLE_ON_EXEC;
        }
        loop {
            let mut owner = super::software(SW_DUMMY);
            owner.flags |= EXCLUDE_KERNEL | WATERMARK;
            owner.wakeup_watermark_bytes = watermark(bytes) as u32;
            let owners = on_ourselves(owner, cpus)?;
            let cpus = owners.iter().map(PerfEvent::cpu).collect();
            let buffers = owners.into_iter().map(|event| Buffer::map(event, bytes));
            let buffers = buffers.collect::<io::Result<_>>();
            if buffers.is_ok() || bytes <= MIN_BUFFER_BYTES {
                return Ok(Self {
                    attributes,
                    cpus,
                    buffers: buffers.context("cannot map a perf buffer").help(
                        "end this user's other profilers, or raise `ulimit -l` or \
                         kernel.perf_event_mlock_kb",
                    )?,
                    events: Vec::new(),
                });
            }
            bytes /= 2;
        }
    }

    pub fn attach(&mut self, tid: u32) -> io::Result<()> {
        for (&cpu, buffer) in self.cpus.iter().zip(&self.buffers) {
            let event = PerfEvent::open(self.attributes, Some(tid), cpu)?;
            event.write_to(buffer)?;
            self.events.push(event);
        }
        Ok(())
    }

    /// How much of the stack a sample holds.
    pub fn stack_bytes(&self) -> u32 {
        self.attributes.sample_stack_user_bytes
    }
}

/// Whether this user's clocks may tick in the kernel too. Fails if there may be none.
pub fn may_sample_kernel() -> Result<bool> {
    let mut attributes = super::software(SW_CPU_CLOCK);
    attributes.flags |= DISABLED;
    let cpus = all_cpus()?;
    if on_ourselves(attributes, &cpus).is_ok() {
        return Ok(true);
    }
    attributes.flags |= EXCLUDE_KERNEL;
    on_ourselves(attributes, &cpus).map(|_| false)
}

fn all_cpus() -> Result<BTreeSet<u32>> {
    Ok((0..super::possible_cpus()?).collect())
}

fn on_ourselves(attributes: Attributes, cpus: &BTreeSet<u32>) -> Result<Vec<PerfEvent>> {
    let open = |&cpu| super::if_online(PerfEvent::open(attributes, Some(std::process::id()), cpu));
    let events = cpus.iter().map(open).filter_map(Result::transpose);
    let events: Vec<_> = events.collect::<io::Result<_>>()?;
    anyhow::ensure!(!events.is_empty(), "no CPU accepts it");
    Ok(events)
}
