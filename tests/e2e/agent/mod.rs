//! `ebprof agent`, always in a PID namespace that the test made.

mod accounting;
mod config;
mod delivery;
mod fleet;
pub mod node;
mod queue;
mod relay;
mod selectors;
