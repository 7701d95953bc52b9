//! Loads profiles from files or stdin, with the options that choose from them or say what they hold.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::PossibleValue;

use super::console::say;
use super::input_set::InputSet;
use super::query::{QueryArgs, warn_of_unmatched};
use super::sampling::Sampling;
use super::status::ERROR;
use super::values::parse_size;
use crate::error::{self, Help, with_help};
use crate::format::{self, KernelStack, Options, ParsedProfile, Prints, Source};
use crate::profile::{Meta, Profile, SampleType, Unit};
use crate::sys::memory_limit;

/// The default limit leaves room for the program itself in a container of 2 GB.
const DEFAULT_MAX_MEMORY: u64 = 1536 << 20;

/// What counts, and in what unit. Commands that also record take `-F` from their recording options.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct UnitArgs {
    /// Which sample type of a pprof file to read [default: the file's own default, else CPU time,
    /// else the last]
    #[arg(long = "type", value_name = "NAME")]
    sample_type: Option<String>,

    /// What the counts of a folded file are [default: what its first line says, else samples]
    #[arg(long, value_enum, value_name = "UNIT")]
    pub unit: Option<UnitName>,

    /// The map to read from bpftrace's text [default: all that have stacks]
    #[arg(long, value_name = "@NAME")]
    map: Option<String>,

    /// Which stack in a bpftrace key is the kernel's [default: told by its frames]
    #[arg(long, value_enum, value_name = "WHICH")]
    kernel_stack: Option<KernelStack>,

    /// What counts of a map that bpftrace printed several times [default: told by its counts]
    #[arg(long, value_enum, value_name = "WHICH")]
    prints: Option<Prints>,

    /// The event to read from `perf script` text [default: a clock or cycles, else the first]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,

    /// Weigh the samples in `perf script` text by their periods, even if those are not times
    #[arg(long)]
    periods: bool,

    /// Refuse a profile that needs more memory than this [default: 1.5GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum UnitName {
    Samples,
    Ns,
    Us,
    Ms,
}

impl clap::ValueEnum for KernelStack {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::First, Self::Second, Self::None]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::First => "first",
            Self::Second => "second",
            Self::None => "none",
        }))
    }
}

impl clap::ValueEnum for Prints {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Sum, Self::Last]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Sum => "sum",
            Self::Last => "last",
        }))
    }
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputArgs {
    #[command(flatten)]
    pub counts: UnitArgs,

    /// The rate at which a folded file was sampled [default: what its first line says, else 99]
    #[arg(short = 'F', long, value_name = "HZ",
          value_parser = clap::value_parser!(u32).range(1..=1_000_000_000))]
    pub frequency: Option<u32>,

    /// A folded file holds time spent blocked, in microseconds unless --unit says otherwise
    #[arg(long)]
    pub off_cpu: bool,

    #[command(flatten)]
    pub query: QueryArgs,
}

impl InputArgs {
    /// For a command that can also record, and is to read `paths` this time.
    pub fn instead_of_recording(
        sampling: &Sampling,
        counts: &UnitArgs,
        query: &QueryArgs,
        paths: &[PathBuf],
    ) -> anyhow::Result<Self> {
        if let Some(option) = sampling.only_for_recording() {
            let name = names(paths);
            return Err(with_help(
                format!("{option} applies to a recording, but the profile is read from {name}"),
                format!("leave out {option}, or record by giving a target (-p, -a, -- COMMAND)"),
            ));
        }
        Ok(Self {
            counts: counts.clone(),
            frequency: sampling.frequency,
            off_cpu: sampling.off_cpu,
            query: query.clone(),
        })
    }

    /// Adds up the files and the directories of windows in `paths`, where `-` is stdin, and keeps
    /// what the query selects. What the options say overrides what the files say.
    pub fn load_all(&self, paths: &[PathBuf]) -> anyhow::Result<Profile> {
        let sum = InputSet::open(self, paths)?.sum(&self.query.times)?;
        Ok(self.filtered(sum))
    }

    /// Like [`Self::load_all`], but a clock time says when the profile was taken.
    pub fn load_and_stamp(&self, paths: &[PathBuf]) -> anyhow::Result<Profile> {
        let mut sum = InputSet::open(self, paths)?.sum(&self.query.times.offsets())?;
        self.stamp(&mut sum)?;
        Ok(self.filtered(sum))
    }

    pub fn stamp(&self, profile: &mut Profile) -> anyhow::Result<()> {
        let times = &self.query.times;
        if times.has_clock_time() && profile.meta.start.and(profile.timeline()).is_some() {
            say(
                "warning: here a clock time replaces the profile's own, and selects nothing\n\
                 help: select with an offset from its start, such as 7s",
            );
        }
        times.stamp(&mut profile.meta)
    }

    fn filtered(&self, profile: Profile) -> Profile {
        let mut filter = self.query.filter();
        let filtered = filter.apply(profile);
        warn_of_unmatched(&filter);
        filtered
    }

    /// The type that the options ask for, by which a directory's windows are chosen.
    pub fn wanted_type(&self) -> Option<&str> {
        (self.counts.sample_type.as_deref()).or(self.off_cpu.then_some("offcpu"))
    }

    /// Overrides the metadata that was read from an input with what the options say.
    pub fn override_meta(
        &self,
        meta: &mut Meta,
        source: Source,
        path: &Path,
    ) -> anyhow::Result<()> {
        if self.off_cpu {
            mark_off_cpu(meta, source, path)?;
        }
        if let Some(wanted) = &self.counts.sample_type
            && source != Source::Pprof
            && !meta.sample_type.is_named(wanted)
        {
            let held = meta.sample_type.description();
            return Err(with_help(
                format!(
                    "{} has no sample type `{wanted}`: it holds only {held}",
                    name(path)
                ),
                "leave out --type, which chooses among the types of a pprof file",
            ));
        }
        if let Some(unit) = self.counts.unit {
            meta.sample_type.unit = match unit {
                UnitName::Samples => Unit::Samples,
                UnitName::Ns => Unit::Nanoseconds,
                UnitName::Us => Unit::Microseconds,
                UnitName::Ms => Unit::Milliseconds,
            };
        }
        meta.frequency_hz = self.frequency.or(meta.frequency_hz);
        Ok(())
    }
}

impl UnitArgs {
    /// Reads `path`, or stdin for `-`, and prints the reader's warnings. It also sets the process's
    /// memory limit, which stays in force afterwards.
    pub fn read(&self, path: &Path) -> anyhow::Result<ParsedProfile> {
        self.limit_memory()?;
        let options = Options {
            sample_type: self.sample_type.clone(),
            map: self.map.clone(),
            kernel_stack: self.kernel_stack,
            prints: self.prints,
            event: self.event.clone(),
            periods: self.periods,
        };
        let reading = read(path, &options)?;
        for warning in &reading.warnings {
            say(format_args!("warning: {}: {warning}", name(path)));
        }
        Ok(reading)
    }

    pub fn limit_memory(&self) -> anyhow::Result<()> {
        let own = self.max_memory.unwrap_or(DEFAULT_MAX_MEMORY);
        let (bytes, remedy) = match memory_limit::inherited() {
            Some(bytes) if bytes < own => (bytes, "raise `ulimit -v` or `ulimit -d`"),
            _ => (own, "raise it with --max-memory"),
        };
        let refusal = with_help(
            format!(
                "the profile is too large: it needs more than the memory limit of {} MiB",
                bytes >> 20
            ),
            format!("if you trust the input, {remedy}"),
        );
        memory_limit::set(bytes, error::render(&refusal), ERROR).context("cannot limit memory")
    }

    /// Returns the name of one of these options that was given, if any was.
    pub fn given(&self) -> Option<&'static str> {
        let options = [
            ("--type", self.sample_type.is_some()),
            ("--unit", self.unit.is_some()),
            ("--map", self.map.is_some()),
            ("--kernel-stack", self.kernel_stack.is_some()),
            ("--prints", self.prints.is_some()),
            ("--event", self.event.is_some()),
            ("--periods", self.periods),
            ("--max-memory", self.max_memory.is_some()),
        ];
        options
            .into_iter()
            .find_map(|(name, given)| given.then_some(name))
    }
}

fn mark_off_cpu(meta: &mut Meta, source: Source, path: &Path) -> anyhow::Result<()> {
    let held = &meta.sample_type;
    if matches!(source, Source::Pprof | Source::PerfScript | Source::Html) {
        if (held.is_cpu() && meta.frequency_hz.is_some()) || meta.weight_ns().is_none() {
            let held = match held.is_cpu() {
                true => "it is a CPU profile".to_owned(),
                false => format!("it holds {held}"),
            };
            return Err(with_help(
                format!("--off-cpu does not fit {}: {held}", name(path)),
                "leave out --off-cpu, or give it to `ebprof record` for an off-CPU profile",
            ));
        }
    } else if !held.is_off_cpu() {
        meta.frequency_hz = None;
    }
    let unit = std::mem::replace(&mut meta.sample_type, SampleType::OFF_CPU).unit;
    if unit.nanoseconds().is_some() || meta.frequency_hz.is_some() {
        meta.sample_type.unit = unit;
    }
    Ok(())
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn is_directory(path: &Path) -> bool {
    !is_stdin(path) && path.is_dir()
}

/// Like [`name`], for inputs that are added up.
pub fn names(paths: &[PathBuf]) -> String {
    match paths {
        [only] => name(only),
        _ => format!("the sum of {} inputs", paths.len()),
    }
}

/// Returns the name by which messages and titles refer to the input.
pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        "stdin".to_owned()
    } else {
        path.display().to_string()
    }
}

fn read(path: &Path, options: &Options) -> anyhow::Result<ParsedProfile> {
    let name = name(path);
    if is_stdin(path) {
        if io::stdin().is_terminal() {
            return Err(with_help(
                "cannot read a profile from stdin: it is a terminal",
                "name a file, or pipe a profile in",
            ));
        }
        return format::read_with(
            &mut BufReader::with_capacity(1 << 16, io::stdin()),
            &name,
            options,
        );
    }
    let file = File::open(path)
        .with_context(|| format!("cannot open {name}"))
        .help("name a profile that you may read, or `-` for stdin")?;
    format::read_with(&mut BufReader::with_capacity(1 << 16, file), &name, options)
}
