//! bpftrace programs: `ebprof -e PROGRAM` and `ebprof FILE`.

mod command_line;
mod counting;
mod differential;
mod errors;
mod run;
mod stacks;
mod tracing;
