//! `ebprof svg`: draws a flame graph of a new recording or of a saved profile.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rustix::fs::{FileType, fstat};

use super::console::say;
use super::convert::{save, title, warn_if_empty};
use super::encoding::{Format, check_extension};
use super::input::{self, InputArgs, UnitArgs};
use super::interrupt::FirstInterrupt;
use super::output::Output;
use super::query::QueryArgs;
use super::record::Job;
use super::sampling::Sampling;
use crate::error::with_help;
use crate::format::svg;

/// Where the graph goes when stdout is a terminal.
const DEFAULT_FILE: &str = "flamegraph.svg";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Draw these profiles, added up, instead of recording; `-` is stdin, which is also read when it is a pipe
    /// or a file and there is no target and no -d
    #[arg(value_name = "FILE", conflicts_with_all = ["pid", "tid", "command_line", "all", "cgroup", "container", "duration", "command"])]
    input: Vec<PathBuf>,

    /// Write to FILE, whole or not at all [default: stdout, or flamegraph.svg if that is a terminal]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The graph's title [default: what was recorded, for how long and at what rate]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    /// Merge the stacks from the leaf, so that each function has its callers above it
    #[arg(long)]
    reverse: bool,

    #[command(flatten)]
    counts: UnitArgs,

    #[command(flatten)]
    query: QueryArgs,

    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    check_extension(args.output.as_deref(), "svg")?;
    let default = io::stdout().is_terminal().then_some(DEFAULT_FILE.as_ref());
    let output = Output::open(args.output.as_deref().or(default))?;
    match args.source() {
        Some(source) => draw(args, &source, output).map(|()| 0),
        None if let Some(option) = args.counts.given().or(args.query.given()) => Err(with_help(
            format!("{option} describes a profile that is read, and none is"),
            format!("name a FILE, or leave out {option}"),
        )),
        None => Job {
            sampling: &args.sampling,
            format: Format::Svg,
            title: args.title.as_deref(),
            reverse: args.reverse,
            quiet: args.quiet,
        }
        .run(output),
    }
}

/// Under this name the program acts as `ebprof svg`, and reads stdin unless it is told otherwise.
pub fn is_called_flamegraph() -> bool {
    let program = std::env::args_os().next().map(PathBuf::from);
    program.is_some_and(|path| path.ends_with("flamegraph"))
}

fn stdin_type() -> Option<FileType> {
    Some(FileType::from_raw_mode(fstat(io::stdin()).ok()?.st_mode))
}

fn is_stdin_a_pipe() -> bool {
    matches!(stdin_type(), Some(FileType::Fifo | FileType::Socket))
}

impl Args {
    /// The profile to read, or `None` to record.
    fn source(&self) -> Option<Vec<PathBuf>> {
        let has_data = is_stdin_a_pipe()
            || stdin_type() == Some(FileType::RegularFile)
            || is_called_flamegraph();
        let piped = has_data && !self.sampling.has_target() && self.sampling.duration.is_none();
        let named = Some(self.input.clone()).filter(|paths| !paths.is_empty());
        named.or(piped.then(|| vec!["-".into()]))
    }
}

fn draw(args: &Args, source: &[PathBuf], output: Output) -> anyhow::Result<()> {
    let name = input::names(source);
    let reader =
        InputArgs::instead_of_recording(&args.sampling, &args.counts, &args.query, source)?;
    let is_piped = source.iter().any(|path| input::is_stdin(path)) && is_stdin_a_pipe();
    let interrupt = is_piped.then(FirstInterrupt::survive).transpose()?;
    let mut profile = reader.load_all(source)?;
    if profile.total() == 0 && interrupt.is_some_and(|interrupt| interrupt.happened()) {
        return Err(with_help(
            "no graph is written: Ctrl-C ended the input before it had any samples",
            "let the command that writes to the pipe run for longer",
        ));
    }
    if args.reverse {
        profile = svg::reversed(&profile);
    }
    profile.meta.show_lines = args.sampling.lines;
    if args.query.given().is_some() {
        warn_if_empty(source, &profile);
    } else if profile.total() == 0 {
        say(format_args!(
            "warning: no samples: {name} has none\n\
             help: check what wrote it; to record instead, give a target (-p, -a, -- COMMAND) or -d"
        ));
    }
    let title = args
        .title
        .clone()
        .unwrap_or_else(|| title(source, &profile));
    save(&profile, Format::Svg, &title, output, args.quiet)
}
