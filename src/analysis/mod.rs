//! Draws conclusions from profiles.

pub mod report;
