//! `ebprof report`: prints the hottest functions of a saved profile.

use std::path::PathBuf;

use super::convert::warn_if_empty;
use super::encoding::check_extension;
use super::input::InputArgs;
use super::output::Output;
use crate::analysis::functions::Order;
use crate::analysis::report::Report;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The profiles to add up, or a directory of the agent's windows; `-` is stdin
    #[arg(value_name = "FILE", required = true)]
    input: Vec<PathBuf>,

    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show at most this many functions; 0 shows all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 30)]
    limit: usize,

    /// What to rank the functions by
    #[arg(long, value_enum, value_name = "COLUMN", default_value = "self")]
    sort: Column,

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

pub fn run(args: &Args) -> anyhow::Result<()> {
    check_extension(args.output.as_deref(), "txt")?;
    let output = Output::open(args.output.as_deref())?;
    let mut profile = args.reading.load_all(&args.input)?;
    profile.meta.show_lines = args.lines;
    warn_if_empty(&args.input, &profile);
    let order = match args.sort {
        Column::Own => Order::Own,
        Column::Total => Order::Total,
    };
    let limit = match args.limit {
        0 => usize::MAX,
        rows => rows,
    };
    let report = Report::new(&profile, order);
    output.write(&|out| Ok(report.write(limit, out)?)).map(drop)
}
