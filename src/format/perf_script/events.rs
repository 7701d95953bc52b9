//! Keeps the samples of each event apart, chooses one event, and decides the weight of its samples.
//!
//! Only the periods of the clock events are times. Any other sample counts as one, unless
//! `--periods` is given. An event that is not proportional to CPU time gives the profile its own
//! sample type.

use std::time::Duration;

use indexmap::IndexMap;

use super::line::Header;
use super::rate::RateEstimate;
use crate::error::with_help;
use crate::format::Options;
use crate::format::text::{self, listed};
use crate::profile::{FIRST_BUCKET, Meta, Profile, SampleType, Unit};

const MAX_EVENTS: usize = 4096;
/// The event of `perf record --off-cpu`, whose periods are nanoseconds.
const OFF_CPU_EVENT: &str = "offcpu-time";

pub struct Event {
    pub profile: Profile,
    samples: u64,
    total: u64,
    /// The smallest and the largest period, or `None` if perf printed no periods.
    periods: Option<(u64, u64)>,
    /// The times of the first and the last sample.
    seconds: Option<(f64, f64)>,
    /// The time of the sample that came first, from which the time axis counts.
    origin: Option<f64>,
    rate: RateEstimate,
}

impl Event {
    /// Places a sample on the time axis. The profile loses its axis if the sample has no time, or is
    /// well before the first one.
    pub fn elapsed(&mut self, header: &Header) -> Duration {
        // perf gives the samples of time off the CPU made-up times.
        let times = (header.seconds.zip(self.origin)).filter(|_| header.event != OFF_CPU_EVENT);
        match times.map(|(now, origin)| now - origin) {
            Some(seconds) if seconds > -FIRST_BUCKET.as_secs_f64() => {
                Duration::from_micros((seconds * 1e6).round() as u64)
            }
            _ => {
                self.profile.drop_timeline();
                Duration::ZERO
            }
        }
    }
}

#[derive(Default)]
pub struct Events {
    pub by_name: IndexMap<String, Event>,
    /// The rates in the header that `--header` prints.
    rates: IndexMap<String, u32>,
}

/// Removes an event's modifiers: `cycles:u` becomes `cycles`.
fn base(name: &str) -> &str {
    name.split([':', '/']).next().unwrap_or(name)
}

fn is_clock(name: &str) -> bool {
    matches!(base(name), "cpu-clock" | "task-clock")
}

/// Whether this event is proportional to CPU time.
fn tracks_cpu_time(name: &str) -> bool {
    is_clock(name) || matches!(base(name), "" | "cycles" | "cpu-cycles" | "ref-cycles")
}

/// Removes the core type from an event's name. A hybrid processor has one event for each type of
/// core, and together they make one profile.
fn on_any_core(name: &str) -> &str {
    let mut prefixes = ["cpu_core/", "cpu_atom/", "cpu_lowpower/", "cpu/"].into_iter();
    let event = prefixes.find_map(|prefix| name.strip_prefix(prefix));
    event.map_or(name, |event| event.trim_end_matches('/'))
}

impl Events {
    pub fn comment(&mut self, line: &str) {
        let Some(fields) = line.strip_prefix("# event : name = ") else {
            return;
        };
        let rate = fields
            .split_once("sample_freq } = ")
            .filter(|_| fields.contains(" freq = 1"));
        let rate = rate.and_then(|(_, rest)| rest.split(',').next()?.parse().ok());
        if let (Some((name, _)), Some(hz @ 1..)) = (fields.split_once(", "), rate)
            && self.rates.len() < MAX_EVENTS
        {
            self.rates.insert(on_any_core(name).to_owned(), hz);
        }
    }

    /// Records a sample, and returns the index of its event and its weight.
    pub fn sample(&mut self, header: &Header, options: &Options) -> anyhow::Result<(usize, u64)> {
        let name = on_any_core(header.event);
        let index = self.by_name.get_index_of(name).unwrap_or_else(|| {
            let event = Event {
                profile: Profile::with_timeline(Meta::default(), FIRST_BUCKET),
                origin: header.seconds,
                samples: 0,
                total: 0,
                periods: header.period.map(|period| (period, period)),
                seconds: None,
                rate: RateEstimate::default(),
            };
            self.by_name.insert_full(name.to_owned(), event).0
        });
        let event = &mut self.by_name[index];
        if index == MAX_EVENTS {
            return Err(with_help(
                format!("there are over {MAX_EVENTS} events"),
                "record fewer events",
            ));
        } else if event.periods.is_some() != header.period.is_some() {
            return Err(with_help(
                "some samples of this event have a period and some have none",
                "print all of them with the same `perf script -F`",
            ));
        }
        event.periods = event
            .periods
            .zip(header.period)
            .map(|((low, high), p)| (low.min(p), high.max(p)));
        if let Some(now) = header.seconds {
            let (first, last) = event.seconds.unwrap_or((now, now));
            event.seconds = Some((first.min(now), last.max(now)));
            event.rate.add_sample(header.task, now);
        }
        let weight = header
            .period
            .filter(|_| options.periods || is_clock(name) || name == OFF_CPU_EVENT)
            .unwrap_or(1);
        event.samples += 1;
        text::add_to_total(&mut event.total, weight)?;
        Ok((index, weight))
    }

    pub fn choose(
        mut self,
        options: &Options,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Profile> {
        let names = || self.by_name.keys().map(String::as_str);
        let all = listed(names());
        let index = match options.event.as_deref().map(on_any_core) {
            Some(wanted) => names()
                .position(|name| name == wanted)
                .or_else(|| names().position(|name| base(name) == wanted))
                .ok_or_else(|| {
                    with_help(
                        format!("it has no event `{wanted}`"),
                        format!("give --event one of {all}"),
                    )
                })?,
            None => names().position(tracks_cpu_time).unwrap_or(0),
        };
        let Some((name, mut event)) = self.by_name.swap_remove_index(index) else {
            return Ok(Profile::new(Meta::default()));
        };
        let shown = text::excerpt(&name);
        if options.event.is_none() && !self.by_name.is_empty() {
            let others: u64 = self.by_name.values().map(|event| event.samples).sum();
            warnings.push(format!(
                "read the samples of {shown}, and skipped {others} of other events\n\
                 help: give --event one of {all}"
            ));
        }
        if !tracks_cpu_time(&name) {
            warnings.push(format!(
                "the samples are of {shown}, so their counts are not CPU time"
            ));
        }
        let meta = &mut event.profile.meta;
        if tracks_cpu_time(&name) {
            meta.frequency_hz = (self.rates.get(&name).copied()).or_else(|| event.rate.hz());
        } else {
            meta.sample_type = SampleType::new(&name, Unit::Samples);
        }
        match event.periods {
            Some(_) if name == OFF_CPU_EVENT => meta.sample_type.unit = Unit::Nanoseconds,
            Some(_) if is_clock(&name) => {
                meta.sample_type.unit = Unit::Nanoseconds;
                let hz = (1e9 * event.samples as f64 / event.total.max(1) as f64).round();
                meta.frequency_hz = Some(hz.clamp(1.0, 1e9) as u32);
            }
            Some(_) if options.periods => {
                meta.frequency_hz = None;
                if !name.is_empty() {
                    meta.sample_type = SampleType::new(&name, Unit::parse("count"));
                }
            }
            Some((low, high)) if high / 2 > low => warnings.push(format!(
                "each sample counts as one, though the periods run from {low} to {high}\n\
                 help: weigh samples by their periods with --periods"
            )),
            _ => {}
        }
        let span = event
            .seconds
            .and_then(|(first, last)| Duration::try_from_secs_f64(last - first).ok());
        meta.duration = span.filter(|span| !span.is_zero());
        Ok(event.profile)
    }
}
