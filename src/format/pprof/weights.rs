//! Chooses which of a sample's values is its weight, and gives that weight its sample type.
//!
//! For CPU time, counts of samples are preferred, since statistics need them, but only where they
//! stand for the same time as the file gives. Any other type is taken as it is.

use std::fmt;

use anyhow::ensure;

use super::wire::damaged;
use crate::error::with_help;
use crate::format::text::listed;
use crate::profile::{SampleType, Unit};

const SECOND_NS: u64 = 1_000_000_000;
/// No profiler samples more rarely. A longer period has the wrong unit.
const MAX_PERIOD_NS: u64 = 60 * SECOND_NS;

/// A `ValueType` with its strings looked up.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub name: &'a str,
    pub unit: &'a str,
}

impl<'a> Column<'a> {
    fn sample_type(self) -> SampleType {
        SampleType::new(self.name, Unit::parse(self.unit))
    }

    fn unit_ns(self) -> Option<u64> {
        Unit::parse(self.unit).nanoseconds()
    }

    fn is_cpu_time(self) -> bool {
        self.unit_ns().is_some() && self.sample_type().is_cpu()
    }

    /// If this column counts samples, returns the event in its name, which may be empty. For
    /// example, converters from perf.data write `cpu-clock_sample`.
    fn sampled_event(self) -> Option<&'a str> {
        let event = (self.name.strip_suffix("samples"))
            .or(self.name.strip_suffix("sample"))
            .map(|event| event.trim_end_matches(['_', '-']))
            .or(Some(self.name).filter(|name| SampleType::new(name, Unit::Samples).is_cpu()));
        event.filter(|_| matches!(self.unit, "count" | "samples" | ""))
    }
}

impl fmt::Display for Column<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.64}/{:.64}", self.name, self.unit)
    }
}

/// The sample types and the period that a file declares.
pub struct DeclaredTypes<'a> {
    pub columns: Vec<Column<'a>>,
    /// The name of the default column, or an empty string.
    pub default: &'a str,
    pub period_type: Column<'a>,
    pub period: i64,
}

impl DeclaredTypes<'_> {
    /// Chooses the column that was asked for. The default is the file's own default, then CPU time,
    /// then the last column.
    fn choose(&self, wanted: Option<&str>) -> anyhow::Result<usize> {
        ensure!(!self.columns.is_empty(), damaged("it has no sample type"));
        let find = |test: &dyn Fn(Column) -> bool| self.columns.iter().position(|&c| test(c));
        let Some(wanted) = wanted else {
            return Ok(
                find(&|c| !self.default.is_empty() && c.name == self.default)
                    .or_else(|| find(&|c| c.is_cpu_time()))
                    .or_else(|| find(&|c| self.type_of(c).is_cpu()))
                    .unwrap_or(self.columns.len() - 1),
            );
        };
        let found = find(&|c| c.name == wanted || c.to_string() == wanted)
            .or_else(|| find(&|c| c.sample_type().is_named(wanted)))
            .or_else(|| find(&|c| self.type_of(c).is_named(wanted)));
        found.ok_or_else(|| {
            let names = listed(self.columns.iter().map(|column| column.name));
            with_help(
                format!("it has no sample type `{wanted}`"),
                format!("give --type one of {names}"),
            )
        })
    }

    /// Returns a column's sample type. A count of samples takes the type of what was sampled, if
    /// that is CPU time or another clock.
    fn type_of(&self, column: Column) -> SampleType {
        let Some(event) = column.sampled_event() else {
            return column.sample_type();
        };
        let others = || (self.columns.iter().rev()).filter(|c| c.sampled_event().is_none());
        let subject = others()
            .find(|other| other.is_cpu_time())
            .or(others().find(|other| other.unit_ns().is_some()))
            .or(Some(&self.period_type).filter(|p| !p.name.is_empty()))
            .or(others().next())
            .filter(|subject| subject.sampled_event().is_none());
        let name = match event {
            "" => subject.map_or("cpu", |subject| subject.name),
            event => event,
        };
        let sampled = SampleType::new(name, Unit::Samples);
        if matches!(
            name.split(':').next(),
            Some("cycles" | "cpu-cycles" | "cpu-clock")
        ) {
            SampleType::CPU
        } else if sampled.is_cpu() || self.period_ns().is_some() {
            sampled
        } else {
            column.sample_type()
        }
    }

    /// The period as the file has it, if that is a time.
    fn stated_period_ns(&self) -> Option<u64> {
        let period = u64::try_from(self.period).ok().filter(|&p| p > 0)?;
        Some(self.period_type.unit_ns()?.saturating_mul(period))
    }

    fn period_ns(&self) -> Option<u64> {
        self.stated_period_ns().filter(|&ns| ns <= MAX_PERIOD_NS)
    }
}

/// Examines the values of every sample, to work out their [`WeightScale`].
pub struct WeightScanner {
    sample_type: SampleType,
    columns: usize,
    chosen: usize,
    /// The nanoseconds that a value of 1 in the chosen column stands for, if the column is a time.
    value_ns: Option<u64>,
    count: Option<usize>,
    period_ns: Option<u64>,
    /// Whether every time so far equals the sample's count multiplied by the period.
    whole_periods: bool,
    /// Whether the weights may be converted to another unit.
    may_convert: bool,
    total: u64,
}

pub struct WeightScale {
    pub sample_type: SampleType,
    pub frequency_hz: Option<u32>,
    column: usize,
    times: u64,
    per: u64,
}

impl WeightScanner {
    pub fn new(
        declared: &DeclaredTypes,
        wanted: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        let chosen = declared.choose(wanted)?;
        let column = declared.columns[chosen];
        let sample_type = declared.type_of(column);
        let is_count = column.sampled_event().is_some();
        let mut period_ns = declared.period_ns();
        if is_count && period_ns != declared.stated_period_ns() {
            warnings.push(format!(
                "its period of {} {:.64} cannot be right, so only its counts are read\n\
                 help: give the sampling rate with -F",
                declared.period, declared.period_type.unit
            ));
        }
        if sample_type.is_off_cpu() {
            // ebprof's own off-CPU times are whole microseconds, but its files have no period that
            // says so.
            period_ns = period_ns.or(column.unit_ns().map(|_| 1_000));
        }
        let is_own_wall = sample_type.is_wall() && period_ns == Some(1_000);
        Ok(Self {
            may_convert: is_count
                || is_own_wall
                || sample_type.is_cpu()
                || sample_type.is_off_cpu(),
            sample_type,
            columns: declared.columns.len(),
            chosen,
            value_ns: column.unit_ns().or(period_ns.filter(|_| is_count)),
            count: match is_count {
                true => Some(chosen),
                false => (declared.columns.iter()).position(|c| c.sampled_event().is_some()),
            },
            period_ns,
            whole_periods: true,
            total: 0,
        })
    }

    pub fn add_sample(&mut self, values: &[i64]) -> anyhow::Result<()> {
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

    pub fn finish(self) -> WeightScale {
        let scale = |unit, frequency_hz, times, per| WeightScale {
            sample_type: SampleType::new(self.sample_type.name(), unit),
            frequency_hz,
            column: self.chosen,
            times,
            per,
        };
        let own_unit = self.sample_type.unit.clone();
        let Some(value_ns) = self.value_ns else {
            return scale(own_unit, None, 1, 1);
        };
        let period = self.period_ns.filter(|_| self.whole_periods);
        // Without counts, a period of one unit is how ebprof writes a profile of times.
        let is_unit = |period: &u64| self.count.is_none() && [1, 1_000, 1_000_000].contains(period);
        let hz = period.filter(|period| !is_unit(period)).and_then(rate_hz);
        match (period, hz) {
            _ if !self.may_convert => scale(own_unit, hz, 1, 1),
            (Some(period), Some(_)) => scale(Unit::Samples, hz, value_ns, period),
            _ => match period.filter(is_unit).unwrap_or(value_ns) {
                ns if ns % 1_000_000 == 0 => scale(Unit::Milliseconds, None, value_ns, 1_000_000),
                ns if ns % 1_000 == 0 => scale(Unit::Microseconds, None, value_ns, 1_000),
                _ => scale(Unit::Nanoseconds, None, value_ns, 1),
            },
        }
    }
}

impl WeightScale {
    /// Returns a sample's weight. It cannot overflow, because these values were checked in the
    /// first pass.
    pub fn weight(&self, values: &[i64]) -> u64 {
        values[self.column] as u64 * self.times / self.per
    }
}

/// Returns the integer rate whose period, rounded down or up to a nanosecond, is `period_ns`.
fn rate_hz(period_ns: u64) -> Option<u32> {
    let fits = |&hz: &u64| hz > 0 && [SECOND_NS / hz, SECOND_NS.div_ceil(hz)].contains(&period_ns);
    let below = SECOND_NS / period_ns;
    [below, below + 1]
        .into_iter()
        .find(fits)
        .map(|hz| hz as u32)
}
