//! Reduces a profile to the folded lines that are visible in its flame graph.
//!
//! The weight of a box that is too narrow to draw is given to its caller, at the same position
//! among its siblings. The picture is therefore the same as for the whole profile, and the frames
//! above such a box are never examined.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::format::labels::FrameLabels;
use crate::profile::{FrameId, Profile};

pub struct VisibleStacks {
    /// The folded lines, from left to right. Sorting them would move boxes, and split some.
    pub lines: Vec<String>,
    /// The text of each box that is drawn.
    pub labels: Vec<String>,
}

struct Stack<'a> {
    frames: &'a [FrameId],
    weight: u64,
    /// The label at the current depth, or `None` if the stack is not that deep.
    label: Option<u32>,
}

/// A horizontal range in the row above a box.
struct Span {
    /// The callee's label, or `None` for a gap above the box.
    label: Option<u32>,
    weight: u64,
    /// The stacks that pass through the span. This is empty if the span is not drawn.
    stacks: Range<usize>,
}

impl VisibleStacks {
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
        let mut labels = FrameLabels::new(profile);
        let (mut lines, mut drawn) = (Vec::new(), BTreeSet::new());
        let mut path = String::new();
        // Each pending item is a span, the depth of the row above it, and the length of its
        // caller's text in `path`.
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
            let row = merge_hidden_spans(row, depth, min_weight).into_iter();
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
fn row(
    stacks: &mut [Stack],
    range: Range<usize>,
    depth: usize,
    labels: &mut FrameLabels,
) -> Vec<Span> {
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

/// Merges adjacent spans that are not drawn. In the lowest row there is no caller to take their
/// weight, so they keep a name and are merged only while the result is still too narrow to draw.
fn merge_hidden_spans(mut row: Vec<Span>, depth: usize, min_weight: f64) -> Vec<Span> {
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
        let visible = VisibleStacks::new(&profile, 3.0);
        assert_eq!(visible.lines, ["a 3", "a;d 9", "a 1", "p 2", "r 1"]);
        assert_eq!(visible.labels, ["a", "d"]);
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
            let visible = VisibleStacks::new(&profile, min_weight);
            prop_assert!(picture(&visible.lines, min_percent) == picture(&whole, min_percent));
        }
    }
}
