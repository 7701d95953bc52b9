//! A profile's weights by time. The buckets widen as it grows, so that its memory stays bounded.

use std::time::Duration;

use foldhash::HashMap;

use super::StackIndex;

/// The width of a recording's buckets, until there are too many.
pub const FIRST_BUCKET: Duration = Duration::from_millis(100);
/// This is an hour at the first width.
const MAX_BUCKETS: u64 = 36_000;
/// The most pairs of a stack and a bucket, beyond one for each stack. Each takes about 25 bytes.
const MAX_SPARE_CELLS: usize = 1 << 19;

/// All of a profile's weight is in its timeline, so slices add up to the whole exactly.
#[derive(Clone, Debug)]
pub struct Timeline {
    bucket_ms: u64,
    cells: HashMap<(u32, StackIndex), u64>,
    buckets: u64,
}

/// The weight of one stack in one bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// From the profile's start.
    pub start: Duration,
    pub stack: StackIndex,
    pub weight: u64,
}

impl Timeline {
    /// `bucket` is rounded down to whole milliseconds, and is at least one.
    pub fn new(bucket: Duration) -> Self {
        Self {
            bucket_ms: milliseconds(bucket).max(1),
            cells: HashMap::default(),
            buckets: 0,
        }
    }

    pub fn bucket(&self) -> Duration {
        Duration::from_millis(self.bucket_ms)
    }

    /// Where the last bucket that has weight ends.
    pub fn end(&self) -> Duration {
        Duration::from_millis(self.buckets.saturating_mul(self.bucket_ms))
    }

    /// The first start of a bucket at or after `time`.
    pub fn round_up(&self, time: Duration) -> Duration {
        let buckets = time.as_nanos().div_ceil(self.bucket().as_nanos());
        let ms = u64::try_from(buckets * u128::from(self.bucket_ms));
        ms.map_or(Duration::MAX, Duration::from_millis)
    }

    /// In the order of time, and then of stacks.
    pub fn cells(&self) -> Vec<Cell> {
        let cell = |(&(bucket, stack), &weight): (&(u32, StackIndex), _)| Cell {
            start: Duration::from_millis(u64::from(bucket).saturating_mul(self.bucket_ms)),
            stack,
            weight,
        };
        let mut cells = Vec::from_iter(self.cells.iter().map(cell));
        cells.sort_unstable_by_key(|cell| (cell.start, cell.stack));
        cells
    }

    /// `stacks` is the number of the profile's stacks.
    pub(super) fn add(&mut self, stack: StackIndex, weight: u64, at: Duration, stacks: usize) {
        if weight == 0 {
            return;
        }
        let at_ms = milliseconds(at);
        while at_ms / self.bucket_ms >= MAX_BUCKETS
            || (self.cells.len() >= stacks + MAX_SPARE_CELLS && self.buckets > 1)
        {
            self.widen();
        }
        let bucket = at_ms / self.bucket_ms;
        self.buckets = self.buckets.max(bucket + 1);
        let sum = self.cells.entry((bucket as u32, stack)).or_default();
        *sum = sum.saturating_add(weight);
    }

    fn widen(&mut self) {
        (self.bucket_ms, self.buckets) =
            (self.bucket_ms.saturating_mul(2), self.buckets.div_ceil(2));
        for ((bucket, stack), weight) in std::mem::take(&mut self.cells) {
            let sum = self.cells.entry((bucket / 2, stack)).or_default();
            *sum = sum.saturating_add(weight);
        }
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_keeps_each_weight_in_the_bucket_of_its_time() {
        let (mut timeline, mut random) = (Timeline::new(FIRST_BUCKET), fastrand::Rng::with_seed(1));
        let times =
            Vec::from_iter((0..5000).map(|n| Duration::from_millis(random.u64(..=n * 4000))));
        for (stack, &at) in (0..).zip(&times) {
            timeline.add(StackIndex(stack), 3, at, times.len());
        }
        assert_eq!(timeline.bucket(), 8 * FIRST_BUCKET);
        let cells = timeline.cells();
        assert_eq!(cells.len(), times.len());
        for Cell {
            start,
            stack,
            weight,
        } in cells
        {
            assert!((start..start + timeline.bucket()).contains(&times[stack.index()]));
            assert!(weight == 3 && start < timeline.end());
        }
    }
}
