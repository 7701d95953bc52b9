//! Runs the two commands in turns, until there is a verdict and an explanation or no more time.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::runner::{Measurement, Runner};
use super::{Args, profiles::Profiles};
use crate::analysis::diff::{BASE, NEW};
use crate::analysis::gate::{Judgement, Verdict, render};
use crate::cli::stop::{Reason, Stopper};
use crate::error::with_help;
use crate::session::{RunSampler, RunSamples};

const POLL_EVERY: Duration = Duration::from_millis(100);
/// After a regression, the runs go on for its explanation until there are this many times as many.
const MAX_EXPLAINING_FACTOR: usize = 8;

pub struct Trial<'a> {
    pub args: &'a Args,
    pub runner: Runner,
    pub stopper: &'a Stopper,
    pub sampler: Option<RunSampler>,
    pub profiles: Profiles,
    pub started: Instant,
    pub has_survivors: bool,
}

impl Trial<'_> {
    pub fn judge(&mut self) -> Result<Judgement> {
        let bar = self.progress_bar();
        let (threshold, mut pairs) = (self.args.threshold, Vec::new());
        // The first run of each fills the caches, and is not counted.
        let mut has_time = self.run_pair(BASE)?.is_some();
        while has_time {
            has_time = self.run_block(&mut pairs)?;
            let judgement = Judgement::of(&pairs, threshold, false);
            let change = judgement.change.map(render::describe).unwrap_or_default();
            bar.set_message(format!("{} pairs of runs: {change}", pairs.len()));
            if judgement.verdict != Verdict::Undecided {
                break;
            }
        }
        let judgement = Judgement::of(&pairs, threshold, true);
        let mut next_look = pairs.len();
        while has_time && judgement.verdict == Verdict::Regression {
            if pairs.len() >= next_look {
                let is_over = next_look >= MAX_EXPLAINING_FACTOR * judgement.pairs;
                if is_over
                    || self
                        .sampler
                        .as_ref()
                        .is_none_or(|it| self.profiles.has_clear_cause(it.stacks()))
                {
                    break;
                }
                next_look =
                    (next_look + next_look / 2).min(MAX_EXPLAINING_FACTOR * judgement.pairs);
                bar.set_message("a regression; sampling more to find its cause");
            }
            has_time = self.run_block(&mut pairs)?;
        }
        Ok(judgement)
    }

    /// Runs two pairs in opposite orders, so that neither side gains by its place or by a drift. Which
    /// comes first is random, so that no cycle on the machine can favour a side. Returns false if the
    /// time is over.
    fn run_block(&mut self, pairs: &mut Vec<[f64; 2]>) -> Result<bool> {
        let first = fastrand::usize(BASE..=NEW);
        for first in [first, 1 - first] {
            let Some(runs) = self.run_pair(first)? else {
                return Ok(false);
            };
            let stacks = self.sampler.as_ref().map(RunSampler::stacks);
            let mut sides = BASE..;
            pairs.push(runs.map(|(seconds, samples)| {
                let side = sides.next().unwrap_or(NEW);
                stacks.map_or(seconds, |stacks| {
                    self.profiles.add(side, seconds, samples, stacks)
                })
            }));
        }
        Ok(true)
    }

    /// Gives the base's run and the new one.
    fn run_pair(&mut self, first: usize) -> Result<Option<[(f64, RunSamples); 2]>> {
        let mut runs = <[(f64, RunSamples); 2]>::default();
        for side in [first, 1 - first] {
            let Some(run) = self.run(side)? else {
                return Ok(None);
            };
            self.has_survivors |= run.has_survivors != 0;
            let seconds = if self.args.wall {
                run.wall_seconds
            } else {
                run.cpu_seconds
            };
            let samples = self
                .sampler
                .as_mut()
                .map(RunSampler::take_run)
                .transpose()?;
            runs[side] = (seconds, samples.unwrap_or_default());
        }
        Ok(Some(runs))
    }

    /// Gives `None` if the time is over, or the user has asked to stop.
    fn run(&mut self, side: usize) -> Result<Option<Measurement>> {
        self.runner.begin(side)?;
        loop {
            let left = self.args.max_time.saturating_sub(self.started.elapsed());
            if left.is_zero() || self.stopper.wait(None, || true) != Reason::Done {
                return Ok(None);
            }
            match self.runner.finish_within(left.min(POLL_EVERY))? {
                Some(run) if run.status == 0 => return Ok(Some(run)),
                Some(run) => return Err(self.failure(side, run.status)),
                None => self.sampler.iter_mut().for_each(RunSampler::poll),
            }
        }
    }

    fn failure(&self, side: usize, status: u32) -> anyhow::Error {
        let which = ["base", "new"][side];
        let output = match self.runner.output() {
            output if output.is_empty() => " and printed nothing".to_owned(),
            output => format!("; its output ends with:\n{output}"),
        };
        with_help(
            format!("the {which} command failed with status {status}{output}"),
            "each command is run by /bin/sh many times, without input, and must succeed every time",
        )
    }

    fn progress_bar(&self) -> ProgressBar {
        if self.args.quiet || crate::cli::logger::is_enabled() {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("gate {spinner} {elapsed}, {wide_msg}");
        let style = style.expect("the template is valid").tick_chars("|/-\\ ");
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_message("warming up");
        if !bar.is_hidden() {
            bar.enable_steady_tick(5 * POLL_EVERY);
        }
        bar.with_finish(ProgressFinish::AndClear)
    }
}
