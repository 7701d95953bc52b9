//! Runs a checked program's probes in user space, and prints what bpftrace would.
//!
//! One run may stand for many equal samples. Whatever adds up is multiplied by that weight, so the
//! caller must give a weight of 1 to a body whose result depends on order.

mod builtins;
mod counted;
mod evaluate;
mod folded;
mod histogram;
mod json;
mod map_store;
mod output;
mod printf;
mod render;
mod run;
mod stacks;
mod state;
#[cfg(test)]
mod tests;
mod text;
mod value;

pub use output::OutputFormat;
pub use stacks::KnownTraces;
pub use state::{Interpreter, Setup};
