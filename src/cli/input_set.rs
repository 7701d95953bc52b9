//! Reads several files and directories of the agent's windows as one profile.
//!
//! A directory can hold more than memory does. So its windows are read twice: once for their types
//! and times, and once more if they are selected.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use rustix::fs::{Mode, OFlags};

use super::console::say;
use super::input::{self, InputArgs};
use super::time_range::{TimeRange, no_time_axis};
use crate::error::{Help, with_help};
use crate::format::{self, Options, Source};
use crate::profile::{Outline, Profile, Sum};

struct Part {
    path: PathBuf,
    outline: Outline,
    /// `None` for a window of a directory.
    profile: Option<Profile>,
}

pub struct InputSet<'a> {
    args: &'a InputArgs,
    parts: Vec<Part>,
    /// Whether the input is a single file, which is taken as it is.
    is_one_file: bool,
}

impl<'a> InputSet<'a> {
    pub fn open(args: &'a InputArgs, paths: &[PathBuf]) -> anyhow::Result<Self> {
        if paths.iter().filter(|path| input::is_stdin(path)).count() > 1 {
            return Err(with_help("cannot read stdin twice", "give `-` once"));
        }
        let mut parts = Vec::new();
        for path in paths {
            if input::is_directory(path) {
                parts.append(&mut survey(args, path)?);
            } else {
                let mut reading = args.counts.read(path)?;
                args.override_meta(&mut reading.profile.meta, reading.source, path)?;
                parts.push(Part::new(path, reading.profile));
            }
        }
        Ok(Self {
            is_one_file: matches!(&parts[..], [only] if only.profile.is_some()),
            args,
            parts,
        })
    }

    pub fn of(args: &'a InputArgs, path: &Path, profile: Profile) -> Self {
        Self {
            args,
            parts: vec![Part::new(path, profile)],
            is_one_file: true,
        }
    }

    /// Adds up what `times` selects.
    pub fn sum(mut self, times: &TimeRange) -> anyhow::Result<Profile> {
        self.check_types()?;
        let mut nothing = Sum::new(&self.outlines()).profile;
        (nothing.meta.start, nothing.meta.duration) = (None, None);
        self.select(times)?;
        if self.is_one_file || self.parts.is_empty() {
            return Ok((self.parts.pop().and_then(|part| part.profile)).unwrap_or(nothing));
        }
        let mut sum = Sum::new(&self.outlines());
        for part in self.parts {
            let name = input::name(&part.path);
            sum.add(&part.load(self.args)?).map_err(|_| {
                with_help(
                    format!("with {name}, the weights add up to more than 64 bits hold"),
                    "if the counts are not samples, say what they are with --unit",
                )
            })?;
        }
        Ok(sum.profile)
    }

    /// What `times` selects of each file, with the file's name.
    pub fn each(mut self, times: &TimeRange) -> anyhow::Result<Vec<(String, Profile)>> {
        self.select(times)?;
        let load = |part: Part| Ok((input::name(&part.path), part.load(self.args)?));
        self.parts.into_iter().map(load).collect()
    }

    fn outlines(&self) -> Vec<Outline> {
        self.parts.iter().map(|part| part.outline.clone()).collect()
    }

    fn check_types(&self) -> anyhow::Result<()> {
        let Some((first, rest)) = self.parts.split_first() else {
            return Ok(());
        };
        let Some(odd) = (rest.iter()).find(|part| !part.outline.adds_up_with(&first.outline))
        else {
            return Ok(());
        };
        let [a, b] = [first, odd].map(|part| &part.outline.meta.sample_type);
        Err(with_help(
            format!(
                "cannot add up profiles of different types: {} holds {}, and {} holds {}",
                input::name(&first.path),
                a.description(),
                input::name(&odd.path),
                b.description()
            ),
            match first.profile.is_none() && odd.profile.is_none() {
                true => format!("choose with `--type {}` or `--type {}`", a.name(), b.name()),
                false => "read the files of each type by themselves".to_owned(),
            },
        ))
    }

    /// A bucket belongs to the range in which it starts, and a window to the one that holds its
    /// middle. So adjoining ranges add up to the whole.
    fn select(&mut self, times: &TimeRange) -> anyhow::Result<()> {
        if times.given().is_none() {
            return Ok(());
        }
        let (start, length) = self.axis().ok_or_else(no_time_axis)?;
        let range = times.resolve(start, length)?;
        let step = |part: &Part| part.outline.bucket.or(part.outline.length);
        let widest = self.parts.iter().filter_map(step).max().unwrap_or_default();
        self.parts.retain_mut(|part| {
            let starts = part.outline.meta.start.zip(start);
            let offset = starts.and_then(|(own, first)| own.duration_since(first).ok());
            let within = |time: Duration| time.saturating_sub(offset.unwrap_or_default());
            part.select(within(range.start)..within(range.end))
        });
        if self.parts.is_empty() {
            say(format_args!(
                "warning: --from and --until select nothing: the time axis has steps of {:.3} s\n\
                 help: choose a longer range",
                widest.as_secs_f64()
            ));
        }
        Ok(())
    }

    /// The time at which the axis starts, if that is known, and its length.
    fn axis(&self) -> Option<(Option<SystemTime>, Duration)> {
        if self.is_one_file {
            let only = &self.parts.first()?.outline;
            return only.bucket.and(Some((only.meta.start, only.length?)));
        }
        let spans = self.parts.iter().map(|part| part.outline.span());
        let spans: Vec<_> = spans.collect::<Option<_>>()?;
        let start = spans.iter().map(|span| span.start).min()?;
        let end = spans.iter().map(|span| span.end).max()?;
        Some((Some(start), end.duration_since(start).ok()?))
    }
}

impl Part {
    fn new(path: &Path, profile: Profile) -> Self {
        Self {
            path: path.to_owned(),
            outline: Outline::of(&profile),
            profile: Some(profile),
        }
    }

    /// Returns whether any of the part's time is in `range`, which counts from the part's start.
    fn select(&mut self, range: Range<Duration>) -> bool {
        let slice = self.profile.as_ref().and_then(|it| it.slice(range.clone()));
        let Some(slice) = slice else {
            return range.contains(&(self.outline.length.unwrap_or_default() / 2));
        };
        *self = Self::new(&self.path, slice);
        self.outline.meta.duration != Some(Duration::ZERO)
    }

    fn load(self, args: &InputArgs) -> anyhow::Result<Profile> {
        if let Some(profile) = self.profile {
            return Ok(profile);
        }
        let mut profile = read_window(&self.path)?.with_context(|| {
            let name = self.path.display();
            format!("{name} was removed while its directory was being read")
        })?;
        args.override_meta(&mut profile.meta, Source::Pprof, &self.path)?;
        Ok(profile)
    }
}

/// The windows in `directory` that have the wanted type, oldest first.
fn survey(args: &InputArgs, directory: &Path) -> anyhow::Result<Vec<Part>> {
    args.counts.limit_memory()?;
    let (name, wanted) = (directory.display(), args.wanted_type());
    let paths = list_windows(directory)
        .with_context(|| format!("cannot open {name}"))
        .help("name a profile or a directory that you may read")?;
    let mut parts = Vec::new();
    for path in paths {
        let is_wanted = |it: &Profile| wanted.is_none_or(|name| it.meta.sample_type.is_named(name));
        if let Some(mut profile) = read_window(&path)?.filter(is_wanted) {
            args.override_meta(&mut profile.meta, Source::Pprof, &path)?;
            let mut part = Part::new(&path, profile);
            // One with a time axis of its own must be at hand to be sliced.
            part.profile.take_if(|it| it.timeline().is_none());
            parts.push(part);
        }
    }
    if parts.is_empty() {
        let of_type = wanted.map_or(String::new(), |name| format!(" of type `{name}`"));
        return Err(with_help(
            format!("{name} is a directory, and has no windows of the agent{of_type}"),
            "name the agent's --output-dir, or the files to read",
        ));
    }
    Ok(parts)
}

fn list_windows(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("ebprof-") && name.ends_with(".pb.gz") && entry.file_type()?.is_file() {
            paths.push(entry.path());
        }
    }
    paths.sort_unstable();
    Ok(paths)
}

/// Gives `None` if a running agent has removed the window. Others may be able to write to the
/// directory, so no symlink is followed and no pipe is waited for.
fn read_window(path: &Path) -> anyhow::Result<Option<Profile>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let name = input::name(path);
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        opened => opened
            .with_context(|| format!("cannot open {name}"))
            .help("run as a user who may read the agent's windows")?,
    };
    let reader = &mut std::io::BufReader::new(std::fs::File::from(file));
    let reading = format::read_with(reader, &name, &Options::default())?;
    Ok(Some(reading.profile))
}
