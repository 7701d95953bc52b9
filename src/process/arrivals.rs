//! Reads the identity of each new program while it still runs.
//!
//! The exec record comes before the kernel has set up the arguments, and for a static program no
//! record comes after. So a read is tried at every wake-up, and on a timer, until it works.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;

use super::identity::{Identity, Unread};
use crate::perf;

const MIN_RETRY_NS: u64 = 250_000;
/// An exec that takes longer, as from a slow disk, is read at its first sample.
const GIVE_UP_NS: u64 = 10_000_000_000;

/// Where an identity will appear. It stays empty if the program ends before it can be read.
pub type Slot = Arc<OnceLock<Identity>>;

#[derive(Debug)]
struct Arrival {
    exec_ns: u64,
    slot: Slot,
    unconfirmed: Option<Identity>,
}

#[derive(Debug, Default)]
pub struct Arrivals {
    waiting: HashMap<u32, Arrival>,
}

impl Arrivals {
    pub fn note_exec(&mut self, tgid: u32, exec_ns: u64) -> Slot {
        self.note_end(tgid, exec_ns);
        let slot = Slot::default();
        // The records of different CPUs come in no order, so a later exec may be waiting.
        self.waiting.entry(tgid).or_insert_with(|| Arrival {
            exec_ns,
            slot: slot.clone(),
            unconfirmed: None,
        });
        slot
    }

    /// From `time_ns` on, the PID stands for another program than before.
    pub fn note_end(&mut self, tgid: u32, time_ns: u64) {
        if self.waiting.get(&tgid).is_some_and(|a| a.exec_ns < time_ns) {
            self.waiting.remove(&tgid);
        }
    }

    /// Returns whether there is something to [`Self::confirm`].
    pub fn read(&mut self) -> bool {
        let mut any = false;
        self.waiting
            .retain(|&tgid, arrival| match Identity::read(tgid, tgid) {
                Ok(identity) => {
                    arrival.unconfirmed = Some(identity);
                    any = true;
                    true
                }
                Err(Unread::Early) => perf::now_ns().saturating_sub(arrival.exec_ns) < GIVE_UP_NS,
                Err(Unread::Gone | Unread::Stalled) => false,
            });
        any
    }

    /// To be called once the records up to the end of [`Self::read`] have been noted. Until then,
    /// what was read may belong to a later exec.
    pub fn confirm(&mut self) {
        self.waiting.retain(|_, arrival| {
            let read = arrival.unconfirmed.take();
            read.map(|identity| arrival.slot.set(identity)).is_none()
        });
    }

    /// The wait grows with the time that the youngest exec has taken.
    pub fn retry_after(&self) -> Option<Duration> {
        let youngest_ns = self.waiting.values().map(|a| a.exec_ns).max()?;
        let age_ns = perf::now_ns().saturating_sub(youngest_ns);
        Some(Duration::from_nanos((age_ns / 2).max(MIN_RETRY_NS)))
    }
}
