//! Chooses which of a sample's values is its weight, and in what unit.
//!
//! Counts of samples are preferred, since statistics need them, but only where they stand for the
//! same time as the file gives.

use anyhow::ensure;

use super::wire::damaged;
use crate::error::with_help;
use crate::profile::{SampleType, Unit};

const SECOND_NS: u64 = 1_000_000_000;

/// A `ValueType` with its strings looked up.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub name: &'a str,
    pub unit: &'a str,
}

impl Column<'_> {
    pub fn unit_ns(self) -> Option<u64> {
        match self.unit {
            "nanoseconds" | "nanosecond" | "ns" => Some(1),
            "microseconds" | "microsecond" | "us" => Some(1_000),
            "milliseconds" | "millisecond" | "ms" => Some(1_000_000),
            "seconds" | "second" | "s" => Some(SECOND_NS),
            _ => None,
        }
    }

    /// Converters from perf.data write `cpu-clock_sample`.
    fn counts_samples(self) -> bool {
        let is_named = self.name.ends_with("samples") || self.name.ends_with("sample");
        is_named && matches!(self.unit, "count" | "samples" | "")
    }
}

/// Is shown every sample, and then gives their [`Scale`].
pub struct Survey {
    sample_type: SampleType,
    columns: usize,
    chosen: usize,
    /// What 1 in the chosen column is, if that is known.
    value_ns: Option<u64>,
    count: Option<usize>,
    period_ns: Option<u64>,
    /// Whether every time so far is whole periods, as many as the sample's count.
    whole_periods: bool,
    total: u64,
}

pub struct Scale {
    pub sample_type: SampleType,
    pub frequency_hz: Option<u32>,
    column: usize,
    times: u64,
    per: u64,
}

impl Survey {
    pub fn new(columns: &[Column], default: &str, period_ns: Option<u64>) -> anyhow::Result<Self> {
        ensure!(!columns.is_empty(), damaged("it has no sample type"));
        let count = columns.iter().position(|column| column.counts_samples());
        let named = columns
            .iter()
            .position(|c| !default.is_empty() && c.name == default);
        let last_time = columns.iter().rposition(|c| c.unit_ns().is_some());
        let chosen = named.or(last_time).or(count).unwrap_or(columns.len() - 1);
        let column = columns[chosen];
        if column.unit_ns().is_none() && !column.counts_samples() {
            return Err(with_help(
                format!(
                    "it measures {:.60}/{:.60}, which is neither time nor samples",
                    column.name, column.unit
                ),
                "give a CPU or wall-clock profile; `go tool pprof` shows the other kinds",
            ));
        }
        let (sample_type, period_ns) = match column.name {
            // ebprof's own are whole microseconds, and have no period to say so.
            "offcpu" | "off_cpu" | "off-cpu" => (
                SampleType::OFF_CPU,
                period_ns.or(column.unit_ns().map(|_| 1_000)),
            ),
            _ => (SampleType::CPU, period_ns),
        };
        Ok(Self {
            sample_type,
            columns: columns.len(),
            chosen,
            value_ns: column.unit_ns().or(period_ns),
            count,
            period_ns,
            whole_periods: true,
            total: 0,
        })
    }

    pub fn see(&mut self, values: &[i64]) -> anyhow::Result<()> {
        if values.len() != self.columns {
            return Err(damaged("a sample lacks one value for each sample type"));
        }
        let Ok(value) = u64::try_from(values[self.chosen]) else {
            return Err(with_help(
                "it has a negative value, as the difference of two profiles does",
                "give the profiles themselves; `ebprof diff` compares them",
            ));
        };
        let time = value.checked_mul(self.value_ns.unwrap_or(1));
        let Some((time, total)) = time.and_then(|t| Some((t, self.total.checked_add(t)?))) else {
            return Err(damaged("its values add up to more than 64 bits hold"));
        };
        self.total = total;
        self.whole_periods &= self.period_ns.is_some_and(|period| {
            let agrees = |count: usize| u64::try_from(values[count]) == Ok(time / period);
            time % period == 0 && self.count.is_none_or(agrees)
        });
        Ok(())
    }

    pub fn finish(self) -> Scale {
        let scale = |unit, frequency_hz, times, per| Scale {
            sample_type: SampleType::new(self.sample_type.name(), unit),
            frequency_hz,
            column: self.chosen,
            times,
            per,
        };
        let Some(value_ns) = self.value_ns else {
            return scale(Unit::Samples, None, 1, 1);
        };
        let period = self.period_ns.filter(|_| self.whole_periods);
        // Without counts, a period of one unit is how ebprof writes a profile of times.
        let is_unit = |period: &u64| self.count.is_none() && [1, 1_000, 1_000_000].contains(period);
        if let Some(period) = period.filter(|period| !is_unit(period))
            && let Some(hz) = rate_hz(period)
        {
            return scale(Unit::Samples, Some(hz), value_ns, period);
        }
        match period.filter(is_unit).unwrap_or(value_ns) {
            ns if ns % 1_000_000 == 0 => scale(Unit::Milliseconds, None, value_ns, 1_000_000),
            ns if ns % 1_000 == 0 => scale(Unit::Microseconds, None, value_ns, 1_000),
            _ => scale(Unit::Nanoseconds, None, value_ns, 1),
        }
    }
}

impl Scale {
    /// For values that the survey has seen, which is why nothing overflows.
    pub fn weight(&self, values: &[i64]) -> u64 {
        values[self.column] as u64 * self.times / self.per
    }
}

/// The whole rate that has this period, rounded down or up to a nanosecond.
fn rate_hz(period_ns: u64) -> Option<u32> {
    let fits = |&hz: &u64| hz > 0 && [SECOND_NS / hz, SECOND_NS.div_ceil(hz)].contains(&period_ns);
    let below = SECOND_NS / period_ns;
    [below, below + 1]
        .into_iter()
        .find(fits)
        .map(|hz| hz as u32)
}
