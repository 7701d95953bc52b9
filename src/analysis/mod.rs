//! Draws conclusions from profiles.

pub mod diff;
pub mod filter;
pub mod functions;
pub mod gate;
pub mod report;
pub mod tree;
pub mod waits;
