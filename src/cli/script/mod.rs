//! `ebprof -e PROGRAM` and `ebprof FILE.bt`: bpftrace's command line.

mod drive;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ValueEnum, ValueHint};

use super::symbols::Symbols;
use super::values::parse_pids;
use super::{ERROR, say};
use crate::error::{Help, with_help};
use crate::script::{self, Inputs};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "bpftrace programs")]
pub struct Args {
    /// Run this bpftrace profiling program
    #[arg(short = 'e', value_name = "PROGRAM", allow_hyphen_values = true)]
    program: Option<OsString>,

    /// The program's file, unless there is -e; `-` is stdin. Then its parameters $1, $2, …
    #[arg(value_name = "FILE.bt|PARAMETER", allow_negative_numbers = true,
          value_hint = ValueHint::FilePath)]
    operands: Vec<OsString>,

    /// Sample only this process, with its threads and descendants, and end when it exits
    #[arg(short, value_name = "PID", value_parser = parse_one_pid)]
    pid: Option<u32>,

    /// Start this command, split at spaces, and end when it exits; its PID is `cpid`
    #[arg(short, value_name = "COMMAND", conflicts_with = "pid")]
    command: Option<OsString>,

    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// How to print
    #[arg(short, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// When to write what was printed
    #[arg(short = 'B', value_enum, value_name = "MODE", default_value_t = Buffering::Line)]
    buffering: Buffering,

    /// Leave out the Attaching line
    #[arg(short)]
    quiet: bool,

    /// Leave out warnings
    #[arg(long)]
    no_warnings: bool,

    /// Say at the end how many samples there were, and how many the kernel counted
    #[arg(short, overrides_with = "verbose")]
    verbose: bool,

    /// bpftrace's flag for more warnings. ebprof gives all of its own anyway.
    #[arg(short = 'k', hide = true, action = clap::ArgAction::Count)]
    _more_warnings: u8,

    /// Allow system()
    #[arg(long = "unsafe")]
    allow_unsafe: bool,

    /// Under sudo, run the command as root, not as the user who ran sudo
    #[arg(long, requires = "command")]
    as_root: bool,

    #[command(flatten)]
    symbols: Symbols,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Buffering {
    Line,
    Full,
    None,
}

pub fn run(args: &Args) -> Result<u8> {
    let (source_name, source, parameters) = match (&args.program, args.operands.as_slice()) {
        (Some(text), rest) => ("stdin".into(), text.as_encoded_bytes().to_vec(), rest),
        (None, [file, rest @ ..]) if file == "-" => ("stdin".into(), read(io::stdin())?, rest),
        (None, [file, rest @ ..]) => {
            let source = (File::open(file).and_then(read))
                .with_context(|| format!("cannot read the program {}", file.display()))
                .help("name a bpftrace program's file, or a command from `ebprof --help`")?;
            (file.to_string_lossy(), source, rest)
        }
        (None, []) => {
            return Err(with_help(
                "there is no program to run",
                "give one with -e or as a file, or start with a command such as `ebprof record`",
            ));
        }
    };
    let parameters: Vec<_> = parameters.iter().map(|p| p.display().to_string()).collect();
    let compiled = script::compile(&Inputs {
        source_name: &source_name,
        source: &source,
        parameters: &parameters,
        allow_unsafe: args.allow_unsafe,
        has_command: args.command.is_some(),
        env: &|name| std::env::var(name).ok(),
    });
    match compiled {
        Ok((program, warnings)) => {
            for warning in warnings.iter().filter(|_| !args.no_warnings) {
                say(warning.to_string().trim_end());
            }
            drive::run(args, &program)
        }
        Err(mistake) => {
            say(mistake.to_string().trim_end());
            Ok(ERROR)
        }
    }
}

fn parse_one_pid(text: &str) -> Result<u32, String> {
    match parse_pids(text)?.0[..] {
        [pid] => Ok(pid),
        _ => Err("a program takes one PID; for several, write `/pid == 4 || pid == 12/`".into()),
    }
}

fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One more, so that the compiler is the one to refuse it.
    source
        .take(script::MAX_SOURCE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
