//! Reads, labels and encodes the files, and warns of what is doubtful in them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;

use crate::cli::console::say;
use crate::cli::input::{self, InputArgs};
use crate::cli::input_set::InputSet;
use crate::cli::query::warn_of_unmatched;
use crate::error::with_help;
use crate::export::{
    Batch, Batcher, Client, Labels, MAX_DEPTH, MAX_LABELS, SERVICE_LABEL, Shortened,
};
use crate::format::UNKNOWN;
use crate::plural::counted;
use crate::profile::{DEFAULT_FREQUENCY_HZ, LOST, Meta, Profile, SampleType, Unit};

/// A profile that would have kept more CPUs than this busy for its whole duration probably has the
/// wrong unit.
const MAX_PLAUSIBLE_CPUS: f64 = 4096.0;
/// The corresponding limit for a profile of unknown duration. One sample at 99 Hz that is given in
/// nanoseconds, but read as a count, already amounts to 28 hours.
const MAX_PLAUSIBLE_SECONDS: f64 = 24.0 * 3600.0;

/// One file, ready to send to one server.
pub struct Upload<'a> {
    pub client: &'a Client,
    pub name: String,
    labels: Labels,
    /// Each request has one part, because the server could store some of several and then fail.
    pub parts: Vec<Batch>,
    meta: Meta,
    assumptions: Vec<String>,
    /// The current time, if it was used as the profile's time because neither the file nor an
    /// option gave one.
    pub assumed_end: Option<SystemTime>,
}

pub fn prepare<'a>(
    paths: &[PathBuf],
    input: &InputArgs,
    labels: &Labels,
    clients: &'a [Client],
) -> anyhow::Result<Vec<Upload<'a>>> {
    let mut files = load(paths, input)?;
    // The time is taken after reading, because a pipe may stay open for hours.
    let now = SystemTime::now();
    let start = |profile: &Profile| profile.meta.start.unwrap_or(now);
    // The timestamps in a series must increase.
    files.sort_by_key(|(_, profile)| start(profile));
    let fingerprint = fingerprint(&files);
    // For each series, this is the earliest time that is still unused.
    let mut free_from = HashMap::new();
    let mut uploads = Vec::new();
    for (name, profile) in files {
        let labels = complete(labels.clone(), &profile, &fingerprint);
        let free_from = free_from.entry(labels.clone()).or_insert(start(&profile));
        let (time, mut shortened) = (start(&profile).max(*free_from), Shortened::default());
        warn_if_implausible(&name, input, &profile);
        for client in clients {
            let mut batcher = Batcher::new(client.protocol().clone(), 1);
            let added = (batcher.add(&labels.clone().into(), &profile, time))
                .with_context(|| format!("cannot push {name}"))?;
            (*free_from, shortened) = (added.free_from.max(*free_from), added.shortened);
            uploads.push(Upload {
                client,
                name: name.clone(),
                labels: labels.clone(),
                parts: batcher.finish(),
                meta: profile.meta.clone(),
                assumptions: assumptions(input, &profile),
                assumed_end: profile.meta.start.is_none().then_some(now),
            });
        }
        warn_if_shortened(&name, shortened);
    }
    Ok(uploads)
}

/// Loads the files, and returns those that have samples, with their names.
fn load(paths: &[PathBuf], input: &InputArgs) -> anyhow::Result<Vec<(String, Profile)>> {
    let (mut files, mut empty) = (Vec::new(), Vec::new());
    let (times, mut filter) = (&input.query.times, input.query.filter());
    // A server makes a series of each set of a stack's labels, and a file may have any number.
    let mut limiters: HashMap<_, crate::profile::LabelLimiter> = HashMap::new();
    for path in paths {
        if times.has_clock_time() && input::is_directory(path) {
            return Err(with_help(
                format!("cannot give one time to all windows in {}", path.display()),
                "they have their own times; select among them with offsets, such as 30s",
            ));
        }
        let selected = InputSet::open(input, std::slice::from_ref(path))?.each(&times.offsets())?;
        empty.extend(selected.is_empty().then(|| input::name(path)));
        for (name, mut profile) in selected {
            input.stamp(&mut profile)?;
            let limiter = limiters.entry(profile.meta.labels.clone()).or_default();
            match limiter.bound(filter.apply(profile)) {
                profile if profile.total() == 0 => empty.push(name),
                profile => files.push((name, profile)),
            }
        }
    }
    warn_of_unmatched(&filter);
    let empty = empty.join(", ");
    if files.is_empty() {
        return Err(with_help(
            format!("nothing to push: no samples in {empty}"),
            "record while the program is using the CPU",
        ));
    } else if !empty.is_empty() {
        say(format_args!("warning: not pushed: no samples in {empty}"));
    }
    Ok(files)
}

/// Adds default labels where the user gave none. The server silently drops one of two profiles that
/// have equal labels and times. Separate runs of `push` cannot coordinate their times, so the
/// `upload` label tells them apart.
fn complete(mut labels: Labels, profile: &Profile, fingerprint: &str) -> Labels {
    for (name, value) in &profile.meta.labels {
        labels.offer(name, value);
    }
    if !shared_root(profile).is_some_and(|root| labels.offer(SERVICE_LABEL, root)) {
        labels.offer(SERVICE_LABEL, "ebprof");
    }
    let has_room = labels.offer("upload", fingerprint);
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    if !has_room || !(host.is_empty() || labels.offer("hostname", &host)) {
        say(format_args!(
            "warning: with so many labels, another profile of the same time can hide this one\n\
             help: give at most {}, which leaves room for `upload` and `hostname`",
            MAX_LABELS - 2
        ));
    }
    labels
}

/// Returns the name of the root frame if all stacks share it. Lost samples are ignored.
fn shared_root(profile: &Profile) -> Option<&str> {
    let name = |&id| profile.string(profile.frame(id).name);
    let roots = profile
        .stacks()
        .filter_map(|(frames, _)| frames.first().map(name));
    let mut roots = roots.filter(|&root| root != LOST);
    let first = roots.next().filter(|&root| root != UNKNOWN)?;
    roots.all(|root| root == first).then_some(first)
}

/// Hashes the files' contents. Repeating a push gives the same hash, so the server stores nothing
/// twice.
fn fingerprint(files: &[(String, Profile)]) -> String {
    let mut hasher = DefaultHasher::new();
    for (name, profile) in files {
        (name, profile.meta.weight_ns().unwrap_or(0)).hash(&mut hasher);
        for frame in profile.frames() {
            (frame, profile.string(frame.name)).hash(&mut hasher);
        }
        profile.stacks().for_each(|stack| stack.hash(&mut hasher));
    }
    format!("{:012x}", hasher.finish() >> 16)
}

fn assumptions(input: &InputArgs, profile: &Profile) -> Vec<String> {
    let meta = &profile.meta;
    let mut assumptions = Vec::new();
    if meta.sample_type.unit == Unit::Samples
        && meta.frequency_hz.is_none()
        && meta.weight_ns().is_some()
    {
        if input.counts.unit.is_none() {
            assumptions.push("counts are samples (--unit)".to_owned());
        }
        assumptions.push(format!("the rate was {DEFAULT_FREQUENCY_HZ} Hz (-F)"));
    }
    if meta.start.is_none() {
        assumptions.push("the time is now (--from, --until)".to_owned());
    }
    assumptions
}

fn warn_if_implausible(name: &str, input: &InputArgs, profile: &Profile) {
    // Only CPU time has a bound: any number of threads can be blocked at once.
    let meta = &profile.meta;
    let Some(weight_ns) = meta.weight_ns().filter(|_| meta.sample_type.is_cpu()) else {
        return;
    };
    let seconds = profile.total() as f64 * weight_ns as f64 / 1e9;
    let length = profile.meta.duration.filter(|length| !length.is_zero());
    let within = match length.map(|length| length.as_secs_f64()) {
        Some(length) if seconds > MAX_PLAUSIBLE_CPUS * length.max(1.0) => {
            format!(" in {length:.1} s")
        }
        None if seconds > MAX_PLAUSIBLE_SECONDS && input.counts.unit.is_none() => String::new(),
        _ => return,
    };
    say(format_args!(
        "warning: {name}: its counts make {:.1} hours of CPU time{within}, which is implausible",
        seconds / 3600.0
    ));
    say("help: say what they are with --unit; perf's periods of cpu-clock are `--unit ns`");
}

fn warn_if_shortened(name: &str, shortened: Shortened) {
    let deep = format!("over {MAX_DEPTH} frames deep, keeping the root and the leaf end");
    let long = "with names too long for Pyroscope, keeping both ends of each";
    for (count, which) in [(shortened.too_deep, &*deep), (shortened.long_names, long)] {
        if count > 0 {
            let stacks = counted(count as u64, "stack");
            say(format_args!("warning: {name}: shortened {stacks} {which}"));
        }
    }
}

impl Upload<'_> {
    pub fn what(&self) -> &str {
        match &self.meta.sample_type {
            sample_type if sample_type.is_cpu() => "CPU",
            sample_type if sample_type.is_off_cpu() => "off-CPU time",
            sample_type if *sample_type == SampleType::WALL => "wall-clock time",
            sample_type => sample_type.name(),
        }
    }

    /// The weight of the first `parts` parts, with its unit.
    pub fn amount(&self, parts: usize) -> String {
        let weight: u64 = self.parts[..parts].iter().map(Batch::weight).sum();
        let sample_type = &self.meta.sample_type;
        let in_seconds =
            sample_type.is_cpu() || sample_type.is_off_cpu() || *sample_type == SampleType::WALL;
        match self.meta.weight_ns().filter(|_| in_seconds) {
            Some(weight_ns) => format!("{:.3} s", weight as f64 * weight_ns as f64 / 1e9),
            None => format!("{weight} {}", sample_type.unit.name()),
        }
    }

    pub fn summary(&self) -> String {
        let mut text = format!(
            "pushed {} to {}: {} of {} in {}\n  labels: {}",
            self.name,
            self.client.endpoint(),
            self.amount(self.parts.len()),
            self.what(),
            counted(self.parts.len() as u64, "part"),
            self.labels,
        );
        if !self.assumptions.is_empty() {
            text += &format!("\n  assumed: {}", self.assumptions.join("; "));
        }
        text
    }
}
