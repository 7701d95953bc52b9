//! `ebprof convert`: writes a saved profile in another format.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::console::say;
use super::encoding::{Format, FormatArgs};
use super::input::{self, InputArgs};
use super::output::Output;
use crate::profile::Profile;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The profiles to add up, or a directory of the agent's windows; `-` is stdin
    #[arg(value_name = "FILE", required = true)]
    input: Vec<PathBuf>,

    #[command(flatten)]
    destination: FormatArgs,

    /// Add the source file and line to each name, if the profile has them
    #[arg(long)]
    lines: bool,

    #[command(flatten)]
    reading: InputArgs,

    /// Do not say which file was written
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (output, format) = args.destination.open()?;
    let mut profile = args.reading.load_and_stamp(&args.input)?;
    let meta = &mut profile.meta;
    meta.show_lines = args.lines;
    let ending_now = SystemTime::now().checked_sub(meta.duration.unwrap_or_default());
    // A page shows its start as a fact, so it gets none that is made up.
    meta.start = meta.start.or(ending_now.filter(|_| format != Format::Html));
    warn_if_empty(&args.input, &profile);
    let title = title(&args.input, &profile);
    save(&profile, format, &title, output, args.quiet)
}

pub fn warn_if_empty(sources: &[PathBuf], profile: &Profile) {
    if profile.total() > 0 {
        return;
    }
    let name = input::names(sources);
    say(match (profile.meta.unfiltered_total, profile.timeline()) {
        (Some(1..), _) => format!(
            "warning: no samples: the filters leave none of {name}\n\
             help: check --focus and --ignore"
        ),
        (_, Some(_)) => format!(
            "warning: no samples: {name} has none in that time\n\
             help: check --from and --until, and what wrote it"
        ),
        _ => format!("warning: no samples: {name} has none\nhelp: check what wrote it"),
    });
}

pub fn save(
    profile: &Profile,
    format: Format,
    title: &str,
    output: Output,
    quiet: bool,
) -> anyhow::Result<()> {
    let file = output.file().map(Path::to_owned);
    output.write(&|out| format.write(profile, title, out))?;
    if let Some(file) = file.filter(|_| !quiet) {
        say(format_args!("wrote {}", file.display()));
    }
    Ok(())
}

/// Builds a flame graph's title from what the profile knows. Folded text has no duration, and may
/// have no rate.
pub fn title(sources: &[PathBuf], profile: &Profile) -> String {
    let first = sources.first().filter(|first| !input::is_stdin(first));
    let mut title = match first.and_then(|first| first.file_name()) {
        Some(name) => name.display().to_string(),
        None => "Flame graph".to_owned(),
    };
    if sources.len() > 1 {
        title += &format!(" and {} more", sources.len() - 1);
    }
    if !profile.meta.sample_type.is_cpu() {
        title += &format!(", {}", profile.meta.sample_type.description());
    }
    if let Some(duration) = profile.meta.duration {
        title += &format!(", {:.1} s", duration.as_secs_f64());
    }
    if let Some(hz) = profile.meta.frequency_hz {
        title += &format!(" at {hz} Hz");
    }
    title
}
