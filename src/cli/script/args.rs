//! The options of a bpftrace program, under bpftrace's own names.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ValueEnum, ValueHint};

use crate::cli::symbols::Symbols;
use crate::cli::values::parse_pids;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "bpftrace programs")]
pub struct Args {
    /// Run this bpftrace program
    #[arg(short = 'e', value_name = "PROGRAM", allow_hyphen_values = true)]
    pub program: Option<OsString>,

    /// The program's file, unless there is -e; `-` is stdin. Then its parameters $1, $2, …
    #[arg(value_name = "FILE.bt|PARAMETER", allow_negative_numbers = true,
          value_hint = ValueHint::FilePath)]
    pub operands: Vec<OsString>,

    /// List the probes that match the operand, such as 'tracepoint:syscalls:*', or those of the
    /// program; with -v, also the fields of tracepoints
    #[arg(short, long)]
    pub list: bool,

    /// Sample only this process, with its threads and descendants, and end when it exits
    #[arg(short, long, value_name = "PID", value_parser = parse_one_pid)]
    pub pid: Option<u32>,

    /// Start this command, split at spaces, and end when it exits; its PID is `cpid`
    #[arg(short, long = "cmd", value_name = "COMMAND", conflicts_with = "pid")]
    pub command: Option<OsString>,

    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// How to print
    #[arg(short, value_enum, default_value_t = Format::Text)]
    pub format: Format,

    /// When to write what was printed
    #[arg(short = 'B', value_enum, value_name = "MODE", default_value_t = Buffering::Line)]
    pub buffering: Buffering,

    /// Leave out the Attaching line
    #[arg(short, long)]
    pub quiet: bool,

    /// Leave out warnings
    #[arg(long)]
    pub no_warnings: bool,

    /// Log what ebprof does on stderr, and say at the end how many samples the kernel counted
    #[arg(short, overrides_with = "verbose")]
    pub verbose: bool,

    /// bpftrace's flag for more warnings. ebprof gives all of its own anyway.
    #[arg(short = 'k', long = "warnings", hide = true, action = clap::ArgAction::Count)]
    _more_warnings: u8,

    /// Allow system(), and the kernel's return probe where ebprof's own cannot be placed
    #[arg(long = "unsafe")]
    pub allow_unsafe: bool,

    /// Under sudo, run the command as root, not as the user who ran sudo
    #[arg(long, requires = "command")]
    pub as_root: bool,

    #[command(flatten)]
    pub symbols: Symbols,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Buffering {
    Line,
    Full,
    None,
}

fn parse_one_pid(text: &str) -> Result<u32, String> {
    match parse_pids(text)?.0[..] {
        [pid] => Ok(pid),
        _ => Err("a program takes one PID; for several, write `/pid == 4 || pid == 12/`".into()),
    }
}
