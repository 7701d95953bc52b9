//! Runs bpftrace's profiling programs, by an interpreter over the sampler.
//!
//! BPF groups samples by just the facts that a probe reads, and its body runs once a group with the
//! group's count as its weight. Only a body that depends on order or time takes them one by one.

mod check;
mod diagnostic;
mod interpreter;
mod plan;
mod program;
mod syntax;
mod visit;
