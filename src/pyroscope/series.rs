//! Encodes profiles as push requests.
//!
//! The server keeps one profile for each set of labels and millisecond, and silently drops the
//! others. So a series never gives two parts the same millisecond.

use std::time::{Duration, SystemTime};

use prost::Message;

use super::fit::{self, Shortened};
use super::labels::Labels;
use crate::format::pprof::{self, Values};
use crate::profile::{Profile, SampleType, Unit};

/// One push request. It holds a single profile, because the server could store some of several and
/// then fail.
pub struct Part {
    pub(super) body: Vec<u8>,
    /// What the server's rate limit counts: the uncompressed profile and the labels.
    pub(super) charged_bytes: usize,
    /// The weight of its stacks, in the unit of the profile.
    pub weight: u64,
    pub time: SystemTime,
}

impl Part {
    /// The memory that its request takes.
    pub fn len_bytes(&self) -> usize {
        self.body.capacity()
    }
}

pub struct Series {
    labels: Labels,
    /// The earliest time that is still unused.
    free_from: SystemTime,
}

impl Series {
    /// `labels` should name the service, or the server files the profiles under a name of its own.
    pub fn new(labels: Labels) -> Self {
        Self {
            labels,
            free_from: SystemTime::UNIX_EPOCH,
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Encodes a profile that began at `start`. A profile without samples has no parts.
    pub fn encode(
        &mut self,
        profile: &Profile,
        start: SystemTime,
    ) -> anyhow::Result<(Vec<Part>, Shortened)> {
        let sample_type = accepted(&profile.meta.sample_type);
        let name = match sample_type.is_cpu() {
            true => "process_cpu",
            false => sample_type.name(),
        };
        let labels = [("__name__", name)].into_iter().chain(self.labels.iter());
        let labels: Vec<_> = labels
            .map(|(name, value)| LabelPair {
                name: name.to_owned(),
                value: value.to_owned(),
            })
            .collect();
        let label_bytes: usize = labels.iter().map(Message::encoded_len).sum();

        let (mut fitted, shortened) = fit::shorten(profile);
        fitted.meta.sample_type = sample_type;
        let mut parts = Vec::new();
        for stacks in fit::split(&fitted) {
            let time = start.max(self.free_from);
            self.free_from = time + Duration::from_millis(1);
            let encoded =
                pprof::encode(&fitted, stacks.iter().copied(), Values::Weight, Some(time))?;
            let series = RawProfileSeries {
                labels: labels.clone(),
                samples: vec![RawSample {
                    raw_profile: pprof::gzip(&encoded)?,
                }],
            };
            parts.push(Part {
                body: PushRequest {
                    series: vec![series],
                }
                .encode_to_vec(),
                charged_bytes: encoded.len() + label_bytes,
                weight: stacks.iter().map(|(_, weight)| weight).sum(),
                time,
            });
        }
        Ok((parts, shortened))
    }
}

/// Converts a sample type to one that the server accepts. The server refuses `-`, uses `:` as a
/// separator, and requires a series name that is a valid Prometheus metric name.
fn accepted(sample_type: &SampleType) -> SampleType {
    let word = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let mut name = word(sample_type.name());
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        name.insert(0, '_');
    }
    SampleType::new(&name, Unit::parse(&word(sample_type.unit.name())))
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Clone, Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::testing::parse;

    #[test]
    fn a_millisecond_is_not_reused_even_if_the_clock_steps_back() {
        let at = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
        let mut series = Series::new(Labels::default());
        let mut stamp = |ms| series.encode(&parse("a 1"), at(ms)).unwrap().0[0].time;
        assert_eq!([50, 50, 10, 90].map(&mut stamp), [50, 51, 52, 90].map(at));
    }
}
