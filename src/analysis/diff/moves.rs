//! Tells how much of a function's change has only moved between it and its callers or callees, as
//! when a compiler inlines more or less.

use foldhash::HashMap;

use super::table::{BASE, Function, NEW, StackTable};

pub struct Moves<'a> {
    table: &'a StackTable,
    /// The change of each stack, and of each function's self value.
    stacks: Vec<f64>,
    own: Vec<f64>,
    /// For each function, the sum of the changes of its calls that rose, and of those that fell.
    callees: Vec<[f64; 2]>,
    is_on_both_sides: Vec<bool>,
}

impl<'a> Moves<'a> {
    /// `values` has each stack's value on each side.
    pub fn new(table: &'a StackTable, values: &[[f64; 2]]) -> Self {
        let stacks = Vec::from_iter(values.iter().map(|it| it[NEW] - it[BASE]));
        let mut own = vec![0.0; table.names.len()];
        let mut calls: HashMap<[Function; 2], f64> = HashMap::default();
        for (index, change) in stacks.iter().enumerate() {
            own[table.leaf(index) as usize] += change;
            for call in table.frames(index).windows(2) {
                *calls.entry([call[0], call[1]]).or_default() += change;
            }
        }
        let mut callees = vec![[0.0; 2]; own.len()];
        for ([caller, _], change) in calls {
            callees[caller as usize][usize::from(change < 0.0)] += change.abs();
        }
        let totals = table.samples_by_function().into_iter();
        let is_on_both_sides = totals.map(|samples| !samples.contains(&0.0)).collect();
        Self {
            table,
            stacks,
            own,
            callees,
            is_on_both_sides,
        }
    }

    /// The change of these stacks, in the direction of `sign`.
    pub fn change(&self, stacks: &[usize], sign: f64) -> f64 {
        stacks.iter().map(|&stack| sign * self.stacks[stack]).sum()
    }

    /// The part of that change that the callers of `function` have made up for by their own self
    /// values. A caller's callees share what it has lost, and a caller that one side lacks is passed over.
    pub fn with_callers(&self, function: Function, stacks: &[usize], sign: f64) -> f64 {
        let caller = |stack| {
            let frames = self.table.frames(stack);
            let depth = frames.iter().position(|&each| each == function)?;
            let mut callers = frames[..depth].iter().copied();
            callers.rfind(|&caller| self.is_on_both_sides[caller as usize])
        };
        let part = |(caller, change): (Function, f64)| {
            let lost = (-sign * self.own[caller as usize]).max(0.0);
            let gained = self.callees[caller as usize][usize::from(sign < 0.0)];
            change.max(0.0) * (lost / gained.max(change).max(f64::MIN_POSITIVE)).min(1.0)
        };
        self.sum_by(stacks, sign, caller)
            .into_iter()
            .map(part)
            .sum()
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
