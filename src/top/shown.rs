//! The profile on the screen, and what the views derive from it. Each part is made when first needed.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use regex::Regex;

use super::callers::{self, Caller};
use super::flame::Tree;
use super::history::RARE;
use crate::analysis::functions::{FunctionWeights, Order, rank};
use crate::analysis::waits;
use crate::format::labels::FrameLabels;
use crate::profile::{FrameId, LOST, Profile, SampleType, TRUNCATED};

pub struct Shown {
    pub profile: Profile,
    pub total: u64,
    pub lost: u64,
    pub truncated: u64,
    pub rare: u64,
    functions: [OnceCell<Vec<FunctionWeights>>; 2],
    tree: OnceCell<Tree>,
    /// The function or the pattern that was last asked about, with the answer.
    callers: Option<(String, Rc<[Caller]>)>,
    matched: Option<(String, u64)>,
}

impl Shown {
    pub fn new(profile: Profile) -> Self {
        let marked = |marker: &str| {
            let is_marker = profile.frames().map(|it| profile.string(it.name) == marker);
            let is_marker = Vec::from_iter(is_marker);
            match is_marker.contains(&true) {
                true => weight_with(&profile, |frame| is_marker[frame.index()]),
                false => 0,
            }
        };
        Self {
            total: profile.total(),
            lost: marked(LOST),
            truncated: marked(TRUNCATED),
            rare: marked(RARE),
            functions: Default::default(),
            tree: OnceCell::new(),
            callers: None,
            matched: None,
            profile,
        }
    }

    pub fn functions(&self, order: Order) -> &[FunctionWeights] {
        self.functions[order as usize].get_or_init(|| match waits::applies_to(self.sample_type()) {
            true => rank_by_waits(&self.profile, order),
            false => rank(&self.profile, order),
        })
    }

    pub fn sample_type(&self) -> &SampleType {
        &self.profile.meta.sample_type
    }

    pub fn tree(&self) -> &Tree {
        self.tree.get_or_init(|| Tree::new(&self.profile))
    }

    pub fn callers(&mut self, function: &str) -> Rc<[Caller]> {
        self.callers.take_if(|(known, _)| known != function);
        let list = || {
            (
                function.to_owned(),
                callers::list(&self.profile, function).into(),
            )
        };
        self.callers.get_or_insert_with(list).1.clone()
    }

    /// The weight of the stacks that have a matching frame.
    pub fn matched(&mut self, search: &Regex) -> u64 {
        self.matched.take_if(|(known, _)| known != search.as_str());
        let weigh = || {
            let mut labels = FrameLabels::new(&self.profile);
            let mut known = vec![None; self.profile.frames().len()];
            let weight = weight_with(&self.profile, |frame| {
                *known[frame.index()].get_or_insert_with(|| {
                    (labels.at(&[frame], 0)).is_some_and(|it| search.is_match(labels.text(it)))
                })
            });
            (search.as_str().to_owned(), weight)
        };
        self.matched.get_or_insert_with(weigh).1
    }

    /// The stacks whose labels, root first, `are_wanted`.
    pub fn select(&self, are_wanted: impl Fn(&[&str]) -> bool) -> Profile {
        let mut labels = FrameLabels::new(&self.profile);
        self.profile.map_stacks(|frames, kept| {
            kept.extend(frames);
            let numbers = Vec::from_iter(labels.of(frames));
            are_wanted(&Vec::from_iter(numbers.iter().map(|&it| labels.text(it))))
        })
    }

    pub fn share(&self, weight: u64) -> f64 {
        weight as f64 / self.total.max(1) as f64
    }

    pub fn percent(&self, weight: u64) -> String {
        match 100.0 * self.share(weight) {
            percent if weight > 0 && percent < 0.05 => "<0.1%".to_owned(),
            percent => format!("{percent:.1}%"),
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        self.profile.meta.duration.filter(|it| !it.is_zero())
    }

    /// The unit of [`Self::amount`]. Time for each second of the profile is a number of cores, or
    /// of threads that wait.
    pub fn unit(&self) -> &str {
        let meta = &self.profile.meta;
        match (meta.weight_ns(), self.duration()) {
            (Some(_), Some(_)) if meta.sample_type.is_cpu() => "cores",
            (Some(_), Some(_)) => "threads",
            (Some(_), None) => "seconds",
            (None, _) => meta.sample_type.unit.name(),
        }
    }

    pub fn amount(&self, weight: u64) -> String {
        let Some(weight_ns) = self.profile.meta.weight_ns() else {
            return weight.to_string();
        };
        let seconds = weight as f64 * weight_ns as f64 / 1e9;
        let length = self.duration().map_or(1.0, |it| it.as_secs_f64());
        format!("{:.3}", seconds / length)
    }
}

/// Every blocked stack ends in the scheduler, so here a function's own weight is that of the waits
/// whose place it is.
fn rank_by_waits(profile: &Profile, order: Order) -> Vec<FunctionWeights> {
    let mut waited: HashMap<String, u64> = HashMap::default();
    for place in waits::rank(profile) {
        let sum = waited.entry(place.function).or_default();
        *sum = sum.saturating_add(place.weight);
    }
    let mut rows = rank(profile, Order::Total);
    for row in &mut rows {
        row.own = waited.get(&row.name).copied().unwrap_or(0);
    }
    if matches!(order, Order::Own) {
        rows.sort_by_key(|row| Reverse(row.own));
    }
    rows
}

/// The weight of the stacks that have a frame which `is_wanted`.
fn weight_with(profile: &Profile, mut is_wanted: impl FnMut(FrameId) -> bool) -> u64 {
    let stacks = profile.stacks();
    let wanted = stacks.filter(|(frames, _)| frames.iter().any(|&frame| is_wanted(frame)));
    wanted.fold(0, |sum, (_, weight)| sum.saturating_add(weight))
}
