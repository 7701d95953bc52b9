//! Draws conclusions from profiles.

pub mod diff;
pub mod report;
