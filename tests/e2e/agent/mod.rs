//! `ebprof agent`, always in a PID namespace that the test made.

mod accounting;
mod config;
mod delivery;
pub mod node;
mod relay;
mod selectors;
