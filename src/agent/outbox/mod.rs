//! Takes finished windows to Pyroscope and to a directory.
//!
//! Each destination has its own queue and thread, so neither the caller nor the other destination
//! waits for it. Every sample put in is delivered, still queued, or counted as lost.

mod directory;
mod exporter;
mod queue;
mod server;
mod tenants;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::log;
use super::losses::Amount;
use super::metrics::Metrics;
use crate::profile::Profile;
use crate::pyroscope::{Client, Labels};
use directory::Directory;
use exporter::Exporter;
use server::Stamps;
use tenants::{Tenant, Tenants};

pub struct Destination {
    pub client: Option<Client>,
    pub directory: Option<PathBuf>,
    pub directory_max_bytes: u64,
    /// For each of the two queues.
    pub queue_max_bytes: u64,
}

/// A destination that has been opened, so that the switch to it cannot fail.
pub struct Opened {
    server: Option<(Tenant, Client)>,
    directory: Option<Directory>,
    queue_max_bytes: u64,
}

pub struct Outbox {
    tenants: Tenants,
    directory: Exporter<Directory>,
    stamps: Stamps,
    metrics: Arc<Metrics>,
}

impl Outbox {
    pub fn start(destination: Destination, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let mut outbox = Self {
            tenants: Tenants::default(),
            directory: Exporter::start(metrics.clone())?,
            stamps: Stamps::default(),
            metrics,
        };
        outbox.redirect(outbox.open(destination)?);
        Ok(outbox)
    }

    /// Encodes and queues one window of one series. A profile without samples is left out.
    pub fn put(&mut self, labels: &Labels, profile: &Profile) {
        self.tenants.sweep();
        if profile.total() == 0 {
            return;
        }
        if let Err(error) = self.enqueue(labels, profile) {
            let lost = Amount::of(&profile.meta.sample_type, profile.total());
            let why = format!("cannot encode {labels}: {}", log::explained(&error));
            self.metrics.losses.add("unencodable", lost, why);
        }
    }

    fn enqueue(&mut self, labels: &Labels, profile: &Profile) -> anyhow::Result<()> {
        let start = profile.meta.start.unwrap_or_else(SystemTime::now);
        if let Some(server) = self.tenants.current() {
            for payload in self.stamps.encode(labels, profile, start)? {
                server.put(payload);
            }
        }
        if self.directory.is_open() {
            self.directory
                .put(directory::encode(labels, profile, start)?);
        }
        Ok(())
    }

    /// Whether `destination` has the server and tenant that windows now go to.
    pub fn has_tenant_of(&self, destination: &Destination) -> bool {
        self.tenants.is_current(destination.client.as_ref())
    }

    pub fn open(&self, destination: Destination) -> anyhow::Result<Opened> {
        let open = |path| Directory::open(path, destination.directory_max_bytes);
        let start = |client| Tenant::start(&client, self.metrics.clone()).map(|t| (t, client));
        Ok(Opened {
            directory: destination.directory.map(open).transpose()?,
            server: destination.client.map(start).transpose()?,
            queue_max_bytes: destination.queue_max_bytes,
        })
    }

    /// Queued requests stay with their tenant. Queued files go to the new directory, or to the old
    /// one if there is no new one.
    pub fn redirect(&mut self, to: Opened) {
        self.directory.redirect(to.directory, to.queue_max_bytes);
        self.tenants.switch(to.server, to.queue_max_bytes);
    }

    /// Waits at most `limit` for the queues to empty. Says whether all that they held arrived.
    pub fn finish(self, limit: Duration) -> bool {
        let (since, servers) = (Instant::now(), self.tenants.into_exporters());
        servers.iter().for_each(Exporter::hurry);
        self.directory.hurry();
        let mut is_delivered = self.directory.finish(since, limit);
        for server in servers {
            is_delivered &= server.finish(since, limit);
        }
        is_delivered
    }
}
