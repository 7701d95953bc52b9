//! Lays out the tree of a function's callers as rows.

use crate::analysis::tree::CallTree;
use crate::profile::Profile;

/// Callers with less than one part in this many of the function's weight share one row.
const SMALLEST_PART: u64 = 200;

pub struct Caller {
    /// The lines that lead to the row.
    pub guides: String,
    pub name: String,
    pub weight: u64,
    /// False for a row that sums up small callers.
    pub is_function: bool,
}

/// The function comes first, and each caller below its callee. Only a fork indents, so that a deep
/// stack stays on the screen.
pub fn list(profile: &Profile, function: &str) -> Vec<Caller> {
    let tree = CallTree::of_callers(profile, |name| name == function);
    let least = tree.nodes[0].total / SMALLEST_PART;
    let row_of = |at: usize| Caller {
        guides: String::new(),
        name: tree.text(&tree.nodes[at]).to_owned(),
        weight: tree.nodes[at].total,
        is_function: true,
    };
    let (mut rows, first) = (Vec::new(), tree.nodes[0].children.first());
    let mut pending = Vec::from_iter(first.map(|&at| (row_of(at), Some(at), String::new())));
    while let Some((row, at, indent)) = pending.pop() {
        rows.push(row);
        let callers = at.map_or(&[][..], |at| &tree.nodes[at].children);
        let (large, small) =
            callers.split_at(callers.partition_point(|&at| tree.nodes[at].total >= least));
        let mut next = Vec::from_iter(large.iter().map(|&at| (row_of(at), Some(at))));
        if !small.is_empty() {
            let weights = small.iter().map(|&at| tree.nodes[at].total);
            let rest = Caller {
                guides: String::new(),
                name: format!("({} more)", small.len()),
                weight: weights.fold(0, u64::saturating_add),
                is_function: false,
            };
            next.push((rest, None));
        }
        let count = next.len();
        for (index, (mut row, at)) in next.into_iter().enumerate().rev() {
            let (branch, below) = match count - index {
                _ if count == 1 => ("", ""),
                1 => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            row.guides = format!("{indent}{branch}");
            pending.push((row, at, format!("{indent}{below}")));
        }
    }
    rows
}
