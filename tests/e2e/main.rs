//! End-to-end tests: they run the built binary as a user would, against the real kernel.

mod agent;
mod command;
mod containers;
mod debuginfod;
mod deploy;
mod diff;
mod fallback;
mod formats;
mod go;
mod interface;
mod jit;
mod lifetimes;
mod off_cpu;
mod output_files;
mod push;
mod python;
mod reading;
mod sampler;
mod script;
mod stopping;
mod support;
mod symbols;
mod targets;
mod unwinding;
mod without_cfi;
