//! Runs bpftrace's programs that sample and count, by an interpreter over the sampler.
//!
//! BPF groups samples by just the facts that a probe reads, and its body runs once a group with the
//! group's count as its weight. Only a body that depends on order or time takes them one by one.

mod check;
mod diagnostic;
mod interpreter;
mod plan;
mod program;
mod run;
mod syntax;
mod visit;

pub use check::{Inputs, MAX_SOURCE_BYTES, Search, compile, list, probes};
pub use interpreter::{Interpreter, OutputFormat, Setup};
pub use program::Program;
pub use run::{Attached, Outcome, Running};
