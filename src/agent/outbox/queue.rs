//! What waits for one destination, and in which order it is tried.
//!
//! The parcel that failed least often goes first, so one that always fails holds up no other.
//! When room runs out, the oldest goes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

/// Pyroscope refuses older profiles.
const MAX_AGE: Duration = Duration::from_hours(1);
/// A parcel's share of the two trees and of the allocator's books, generously.
const OVERHEAD_BYTES: u64 = 384;

/// One request or one file.
pub struct Parcel<T> {
    pub content: T,
    pub samples: u64,
    time: SystemTime,
    bytes: u64,
    /// Its place in the order of arrival.
    number: u64,
    pub failures: u32,
    /// How often the server broke on it, although it had stored others since the attempt before.
    pub strikes: u32,
    /// How many parcels had been stored at its last attempt.
    pub stored_before: u64,
}

impl<T> Parcel<T> {
    pub fn new(content: T, len_bytes: usize, samples: u64, time: SystemTime) -> Self {
        Self {
            content,
            samples,
            time,
            bytes: len_bytes as u64 + OVERHEAD_BYTES,
            number: 0,
            failures: 0,
            strikes: 0,
            stored_before: 0,
        }
    }
}

/// The totals include the parcel that is lent out.
pub struct Queue<T> {
    by_age: BTreeMap<u64, Parcel<T>>,
    /// Failures and number.
    by_turn: BTreeSet<(u32, u64)>,
    arrivals: u64,
    pub max_bytes: u64,
    pub bytes: u64,
    pub parcels: u64,
    pub samples: u64,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            by_age: BTreeMap::new(),
            by_turn: BTreeSet::new(),
            arrivals: 0,
            max_bytes: 0,
            bytes: 0,
            parcels: 0,
            samples: 0,
        }
    }

    /// Returns the samples that were dropped for lack of room.
    pub fn push(&mut self, mut parcel: Parcel<T>) -> u64 {
        if parcel.bytes > self.max_bytes {
            return parcel.samples;
        }
        self.arrivals += 1;
        parcel.number = self.arrivals;
        self.bytes += parcel.bytes;
        self.parcels += 1;
        self.samples += parcel.samples;
        self.give_back(parcel);
        self.trim()
    }

    /// Drops the oldest until the rest fit, and returns their samples.
    pub fn trim(&mut self) -> u64 {
        self.drop_oldest_while(|queue, _| queue.bytes > queue.max_bytes)
    }

    /// Drops what is too old, and returns its samples.
    pub fn expire(&mut self, now: SystemTime) -> u64 {
        self.drop_oldest_while(|_, oldest| oldest.time + MAX_AGE <= now)
    }

    fn drop_oldest_while(&mut self, must_go: impl Fn(&Self, &Parcel<T>) -> bool) -> u64 {
        let before = self.samples;
        while let Some((&number, oldest)) = self.by_age.first_key_value()
            && must_go(self, oldest)
            && let Some(oldest) = self.remove(number)
        {
            self.settle(oldest);
        }
        before - self.samples
    }

    /// Whether the parcel whose turn it is has failed before; `None` if none waits.
    pub fn next_is_retry(&self) -> Option<bool> {
        self.by_turn.first().map(|&(failures, _)| failures > 0)
    }

    /// The parcel whose turn it is. It must come back to [`Self::give_back`] or [`Self::settle`].
    pub fn lend(&mut self) -> Option<Parcel<T>> {
        self.remove(self.by_turn.first()?.1)
    }

    pub fn give_back(&mut self, parcel: Parcel<T>) {
        self.by_turn.insert((parcel.failures, parcel.number));
        self.by_age.insert(parcel.number, parcel);
    }

    /// Frees the room of a parcel that is done with.
    pub fn settle(&mut self, parcel: Parcel<T>) {
        self.bytes -= parcel.bytes;
        self.parcels -= 1;
        self.samples -= parcel.samples;
    }

    fn remove(&mut self, number: u64) -> Option<Parcel<T>> {
        let parcel = self.by_age.remove(&number)?;
        self.by_turn.remove(&(parcel.failures, number));
        Some(parcel)
    }
}
