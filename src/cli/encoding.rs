//! The formats that a command can be asked to write.

use std::io::Write;
use std::path::Path;

use crate::format;
use crate::profile::Profile;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line a stack, for flamegraph.pl and inferno-flamegraph
    Folded,
    /// A flame graph
    Svg,
    /// Gzipped protobuf, for pprof and Pyroscope
    Pprof,
}

impl Format {
    /// The format that the extension of `path` stands for, else folded.
    pub fn for_path(path: Option<&Path>) -> Self {
        let name = path.map(|path| path.to_string_lossy().to_lowercase());
        match name.unwrap_or_default() {
            name if name.ends_with(".svg") => Self::Svg,
            name if name.ends_with(".pprof") || name.ends_with(".pb.gz") => Self::Pprof,
            _ => Self::Folded,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Folded => "folded",
            Self::Svg => "svg",
            Self::Pprof => "pprof",
        }
    }

    pub fn write(self, profile: &Profile, title: &str, out: &mut dyn Write) -> anyhow::Result<()> {
        match self {
            Self::Folded => Ok(format::folded::write(profile, out)?),
            Self::Svg => format::svg::write(profile, title, out),
            Self::Pprof => format::pprof::write(profile, out),
        }
    }
}
