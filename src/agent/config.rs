//! The agent's configuration, after all of it has been validated.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::outbox::Destination;
use super::target::Target;
use crate::export::Labels;

pub struct Config {
    pub interval: Duration,
    pub frequency_hz: u32,
    /// If this is set, time blocked is recorded too, in waits of at least this length.
    pub off_cpu: Option<Duration>,
    /// Whether samples have the labels of their goroutines.
    pub sample_labels: bool,
    /// There is always at least one.
    pub targets: Vec<Target>,
    /// The labels that do not depend on the target.
    pub labels: Labels,
    pub destination: Destination,
    /// Where the queues of the servers are kept on disk, if anywhere.
    pub queue_dir: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    /// Where the host's /var and /run are.
    pub host_root: PathBuf,
    pub shutdown_timeout: Duration,
}
