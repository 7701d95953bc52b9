//! Tells how much of a function's change has only moved between it and its callers or callees, as
//! when a compiler inlines more or less.

use foldhash::HashMap;

use super::table::{Function, StackTable};

pub struct Moves<'a> {
    table: &'a StackTable,
    /// The change of each stack, and of each function's self value.
    stacks: Vec<f64>,
    own: Vec<f64>,
}

impl<'a> Moves<'a> {
    pub fn new(table: &'a StackTable, stacks: Vec<f64>) -> Self {
        let mut own = vec![0.0; table.names.len()];
        for (index, change) in stacks.iter().enumerate() {
            own[table.leaf(index) as usize] += change;
        }
        Self { table, stacks, own }
    }

    /// The part of the change in `stacks`, in the direction of `sign`, that the callers of `function`
    /// have made up for by their own self values.
    pub fn with_callers(&self, function: Function, stacks: &[usize], sign: f64) -> f64 {
        let caller = |stack| {
            let frames = self.table.frames(stack);
            let depth = frames.iter().position(|&each| each == function)?;
            frames[..depth].last().copied()
        };
        let by_caller = self.sum_by(stacks, sign, caller).into_iter();
        let part =
            |(caller, change): (Function, f64)| change.min(-sign * self.own[caller as usize]);
        by_caller.map(part).filter(|&part| part > 0.0).sum()
    }

    /// The part that is in leaves whose self values have not changed with it, as under a new wrapper.
    pub fn with_leaves(&self, stacks: &[usize], sign: f64) -> f64 {
        let by_leaf = self.sum_by(stacks, sign, |stack| Some(self.table.leaf(stack)));
        let part =
            |(leaf, change): (Function, f64)| change - (sign * self.own[leaf as usize]).max(0.0);
        by_leaf
            .into_iter()
            .map(part)
            .filter(|&part| part > 0.0)
            .sum()
    }

    fn sum_by(
        &self,
        stacks: &[usize],
        sign: f64,
        key: impl Fn(usize) -> Option<Function>,
    ) -> HashMap<Function, f64> {
        let mut sums = HashMap::default();
        for &stack in stacks {
            if let Some(key) = key(stack) {
                *sums.entry(key).or_default() += sign * self.stacks[stack];
            }
        }
        sums
    }
}
