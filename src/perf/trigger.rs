//! The events that can make BPF take a sample.

use std::time::Duration;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_HARDWARE,
};

use super::{PerfEvent, check_frequency, if_online, software};
use crate::error::with_help;

const CPU_CLOCK: u64 = PERF_COUNT_SW_CPU_CLOCK as u64;
const TASK_CLOCK: u64 = PERF_COUNT_SW_TASK_CLOCK as u64;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Fires after every `period` software events of the kind `config`, which is a
    /// `PERF_COUNT_SW_*`.
    Software { config: u64, period: u64 },
    /// Fires after every `period` hardware events of the kind `config`, which is a
    /// `PERF_COUNT_HW_*`.
    Hardware { config: u64, period: u64 },
    /// Fires each time that a thread blocks for at least `min`. The weights of its samples are
    /// microseconds.
    Block { min: Duration },
}

impl Trigger {
    pub fn clock(period_ns: u64) -> Self {
        Self::Software {
            config: CPU_CLOCK,
            period: period_ns,
        }
    }

    /// Returns a clock of `hz`, or fails if the kernel would not sustain that rate.
    pub fn at_frequency(hz: u32) -> Result<Self> {
        check_frequency(hz).map(|()| Self::clock(super::period_ns(hz)))
    }

    /// Returns the period, or `None` unless this trigger is a clock.
    pub fn period_ns(self) -> Option<u64> {
        match self {
            Self::Software {
                config: CPU_CLOCK | TASK_CLOCK,
                period,
            } => Some(period),
            _ => None,
        }
    }

    /// Returns the rate, or `None` unless this trigger is a clock.
    pub fn frequency_hz(self) -> Option<u32> {
        Some((SECOND_NS / self.period_ns()?.max(1)).max(1) as u32)
    }

    /// Opens a disabled event on each online CPU. [`Self::Block`] has none, because it uses
    /// tracepoints.
    pub fn open(self) -> Result<Vec<PerfEvent>> {
        self.frequency_hz().map(check_frequency).transpose()?;
        let events = (0..super::possible_cpus()?).map(|cpu| self.open_on(cpu, None));
        events.filter_map(Result::transpose).collect()
    }

    /// Opens a disabled event on `cpu`, with `other_period` if that is given. Returns `None` if the
    /// CPU is offline, and for [`Self::Block`].
    pub(super) fn open_on(self, cpu: u32, other_period: Option<u64>) -> Result<Option<PerfEvent>> {
        let (Self::Software { config, period } | Self::Hardware { config, period }) = self else {
            return Ok(None);
        };
        let mut attributes = software(config);
        attributes.sample_period = other_period.unwrap_or(period);
        attributes.set_disabled(1);
        if let Self::Software { .. } = self {
            return if_online(PerfEvent::open(attributes, None, cpu))
                .context("cannot open a perf event for all processes");
        }
        attributes.type_ = PERF_TYPE_HARDWARE;
        if_online(PerfEvent::open(attributes, None, cpu)).map_err(|error| {
            with_help(
                format!("this machine has no such hardware counter: {error}"),
                "most virtual machines have none; sample by time instead, as with `profile:hz:99`",
            )
        })
    }
}
