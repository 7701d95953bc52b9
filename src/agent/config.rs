//! The agent's configuration, after all of it has been validated.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::outbox::Destination;
use super::target::Target;
use crate::export::Labels;
use crate::session::Event;

pub struct Config {
    pub interval: Duration,
    pub frequency_hz: u32,
    pub extras: Extras,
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

/// What is recorded beside CPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extras {
    /// Time blocked, in waits of at least this length. That length is 0 with `wall`.
    pub off_cpu: Option<Duration>,
    pub wall: bool,
    pub memory: bool,
}

impl Extras {
    /// CPU time comes first.
    pub fn events(self) -> impl Iterator<Item = Event> {
        let (wall, memory) = (
            self.wall.then_some(Event::Wall),
            self.memory.then_some(Event::Memory),
        );
        [
            Some(Event::Cpu),
            wall,
            self.off_cpu.map(Event::OffCpu),
            memory,
        ]
        .into_iter()
        .flatten()
    }
}
