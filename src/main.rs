//! ebprof, a Linux CPU profiler that counts whole, named stacks in the kernel.

mod cli;
mod elf;
mod error;
mod format;
mod profile;
mod pyroscope;
mod session;
mod symbolize;
mod sys;

fn main() -> std::process::ExitCode {
    cli::run().into()
}
