//! What waits for one destination, and in which order it is tried.
//!
//! The payload that failed least often goes first, so one that always fails holds up no other.
//! When room runs out, the oldest goes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use crate::agent::losses::Amount;

/// Pyroscope refuses older profiles.
const MAX_AGE: Duration = Duration::from_hours(1);
/// An upper estimate of what a payload costs in the two trees and in the allocator.
const OVERHEAD_BYTES: u64 = 384;

/// One request or one file.
pub struct Payload<T> {
    pub content: T,
    pub amount: Amount,
    time: SystemTime,
    bytes: u64,
    /// Its place in the order of arrival.
    number: u64,
    pub failures: u32,
    /// How often it got a server error although other payloads were stored since its last attempt.
    pub strikes: u32,
    /// How many payloads had been stored at its last attempt.
    pub stored_before: u64,
}

impl<T> Payload<T> {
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

/// The totals include the payload that is lent out.
pub struct Queue<T> {
    by_age: BTreeMap<u64, Payload<T>>,
    /// Each payload's count of failures and its number, in the order in which they are tried.
    by_turn: BTreeSet<(u32, u64)>,
    arrivals: u64,
    pub max_bytes: u64,
    pub bytes: u64,
    pub payloads: u64,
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
            payloads: 0,
            amount: Amount::default(),
        }
    }

    /// Returns what was dropped for lack of room.
    pub fn push(&mut self, mut payload: Payload<T>) -> Amount {
        if payload.bytes > self.max_bytes {
            return payload.amount;
        }
        self.arrivals += 1;
        payload.number = self.arrivals;
        self.bytes += payload.bytes;
        self.payloads += 1;
        self.amount += payload.amount;
        self.give_back(payload);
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

    fn drop_oldest_while(&mut self, must_go: impl Fn(&Self, &Payload<T>) -> bool) -> Amount {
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

    /// Whether the payload whose turn it is has failed before; `None` if none waits.
    pub fn next_is_retry(&self) -> Option<bool> {
        self.by_turn.first().map(|&(failures, _)| failures > 0)
    }

    /// The payload whose turn it is. It must come back to [`Self::give_back`] or [`Self::settle`].
    pub fn lend(&mut self) -> Option<Payload<T>> {
        self.remove(self.by_turn.first()?.1)
    }

    pub fn give_back(&mut self, payload: Payload<T>) {
        self.by_turn.insert((payload.failures, payload.number));
        self.by_age.insert(payload.number, payload);
    }

    /// Frees the room of a payload that is done with.
    pub fn settle(&mut self, payload: Payload<T>) {
        self.bytes -= payload.bytes;
        self.payloads -= 1;
        self.amount -= payload.amount;
    }

    fn remove(&mut self, number: u64) -> Option<Payload<T>> {
        let payload = self.by_age.remove(&number)?;
        self.by_turn.remove(&(payload.failures, number));
        Some(payload)
    }
}
