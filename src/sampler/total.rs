//! Checks that what is delivered adds up to what BPF took, in both directions.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::{Delivery, Interval, Loss};
use crate::error::with_help;

#[derive(Debug, Default)]
pub struct Total {
    /// The probe that a shortfall is put down to.
    probe: usize,
    /// The weight that has been handed on, less any surplus that has been reported.
    delivered: u64,
}

impl Total {
    pub fn new(probe: usize) -> Self {
        Self {
            probe,
            delivered: 0,
        }
    }

    pub fn add<'a>(&mut self, deliveries: impl IntoIterator<Item = &'a Delivery>) {
        for delivery in deliveries {
            self.delivered += match delivery {
                Delivery::Samples { sample, .. } if !sample.is_taken() => 0,
                Delivery::Samples { weight, .. } | Delivery::Lost { weight, .. } => *weight,
            };
        }
    }

    /// `taken` runs from what BPF had taken before a harvest to what it had taken after. A shortfall
    /// is returned as a loss, and a surplus as an error. Each is reported once.
    pub fn check(&mut self, taken: RangeInclusive<u64>) -> Result<Option<Delivery>> {
        let delivered = self.delivered;
        self.delivered = delivered.clamp(*taken.start(), *taken.end());
        let weight = delivered.abs_diff(self.delivered);
        if delivered > self.delivered {
            return Err(with_help(
                format!("the total is {weight} more than BPF took, for no known reason"),
                "this is a fault in ebprof; please report it",
            ));
        }
        let loss = Loss::Unexplained;
        Ok((weight > 0).then_some(Delivery::Lost {
            weight,
            loss,
            probe: self.probe,
            interval: Interval::at(crate::perf::now_ns()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_and_a_surplus_are_each_found_once() {
        let (mut total, loss) = (Total::default(), Loss::RingFull);
        total.add(&[Delivery::Lost {
            weight: 10,
            interval: Interval::default(),
            loss,
            probe: 0,
        }]);
        assert!(matches!(total.check(9..=11), Ok(None)));
        let shortfall = total.check(13..=14);
        assert!(matches!(
            shortfall,
            Ok(Some(Delivery::Lost { weight: 3, .. }))
        ));

        total.add(&[Delivery::Lost {
            weight: 7,
            interval: Interval::default(),
            loss,
            probe: 0,
        }]);
        let surplus = total.check(14..=15).unwrap_err();
        assert!(surplus.to_string().contains("5 more"), "{surplus}");
        assert!(matches!(total.check(15..=15), Ok(None)));
    }
}
