//! Ranks the functions of a profile by their self weight or by their total weight.

use std::cmp::Reverse;

use crate::format::labels::FrameLabels;
use crate::profile::Profile;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Own,
    Total,
}

#[derive(Clone, Debug, Default)]
pub struct FunctionWeights {
    /// The name as folded text spells it, which has no control characters.
    pub name: String,
    /// The weight of the stacks that end in the function.
    pub own: u64,
    /// The weight of the stacks that contain the function. Recursion counts once.
    pub total: u64,
    last_stack: Option<usize>,
}

pub fn rank(profile: &Profile, order: Order) -> Vec<FunctionWeights> {
    let mut labels = FrameLabels::new(profile);
    let mut rows: Vec<FunctionWeights> = Vec::new();
    let weighed = profile.stacks().filter(|&(_, weight)| weight > 0);
    for (index, (frames, weight)) in weighed.enumerate() {
        let mut leaf = 0;
        for label in labels.of(frames) {
            rows.resize_with(rows.len().max(label + 1), FunctionWeights::default);
            let row = &mut rows[label];
            if row.last_stack.replace(index) != Some(index) {
                row.total = row.total.saturating_add(weight);
            }
            leaf = label;
        }
        rows[leaf].own = rows[leaf].own.saturating_add(weight);
    }
    for (label, row) in rows.iter_mut().enumerate() {
        labels.text(label).clone_into(&mut row.name);
    }
    let rank = |row: &FunctionWeights| match order {
        Order::Own => Reverse((row.own, row.total)),
        Order::Total => Reverse((row.total, row.own)),
    };
    rows.sort_unstable_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
    rows
}
