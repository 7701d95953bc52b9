//! `ebprof top`: shows the hottest functions of a running target, or of saved profiles.

mod capture;
mod event_loop;
mod feed;

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::convert::title;
use super::encoding::Format;
use super::input::{self, InputArgs, UnitArgs};
use super::launch::{self, Launch};
use super::output::Output;
use super::query::{QueryArgs, warn_of_unmatched};
use super::sampling::Sampling;
use super::stop::{Reason, Stopper};
use super::summary;
use crate::error::with_help;
use crate::sys::screen::Screen;
use crate::top::{App, History};
use capture::Capture;
use event_loop::{EventLoop, open_screen};
use feed::Feed;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Show these profiles, added up, instead of a target; `-` is stdin, which is also read when it
    /// is a pipe or a file and there is no target and no -d
    #[arg(value_name = "FILE", conflicts_with_all = ["pid", "tid", "command_line", "all", "cgroup", "container", "duration", "command"])]
    input: Vec<PathBuf>,

    /// What the `s` key saves
    #[arg(long, value_enum, default_value = "folded")]
    format: Format,

    #[command(flatten)]
    counts: UnitArgs,

    #[command(flatten)]
    query: QueryArgs,

    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(args: &Args) -> Result<u8> {
    let screen = open_screen()?;
    let asks_to_record = args.sampling.has_target() || args.sampling.duration.is_some();
    match args.input.as_slice() {
        [] if !asks_to_record && stdin_has_data() => show_files(args, &["-".into()], screen),
        [] => show_target(args, screen),
        paths => show_files(args, paths, screen),
    }
}

fn stdin_has_data() -> bool {
    use rustix::fs::{FileType, fstat};
    let kind = fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::RegularFile))
}

fn show_files(args: &Args, paths: &[PathBuf], screen: Screen) -> Result<u8> {
    let reader = InputArgs::instead_of_recording(&args.sampling, &args.counts, &args.query, paths)?;
    let mut profile = reader.load_all(paths)?;
    profile.meta.show_lines = args.sampling.lines;
    let subject = match paths {
        [only] if input::is_stdin(only) => input::name(only),
        _ => title(paths, &profile),
    };
    let mut events = EventLoop::new(screen, args.format, &Stopper::new(false)?)?;
    let outcome = events.run(&mut App::of_profile(subject, profile), None);
    events.list_saved_files();
    outcome.map(|_| 0)
}

fn show_target(args: &Args, screen: Screen) -> Result<u8> {
    let sampling = &args.sampling;
    if let Some(option) = args.counts.given().or(args.query.times.given()) {
        return Err(with_help(
            format!("{option} describes a profile that is read, and none is"),
            format!("name a FILE, or leave out {option}"),
        ));
    }
    let stats = sampling
        .stats
        .as_deref()
        .map(|path| Output::open(Some(path)));
    let stats = stats.transpose()?;
    let mut stopper = Stopper::new(false)?;
    let mut events = EventLoop::new(screen, args.format, &stopper)?;
    let mut capture = Capture::start().context("cannot redirect the output")?;
    let options = launch::Options {
        as_root: sampling.as_root,
        stdout_to_stderr: false,
    };
    let argv = &sampling.command;
    let launch = (!argv.is_empty()).then(|| Launch::hold(argv, options, &stopper));
    let launch = launch.transpose()?;

    let subject = sampling.subject();
    let config = sampling.config(launch.as_ref().map(Launch::pid), args.format.has_lines())?;
    let (mut feed, mut meta) = Feed::start(config.clone(), sampling.duration, args.query.filter())?;
    meta.show_lines = sampling.lines;
    feed.command = launch.map(Launch::release).transpose()?;
    let mut app = App::of_recording(subject, History::new(meta));
    let outcome = events.run(&mut app, Some(&mut feed));
    capture.restore();
    capture.print();
    events.list_saved_files();

    let recording = stopper.run_interruptibly(|| feed.finish());
    feed.stop_command(*outcome.as_ref().unwrap_or(&Reason::Done));
    let status = (feed.command.as_mut()).map(|command| stopper.wait_for_exit(command));
    drop(capture);
    if let Some(recording) = recording?? {
        summary::warn(&recording.notices);
        summary::warn_if_empty(&recording, &config);
        warn_of_unmatched(&feed.filter);
        if let Some(stats) = stats {
            stats.write(&|out| summary::write_stats(&recording, &config, out))?;
        }
        recording.failure.map_or(Ok(()), Err)?;
    }
    Ok(match outcome? {
        Reason::Key if feed.has_stopped_command => 0,
        _ => status.unwrap_or(0),
    })
}
