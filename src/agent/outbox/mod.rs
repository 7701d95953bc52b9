//! Takes finished windows to Pyroscope and to a directory.
//!
//! Each destination has its own queue and thread, so neither the caller nor the other destination
//! waits for it. Every sample put in is delivered, still queued, or counted as lost.

mod directory;
mod lane;
mod queue;
mod server;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::log::{self, Level, Throttle};
use super::metrics::Metrics;
use crate::profile::Profile;
use crate::pyroscope::{Client, Labels};
use directory::Directory;
use lane::Lane;
use server::Stamps;

pub struct Destination {
    pub client: Option<Client>,
    pub directory: Option<PathBuf>,
    pub directory_max_bytes: u64,
    /// For each of the two queues.
    pub queue_max_bytes: u64,
}

/// What `weight` of `profile` counts for in the metrics and the log, which know only samples.
fn samples(profile: &Profile, weight: u64) -> u64 {
    match profile.meta.sample_type.is_cpu() {
        true => weight,
        false => 1,
    }
}

pub struct Outbox {
    server: Lane<Client>,
    directory: Lane<Directory>,
    stamps: Stamps,
    metrics: Arc<Metrics>,
    unencodable: Throttle,
}

impl Outbox {
    pub fn start(destination: Destination, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let mut outbox = Self {
            server: Lane::start(metrics.clone())?,
            directory: Lane::start(metrics.clone())?,
            stamps: Stamps::default(),
            metrics,
            unencodable: Throttle::default(),
        };
        outbox.redirect(destination)?;
        Ok(outbox)
    }

    /// Encodes and queues one window of one series. A profile without samples is left out.
    pub fn put(&mut self, labels: &Labels, profile: &Profile) {
        if profile.total() == 0 {
            return;
        }
        if let Err(error) = self.enqueue(labels, profile) {
            self.metrics
                .add_loss("unencodable", samples(profile, profile.total()));
            let message = format!("cannot encode {labels}: {}", log::explained(&error));
            self.unencodable.event(Level::Error, message);
        }
    }

    fn enqueue(&mut self, labels: &Labels, profile: &Profile) -> anyhow::Result<()> {
        let start = profile.meta.start.unwrap_or_else(SystemTime::now);
        if self.server.is_open() {
            for parcel in self.stamps.encode(labels, profile, start)? {
                self.server.put(parcel);
            }
        }
        if self.directory.is_open() {
            self.directory
                .put(directory::encode(labels, profile, start)?);
        }
        Ok(())
    }

    /// What is queued goes to the new server or directory, or to the old one if there is no new
    /// one. After an error nothing has changed.
    pub fn redirect(&mut self, destination: Destination) -> anyhow::Result<()> {
        let open = |path| Directory::open(path, destination.directory_max_bytes);
        let directory = destination.directory.map(open).transpose()?;
        let max_bytes = destination.queue_max_bytes;
        self.directory.redirect(directory, max_bytes);
        self.server.redirect(destination.client, max_bytes);
        Ok(())
    }

    /// Waits at most `limit` for the queues to empty. Says whether all that they held arrived.
    pub fn finish(self, limit: Duration) -> bool {
        let since = Instant::now();
        self.server.hurry();
        self.directory.hurry();
        self.server.finish(since, limit) & self.directory.finish(since, limit)
    }
}
