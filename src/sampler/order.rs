//! Puts the samples that are taken one by one in the order of their times.
//!
//! A sample gets its time before it enters the ring, so those of several CPUs can overtake each
//! other. Each is held until all that were under way at a later moment have arrived.

use super::Delivery;
use super::status::{BpfStatus, InFlight};
use crate::perf;

/// A moment, with the samples that were being handled then.
#[derive(Debug, Default)]
struct Checkpoint {
    time_ns: u64,
    in_flight: InFlight,
}

#[derive(Debug, Default)]
pub struct TimeOrder {
    held: Vec<Delivery>,
    checkpoint: Checkpoint,
}

impl TimeOrder {
    /// Returns a time before which every sample is in the ring, or has been read from it. It never
    /// waits, because a thread can be preempted in the middle of its sample.
    pub fn settled_ns(&mut self, status: &BpfStatus) -> u64 {
        if !status.have_landed(&self.checkpoint.in_flight) {
            return 0;
        }
        let next = Checkpoint {
            time_ns: perf::now_ns(),
            in_flight: status.in_flight(),
        };
        let last = std::mem::replace(&mut self.checkpoint, next);
        match status.have_landed(&self.checkpoint.in_flight) {
            true => self.checkpoint.time_ns,
            false => last.time_ns,
        }
    }

    pub fn hold(&mut self, delivery: Delivery) {
        self.held.push(delivery);
    }

    /// Moves the samples up to `settled_ns` to `out`.
    pub fn release(&mut self, settled_ns: u64, out: &mut Vec<Delivery>) {
        let time_ns = |delivery: &Delivery| {
            let (Delivery::Samples { interval, .. } | Delivery::Lost { interval, .. }) = delivery;
            interval.until_ns
        };
        self.held.sort_by_key(time_ns);
        let due = self.held.partition_point(|it| time_ns(it) <= settled_ns);
        out.extend(self.held.drain(..due));
    }
}
