//! Turns call frame information into the rows that BPF searches, for one chunk of a file at a time.
//!
//! Rows are sorted, and each holds until the next begins. What no `Rule` covers has a row without
//! one, so a search never borrows the rule of the function before.

use std::ops::{ControlFlow, Range};

use super::{Rule, RuntimeRules, RuntimeStep};
use crate::elf::frames::{Fde, FrameSection, RowContext};
use crate::elf::{Binary, ElfAddr};
use crate::shared::CHUNK_BITS;

/// Bounds the time that a crafted file can take. A real chunk has a tenth of this.
const MAX_ENTRY_BYTES_PER_CHUNK: usize = 1 << 20;

/// Each row's position in the chunk, and its rule. The first is at 0.
pub fn chunk_rows(
    binary: &Binary,
    runtime: &dyn RuntimeRules,
    chunk: u64,
    context: &mut RowContext,
) -> Vec<(u16, Option<Rule>)> {
    if binary.is_generated() {
        return vec![(0, Some(Rule::Generated))];
    }
    let first = chunk << CHUNK_BITS;
    let mut spans = Spans {
        list: Vec::new(),
        claimed: Vec::new(),
        context,
        budget_bytes: MAX_ENTRY_BYTES_PER_CHUNK,
    };
    let mut rows = Rows {
        list: vec![(0, None)],
        end: 0,
    };
    for (offsets, address) in binary.code_segments() {
        let (start, end) = (
            offsets.start.0.max(first),
            offsets.end.0.min(first + (1 << CHUNK_BITS)),
        );
        let bias = address.0.wrapping_sub(offsets.start.0);
        let range = start.wrapping_add(bias)..end.wrapping_add(bias);
        if start >= end || range.is_empty() {
            continue;
        }
        spans.claimed.clear();
        runtime.spans(binary, range.clone(), &mut |span, step| {
            spans.claimed.push(span.clone());
            if let RuntimeStep::Rule(rule) = step {
                spans.list.push((span, rule));
            }
        });
        spans.claimed.sort_by_key(|span| span.start);
        spans.add_section(binary.eh_frame(), &range, None);
        // A second section is not looked for here: the walk that asks for this chunk has done so
        // if it had to.
        spans.add_section(binary.loaded_debug_frame(), &range, binary.eh_frame());
        spans.list.sort_by_key(|(span, _)| span.start);
        let position = |address: u64| address.wrapping_sub(bias).wrapping_sub(first);
        for (span, rule) in spans.list.drain(..) {
            rows.add(position(span.start)..position(span.end), rule);
        }
    }
    if !binary.is_intact() {
        return vec![(0, Some(Rule::Stop))];
    }
    rows.list
}

/// Ranges of ELF addresses with their rules.
struct Spans<'a> {
    list: Vec<(Range<u64>, Rule)>,
    /// The sorted ranges for which a runtime has the rules.
    claimed: Vec<Range<u64>>,
    context: &'a mut RowContext,
    budget_bytes: usize,
}

impl Spans<'_> {
    /// Leaves out the functions that `preferred` describes, and what a runtime has claimed.
    fn add_section(
        &mut self,
        section: Option<&FrameSection>,
        range: &Range<u64>,
        preferred: Option<&FrameSection>,
    ) {
        let fdes = section
            .into_iter()
            .flat_map(|s| s.fdes(ElfAddr(range.start)..ElfAddr(range.end)));
        for fde in fdes.filter(|fde| preferred.is_none_or(|p| p.fdes(fde.range()).next().is_none()))
        {
            let cost = fde.entry.entry_len() + fde.entry.cie().entry_len();
            let Some(left) = self.budget_bytes.checked_sub(cost) else {
                return;
            };
            self.budget_bytes = left;
            let own = fde.range();
            let part = range.start.max(own.start.0)..range.end.min(own.end.0);
            for (index, part) in self.unclaimed(part).into_iter().enumerate() {
                // Each further part runs the entry's instructions again.
                if index > 0 {
                    let Some(left) = self.budget_bytes.checked_sub(cost) else {
                        return;
                    };
                    self.budget_bytes = left;
                }
                self.add_function(&fde, part);
            }
        }
    }

    fn unclaimed(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let first = self.claimed.partition_point(|span| span.end <= range.start);
        let within = self.claimed[first..].iter();
        let (mut parts, mut start) = (Vec::new(), range.start);
        for span in within.take_while(|span| span.start < range.end) {
            parts.push(start..span.start);
            start = start.max(span.end);
        }
        parts.push(start..range.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    fn add_function(&mut self, fde: &Fde<'_>, range: Range<u64>) {
        fde.rows(self.context, |row| {
            let span = row.start_address().max(range.start)..row.end_address().min(range.end);
            let rule = |address| Rule::from_row(fde, row, address);
            if Rule::varies_in(fde, row) {
                let room = (2usize << CHUNK_BITS).saturating_sub(self.list.len());
                self.list.extend(
                    span.take(room)
                        .filter_map(|at| Some((at..at + 1, rule(at)?))),
                );
            } else if !span.is_empty() {
                self.list.extend(rule(span.start).map(|rule| (span, rule)));
            }
            match row.end_address() < range.end {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
    }
}

struct Rows {
    list: Vec<(u16, Option<Rule>)>,
    /// Where the last span ended.
    end: u64,
}

impl Rows {
    /// Spans come in order. One that overlaps the last is corrupt, and left to user space.
    fn add(&mut self, span: Range<u64>, rule: Rule) {
        if span.start >= self.end {
            self.begin(span.start, Some(rule));
            self.begin(span.end, None);
            self.end = span.end;
        }
    }

    fn begin(&mut self, position: u64, rule: Option<Rule>) {
        let Ok(position) = u16::try_from(position) else {
            return;
        };
        self.list.pop_if(|(last, _)| *last == position);
        if self.list.last().is_none_or(|(_, last)| *last != rule) {
            self.list.push((position, rule));
        }
    }
}
