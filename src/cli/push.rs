//! `ebprof push`: uploads profiles to Pyroscope.
//!
//! Every option and file is checked, and encoded, before the first byte is sent. A failure after
//! that says what was stored.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::input::{self, InputArgs};
use super::say;
use super::server::{ServerArgs, environment};
use crate::error::{self, with_help};
use crate::format::{UNKNOWN, pprof};
use crate::plural::counted;
use crate::profile::{DEFAULT_FREQUENCY_HZ, Kind, LOST, Profile, Unit};
use crate::pyroscope::{
    Backoff, Client, Failure, Labels, MAX_DEPTH, MAX_LABELS, Part, SERVICE_LABEL, Series, Shortened,
};

/// More CPUs than this, all busy for the whole profile, suggest a wrong unit.
const MAX_PLAUSIBLE_CPUS: f64 = 4096.0;
/// The same for a profile of unknown length. The nanoseconds of a single sample at 99 Hz, taken
/// for a count, make 28 hours.
const MAX_PLAUSIBLE_SECONDS: f64 = 24.0 * 3600.0;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Profiles in any format that ebprof reads; `-`, or none, for stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    input: InputArgs,

    /// How often to repeat a request whose failure may pass
    #[arg(long, value_name = "COUNT", default_value_t = 4)]
    retries: u16,

    /// Print only warnings and errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    args.settle_files()?;
    let labels = args.server.labels(&environment)?;
    let mut client = args.server.client(&environment)?;
    let uploads = prepare(&args, &labels)?;
    if client.exposes_credentials() {
        say("warning: the credentials cross the network unencrypted\nhelp: use an https:// URL");
    }

    let bar = progress_bar(uploads.iter().map(|u| u.parts.len()).sum(), args.quiet);
    for (index, upload) in uploads.iter().enumerate() {
        for (stored, part) in upload.parts.iter().enumerate() {
            send(&mut client, part, args.retries, &bar)
                .map_err(|failure| explain(failure, &uploads, index, stored))?;
            bar.inc(1);
        }
        if !args.quiet {
            bar.suspend(|| say(upload.summary(&client)));
        }
    }
    Ok(())
}

impl Args {
    fn settle_files(&mut self) -> anyhow::Result<()> {
        // In `push --url app.folded` the `--url` is a bare one.
        let is_file = |value: &mut String| {
            let path = Path::new(value);
            !value.contains("://") && (input::is_stdin(path) || path.exists())
        };
        if let Some(file) = self
            .server
            .url
            .as_mut()
            .and_then(|url| url.take_if(is_file))
        {
            self.files.insert(0, file.into());
        }
        if self.files.is_empty() {
            self.files.push("-".into());
        } else if self
            .files
            .iter()
            .filter(|path| input::is_stdin(path))
            .count()
            > 1
        {
            return Err(with_help("cannot read stdin twice", "give `-` once"));
        }
        Ok(())
    }
}

/// One file, ready to send.
struct Upload {
    name: String,
    labels: Labels,
    parts: Vec<Part>,
    period_ns: u64,
    kind: Kind,
    assumptions: Vec<String>,
    /// The time that was taken for now, if neither the file nor an option gave one.
    assumed_end: Option<SystemTime>,
}

fn prepare(args: &Args, labels: &Labels) -> anyhow::Result<Vec<Upload>> {
    let mut files = load(args)?;
    // Taken after reading, since a pipe may stay open for hours.
    let now = SystemTime::now();
    let start = |profile: &Profile| profile.meta.start.unwrap_or(now);
    // A series only moves forward in time.
    files.sort_by_key(|(_, profile)| start(profile));
    let fingerprint = fingerprint(&files);
    let mut all_series = HashMap::new();
    let mut uploads = Vec::new();
    for (name, profile) in files {
        let series = all_series
            .entry(complete(labels.clone(), &profile, &fingerprint))
            .or_insert_with_key(|labels| Series::new(labels.clone()));
        warn_if_absurd(&name, &args.input, &profile);
        let (parts, shortened) = series
            .encode(&profile, start(&profile))
            .with_context(|| format!("cannot push {name}"))?;
        warn_if_shortened(&name, shortened);
        uploads.push(Upload {
            name,
            labels: series.labels().clone(),
            parts,
            period_ns: pprof::period_ns(&profile.meta),
            kind: profile.meta.kind,
            assumptions: assumptions(&args.input, &profile),
            assumed_end: profile.meta.start.is_none().then_some(now),
        });
    }
    Ok(uploads)
}

/// The files that have samples, with their names.
fn load(args: &Args) -> anyhow::Result<Vec<(String, Profile)>> {
    let (mut files, mut empty) = (Vec::new(), Vec::new());
    for path in &args.files {
        let (name, profile) = (input::name(path), args.input.load(path)?);
        match profile.total() {
            0 => empty.push(name),
            _ => files.push((name, profile)),
        }
    }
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

/// Adds the labels that the user left out. The server silently keeps one of two profiles with
/// equal labels and time, and separate runs cannot agree on times, so their labels must differ.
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

/// The name of the root frame, if all stacks that arrived have the same.
fn shared_root(profile: &Profile) -> Option<&str> {
    let name = |&id| profile.string(profile.frame(id).name);
    let roots = profile
        .stacks()
        .filter_map(|(frames, _)| frames.first().map(name));
    let mut roots = roots.filter(|&root| root != LOST);
    let first = roots.next().filter(|&root| root != UNKNOWN)?;
    roots.all(|root| root == first).then_some(first)
}

/// The same for the same command and files, so that running it again stores nothing twice.
fn fingerprint(files: &[(String, Profile)]) -> String {
    let mut hasher = DefaultHasher::new();
    for (name, profile) in files {
        (name, pprof::period_ns(&profile.meta)).hash(&mut hasher);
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
    if meta.unit == Unit::Samples && meta.frequency_hz.is_none() {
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

fn warn_if_absurd(name: &str, input: &InputArgs, profile: &Profile) {
    // Any number of threads can be blocked at once.
    if profile.meta.kind == Kind::OffCpu {
        return;
    }
    let seconds = profile.total() as f64 * pprof::period_ns(&profile.meta) as f64 / 1e9;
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

impl Upload {
    fn what(&self) -> &'static str {
        match self.kind {
            Kind::Cpu => "CPU",
            Kind::OffCpu => "off-CPU time",
        }
    }

    /// The time in the first `parts` parts.
    fn seconds(&self, parts: usize) -> f64 {
        let weight: u64 = self.parts[..parts].iter().map(|part| part.weight).sum();
        weight as f64 * self.period_ns as f64 / 1e9
    }

    fn summary(&self, client: &Client) -> String {
        let mut text = format!(
            "pushed {} to {}: {:.3} s of {} in {}\n  labels: {}",
            self.name,
            client.endpoint(),
            self.seconds(self.parts.len()),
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

fn progress_bar(parts: usize, quiet: bool) -> ProgressBar {
    if quiet || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("pushing [{bar:24}] {pos}/{len} parts, {elapsed}");
    let bar = ProgressBar::new(parts as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

fn send(client: &mut Client, part: &Part, retries: u16, bar: &ProgressBar) -> Result<(), Failure> {
    let mut backoff = Backoff::default();
    let (mut failures, mut may_be_stored) = (0, false);
    while let Err(mut failure) = client.send(part) {
        may_be_stored |= failure.may_be_stored;
        failure.may_be_stored = may_be_stored;
        if !failure.is_transient || retries == 0 {
            return Err(failure);
        } else if failures == retries {
            let attempts = u32::from(retries) + 1;
            failure.error = failure
                .error
                .context(format!("gave up after {attempts} attempts"));
            return Err(failure);
        }
        failures += 1;
        let pause = backoff.pause_after(&failure);
        if !bar.is_hidden() {
            let seconds = pause.as_secs_f64();
            bar.suspend(|| {
                say(format_args!(
                    "{}; trying again in {seconds:.1} s",
                    failure.error
                ))
            });
        }
        std::thread::sleep(pause);
    }
    Ok(())
}

/// Adds what was stored to the failure of `uploads[index]`, which came after `stored` parts.
fn explain(failure: Failure, uploads: &[Upload], index: usize, stored: usize) -> anyhow::Error {
    let upload = &uploads[index];
    let error = failure
        .error
        .context(format!("cannot push {}", upload.name));
    if index == 0 && stored == 0 && !failure.may_be_stored {
        return error;
    }
    let mut done: Vec<_> = uploads[..index].iter().map(|u| u.name.clone()).collect();
    if stored > 0 {
        done.push(format!(
            "{stored} of the {} parts of {} ({:.3} s of its {:.3} s of {})",
            upload.parts.len(),
            upload.name,
            upload.seconds(stored),
            upload.seconds(upload.parts.len()),
            upload.what(),
        ));
    }
    let mut message = format!("{error:#}");
    if !done.is_empty() {
        message += &format!("\nalready stored: {}", done.join(", "));
    }
    if failure.may_be_stored {
        let (number, parts, name) = (stored + 1, upload.parts.len(), &upload.name);
        message += &format!("\nperhaps stored: part {number} of {parts} of {name}");
    }
    let same_time = match uploads.iter().find_map(|upload| upload.assumed_end) {
        Some(end) => format!(" with `--until {}`", humantime::format_rfc3339_nanos(end)),
        None => " with the same times".to_owned(),
    };
    with_help(
        message,
        format!(
            "{}; then run the same command{same_time}, so that Pyroscope can drop what arrives twice",
            error::remedy(&error).unwrap_or("see to the cause"),
        ),
    )
}
