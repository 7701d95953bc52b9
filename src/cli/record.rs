//! `ebprof record`: samples, and writes the profile.

use std::io::Write;
use std::time::{Duration, Instant};

use super::console::say;
use super::deliver::{Stopped, deliver};
use super::encoding::{Format, FormatArgs};
use super::launch::{self, Launch};
use super::output::{self, Output};
use super::progress::Progress;
use super::sampling::Sampling;
use super::stop::{self, Reason, Stopper};
use super::summary;
use crate::error::with_help;
use crate::format::svg;
use crate::session::{Config, Recorder, Recording, Target};
use crate::sys::child::Child;

/// A command that exits sooner than this and leaves processes behind has only started them.
const BRIEF: Duration = Duration::from_secs(1);

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    destination: FormatArgs,

    /// Show no progress and no summary
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(args: &Args) -> anyhow::Result<u8> {
    let (output, format) = args.destination.open()?;
    let job = Job {
        sampling: &args.sampling,
        format,
        title: None,
        reverse: false,
        quiet: args.quiet,
    };
    job.run(output)
}

/// One recording, from its options to its written profile.
pub struct Job<'a> {
    pub sampling: &'a Sampling,
    pub format: Format,
    pub title: Option<&'a str>,
    /// Whether to merge the stacks from their leaves.
    pub reverse: bool,
    pub quiet: bool,
}

impl Job<'_> {
    /// Returns the exit status.
    pub fn run(&self, output: Output) -> anyhow::Result<u8> {
        let stats = self.open_stats(&output)?;
        let argv = &self.sampling.command;
        let mut stopper = Stopper::new(argv.is_empty() && output.is_pipe())?;
        let options = launch::Options {
            as_root: self.sampling.as_root,
            stdout_to_stderr: stats.iter().chain([&output]).any(Output::is_stdout),
        };
        let launch = (!argv.is_empty()).then(|| Launch::hold(argv, options, &stopper));
        let launch = launch.transpose()?;

        let subject = self.sampling.subject();
        let held = launch.as_ref().map(Launch::pid);
        let mut config = self.sampling.config(held, self.format.has_lines())?;
        config.view.labels = self.format == Format::Pprof;
        config.time_axis = !matches!(self.format, Format::Folded | Format::Svg);
        let mut recorder = Recorder::start(config.clone())?;
        let mut command = launch.map(Launch::release).transpose()?;
        let stopped = self.wait(&stopper, &mut recorder, &output, command.as_mut());

        stopper.run_interruptibly(|| {
            let has_survivors = recorder.has_survivors();
            let recording = recorder.finish();
            let follows_command = matches!(config.target, Target::Command { children: true, .. });
            let early_end = match stopped.reason {
                Reason::Done if follows_command && has_survivors() => Some(EarlyEnd::Daemonized),
                Reason::Done if command.is_none() && output.reader_gone_within(Duration::ZERO) => {
                    Some(EarlyEnd::ReaderGone)
                }
                _ => None,
            };
            let ending = (stopped, early_end);
            if let Some(command) = &command {
                stop::forward_stop(stopped.reason, command);
            }
            let mut recording = recording?;
            recording.profile.meta.is_whole_run = matches!(config.target, Target::Command { .. })
                && (stopped.reason == Reason::Done && early_end.is_none())
                && recording.failure.is_none()
                && command.as_mut().and_then(Child::status) == Some(0);
            self.write(recording, &subject, &config, ending, output, stats)
        })??;
        let Some(mut command) = command else {
            return Ok(0);
        };
        output::close_stdout();
        let status = stopper.wait_for_exit(&mut command);
        Ok(match stopped.reason {
            Reason::Deadline => 0,
            _ => status,
        })
    }

    fn open_stats(&self, output: &Output) -> anyhow::Result<Option<Output>> {
        let Some(path) = &self.sampling.stats else {
            return Ok(None);
        };
        let stats = Output::open(Some(path))?;
        if stats.collides_with(output) {
            return Err(with_help(
                "the profile and --stats would go to the same place",
                "give one of them a file of its own",
            ));
        }
        Ok(Some(stats))
    }

    fn wait(
        &self,
        stopper: &Stopper,
        recorder: &mut Recorder,
        output: &Output,
        mut command: Option<&mut Child>,
    ) -> Stopped {
        let duration = self.sampling.duration;
        // The progress bar is hidden with a COMMAND, because it would be drawn into the COMMAND's
        // own output.
        let progress = Progress::new(duration, !self.quiet && command.is_none());
        let reason = stopper.wait(duration, || {
            progress.show(recorder.samples());
            match &mut command {
                _ if recorder.poll() => true,
                Some(command) => command.status().is_some(),
                None => recorder.targets_gone() || output.reader_gone_within(Default::default()),
            }
        });
        Stopped {
            reason,
            at: Instant::now(),
        }
    }

    fn write(
        &self,
        mut recording: Recording,
        subject: &str,
        config: &Config,
        (stopped, early_end): (Stopped, Option<EarlyEnd>),
        output: Output,
        stats: Option<Output>,
    ) -> anyhow::Result<()> {
        recording.profile.meta.show_lines = self.sampling.lines;
        recording.profile.meta.warnings = summary::stored_warnings(&recording);
        let description = summary::title(subject, &recording, config);
        let title = self.title.unwrap_or(&description);
        let reversed = self.reverse.then(|| svg::reversed(&recording.profile));
        let profile = reversed.as_ref().unwrap_or(&recording.profile);
        let render = |out: &mut dyn Write| self.format.write(profile, title, out);
        let file = output.file().map(ToOwned::to_owned);
        let is_brief = recording.profile.meta.duration < Some(BRIEF);
        let summarize = || {
            if !self.quiet {
                summary::print(&description, &recording);
            }
            match early_end {
                Some(end) if recording.stats.samples == 0 => end.warn("no samples"),
                Some(end @ EarlyEnd::Daemonized) if is_brief && !self.quiet => {
                    end.warn("the recording was brief");
                }
                _ => summary::warn_if_empty(&recording, config),
            }
        };
        // With a pipe the summary comes first, because afterwards it would overwrite a pager's
        // screen. On a terminal it comes last, so that it does not scroll away.
        let summary_first = output.is_pipe();
        if summary_first {
            summarize();
        }
        let delivered = match recording.stats.samples {
            0 => output.write(&render).map(drop),
            _ => deliver(output, stopped, self.format.extension(), &render),
        };
        if !summary_first {
            summarize();
        }
        delivered?;
        if let Some(file) = file.filter(|_| !self.quiet) {
            say(format_args!("wrote {}", file.display()));
        }
        if let Some(stats) = stats {
            stats.write(&|out| summary::write_stats(&recording, config, out))?;
        }
        recording.failure.map_or(Ok(()), Err)
    }
}

/// Why a recording ended while its targets still ran.
#[derive(Clone, Copy)]
enum EarlyEnd {
    ReaderGone,
    Daemonized,
}

impl EarlyEnd {
    fn warn(self, effect: &str) {
        let (cause, remedy) = match self {
            Self::ReaderGone => (
                "the reader of the output has gone, which ends a recording",
                "check the command after the `|`, or write to a file with -o",
            ),
            Self::Daemonized => (
                "the command exited and left processes running in the background, as a daemon does",
                "run it with its option to stay in the foreground, or record those processes with -p",
            ),
        };
        say(format_args!("warning: {effect}: {cause}\nhelp: {remedy}"));
    }
}
