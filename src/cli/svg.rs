//! `ebprof svg`: draws a flame graph of a new recording or of a saved profile.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rustix::fs::{FileType, fstat};

use super::console::say;
use super::convert::{save, title, warn_if_empty};
use super::encoding::{Format, check_extension};
use super::input::{self, InputArgs, UnitArgs};
use super::output::Output;
use super::query::QueryArgs;
use super::record::Job;
use super::sampling::Sampling;
use crate::error::with_help;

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
            quiet: args.quiet,
        }
        .run(output),
    }
}

impl Args {
    /// The profile to read, or `None` to record.
    fn source(&self) -> Option<Vec<PathBuf>> {
        let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let has_data = matches!(
            kind,
            Ok(FileType::Fifo | FileType::RegularFile | FileType::Socket)
        );
        let piped = has_data && !self.sampling.has_target() && self.sampling.duration.is_none();
        let named = Some(self.input.clone()).filter(|paths| !paths.is_empty());
        named.or(piped.then(|| vec!["-".into()]))
    }
}

fn draw(args: &Args, source: &[PathBuf], output: Output) -> anyhow::Result<()> {
    let name = input::names(source);
    if let Some(option) = args.sampling.only_for_recording() {
        return Err(with_help(
            format!("{option} applies to a recording, but the profile is read from {name}"),
            format!("leave out {option}, or record by giving a target (-p, -a, -- COMMAND) or -d"),
        ));
    }
    let reader = InputArgs {
        counts: args.counts.clone(),
        frequency: args.sampling.frequency,
        off_cpu: args.sampling.off_cpu,
        query: args.query.clone(),
    };
    let mut profile = reader.load_all(source)?;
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
