//! Answers a question about a profile with a table or a tree, as text or as JSON.

mod json;
mod outline;
#[cfg(test)]
mod tests;
mod text;

use regex::Regex;

use super::functions::{self, FunctionWeights, Order};
use super::tree::CallTree;
use super::waits::{self, WaitingPlace};
use crate::format::folded::split_kind;
use crate::profile::{Meta, Profile};
use outline::Outline;
pub use text::Style;

#[derive(Clone, Copy, Debug)]
pub enum Query<'a> {
    Functions(Order),
    Waits,
    Tree,
    Callers(&'a Regex),
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rows: usize,
    /// A tree leaves out the branches that have less than this percentage of its weight.
    pub min_percent: f64,
    /// How many levels a tree has below its top rows.
    pub depth: usize,
}

enum Rows {
    Functions(Vec<FunctionWeights>),
    Waits(Vec<WaitingPlace>),
    Tree(Outline),
    Callers(Outline),
}

pub struct Report {
    rows: Rows,
    /// How many rows the limits left out.
    omitted: usize,
    total: u64,
    meta: Meta,
}

impl Report {
    pub fn new(profile: &Profile, query: Query<'_>, limits: Limits) -> Self {
        let mut rows = match query {
            Query::Functions(order) => Rows::Functions(functions::rank(profile, order)),
            Query::Waits => Rows::Waits(waits::rank(profile)),
            Query::Tree => Rows::Tree(Outline::new(&CallTree::from_roots(profile), limits)),
            Query::Callers(regex) => {
                let matches =
                    |text: &str| regex.is_match(text) || regex.is_match(split_kind(text).0);
                Rows::Callers(Outline::new(
                    &CallTree::of_callers(profile, matches),
                    limits,
                ))
            }
        };
        let omitted = match &mut rows {
            Rows::Functions(rows) => rows.drain(limits.rows.min(rows.len())..).count(),
            Rows::Waits(rows) => rows.drain(limits.rows.min(rows.len())..).count(),
            Rows::Tree(outline) | Rows::Callers(outline) => outline.omitted_nodes,
        };
        Self {
            rows,
            omitted,
            total: profile.total(),
            meta: profile.meta.clone(),
        }
    }

    /// Whether callers were asked for, and the profile has samples but none in such a function.
    pub fn matched_nothing(&self) -> bool {
        self.total > 0 && matches!(&self.rows, Rows::Callers(outline) if outline.total == 0)
    }

    fn percent(&self, weight: u64) -> f64 {
        100.0 * weight as f64 / self.total.max(1) as f64
    }

    fn seconds(&self, weight: u64) -> Option<f64> {
        Some(weight as f64 * self.meta.weight_ns()? as f64 / 1e9)
    }

    fn duration_seconds(&self) -> Option<f64> {
        let duration = self.meta.duration.filter(|duration| !duration.is_zero());
        Some(duration?.as_secs_f64())
    }

    /// How many cores were busy with `weight`, or threads blocked in it, on average.
    fn cores(&self, weight: u64) -> Option<f64> {
        Some(self.seconds(weight)? / self.duration_seconds()?)
    }
}
