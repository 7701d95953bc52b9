//! Continuous profiling.

pub mod listen;
pub mod log;
pub mod metrics;
pub mod outbox;
