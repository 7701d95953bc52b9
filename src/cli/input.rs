//! Loads a profile from a file or stdin, with the options that say what folded text cannot.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use clap::builder::PossibleValue;

use super::say;
use crate::error::{Help, printable, with_help};
use crate::format::{self, KernelStack, Options, Prints};
use crate::profile::{Meta, Profile, SampleType, Unit};

/// What counts, and in what unit. Commands that also record take `-F` from their recording options.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct UnitArgs {
    /// What the counts of a folded file are [default: samples]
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

    /// The rate at which a folded file was sampled [default: 99]
    #[arg(short = 'F', long, value_name = "HZ",
          value_parser = clap::value_parser!(u32).range(1..=1_000_000_000))]
    pub frequency: Option<u32>,

    /// A folded file holds time spent blocked, in microseconds unless --unit says otherwise
    #[arg(long)]
    pub off_cpu: bool,

    /// When the profile began: 2030-01-31T12:00:00Z, Unix time, now, or now-5m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<SystemTime>,

    /// When the profile ended, written like --from [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<SystemTime>,
}

impl InputArgs {
    /// Reads `path`, or stdin for `-`. What the options say overrides what the file says.
    pub fn load(&self, path: &Path) -> anyhow::Result<Profile> {
        let duration = self.duration()?;
        let mut profile = self.counts.read(path, self.off_cpu)?;
        let meta = &mut profile.meta;
        meta.frequency_hz = self.frequency.or(meta.frequency_hz);
        meta.duration = duration.or(meta.duration);
        let before_end = |end: SystemTime| end.checked_sub(meta.duration.unwrap_or_default());
        meta.start = self.from.or(self.until.and_then(before_end)).or(meta.start);
        Ok(profile)
    }

    fn duration(&self) -> anyhow::Result<Option<Duration>> {
        match (self.from, self.until) {
            (Some(from), Some(until)) => until.duration_since(from).map(Some).map_err(|_| {
                with_help(
                    "--until is before --from",
                    "give the earlier time to --from",
                )
            }),
            (Some(from), None) => Ok(from.elapsed().ok()),
            (None, _) => Ok(None),
        }
    }
}

impl UnitArgs {
    /// Reads `path`, or stdin for `-`, and prints the reader's warnings.
    pub fn read(&self, path: &Path, off_cpu: bool) -> anyhow::Result<Profile> {
        let options = Options {
            map: self.map.clone(),
            kernel_stack: self.kernel_stack,
            prints: self.prints,
            event: self.event.clone(),
            periods: self.periods,
        };
        let mut reading = read(path, &options)?;
        for warning in &reading.warnings {
            say(printable(&format!("warning: {}: {warning}", name(path))));
        }
        if off_cpu {
            mark_off_cpu(&mut reading.profile.meta, path)?;
        }
        self.apply(&mut reading.profile.meta);
        Ok(reading.profile)
    }

    /// One of these options, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        let options = [
            ("--unit", self.unit.is_some()),
            ("--map", self.map.is_some()),
            ("--kernel-stack", self.kernel_stack.is_some()),
            ("--prints", self.prints.is_some()),
            ("--event", self.event.is_some()),
            ("--periods", self.periods),
        ];
        options
            .into_iter()
            .find_map(|(name, given)| given.then_some(name))
    }

    fn apply(&self, meta: &mut Meta) {
        meta.sample_type.unit = match self.unit {
            Some(UnitName::Samples) => Unit::Samples,
            Some(UnitName::Ns) => Unit::Nanoseconds,
            Some(UnitName::Us) => Unit::Microseconds,
            Some(UnitName::Ms) => Unit::Milliseconds,
            None => return,
        };
    }
}

fn mark_off_cpu(meta: &mut Meta, path: &Path) -> anyhow::Result<()> {
    if meta.sample_type.is_cpu() && meta.frequency_hz.is_some() {
        return Err(with_help(
            format!("--off-cpu does not fit {}: it is a CPU profile", name(path)),
            "leave out --off-cpu, or give it to `ebprof record` for an off-CPU profile",
        ));
    }
    let unit = std::mem::replace(&mut meta.sample_type, SampleType::OFF_CPU).unit;
    if unit != Unit::Samples || meta.frequency_hz.is_some() {
        meta.sample_type.unit = unit;
    }
    Ok(())
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What messages and titles call the input.
pub fn name(path: &Path) -> String {
    if is_stdin(path) {
        "stdin".to_owned()
    } else {
        path.display().to_string()
    }
}

fn read(path: &Path, options: &Options) -> anyhow::Result<format::Reading> {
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
        .and_then(|file| match file.metadata()?.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => Ok(file),
        })
        .with_context(|| format!("cannot open {name}"))
        .help("name a profile that you may read, or `-` for stdin")?;
    format::read_with(&mut BufReader::with_capacity(1 << 16, file), &name, options)
}

fn parse_time(text: &str) -> Result<SystemTime, String> {
    let time = if text == "now" {
        Some(SystemTime::now())
    } else if let Some(ago) = text.strip_prefix("now-") {
        let ago = humantime::parse_duration(ago).ok();
        ago.and_then(|ago| SystemTime::now().checked_sub(ago))
    } else {
        unix_time(text).or_else(|| rfc3339(text))
    };
    // pprof counts nanoseconds since 1970 in 63 bits.
    let fits = |time: &SystemTime| {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        since.is_ok_and(|since| i64::try_from(since.as_nanos()).is_ok())
    };
    time.filter(fits).ok_or_else(|| {
        "expected a time such as 2030-01-31T12:00:00Z, 1896091200, now or now-5m".to_owned()
    })
}

/// Seconds, or by the number of digits milliseconds, microseconds or nanoseconds.
fn unix_time(text: &str) -> Option<SystemTime> {
    let since = match (text.parse(), text.len()) {
        (Ok(count), 13) => Duration::from_millis(count),
        (Ok(count), 16) => Duration::from_micros(count),
        (Ok(count), 19) => Duration::from_nanos(count),
        _ => Duration::try_from_secs_f64(text.parse().ok()?).ok()?,
    };
    SystemTime::UNIX_EPOCH.checked_add(since)
}

/// humantime reads only UTC, and `date -Iseconds` prints an offset.
fn rfc3339(text: &str) -> Option<SystemTime> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let Some((hours, minutes)) = offset
        .strip_prefix(['+', '-'])
        .and_then(|o| o.split_once(':'))
    else {
        return humantime::parse_rfc3339_weak(text).ok();
    };
    let shift = Duration::from_mins(hours.parse::<u64>().ok()? * 60 + minutes.parse::<u64>().ok()?);
    let local = humantime::parse_rfc3339_weak(local).ok()?;
    if offset.starts_with('+') {
        local.checked_sub(shift)
    } else {
        local.checked_add(shift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_time_agrees() {
        let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(1_896_091_200);
        for text in [
            "2030-01-31T12:00:00Z",
            "2030-01-31 12:00:00",
            "2030-01-31T17:30:00+05:30",
            "2030-01-31T04:00:00-08:00",
            "1896091200",
            "1896091200.0",
            "1896091200000",
            "1896091200000000",
            "1896091200000000000",
        ] {
            assert_eq!(parse_time(text), Ok(noon), "{text}");
        }
        let ago = parse_time("now-5m").unwrap().elapsed().unwrap();
        assert_eq!(ago.as_secs() / 60, 5);
        for text in ["", "soon", "-5", "1e18", "now-", "now-99y", "ééééééé"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
