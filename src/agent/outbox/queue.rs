//! What waits for one destination, and in which order it is tried.
//!
//! The parcel that failed least often goes first, so one that always fails holds up no other.
//! When room runs out, the oldest goes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use crate::agent::losses::Amount;

/// Pyroscope refuses older profiles.
const MAX_AGE: Duration = Duration::from_hours(1);
/// A parcel's share of the two trees and of the allocator's books, generously.
const OVERHEAD_BYTES: u64 = 384;

/// One request or one file.
pub struct Parcel<T> {
    pub content: T,
    pub amount: Amount,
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
    pub fn new(content: T, len_bytes: usize, amount: Amount, time: SystemTime) -> Self {
        Self {
            content,
            amount,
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
    pub amount: Amount,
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
            amount: Amount::default(),
        }
    }

    /// Returns what was dropped for lack of room.
    pub fn push(&mut self, mut parcel: Parcel<T>) -> Amount {
        if parcel.bytes > self.max_bytes {
            return parcel.amount;
        }
        self.arrivals += 1;
        parcel.number = self.arrivals;
        self.bytes += parcel.bytes;
        self.parcels += 1;
        self.amount += parcel.amount;
        self.give_back(parcel);
        self.trim()
    }

    /// Drops the oldest until the rest fit, and returns how much they held.
    pub fn trim(&mut self) -> Amount {
        self.drop_oldest_while(|queue, _| queue.bytes > queue.max_bytes)
    }

    /// Drops what is too old, and returns how much it held.
    pub fn expire(&mut self, now: SystemTime) -> Amount {
        self.drop_oldest_while(|_, oldest| oldest.time + MAX_AGE <= now)
    }

    fn drop_oldest_while(&mut self, must_go: impl Fn(&Self, &Parcel<T>) -> bool) -> Amount {
        let mut dropped = Amount::default();
        while let Some((&number, oldest)) = self.by_age.first_key_value()
            && must_go(self, oldest)
            && let Some(oldest) = self.remove(number)
        {
            dropped += oldest.amount;
            self.settle(oldest);
        }
        dropped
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
        self.amount -= parcel.amount;
    }

    fn remove(&mut self, number: u64) -> Option<Parcel<T>> {
        let parcel = self.by_age.remove(&number)?;
        self.by_turn.remove(&(parcel.failures, number));
        Some(parcel)
    }
}
