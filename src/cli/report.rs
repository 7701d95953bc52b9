//! `ebprof report`: prints a saved profile's hottest functions, waiting places, callers or call tree.

use std::path::PathBuf;

use regex::Regex;
use rustix::termios::tcgetwinsize;

use super::console::say;
use super::convert::warn_if_empty;
use super::encoding::check_extension;
use super::input::InputArgs;
use super::output::Output;
use crate::analysis::functions::Order;
use crate::analysis::report::{Limits, Query, Report, Style};
use crate::analysis::waits;

const DEFAULT_TABLE_ROWS: usize = 30;
/// Without a limit, the path from one caller to the root would push the next off the screen.
const DEFAULT_CALLER_DEPTH: usize = 8;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The profiles to add up, or a directory of the agent's windows; `-` is stdin
    #[arg(value_name = "FILE", required = true)]
    input: Vec<PathBuf>,

    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write [default: json if -o ends in .json, else text]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Show the tree of callers above the functions that match
    #[arg(long, value_name = "REGEX", group = "any_tree")]
    callers: Option<Regex>,

    /// Show the call tree from the roots
    #[arg(long, group = "any_tree")]
    tree: bool,

    /// Leave out the branches that have less than this share of a tree [default: 1]
    #[arg(long, value_name = "PERCENT", requires = "any_tree", value_parser = parse_percent)]
    min_share: Option<f64>,

    /// Show at most this many levels of callers or callees; 0 shows all [default: 8 for --callers,
    /// all for --tree]
    #[arg(long, value_name = "LEVELS", requires = "any_tree")]
    depth: Option<usize>,

    /// Show at most this many rows; 0 shows all [default: 30 in a table, all in a tree]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// What to rank the functions by [default: self; for blocked and wall-clock time, the places that waited]
    #[arg(long, value_enum, value_name = "COLUMN", conflicts_with = "any_tree")]
    sort: Option<Column>,

    /// Show seconds and cores in a table, as on a terminal
    #[arg(long)]
    seconds: bool,

    /// Give each source line a row, if the profile has lines
    #[arg(long)]
    lines: bool,

    #[command(flatten)]
    reading: InputArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Column {
    /// Time in the function itself
    #[value(name = "self")]
    Own,
    /// Time in the function and all that it calls
    Total,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum Format {
    /// A table or a tree
    Text,
    /// The same data for scripts
    Json,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    (percent.filter(|percent| (0.0..=100.0).contains(percent)))
        .ok_or("give a percentage from 0 to 100, such as 0.5")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let format = args.format()?;
    let output = Output::open(args.output.as_deref())?;
    let mut profile = args.reading.load_all(&args.input)?;
    profile.meta.show_lines = args.lines;
    warn_if_empty(&args.input, &profile);
    let query = match (&args.callers, args.sort) {
        (Some(regex), _) => Query::Callers(regex),
        _ if args.tree => Query::Tree,
        (_, None) if waits::applies_to(&profile.meta.sample_type) => Query::Waits,
        (_, None | Some(Column::Own)) => Query::Functions(Order::Own),
        (_, Some(Column::Total)) => Query::Functions(Order::Total),
    };
    let report = Report::new(&profile, query, args.limits());
    if report.matched_nothing() {
        say("warning: no function matches --callers\n\
             help: `ebprof report -n 0 --sort total` lists the names; write \\( for a parenthesis");
    }
    let style = args.style(&output);
    let written = output.write(&|out| match format {
        Format::Text => Ok(report.write_text(style, out)?),
        Format::Json => Ok(report.write_json(out)?),
    });
    written.map(drop)
}

impl Args {
    fn format(&self) -> anyhow::Result<Format> {
        let path = self.output.as_deref();
        match (self.format, path.and_then(|path| path.extension())) {
            (Some(format), _) => Ok(format),
            (_, Some(extension)) if extension.eq_ignore_ascii_case("json") => Ok(Format::Json),
            _ => check_extension(path, "txt").map(|()| Format::Text),
        }
    }

    fn limits(&self) -> Limits {
        Limits {
            rows: match self.limit {
                None if !self.tree && self.callers.is_none() => DEFAULT_TABLE_ROWS,
                None | Some(0) => usize::MAX,
                Some(rows) => rows,
            },
            min_percent: self.min_share.unwrap_or(1.0),
            depth: match self.depth {
                None if self.callers.is_some() => DEFAULT_CALLER_DEPTH,
                None | Some(0) => usize::MAX,
                Some(levels) => levels,
            },
        }
    }

    fn style(&self, output: &Output) -> Style {
        let is_terminal = output.is_terminal();
        let size = tcgetwinsize(std::io::stdout()).ok().filter(|_| is_terminal);
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        Style {
            width: size
                .map(|size| size.ws_col.into())
                .filter(|&width| width > 0),
            color: is_terminal && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb",
            seconds: is_terminal || self.seconds,
        }
    }
}
