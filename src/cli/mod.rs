//! Turns arguments into checked configurations, and runs the commands.

mod agent;
mod console;
mod convert;
mod deliver;
mod diff;
mod doctor;
mod encoding;
mod gate;
#[cfg(test)]
mod generated;
mod input;
mod input_set;
mod interrupt;
mod launch;
mod logger;
mod output;
mod progress;
mod push;
mod query;
mod record;
mod report;
mod sampling;
mod script;
mod server;
mod status;
mod stop;
mod sudo;
mod summary;
mod svg;
mod symbols;
mod time_range;
mod top;
mod values;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::error;
use console::say;
use status::{ERROR, ERROR_WITH_COMMAND};

const USAGE: &str = "ebprof <COMMAND>
       ebprof [OPTIONS] -e PROGRAM [PARAMETER]...
       ebprof [OPTIONS] FILE.bt [PARAMETER]...";

const EXAMPLES: &str = "\
Examples:
  sudo ebprof svg -d 30s                the whole machine, to flamegraph.svg
  sudo ebprof svg -- ./app --flag       one command, from start to exit
  sudo ebprof record -p 412 -o app.txt  a running process, until Ctrl-C
  ebprof svg app.txt > app.svg          a saved profile
  sudo ebprof -e 'profile:hz:99 { @[ustack] = count(); }'";

const EXIT_STATUS: &str = "\
Exit status:
  0 on success, 1 if a check ran and failed, 2 on an error. With a COMMAND: its own status, \
or 0 if -d ended first; 125 if ebprof failed; 126 or 127 if it could not be started.";

#[derive(Parser, Debug)]
#[command(version, about, max_term_width = 100, after_help = EXAMPLES)]
#[command(after_long_help = format!("{EXAMPLES}\n\n{EXIT_STATUS}"))]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(override_usage = USAGE)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Log what ebprof loads, opens and sends, on stderr
    #[arg(id = "log", long = "verbose", global = true, display_order = 900)]
    verbose: bool,

    #[command(flatten)]
    script: script::Args,
}

impl Cli {
    fn read() -> Result<Self, clap::Error> {
        let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphabetic());
        let args = arguments();
        if let Some(first) = args.get(1)
            && first.to_str().is_some_and(is_word)
            && !std::path::Path::new(first).exists()
        {
            // A mistyped command gets clap's suggestion, rather than being taken for a file.
            let commands = Command::augment_subcommands(clap::Command::new("ebprof"));
            match commands.try_get_matches_from(&args) {
                Err(error) if error.kind() == ErrorKind::InvalidSubcommand => return Err(error),
                _ => {}
            }
        }
        Self::try_parse_from(args)
    }

    fn run(mut self) -> anyhow::Result<u8> {
        self.script.verbose |= self.verbose;
        if self.script.verbose && !self.script.list {
            logger::enable();
            let kernel = rustix::system::uname();
            let (version, release) = (
                env!("CARGO_PKG_VERSION"),
                kernel.release().to_string_lossy(),
            );
            log::debug!("ebprof {version} on Linux {release}");
        }
        match self.command {
            Some(command) => command.run(),
            None => script::run(&self.script),
        }
    }
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Sample processes or the machine, and write folded stacks
    #[command(after_long_help = EXIT_STATUS)]
    Record(record::Args),
    /// Sample, or read a profile, and write a flame graph
    #[command(after_long_help = EXIT_STATUS)]
    Svg(svg::Args),
    /// Show the hottest functions live, or those of a saved profile, in the terminal
    Top(top::Args),
    /// Upload profiles to Pyroscope, or by OTLP
    Push(Box<push::Args>),
    /// Profile continuously, and push to Pyroscope or by OTLP
    Agent(Box<agent::Args>),
    /// Print a saved profile's hottest functions, callers or call tree
    Report(report::Args),
    /// Compare profiles, and exit with 1 on a regression
    Diff(diff::Args),
    /// Run two commands in turns, and exit with 1 if the new one is slower
    #[command(after_long_help = gate::EXIT_STATUS)]
    Gate(gate::Args),
    /// Write a saved profile in another format
    Convert(convert::Args),
    /// Say what works on this machine, and how to fix what does not
    Doctor,
}

impl Command {
    fn run(self) -> anyhow::Result<u8> {
        match self {
            Self::Record(args) => record::run(&args),
            Self::Svg(args) => svg::run(&args),
            Self::Top(args) => top::run(&args),
            Self::Push(args) => push::run(*args).map(|()| 0),
            Self::Agent(args) => agent::run(&args),
            Self::Report(args) => report::run(&args).map(|()| 0),
            Self::Convert(args) => convert::run(&args).map(|()| 0),
            Self::Diff(args) => diff::run(&args),
            Self::Gate(args) => gate::run(&args),
            Self::Doctor => doctor::run(),
        }
    }
}

/// Returns the command line, with a leading `--verbose` moved behind the subcommand. After an
/// option, clap would take the subcommand's name for a bpftrace program's file. The name
/// `flamegraph` stands for `ebprof svg`.
fn arguments() -> Vec<OsString> {
    let mut args = Vec::from_iter(std::env::args_os());
    if svg::is_called_flamegraph() {
        args.splice(..1, ["ebprof".into(), "svg".into()]);
    }
    if let [_, first, second, ..] = args.as_slice()
        && first == "--verbose"
        && second.to_str().is_some_and(Command::has_subcommand)
    {
        args.swap(1, 2);
    }
    args
}

/// Runs the process's command line, and returns the exit status.
pub fn run() -> u8 {
    match Cli::read().map(Cli::run) {
        Ok(Ok(status)) => status,
        Ok(Err(failure)) => {
            say(error::render(&failure).trim_end());
            let cannot_start = failure.downcast_ref::<launch::CannotStart>();
            cannot_start.map_or_else(error_status, |cause| cause.status)
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() {
                error_status()
            } else {
                0
            }
        }
    }
}

/// Chooses the exit status for an error. It looks at the raw arguments, because they may have
/// failed to parse.
fn error_status() -> u8 {
    match arguments().as_slice() {
        [_, name, options @ .., _]
            if (name == "record" || name == "svg" || name == "top")
                && options.iter().any(|arg| arg == "--") =>
        {
            ERROR_WITH_COMMAND
        }
        _ => ERROR,
    }
}
