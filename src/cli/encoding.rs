//! The formats that a command can be asked to write.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::console::say;
use super::output::Output;
use crate::error::with_help;
use crate::format;
use crate::profile::Profile;

/// Where a profile goes, and as what.
#[derive(clap::Args, Debug)]
pub struct FormatArgs {
    /// Write to FILE, whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// What to write [default: by the extension of -o (.html, .svg, .pprof, .pb.gz, .json), else
    /// folded]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

impl FormatArgs {
    pub fn open(&self) -> anyhow::Result<(Output, Format)> {
        let path = self.output.as_deref();
        let format = self.format.unwrap_or_else(|| Format::for_path(path));
        if self.format.is_none() {
            check_extension(path, format.extension())?;
        }
        let output = Output::open(path)?;
        if format == Format::Pprof && output.is_terminal() {
            return Err(with_help(
                "cannot write pprof to a terminal: it is binary",
                "add `-o profile.pprof`, or redirect stdout",
            ));
        }
        Ok((output, format))
    }
}

/// The file extensions that imply a format. HTML's are handled separately.
const FORMAT_EXTENSIONS: [&str; 16] = [
    "folded", "svg", "pprof", "json", "md", "pb", "gz", "zst", "xz", "zip", "png", "jpg", "jpeg",
    "pdf", "csv", "jfr",
];

/// Warns or fails if the extension of `path` implies another format than the one that will be
/// written. `written` is the usual extension of that format.
pub fn check_extension(path: Option<&Path>, written: &str) -> anyhow::Result<()> {
    let Some((path, extension)) = path.and_then(|path| Some((path, path.extension()?))) else {
        return Ok(());
    };
    let (name, extension) = (path.display(), extension.to_string_lossy().to_lowercase());
    if matches!(&*extension, "html" | "htm") && written != "html" {
        return Err(with_help(
            format!("cannot write {name}: this command does not write HTML"),
            "`record`, `convert` and `diff` write a page, as in `ebprof convert FILE -o page.html`",
        ));
    }
    let fits = extension == written || (written == "pprof" && extension == "gz");
    if !fits && FORMAT_EXTENSIONS.contains(&&*extension) {
        say(format_args!(
            "warning: {name} gets the content of a .{written} file, not of a .{extension} file\n\
             help: --help lists what this command can write"
        ));
    }
    Ok(())
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line a stack, for flamegraph.pl and inferno-flamegraph
    Folded,
    /// One page for a browser, which ebprof also reads as a profile
    Html,
    /// A flame graph
    Svg,
    /// Gzipped protobuf, for pprof and Pyroscope
    Pprof,
    /// JSON for the speedscope viewer
    Speedscope,
}

impl Format {
    /// The format that the extension of `path` stands for, else folded.
    pub fn for_path(path: Option<&Path>) -> Self {
        let name = path.map(|path| path.to_string_lossy().to_lowercase());
        match name.unwrap_or_default() {
            name if name.ends_with(".html") || name.ends_with(".htm") => Self::Html,
            name if name.ends_with(".svg") => Self::Svg,
            name if name.ends_with(".pprof") || name.ends_with(".pb.gz") => Self::Pprof,
            name if name.ends_with(".json") => Self::Speedscope,
            _ => Self::Folded,
        }
    }

    /// Whether the format stores each frame's file and line beside its name.
    pub fn has_lines(self) -> bool {
        matches!(self, Self::Pprof | Self::Html)
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::Html => "html",
            Self::Svg => "svg",
            Self::Pprof => "pprof",
            Self::Speedscope => "json",
        }
    }

    pub fn write(self, profile: &Profile, title: &str, out: &mut dyn Write) -> anyhow::Result<()> {
        match self {
            Self::Folded => Ok(format::folded::write(profile, out)?),
            Self::Html => format::html::write(profile, title, out),
            Self::Svg => format::svg::write(profile, title, out),
            Self::Pprof => format::pprof::write(profile, out),
            Self::Speedscope => format::speedscope::write(profile, title, out),
        }
    }
}
