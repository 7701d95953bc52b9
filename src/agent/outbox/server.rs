//! Pyroscope as a destination: gives each part a millisecond of its own, and sends it.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::exporter::Sink;
use super::queue::Payload;
use crate::agent::losses::Amount;
use crate::agent::metrics::{Metrics, Traffic};
use crate::profile::Profile;
use crate::pyroscope::{Client, Failure, Labels, Part, Series};

const MAX_SERIES: usize = 1024;
/// After the clock is set back by more than this, stamps follow it. Stamps that kept ahead of it
/// would soon be more than 10 minutes in the server's future, and be refused.
const MAX_LEAD: Duration = Duration::from_mins(5);

impl Sink for Client {
    type Content = Part;
    const NAME: &str = "the server";
    const FULL: &str = "queue_full";
    const EXPIRED: &str = "expired";
    const REJECTED: &str = "rejected";

    fn traffic(metrics: &Metrics) -> &Traffic {
        &metrics.server
    }

    fn deliver(&mut self, part: &Part) -> Result<(), Failure> {
        self.send(part)
    }
}

/// Remembers the series of one window. For all that it has forgotten it keeps one time, after
/// every stamp that they used.
#[derive(Default)]
pub struct Stamps {
    window: Option<SystemTime>,
    series: HashMap<Labels, Series>,
    /// No forgotten series has used this timestamp or a later one.
    floor: Option<SystemTime>,
    /// No series at all has used this timestamp or a later one.
    ceiling: Option<SystemTime>,
}

impl Stamps {
    pub fn encode(
        &mut self,
        labels: &Labels,
        profile: &Profile,
        start: SystemTime,
    ) -> anyhow::Result<Vec<Payload<Part>>> {
        if self.window.replace(start) != Some(start) || self.series.len() == MAX_SERIES {
            self.series.clear();
            self.ceiling.take_if(|ceiling| *ceiling > start + MAX_LEAD);
            self.floor = self.ceiling;
        }
        let series = self.series.entry(labels.clone());
        let series = series.or_insert_with(|| Series::new(labels.clone()));
        let (parts, _) = series.encode(profile, start.max(self.floor.unwrap_or(start)))?;
        let next = parts.last().map(|p| p.time + Duration::from_millis(1));
        self.ceiling = self.ceiling.max(next);
        let payload = |part: Part| {
            let (len_bytes, time) = (part.len_bytes(), part.time);
            let amount = Amount::of(&profile.meta.sample_type, part.weight);
            Payload::new(part, len_bytes, amount, time)
        };
        Ok(parts.into_iter().map(payload).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::super::tests::{labels, window};
    use super::*;

    fn stamp(stamps: &mut Stamps, service: usize, start_ms: u64) -> u64 {
        let start = SystemTime::UNIX_EPOCH + Duration::from_millis(start_ms);
        let payloads = stamps.encode(&labels(&service.to_string()), &window(1), start);
        let time = payloads.unwrap()[0].content.time;
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        since_epoch.as_millis() as u64
    }

    #[test]
    fn forgotten_series_reuse_no_millisecond() {
        let (mut stamps, mut used) = (Stamps::default(), HashSet::new());
        for start_ms in [5000, 5000, 4999] {
            for service in 0..MAX_SERIES + 10 {
                let time = stamp(&mut stamps, service, start_ms);
                assert!(used.insert((service, time)) && time < 5010);
                assert!(stamps.series.len() <= MAX_SERIES);
            }
        }
        assert_eq!(stamp(&mut stamps, 0, 20_000), 20_000);
        assert_eq!(stamp(&mut stamps, 1, 20_000), 20_000);
    }

    #[test]
    fn stamps_follow_a_clock_that_is_set_far_back() {
        let mut stamps = Stamps::default();
        stamp(&mut stamps, 0, 9_000_000);
        assert_eq!(stamp(&mut stamps, 0, 1_000_000), 1_000_000);
    }
}
