//! Finds the function at an address of one unit, and the calls that were inlined there.
//!
//! Only offsets and ranges are kept. Names stay in the file.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};

use super::file::{DwarfFile, Unit};
use super::lines::Place;
use super::{MAX_RANGES, RangeIndex, Reader};
use crate::elf::ElfAddr;

/// Bounds the nesting of entries, and with it the inlined frames at one address.
const MAX_DEPTH: isize = 512;
/// Inlined code in one function past this many ranges makes the function count as corrupt.
const MAX_CALL_RANGES: usize = 1 << 19;
/// How many entries are read between two releases of the file's pages.
const ENTRIES_PER_RELEASE: usize = 1 << 18;

type Entry = DebuggingInformationEntry<Reader>;

/// One range of the code of an inlined call.
#[derive(Clone)]
pub struct Call {
    code: Range<u64>,
    /// How many inlined calls it lies within.
    level: usize,
    pub entry: UnitOffset,
    /// Where the caller makes it.
    pub place: Option<Place>,
}

pub struct Functions {
    ranges: RangeIndex,
    /// By the offset of the function, in the order of the file: a caller before its callees.
    calls: HashMap<usize, Box<[Call]>>,
    held_bytes: usize,
}

impl Functions {
    pub fn index(file: &DwarfFile, unit: &Unit) -> Option<Self> {
        let mut ranges = RangeIndex::default();
        let mut entries = unit.entries_raw(None).ok()?;
        let (mut count, mut budget) = (0_usize, MAX_RANGES);
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                continue;
            };
            let attributes = abbreviation.attributes();
            entries.skip_attributes(attributes).ok()?;
            let has_code = |attribute: &gimli::AttributeSpecification| {
                matches!(attribute.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges)
            };
            if abbreviation.tag() == gimli::DW_TAG_subprogram && attributes.iter().any(has_code) {
                let code = code_of(file, unit, &unit.entry(offset).ok()?, &mut budget)?;
                ranges.add(offset.0, code.into_iter());
            }
            count += 1;
            if count.is_multiple_of(ENTRIES_PER_RELEASE) {
                file.release_pages();
            }
        }
        ranges.sort();
        Some(Self {
            held_bytes: size_of_val(&*ranges.0),
            ranges,
            calls: HashMap::new(),
        })
    }

    /// Never falls.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The inlined calls that `address` is in, outermost first.
    pub fn calls_at(&mut self, file: &DwarfFile, unit: &Unit, address: ElfAddr) -> Vec<Call> {
        let Some(function) = self.ranges.find(address) else {
            return Vec::new();
        };
        let calls = self.calls.entry(function).or_insert_with(|| {
            let calls = calls_in(file, unit, UnitOffset(function)).unwrap_or_default();
            self.held_bytes += size_of_val(&*calls) + size_of::<(usize, Box<[Call]>)>();
            calls.into()
        });
        let mut chain: Vec<Call> = Vec::new();
        for call in calls.iter() {
            match chain.last() {
                // Past the callees of the innermost call so far.
                Some(last) if call.level <= last.level && call.entry != last.entry => break,
                _ if call.level == chain.len() && call.code.contains(&address.0) => {
                    chain.push(call.clone());
                }
                _ => {}
            }
        }
        chain
    }
}

fn calls_in(file: &DwarfFile, unit: &Unit, function: UnitOffset) -> Option<Vec<Call>> {
    let mut entries = unit.entries_raw(Some(function)).ok()?;
    let own = entries.read_abbreviation().ok()??;
    entries.skip_attributes(own.attributes()).ok()?;
    let (mut calls, mut budget) = (Vec::new(), MAX_CALL_RANGES);
    // The depths of the calls that enclose the next entry, and of a nested function that does.
    let (mut callers, mut nested) = (Vec::new(), None);
    while entries.next_depth() > 0 && !entries.is_empty() {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        if depth > MAX_DEPTH {
            return None;
        }
        let Some(abbreviation) = entries.read_abbreviation().ok()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes()).ok()?;
        callers.truncate(callers.partition_point(|&caller| caller < depth));
        nested = nested.filter(|&nested| nested < depth);
        match abbreviation.tag() {
            _ if nested.is_some() => {}
            gimli::DW_TAG_subprogram => nested = Some(depth),
            gimli::DW_TAG_inlined_subroutine => {
                let entry = unit.entry(offset).ok()?;
                let place = call_place(&entry);
                let code = code_of(file, unit, &entry, &mut budget)?;
                calls.extend(code.into_iter().map(|range| Call {
                    code: range.begin..range.end,
                    level: callers.len(),
                    entry: offset,
                    place,
                }));
                callers.push(depth);
            }
            _ => {}
        }
    }
    Some(calls)
}

fn call_place(entry: &Entry) -> Option<Place> {
    let AttributeValue::FileIndex(file) = entry.attr_value(gimli::DW_AT_call_file)? else {
        return None;
    };
    let line = entry.attr_value(gimli::DW_AT_call_line);
    Place::new(file, line.and_then(|line| line.udata_value()).unwrap_or(0))
}

/// Fails once `budget` ranges have been read: any number of entries can share one long list.
fn code_of(
    file: &DwarfFile,
    unit: &Unit,
    entry: &Entry,
    budget: &mut usize,
) -> Option<Vec<gimli::Range>> {
    let mut code = Vec::new();
    // The range of a discarded function may overflow, which says nothing about its neighbours.
    if let Ok(mut ranges) = file.sections().die_ranges(unit, entry) {
        while let Ok(Some(range)) = ranges.next() {
            *budget = budget.checked_sub(1)?;
            code.push(range);
        }
    }
    Some(code)
}
