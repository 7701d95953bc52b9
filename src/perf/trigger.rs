//! The events that can make BPF take a sample.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_COUNT_SW_PAGE_FAULTS_MIN,
    PERF_COUNT_SW_TASK_CLOCK, PERF_TYPE_HARDWARE,
};

use super::{PerfEvent, check_frequency, if_online, software};
use crate::error::with_help;
use crate::trace::TracePoint;

const CPU_CLOCK: u64 = PERF_COUNT_SW_CPU_CLOCK as u64;
const TASK_CLOCK: u64 = PERF_COUNT_SW_TASK_CLOCK as u64;
const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Fires after every `period` software events of the kind `config`, which is a
    /// `PERF_COUNT_SW_*`.
    Software {
        config: u64,
        period: u64,
    },
    /// Fires after every `period` hardware events of the kind `config`, which is a
    /// `PERF_COUNT_HW_*`.
    Hardware {
        config: u64,
        period: u64,
    },
    /// Fires each time that a thread blocks for at least `min`. The weights of its samples are
    /// microseconds.
    Block {
        min: Duration,
    },
    /// Like [`Self::Block`] without a minimum, but also fires for each wait for a CPU.
    Wait,
    /// A clock whose samples weigh the microseconds that their thread has run since its last one.
    /// It needs [`Self::Wait`] beside it.
    Running {
        period_ns: u64,
    },
    /// Fires at each page fault that makes anonymous memory resident. The weights are bytes.
    Fault,
    Trace(Arc<TracePoint>),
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
    pub fn period_ns(&self) -> Option<u64> {
        match *self {
            Self::Running { period_ns } => Some(period_ns),
            Self::Software {
                config: CPU_CLOCK | TASK_CLOCK,
                period,
            } => Some(period),
            _ => None,
        }
    }

    /// Returns the rate, or `None` unless this trigger is a clock.
    pub fn frequency_hz(&self) -> Option<u32> {
        Some((SECOND_NS / self.period_ns()?.max(1)).max(1) as u32)
    }

    pub fn trace_point(&self) -> Option<&TracePoint> {
        match self {
            Self::Trace(point) => Some(point),
            _ => None,
        }
    }

    /// Opens its disabled events on each online CPU.
    pub fn open(&self) -> Result<Vec<PerfEvent>> {
        self.frequency_hz().map(check_frequency).transpose()?;
        let mut events = Vec::new();
        for cpu in 0..super::possible_cpus()? {
            events.append(&mut self.open_on(cpu, None)?);
        }
        Ok(events)
    }

    /// Opens its disabled events on `cpu`, with `other_period` if that is given. There are none if
    /// the CPU is offline, or if the trigger has no events for each CPU.
    pub(super) fn open_on(&self, cpu: u32, other_period: Option<u64>) -> Result<Vec<PerfEvent>> {
        let (configs, period) = match *self {
            Self::Software { config, period } | Self::Hardware { config, period } => {
                (vec![config], period)
            }
            Self::Running { period_ns } => (vec![CPU_CLOCK], period_ns),
            // These two are counted when a fault has ended.
            Self::Fault => (
                vec![
                    PERF_COUNT_SW_PAGE_FAULTS_MIN.into(),
                    PERF_COUNT_SW_PAGE_FAULTS_MAJ.into(),
                ],
                1,
            ),
            Self::Block { .. } | Self::Wait | Self::Trace(_) => return Ok(Vec::new()),
        };
        let open = |config| {
            self.open_event(config, other_period.unwrap_or(period), cpu)
                .transpose()
        };
        configs.into_iter().filter_map(open).collect()
    }

    fn open_event(&self, config: u64, period: u64, cpu: u32) -> Result<Option<PerfEvent>> {
        let mut attributes = software(config);
        attributes.sample_period = period;
        attributes.set_disabled(1);
        if !matches!(self, Self::Hardware { .. }) {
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
