//! Reduces a profile to the folded lines that its flame graph shows.
//!
//! A box too narrow to be drawn becomes a line of its caller, at the same place among its siblings.
//! So the picture is that of the whole profile, and nothing above such a box is ever looked at.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::format::labels::Labels;
use crate::profile::{FrameId, Profile};

pub struct Outline {
    /// From left to right. Sorting them would move boxes, and split some.
    pub lines: Vec<String>,
    /// The text of each box that is drawn.
    pub labels: Vec<String>,
}

struct Stack<'a> {
    frames: &'a [FrameId],
    weight: u64,
    /// At the depth in hand; `None` if the stack has ended.
    label: Option<u32>,
}

/// A stretch of the row above a box.
struct Span {
    /// `None` where the box has nothing on it.
    label: Option<u32>,
    weight: u64,
    /// The stacks of a span that is drawn. Empty for any other.
    stacks: Range<usize>,
}

impl Outline {
    /// Boxes that weigh less than `min_weight` are not drawn.
    pub fn new(profile: &Profile, min_weight: f64) -> Self {
        let counted = profile.stacks().filter(|&(_, weight)| weight > 0);
        let mut stacks: Vec<_> = counted
            .map(|(frames, weight)| Stack {
                frames,
                weight,
                label: None,
            })
            .collect();
        let mut labels = Labels::new(profile);
        let (mut lines, mut drawn) = (Vec::new(), BTreeSet::new());
        let mut path = String::new();
        // A span, the depth of the row above it, and its caller's length in `path`.
        let all = Span {
            label: None,
            weight: profile.total(),
            stacks: 0..stacks.len(),
        };
        let mut pending = vec![(all, 0, 0)];
        while let Some((span, depth, caller_len)) = pending.pop() {
            path.truncate(caller_len);
            if let Some(label) = span.label {
                path.extend((caller_len > 0).then_some(';'));
                path += labels.text(label as usize);
            }
            if span.stacks.is_empty() {
                lines.push(format!("{path} {}", span.weight));
                continue;
            }
            drawn.extend(span.label);
            let row = row(&mut stacks, span.stacks, depth, &mut labels);
            let row = close_up(row, depth, min_weight).into_iter();
            pending.extend(row.rev().map(|span| (span, depth + 1, path.len())));
        }
        let drawn = drawn.into_iter().map(|label| labels.text(label as usize));
        Self {
            lines,
            labels: drawn.map(str::to_owned).collect(),
        }
    }
}

/// Groups `stacks[range]` by their labels at `depth`, in the order of the labels' text.
fn row(stacks: &mut [Stack], range: Range<usize>, depth: usize, labels: &mut Labels) -> Vec<Span> {
    let mut end = range.start;
    let stacks = &mut stacks[range];
    for stack in &mut *stacks {
        stack.label = labels.at(stack.frames, depth).map(|label| label as u32);
    }
    stacks.sort_unstable_by_key(|stack| stack.label);
    let groups = stacks.chunk_by(|a, b| a.label == b.label).map(|group| {
        end += group.len();
        Span {
            label: group[0].label,
            weight: group.iter().fold(0, |sum, s| s.weight.saturating_add(sum)),
            stacks: end - group.len()..end,
        }
    });
    let mut spans: Vec<_> = groups.collect();
    spans.sort_unstable_by_key(|span| span.label.map(|label| labels.text(label as usize)));
    spans
}

/// Joins neighbours that are not drawn. In the lowest row they have no caller to stand for them,
/// so there they keep a name, and are joined only while they stay too narrow.
fn close_up(mut row: Vec<Span>, depth: usize, min_weight: f64) -> Vec<Span> {
    let is_narrow = |weight: u64| (weight as f64) < min_weight;
    for span in &mut row {
        if span.label.is_none() || is_narrow(span.weight) {
            span.stacks = 0..0;
            span.label = span.label.filter(|_| depth == 0);
        }
    }
    row.dedup_by(|next, gap| {
        let sum = gap.weight.saturating_add(next.weight);
        let joins =
            gap.stacks.is_empty() && next.stacks.is_empty() && (depth > 0 || is_narrow(sum));
        if joins {
            gap.weight = sum;
        }
        joins
    });
    row
}

#[cfg(test)]
mod tests {
    use inferno::flamegraph::{Options, from_lines};
    use proptest::prelude::*;

    use super::*;
    use crate::format::testing::{folded, parse, seeded};

    fn picture(lines: &[String], min_percent: f64) -> String {
        let mut options = Options::default();
        (options.flame_chart, options.deterministic) = (true, true);
        options.min_width = min_percent;
        let mut svg = Vec::new();
        from_lines(&mut options, lines.iter().rev().map(|l| &**l), &mut svg).unwrap();
        String::from_utf8(svg).unwrap()
    }

    #[test]
    fn narrow_boxes_become_lines_of_their_caller() {
        let profile = parse("a;b;x 1\na;c;y 1\na;d 9\na;e 1\na 1\np;z 1\nq 1\nr 1");
        let outline = Outline::new(&profile, 3.0);
        assert_eq!(outline.lines, ["a 3", "a;d 9", "a 1", "p 2", "r 1"]);
        assert_eq!(outline.labels, ["a", "d"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_picture_is_that_of_the_whole_profile(
            text in "(([a-d]2?(_\\[k\\])?;){0,3}[a-d] [1-9][0-9]?\n){1,40}",
            min_percent in 0.0..30.0,
        ) {
            let profile = parse(&text);
            let mut whole: Vec<_> = folded(&profile).lines().map(str::to_owned).collect();
            whole.sort_by_key(|line| {
                let (frames, _) = line.rsplit_once(' ').unwrap();
                frames.split(';').map(str::to_owned).collect::<Vec<_>>()
            });
            let min_weight = super::super::min_weight(min_percent, profile.total());
            let outline = Outline::new(&profile, min_weight);
            prop_assert!(picture(&outline.lines, min_percent) == picture(&whole, min_percent));
        }
    }
}
