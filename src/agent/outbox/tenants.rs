//! Keeps a queue for each tenant, so that what was recorded for one never goes to another.
//!
//! After a reload names another URL or tenant, the old queue is still delivered to the old one.

use std::io;
use std::sync::Arc;

use super::exporter::Exporter;
use crate::agent::log::{self, Level};
use crate::agent::metrics::Metrics;
use crate::pyroscope::{Client, Recipient};

/// Each former tenant can hold a full queue and a thread.
pub const MAX_FORMER: usize = 3;

pub struct Tenant {
    recipient: Recipient,
    exporter: Exporter<Client>,
}

impl Tenant {
    /// Starts a tenant whose exporter has no client yet.
    pub fn start(client: &Client, metrics: Arc<Metrics>) -> io::Result<Self> {
        Ok(Self {
            recipient: client.recipient(),
            exporter: Exporter::start(metrics)?,
        })
    }
}

#[derive(Default)]
pub struct Tenants {
    current: Option<Tenant>,
    /// The oldest tenant comes first.
    former: Vec<Tenant>,
}

impl Tenants {
    /// The queue for new windows, if there is a server.
    pub fn current(&mut self) -> Option<&mut Exporter<Client>> {
        self.current.as_mut().map(|tenant| &mut tenant.exporter)
    }

    /// Whether `client` sends to the tenant that new windows now go to.
    pub fn is_current(&self, client: Option<&Client>) -> bool {
        match (&self.current, client) {
            (Some(current), Some(client)) => current.recipient.is_succeeded_by(&client.recipient()),
            (current, client) => current.is_none() && client.is_none(),
        }
    }

    /// A queue that is already there for the same tenant is used again, with the new client.
    pub fn switch(&mut self, next: Option<(Tenant, Client)>, max_bytes: u64) {
        let stays = self.is_current(next.as_ref().map(|(_, client)| client));
        if let Some(old) = self.current.take() {
            let queued = old.exporter.queued();
            if !stays && !queued.is_zero() {
                let to = &old.recipient;
                let message = format!("the queue of {queued} for {to} will go only there");
                log::event(Level::Info, message);
            }
            self.former.push(old);
        }
        if let Some((mut tenant, client)) = next {
            let is_same = |old: &Tenant| old.recipient.is_succeeded_by(&tenant.recipient);
            if let Some(index) = self.former.iter().rposition(is_same) {
                tenant.exporter = self.former.remove(index).exporter;
            }
            tenant.exporter.redirect(Some(client), max_bytes);
            self.current = Some(tenant);
        }
        self.sweep();
        if self.former.len() > MAX_FORMER {
            self.former.remove(0).exporter.abandon();
        }
    }

    /// Ends the threads of the former tenants whose queues are empty.
    pub fn sweep(&mut self) {
        self.former.retain(|old| !old.exporter.queued().is_zero());
    }

    pub fn into_exporters(self) -> Vec<Exporter<Client>> {
        let all = self.former.into_iter().chain(self.current);
        all.map(|tenant| tenant.exporter).collect()
    }
}
