//! Reads the identity of each new program while it is still running.
//!
//! The exec record arrives before the kernel has set up the arguments, and for a static program no
//! further record follows. So the read is retried at every wake-up, and on a timer, until it
//! succeeds.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;

use super::identity::{Identity, ReadFailure};
use crate::perf;

const MIN_RETRY_NS: u64 = 250_000;
/// After this time the retries stop. A slower exec, as from a slow disk, is read at its first
/// sample instead.
const GIVE_UP_NS: u64 = 10_000_000_000;

/// A cell that is filled once the identity has been read. It stays empty if the program ends first.
pub type IdentitySlot = Arc<OnceLock<Identity>>;

#[derive(Debug)]
struct PendingExec {
    exec_ns: u64,
    slot: IdentitySlot,
    unconfirmed: Option<Identity>,
}

#[derive(Debug, Default)]
pub struct PendingExecs {
    waiting: HashMap<u32, PendingExec>,
}

impl PendingExecs {
    pub fn note_exec(&mut self, tgid: u32, exec_ns: u64) -> IdentitySlot {
        self.note_end(tgid, exec_ns);
        let slot = IdentitySlot::default();
        // Records from different CPUs are not ordered, so a later exec may already be pending.
        self.waiting.entry(tgid).or_insert_with(|| PendingExec {
            exec_ns,
            slot: slot.clone(),
            unconfirmed: None,
        });
        slot
    }

    /// Notes that the PID belongs to another program from `time_ns` on.
    pub fn note_end(&mut self, tgid: u32, time_ns: u64) {
        if self.waiting.get(&tgid).is_some_and(|a| a.exec_ns < time_ns) {
            self.waiting.remove(&tgid);
        }
    }

    /// Tries to read each pending identity. Returns whether there is something to
    /// [`Self::confirm`].
    pub fn read(&mut self) -> bool {
        let mut any = false;
        self.waiting
            .retain(|&tgid, pending| match Identity::read(tgid, tgid) {
                Ok(identity) => {
                    pending.unconfirmed = Some(identity);
                    any = true;
                    true
                }
                Err(ReadFailure::Early) => {
                    perf::now_ns().saturating_sub(pending.exec_ns) < GIVE_UP_NS
                }
                Err(ReadFailure::Gone | ReadFailure::Stalled) => false,
            });
        any
    }

    /// Publishes the identities that were read. Call this only after noting all records up to the
    /// end of [`Self::read`], because what was read could belong to a later exec.
    pub fn confirm(&mut self) {
        self.waiting.retain(|_, pending| {
            let read = pending.unconfirmed.take();
            read.map(|identity| pending.slot.set(identity)).is_none()
        });
    }

    /// Returns the time until the next retry, which grows with the age of the newest pending exec.
    pub fn retry_after(&self) -> Option<Duration> {
        let youngest_ns = self.waiting.values().map(|a| a.exec_ns).max()?;
        let age_ns = perf::now_ns().saturating_sub(youngest_ns);
        Some(Duration::from_nanos((age_ns / 2).max(MIN_RETRY_NS)))
    }
}
