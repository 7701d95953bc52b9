//! One recording: start, stop, and drain into a profile.

mod config;

pub use config::{Config, Notice, Recording, Side, Stats, Target, View};

/// A recording in progress. Its threads inherit the caller's signal mask.
#[derive(Debug)]
pub struct Recorder {}

impl Recorder {
    /// Returns once sampling has begun.
    pub fn start(_config: Config) -> anyhow::Result<Self> {
        anyhow::bail!("the sampler is not built yet")
    }

    /// The samples taken so far.
    pub fn samples(&self) -> u64 {
        0
    }

    /// Whether every target has exited, followed descendants included. Never for the whole machine.
    pub fn targets_gone(&self) -> bool {
        false
    }

    pub fn finish(self) -> anyhow::Result<Recording> {
        anyhow::bail!("the sampler is not built yet")
    }
}
