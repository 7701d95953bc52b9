//! Turns arguments into checked configurations, and runs the commands.

pub mod input;
