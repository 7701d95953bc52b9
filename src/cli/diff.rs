//! `ebprof diff`: compares profiles, and fails on a regression.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::console::say;
use super::encoding::check_extension;
use super::input::{self, InputArgs, UnitArgs};
use super::input_set::InputSet;
use super::output::Output;
use super::query::{QueryArgs, warn_of_unmatched};
use crate::analysis::diff::{self, BASE, NEW, Settings, StackTable, render};
use crate::error::with_help;
use crate::format::{ParsedProfile, Source, differential, folded::Header};
use crate::profile::Profile;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The profile before the change and the one after it; `-` is stdin
    #[arg(value_names = ["BASE", "NEW"], num_args = 0..=2, conflicts_with_all = ["base", "new"])]
    pair: Vec<PathBuf>,

    /// Runs before the change; repeat it to allow for the variation between runs
    #[arg(long, value_name = "FILE", num_args = 1..)]
    base: Vec<PathBuf>,

    /// Runs after the change; repeatable
    #[arg(long, value_name = "FILE", num_args = 1..)]
    new: Vec<PathBuf>,

    /// The least rise that fails, in percentage points; with --absolute, in percent of the base's
    /// total
    #[arg(long, value_name = "POINTS", default_value = "1", value_parser = parse_threshold)]
    threshold: f64,

    /// Compare CPU time instead of shares, for a fixed workload
    #[arg(long)]
    absolute: bool,

    /// Judge only the functions that match; repeatable
    #[arg(long, value_name = "REGEX")]
    include: Vec<Regex>,

    /// Do not judge the functions that match, nor blame their callers for them; repeatable
    #[arg(long, value_name = "REGEX")]
    exclude: Vec<Regex>,

    /// What to write [default: by the extension of -o (.md, .json, .svg, .html), else text]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    counts: UnitArgs,

    #[command(flatten)]
    query: QueryArgs,

    /// The rate at which folded files were sampled [default: what their first lines say, else 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,

    /// Folded files hold time spent blocked, in microseconds unless --unit says otherwise
    #[arg(long)]
    off_cpu: bool,

    /// Do not repeat the verdict on stderr
    #[arg(short, long)]
    quiet: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
enum Format {
    Text,
    Markdown,
    Json,
    Svg,
    Html,
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    let sides = args.sides()?;
    let format = args.format()?;
    let output = Output::open(args.output.as_deref())?;
    let reader = InputArgs {
        counts: args.counts.clone(),
        frequency: args.frequency,
        off_cpu: args.off_cpu,
        query: args.query.clone(),
    };
    let mut runs = [Vec::new(), Vec::new()];
    let (mut table, assumptions) = load(&reader, sides, |side, profile| {
        if format == Format::Html {
            runs[side].push(profile);
        }
    })?;
    let settings = Settings {
        threshold: args.threshold,
        absolute: args.absolute,
        include: args.include.clone(),
        exclude: args.exclude.clone(),
    };
    let mut comparison = diff::compare(&mut table, &settings)?;
    comparison.warnings.extend(assumptions);
    let is_shown = format == Format::Text && output.is_stdout();
    output.write(&|out| match format {
        Format::Text => Ok(render::text(&comparison, out)?),
        Format::Markdown => Ok(render::markdown(&comparison, out)?),
        Format::Json => Ok(render::json(&comparison, out)?),
        Format::Html => diff::page::write(
            [&runs[BASE], &runs[NEW]],
            &table,
            &comparison,
            &comparison.verdict(),
            out,
        ),
        Format::Svg => differential::write(
            diff::stacks(&table, args.absolute),
            &comparison.verdict(),
            out,
        ),
    })?;
    if !is_shown {
        for warning in &comparison.warnings {
            say(format_args!("warning: {warning}"));
        }
        if !args.quiet {
            say(comparison.verdict());
        }
    }
    Ok(comparison.regressed.into())
}

impl Args {
    fn sides(&self) -> anyhow::Result<[&[PathBuf]; 2]> {
        let sides = match self.pair.len() {
            2 => [&self.pair[..1], &self.pair[1..]],
            _ => [&self.base[..], &self.new[..]],
        };
        if sides.iter().any(|side| side.is_empty()) {
            return Err(with_help(
                "diff needs a base profile and a new one",
                "run `ebprof diff BASE NEW`, or give several runs with --base and --new",
            ));
        }
        if sides
            .iter()
            .copied()
            .flatten()
            .filter(|path| input::is_stdin(path))
            .count()
            > 1
        {
            return Err(with_help(
                "stdin can be read only once",
                "name files for the other profiles",
            ));
        }
        Ok(sides)
    }

    fn format(&self) -> anyhow::Result<Format> {
        if let Some(format) = self.format {
            return Ok(format);
        }
        let extension = self.output.as_deref().and_then(Path::extension);
        let extension = extension.map(|text| text.to_string_lossy().to_lowercase());
        Ok(match extension.as_deref() {
            Some("md") => Format::Markdown,
            Some("json") => Format::Json,
            Some("svg") => Format::Svg,
            Some("html" | "htm") => Format::Html,
            _ => check_extension(self.output.as_deref(), "txt").map(|()| Format::Text)?,
        })
    }
}

/// Reads both sides. A file without a header line is assumed to be of the same type as a folded
/// file that has one, because a stored baseline may predate that line. Also returns a warning for
/// each such assumption. `keep` gets each profile with its side, once the table has it.
fn load(
    reader: &InputArgs,
    sides: [&[PathBuf]; 2],
    mut keep: impl FnMut(usize, Profile),
) -> anyhow::Result<(StackTable, Vec<String>)> {
    let mut runs: Vec<(usize, &Path, ParsedProfile)> = Vec::new();
    for side in [BASE, NEW] {
        for path in sides[side] {
            runs.push((side, path, read_run(reader, path)?));
        }
    }
    let models = [BASE, NEW].map(|side| {
        let with_header = runs
            .iter()
            .filter(|run| run.2.source == Source::FoldedWithHeader);
        let model = with_header.min_by_key(|run| run.0 != side);
        model.map(|run| run.2.profile.meta.clone())
    });
    let mut filter = reader.query.filter();
    let (mut table, mut assumptions) = (StackTable::default(), Vec::new());
    for (
        side,
        path,
        ParsedProfile {
            mut profile,
            source,
            ..
        },
    ) in runs
    {
        let model = models[side].clone().filter(|_| !source.states_type());
        let own = model.map(|model| std::mem::replace(&mut profile.meta, model));
        reader.override_meta(&mut profile.meta, source, path)?;
        // No warning is needed if the options already said everything that was taken from the other
        // file.
        if let Some(mut own) = own
            && (reader.override_meta(&mut own, source, path).is_err() || own != profile.meta)
            && let Some(header) = Header::of(&profile.meta)
        {
            let which = if side == BASE { "base" } else { "new" };
            assumptions.push(format!(
                "a {which} profile does not say what it holds, so it is assumed to be like the \
                 one that does: {}; if it is not, start it with its own `# ebprof` line",
                header.fields()
            ));
        }
        let profile = filter.apply(profile);
        table.add(side, &profile, &input::name(path))?;
        keep(side, profile);
    }
    warn_of_unmatched(&filter);
    assumptions.dedup();
    Ok((table, assumptions))
}

/// Reads the selected time of one run, which is a file or a directory of windows.
fn read_run(reader: &InputArgs, path: &Path) -> anyhow::Result<ParsedProfile> {
    let (set, source) = if input::is_directory(path) {
        (InputSet::open(reader, &[path.to_owned()])?, Source::Pprof)
    } else {
        let reading = reader.counts.read(path)?;
        (InputSet::of(reader, path, reading.profile), reading.source)
    };
    Ok(ParsedProfile {
        profile: set.sum(&reader.query.times)?,
        source,
        warnings: Vec::new(),
    })
}

pub fn parse_threshold(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let number = number.filter(|number| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number that is not negative, such as 1 or 0.5")
}
