//! Adds up profiles of one type, whatever their rates, units and times.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::{FIRST_BUCKET, Meta, Profile, Unit};

/// What must be known of each profile before the first is added.
#[derive(Clone, Debug)]
pub struct Outline {
    pub meta: Meta,
    /// The width of its buckets, if it has a time axis.
    pub bucket: Option<Duration>,
    /// How far its time axis or its duration reaches.
    pub length: Option<Duration>,
}

impl Outline {
    pub fn of(profile: &Profile) -> Self {
        Self {
            meta: profile.meta.clone(),
            bucket: profile.timeline().map(|timeline| timeline.bucket()),
            length: profile.axis_end().or(profile.meta.duration),
        }
    }

    /// When it was taken, if that is known.
    pub fn span(&self) -> Option<Range<SystemTime>> {
        let start = self.meta.start?;
        Some(start..start.checked_add(self.length?)?)
    }

    pub fn adds_up_with(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|outline| &outline.meta);
        a.sample_type.name() == b.sample_type.name()
            && match (a.weight_ns(), b.weight_ns()) {
                (Some(_), Some(_)) => true,
                (None, None) => a.sample_type.unit == b.sample_type.unit,
                _ => false,
            }
    }
}

/// The weights are too large for 64 bits.
#[derive(Debug)]
pub struct Overflow;

#[derive(Debug)]
pub struct Sum {
    pub profile: Profile,
    total: u64,
}

impl Sum {
    /// An empty sum with the facts of `parts`, which must all add up with each other. It has a time
    /// axis if all of them say when they were taken.
    pub fn new(parts: &[Outline]) -> Self {
        let mut meta = common_meta(parts);
        let spans: Option<Vec<_>> = parts.iter().map(Outline::span).collect();
        let profile = match spans {
            Some(spans) => {
                meta.start = spans.iter().map(|span| span.start).min();
                meta.duration = covered(parts);
                Profile::with_timeline(meta, common_bucket(parts))
            }
            None => {
                let add = |sum: Duration, part: &Outline| sum.checked_add(part.meta.duration?);
                meta.duration = parts.iter().try_fold(Duration::ZERO, add);
                Profile::new(meta)
            }
        };
        Self { profile, total: 0 }
    }

    /// A part without a time axis goes whole into the bucket that holds its middle, so that a start
    /// that is a little early does not move it.
    pub fn add(&mut self, part: &Profile) -> Result<(), Overflow> {
        let (own, other) = (&self.profile.meta, &part.meta);
        let factor = (other.weight_ns().zip(own.weight_ns())).map_or(1, |(from, to)| from / to);
        let weight = part.total().checked_mul(factor).ok_or(Overflow)?;
        self.total = self.total.checked_add(weight).ok_or(Overflow)?;
        let starts = other.start.zip(own.start);
        let offset = starts.and_then(|(start, first)| start.duration_since(first).ok());
        let middle = other.duration.filter(|_| part.timeline().is_none());
        let offset = (offset.unwrap_or_default()).saturating_add(middle.unwrap_or_default() / 2);
        self.profile.add_profile(part, offset, factor);
        Ok(())
    }
}

/// Parts whose weights stand for different times are added in the largest unit that loses nothing.
fn common_meta(parts: &[Outline]) -> Meta {
    let metas = || parts.iter().map(|part| &part.meta);
    let first = metas().next().cloned().unwrap_or_default();
    let mut meta = Meta {
        start: None,
        duration: None,
        is_whole_run: parts.len() == 1 && first.is_whole_run,
        threads: metas().all(|other| other.threads),
        warnings: metas().flat_map(|other| other.warnings.clone()).collect(),
        ..first.clone()
    };
    (meta.labels).retain(|label| metas().all(|other| other.labels.contains(label)));
    let is_like_first = |other: &Meta| {
        other.sample_type == first.sample_type && other.weight_ns() == first.weight_ns()
    };
    if !metas().all(is_like_first) {
        let divides = |unit: &Unit| {
            let pairs = metas().filter_map(|other| other.weight_ns().zip(unit.nanoseconds()));
            pairs.into_iter().all(|(ns, unit_ns)| ns % unit_ns == 0)
        };
        let unit = [Unit::Milliseconds, Unit::Microseconds]
            .into_iter()
            .find(divides);
        meta.sample_type.unit = unit.unwrap_or(Unit::Nanoseconds);
    }
    let has_one_rate = metas().all(|other| other.frequency_hz == first.frequency_hz);
    if meta.sample_type.unit != Unit::Samples && !has_one_rate {
        meta.frequency_hz = None;
    }
    meta
}

/// The time in which at least one part was being recorded.
fn covered(parts: &[Outline]) -> Option<Duration> {
    let mut spans: Vec<_> = (parts.iter())
        .map(|part| part.meta.start.zip(part.meta.duration.or(part.length)))
        .collect::<Option<_>>()?;
    spans.sort_unstable();
    let (mut sum, mut reached) = (Duration::ZERO, spans.first()?.0);
    for (start, length) in spans {
        let end = start.checked_add(length)?;
        sum = sum.checked_add(end.duration_since(start.max(reached)).unwrap_or_default())?;
        reached = reached.max(end);
    }
    Some(sum).filter(|sum| !sum.is_zero())
}

/// The widest of the parts' buckets, and at least the usual length of those that have none.
fn common_bucket(parts: &[Outline]) -> Duration {
    let windows = parts.iter().filter(|part| part.bucket.is_none());
    let mut lengths = Vec::from_iter(windows.filter_map(|part| part.length));
    lengths.sort_unstable();
    let median = lengths.get(lengths.len() / 2).map(|length| {
        let steps = length.div_duration_f64(FIRST_BUCKET).round();
        FIRST_BUCKET.saturating_mul((steps as u32).max(1))
    });
    let buckets = parts.iter().filter_map(|part| part.bucket);
    buckets.chain(median).max().unwrap_or(FIRST_BUCKET)
}
