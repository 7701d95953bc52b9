//! Keeps a copy of each queued batch on disk, so that the next run can send what this one could not.
//!
//! One thread does all file operations, in the order in which they were asked for. Nothing else
//! depends on them, so a disk that is full, read-only or stalled leaves a queue in memory.

mod format;
mod store;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::queue::Payload;
use crate::agent::log::{Level, Throttle};
use crate::agent::losses::Amount;
use crate::agent::metrics::Metrics;
use crate::export::{Batch, Fingerprint};
use store::Store;

/// How long the end of a window waits for its files. Sampling goes on meanwhile. After that, the disk
/// is not asked for anything until it has answered.
const PATIENCE: Duration = Duration::from_secs(3);

/// Asks for the files that an earlier run left for one recipient.
pub struct Claim {
    pub fingerprints: [Fingerprint; 2],
    pub inlet: Box<dyn Fn(Payload<Batch>) + Send>,
}

impl Claim {
    fn covers(&self, name: &format::Name) -> bool {
        self.fingerprints.contains(&name.recipient)
    }
}

enum Job {
    /// Replaces the claims, and the limit on the files that nobody claims.
    Claim(Vec<Claim>, u64),
    Write(String, Vec<u8>),
    Remove(String),
    /// Asks whether all files are in place, once the earlier jobs are done.
    Flush(Sender<bool>),
    Stop,
}

/// A file that was asked for. It stays unless it is removed.
pub struct SpoolFile {
    name: String,
    jobs: Sender<Job>,
}

impl SpoolFile {
    pub fn remove(self) {
        let _ = self.jobs.send(Job::Remove(self.name));
    }
}

pub struct Spool {
    path: String,
    jobs: Sender<Job>,
    /// The answer to a flush that did not come in time.
    overdue: Option<Receiver<bool>>,
    stalls: Throttle,
}

impl Spool {
    /// The directory is not touched until a claim is made.
    pub fn start(path: PathBuf, metrics: Arc<Metrics>) -> std::io::Result<Self> {
        let (jobs, incoming) = crossbeam_channel::unbounded();
        let shown = path.display().to_string();
        let store = Store::new(path, jobs.clone(), metrics);
        // Never joined: a disk may stall for longer than the shutdown can wait.
        std::thread::Builder::new()
            .name("queue".into())
            .spawn(move || store.run(&incoming))?;
        Ok(Self {
            path: shown,
            jobs,
            overdue: None,
            stalls: Throttle::default(),
        })
    }

    pub fn claim(&self, claims: Vec<Claim>, unclaimed_max_bytes: u64) {
        let _ = self.jobs.send(Job::Claim(claims, unclaimed_max_bytes));
    }

    pub fn save(
        &mut self,
        batch: &Batch,
        recipient: Fingerprint,
        amount: Amount,
    ) -> Option<Arc<SpoolFile>> {
        if self.is_stalled() {
            let path = &self.path;
            let message = format_args!("{path} does not answer, so windows wait only in memory");
            self.stalls.event(Level::Warning, message);
            return None;
        }
        let (name, content) = format::encode(batch, recipient, amount);
        let jobs = self.jobs.clone();
        jobs.send(Job::Write(name.clone(), content)).ok()?;
        Some(Arc::new(SpoolFile { name, jobs }))
    }

    /// Waits briefly for all that was asked of the disk. Returns the directory's path if every file
    /// is in place.
    pub fn flush(&mut self) -> Option<&str> {
        if self.is_stalled() {
            return None;
        }
        let (reply, answer) = crossbeam_channel::bounded(1);
        self.jobs.send(Job::Flush(reply)).ok()?;
        let outcome = answer.recv_timeout(PATIENCE);
        self.overdue = (outcome == Err(RecvTimeoutError::Timeout)).then_some(answer);
        outcome.ok()?.then_some(&*self.path)
    }

    fn is_stalled(&self) -> bool {
        self.overdue.as_ref().is_some_and(Receiver::is_empty)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = self.jobs.send(Job::Stop);
    }
}
