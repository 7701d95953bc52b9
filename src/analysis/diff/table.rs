//! Joins the runs of both sides into one table of stacks, under names that are stable across
//! builds.
//!
//! Every count here is in samples, whatever the file's unit, because the noise depends on the
//! number of samples. If the weights are not times, each unit of weight is treated as one sample.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::names;
use crate::error::with_help;
use crate::format::{UNKNOWN, folded};
use crate::profile::{DEFAULT_FREQUENCY_HZ, LOST, Meta, Profile};

pub const BASE: usize = 0;
pub const NEW: usize = 1;

/// The share of a side's samples that its main program must have. The rest may belong to a shell or
/// a wrapper that starts it.
const PROGRAM_SHARE: f64 = 0.9;

/// A position in [`StackTable::names`].
pub type Function = u32;

pub struct Run {
    /// [`BASE`] or [`NEW`].
    pub side: usize,
    /// The number of samples, not counting the lost ones.
    pub samples: f64,
    pub lost: f64,
    /// The total weight, including lost samples. It is in seconds if the weights are times, and
    /// otherwise in their own unit.
    pub total: f64,
    pub meta: Meta,
}

#[derive(Default)]
pub struct StackTable {
    pub names: IndexSet<String, RandomState>,
    /// Maps each stack, root first, to pairs of an index into `runs` and that run's samples.
    pub stacks: IndexMap<Vec<Function>, Vec<(usize, f64)>, RandomState>,
    pub runs: Vec<Run>,
    /// Pairs of a name in the base and the name that [`Self::match_programs`] gave it.
    renamed: Vec<[Function; 2]>,
}

impl StackTable {
    /// Adds `profile` as a run of `side`. Errors refer to it as `name`.
    pub fn add(&mut self, side: usize, profile: &Profile, name: &str) -> anyhow::Result<()> {
        let meta = &profile.meta;
        if let Some(first) = self.runs.first().map(|run| &run.meta)
            && !are_comparable(first, meta)
        {
            return Err(with_help(
                format!(
                    "cannot compare {name}: it holds {}, and the first profile {}",
                    meta.sample_type.description(),
                    first.sample_type.description()
                ),
                "compare two of a type; --type chooses one of a pprof file's, and --off-cpu says that a folded file holds off-CPU time",
            ));
        }
        let hz = f64::from(meta.frequency_hz.unwrap_or(DEFAULT_FREQUENCY_HZ));
        let unit_ns = meta.sample_type.unit.nanoseconds();
        let samples_per_unit = unit_ns.map_or(1.0, |ns| hz * ns as f64 / 1e9);
        // Each frame has two names: one without a PID for use as a root, and one for any other
        // depth.
        let functions: Vec<[Function; 2]> = profile
            .frames()
            .map(|frame| {
                let label = folded::label(profile, frame);
                let (name, kind) = folded::split_kind(&label);
                let name = names::stable(name);
                [names::without_pid(&name), &name]
                    .map(|name| self.function(format!("{name}{}", folded::suffix(kind))))
            })
            .collect();
        let [lost_frame, unknown] = [LOST, UNKNOWN].map(|name| self.function(name.to_owned()));
        let (mut samples, mut lost) = (0.0, 0.0);
        for (frames, weight) in profile.stacks().filter(|&(_, weight)| weight > 0) {
            let count = weight as f64 * samples_per_unit;
            let mut stack: Vec<_> = (frames.iter().enumerate())
                .map(|(depth, id)| functions[id.index()][depth.min(1)])
                .collect();
            // This collapses direct recursion, and `f` calling its own part `f.cold`.
            stack.dedup();
            if stack.is_empty() {
                stack.push(unknown);
            }
            if stack.last() == Some(&lost_frame) {
                lost += count;
            } else {
                samples += count;
                let counts = self.stacks.entry(stack).or_default();
                counts.push((self.runs.len(), count));
            }
        }
        if samples == 0.0 {
            let but = if lost > 0.0 { " but lost ones" } else { "" };
            return Err(with_help(
                format!("cannot compare {name}: it has no samples{but}"),
                "check that the workload ran while it was recorded",
            ));
        }
        self.runs.push(Run {
            side,
            samples,
            lost,
            total: (samples + lost) / if meta.weight_ns().is_some() { hz } else { 1.0 },
            meta: profile.meta.clone(),
        });
        Ok(())
    }

    fn function(&mut self, name: String) -> Function {
        self.names.insert_full(name).0 as Function
    }

    pub fn name(&self, function: Function) -> &str {
        &self.names[function as usize]
    }

    /// Returns `name`, unless it is that of the base's program and the new side has another.
    pub fn name_in_new<'a>(&'a self, name: &'a str) -> &'a str {
        let pair = self.renamed.iter().find(|pair| self.name(pair[0]) == name);
        pair.map_or(name, |pair| self.name(pair[1]))
    }

    pub fn side(&self, side: usize) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.side == side)
    }

    /// Merges the root frames of the two sides if nearly all of each side is under a root that the
    /// other lacks, because two builds are often run under different names. Returns whether it did.
    pub fn match_programs(&mut self) -> bool {
        let mut roots = IndexMap::<Function, [f64; 2], RandomState>::default();
        for (stack, counts) in self.stacks.iter().filter(|(stack, _)| stack.len() > 1) {
            for &(run, count) in counts {
                roots.entry(stack[0]).or_default()[self.runs[run].side] += count;
            }
        }
        let program = |side: usize| {
            let least = PROGRAM_SHARE * self.side(side).map(|run| run.samples).sum::<f64>();
            let mut roots = roots.iter();
            let found = roots.find(|(_, counts)| counts[side] >= least && counts[1 - side] == 0.0);
            found.map(|(&root, _)| root)
        };
        let [Some(old), Some(new)] = [BASE, NEW].map(program) else {
            return false;
        };
        let [old_code, new_code] =
            [old, new].map(|f| self.function(format!("{}+0x*", self.name(f))));
        self.renamed = vec![[old, new], [old_code, new_code]];
        for (mut stack, counts) in std::mem::take(&mut self.stacks) {
            if stack[0] == old {
                stack[0] = new;
            }
            for function in stack.iter_mut().filter(|function| **function == old_code) {
                *function = new_code;
            }
            self.stacks.entry(stack).or_default().extend(counts);
        }
        true
    }
}

/// Times of the same sample type can be compared in any unit. Other weights must also have the same
/// unit.
fn are_comparable(a: &Meta, b: &Meta) -> bool {
    match (a.weight_ns(), b.weight_ns()) {
        (Some(_), Some(_)) => a.sample_type.name() == b.sample_type.name(),
        (None, None) => a.sample_type == b.sample_type,
        _ => false,
    }
}
