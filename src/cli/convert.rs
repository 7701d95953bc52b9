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
    /// The profile to read; `-` is stdin
    #[arg(value_name = "FILE")]
    input: PathBuf,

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
    let mut profile = args.reading.load(&args.input)?;
    let meta = &mut profile.meta;
    meta.show_lines = args.lines;
    let ending_now = SystemTime::now().checked_sub(meta.duration.unwrap_or_default());
    meta.start = meta.start.or(ending_now);
    warn_if_empty(&args.input, &profile);
    let title = title(&args.input, &profile);
    save(&profile, format, &title, output, args.quiet)
}

pub fn warn_if_empty(source: &Path, profile: &Profile) {
    if profile.total() == 0 {
        say(format_args!(
            "warning: no samples: {} has none\nhelp: check what wrote it",
            input::name(source)
        ));
    }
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
pub fn title(source: &Path, profile: &Profile) -> String {
    let mut title = match source.file_name().filter(|_| !input::is_stdin(source)) {
        Some(name) => name.display().to_string(),
        None => "Flame graph".to_owned(),
    };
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
