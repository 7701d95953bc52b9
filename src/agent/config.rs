//! What the agent does, checked whole.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::outbox::Destination;
use super::target::Target;
use crate::pyroscope::Labels;

pub struct Config {
    pub interval: Duration,
    pub frequency_hz: u32,
    /// To record time blocked as well: the shortest wait that counts.
    pub off_cpu: Option<Duration>,
    /// At least one.
    pub targets: Vec<Target>,
    /// The labels that do not depend on the target.
    pub labels: Labels,
    pub destination: Destination,
    pub listen: Option<SocketAddr>,
    /// Where the host's /var and /run are.
    pub host_root: PathBuf,
    pub shutdown_timeout: Duration,
}
