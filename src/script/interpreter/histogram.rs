//! The buckets of `hist` and `lhist`.

use crate::script::program::MapKind;

/// The counts of the buckets that are not empty, in order.
#[derive(Clone, Debug, Default)]
pub struct Histogram(Vec<(u64, u64)>);

/// One row of a printed histogram.
pub struct Bucket {
    /// A bound is `None` where the bucket is unbounded.
    pub start: Option<i128>,
    /// The upper bound, which is not part of the bucket.
    pub end: Option<i128>,
    pub count: u64,
}

impl Histogram {
    pub fn add(&mut self, kind: MapKind, value: i64, weight: u64) {
        let index = match kind {
            MapKind::LinearHist { min, .. } if value < min => 0,
            MapKind::LinearHist { min, max, step } => {
                steps(min, value.min(max), step).saturating_add(1)
            }
            MapKind::Hist { bits } if value >= 0 => log_index(value as u64, bits) + 1,
            _ => 0,
        };
        match self.0.binary_search_by_key(&index, |&(index, _)| index) {
            Ok(at) => self.0[at].1 = self.0[at].1.wrapping_add(weight),
            Err(at) => self.0.insert(at, (index, weight)),
        }
    }

    pub fn total(&self) -> i128 {
        self.0.iter().map(|&(_, count)| i128::from(count)).sum()
    }

    /// Returns the buckets from the first to the last that is not empty.
    pub fn buckets(&self, kind: MapKind) -> Vec<Bucket> {
        let (Some(first), Some(last)) = (self.0.first(), self.0.last()) else {
            return Vec::new();
        };
        let mut filled = self.0.iter().peekable();
        let bucket = |index| {
            let (start, end) = bounds(kind, index);
            let count = filled
                .next_if(|entry| entry.0 == index)
                .map_or(0, |entry| entry.1);
            Bucket { start, end, count }
        };
        (first.0..=last.0).map(bucket).collect()
    }
}

fn steps(from: i64, to: i64, step: i64) -> u64 {
    to.abs_diff(from) / step.max(1) as u64
}

fn bounds(kind: MapKind, index: u64) -> (Option<i128>, Option<i128>) {
    match (kind, index) {
        (MapKind::LinearHist { min, .. }, 0) => (None, Some(min.into())),
        (MapKind::LinearHist { min, max, step }, _) if index > steps(min, max, step) => {
            (Some(max.into()), None)
        }
        (MapKind::LinearHist { min, step, .. }, _) => {
            let end = i128::from(min) + i128::from(index) * i128::from(step);
            (Some(end - i128::from(step)), Some(end))
        }
        (MapKind::Hist { bits }, 1..) => (
            Some(log_start(index - 1, bits)),
            Some(log_start(index, bits)),
        ),
        _ => (None, Some(0)),
    }
}

/// The values below `2^(bits + 1)` have a bucket each. Each further power of two has `2^bits`.
fn log_index(value: u64, bits: u8) -> u64 {
    let dropped = value
        .checked_ilog2()
        .unwrap_or(0)
        .saturating_sub(bits.into());
    (u64::from(dropped) << bits) + (value >> dropped)
}

fn log_start(index: u64, bits: u8) -> i128 {
    let dropped = (index >> bits).saturating_sub(1);
    i128::from(index - (dropped << bits)) << dropped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::format::testing::seeded())]

        #[test]
        fn a_value_lies_in_its_bucket_which_is_as_fine_as_was_asked(word: u64, shift in 1..64u32, bits in 0..=5u8) {
            let value = word >> shift;
            let index = log_index(value, bits);
            let (start, end) = (log_start(index, bits), log_start(index + 1, bits));
            prop_assert!((start..end).contains(&value.into()));
            prop_assert!(end - start == 1 || (end - start) << bits <= start);
        }
    }
}
