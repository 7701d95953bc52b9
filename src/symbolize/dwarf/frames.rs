//! Asks addr2line for the function at an address of one unit, the calls inlined there, and their
//! files and lines.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::UnitOffset;

use super::cost::{self, Cost};
use super::file::{DwarfFile, Sections, Unit};
use super::split::SplitUnit;
use super::{Reader, is_discarded, view};
use crate::elf::ElfAddr;

/// A path joins the unit's directory, the file's directory and its name, each of up to `PATH_MAX`
/// bytes.
const MAX_PATH_BYTES: usize = 3 * 4096;

pub struct Frame {
    /// The function's entry, or `None` for code that has lines but no function, such as assembly.
    pub entry: Option<UnitOffset>,
    pub file: Option<Arc<str>>,
    /// The source line, or 0 if it is unknown.
    pub line: u32,
}

/// The index of one unit, which is built at the first lookup of an address in it.
pub struct UnitFrames {
    context: Context<Reader>,
    pub unit: Arc<Unit>,
    /// The split unit that holds the entries, if `unit` is only a skeleton.
    pub split: Option<SplitUnit>,
    split_view: Option<Arc<Sections>>,
    has_lines: bool,
    cost: Cost,
}

impl UnitFrames {
    pub fn new(
        file: &mut DwarfFile,
        unit: Arc<Unit>,
        mut split: Option<SplitUnit>,
        wants_lines: bool,
    ) -> Option<Self> {
        let mut cost = cost::of_entries(file, &unit)?;
        let mut split_view = None;
        if let Some(split) = &mut split {
            cost = cost::of_entries(&split.file, &split.unit)?;
            cost.unit_bytes += split.held_bytes() + view_bytes(&split.unit);
            split_view = Some(view::of_unit(&mut split.file, &split.unit, None)?);
        }
        let lines = wants_lines.then(|| cost::of_lines(file, &unit)).flatten();
        let (lines, line_bytes) = lines.unzip();
        cost.unit_bytes += line_bytes.unwrap_or(0) + view_bytes(&unit);
        Some(Self {
            has_lines: lines.is_some(),
            context: Context::from_arc_dwarf(view::of_unit(file, &unit, lines)?).ok()?,
            unit,
            split,
            split_view,
            cost,
        })
    }

    /// Returns the estimated memory of this index, which only ever grows.
    pub fn held_bytes(&self) -> usize {
        self.cost.unit_bytes
    }

    /// Returns the frames at `address`, outermost first.
    pub fn at(&mut self, file: &DwarfFile, address: ElfAddr) -> Option<Vec<Frame>> {
        // addr2line adds 1 to the address, which must not overflow.
        address.0.checked_add(1)?;
        let mut lookup = self.context.find_frames(address.0);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found.ok()?,
                LookupResult::Load { continuation, .. } => {
                    lookup = continuation.resume(self.split_view.clone());
                }
            }
        };
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let location = frame.location.filter(|_| self.has_lines);
            let (path, line) = location.map_or((None, None), |at| (at.file, at.line));
            frames.push(Frame {
                entry: frame.dw_die_offset,
                file: path.filter(|p| p.len() <= MAX_PATH_BYTES).map(Arc::from),
                line: line.unwrap_or(0),
            });
        }
        frames.reverse();
        if let Some(function) = frames.first()?.entry {
            self.cost.unit_bytes += self.cost.function_bytes.remove(&function).unwrap_or(0);
            let (file, unit) = match &self.split {
                Some(split) => (&split.file, &split.unit),
                None => (file, &self.unit),
            };
            let entry = unit.entry(function).ok()?;
            let first = file.sections().die_ranges(unit, &entry).ok()?.next().ok()?;
            if first.is_some_and(|range| is_discarded(range.begin)) {
                return None;
            }
        }
        Some(frames)
    }
}

fn view_bytes(unit: &Unit) -> usize {
    size_of::<Sections>() + size_of::<Unit>() + super::file::table_bytes(&unit.abbreviations)
}
