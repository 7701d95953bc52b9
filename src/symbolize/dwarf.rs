//! Finds inlined functions and source lines in DWARF.
//!
//! addr2line begins by parsing the header of every compilation unit: thousands in libc, of which
//! samples touch a dozen. So the unit is found here, and addr2line is shown that unit alone, with
//! the large sections decompressed only up to it. Only a unit that refers to others, as after
//! link-time optimization, needs the whole file.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use addr2line::Context;
use gimli::{EndianReader, LittleEndian, Reader as _, SectionId};

use super::{Function, names};
use crate::elf::{Binary, ElfAddr, LazySection};
use crate::sys::mapped::Bytes;

/// Parsed units are dropped, to be parsed again on demand, once they stand for this much DWARF.
/// With less than the hot units need, nearly every new address would parse one.
const MAX_CACHED_BYTES: usize = 256 << 20;
/// A larger unit is left out. Parsing takes memory in proportion.
const MAX_UNIT_BYTES: usize = 256 << 20;
/// Bounds the nesting of entries, and with it the inlined frames at one address.
const MAX_DEPTH: isize = 512;
const MAX_RANGES: usize = 1 << 23;
/// How far back a search looks among ranges that overlap.
const MAX_OVERLAP: usize = 16;

type Reader = EndianReader<LittleEndian, Bytes>;

fn reader(bytes: Bytes) -> Reader {
    Reader::new(bytes, LittleEndian)
}

/// Code, and the offset in `.debug_info` of the unit that describes it.
struct UnitRange {
    code: Range<u64>,
    unit: usize,
}

enum Unit {
    Alone(Box<Context<Reader>>),
    RefersToOthers,
    Unusable,
}

/// The sections that addr2line reads.
struct Sections {
    info: LazySection,
    line: Option<LazySection>,
    /// The others, whole: they are small, or read all over.
    rest: HashMap<SectionId, Bytes>,
}

pub struct Dwarf {
    sections: Sections,
    /// Sorted by start.
    ranges: Vec<UnitRange>,
    /// The units in `.debug_aranges`, until the ranges of the others have been added too.
    listed: Option<HashSet<usize>>,
    units: HashMap<usize, Unit>,
    cached_bytes: usize,
    whole_file: Option<Option<Context<Reader>>>,
}

impl Dwarf {
    pub fn load(binary: &Binary) -> Option<Self> {
        use SectionId::*;
        let info = binary.lazy_section(DebugInfo.name())?;
        let strings = [DebugStr, DebugStrOffsets, DebugLineStr];
        let rest = [DebugAbbrev, DebugAddr, DebugRanges, DebugRngLists].into_iter();
        let rest = rest.chain(strings);
        let rest = rest.filter_map(|id| Some((id, binary.section(id.name())?.bytes)));
        let mut dwarf = Self {
            sections: Sections {
                info,
                line: binary.lazy_section(DebugLine.name()),
                rest: rest.collect(),
            },
            ranges: Vec::new(),
            listed: None,
            units: HashMap::new(),
            cached_bytes: 0,
            whole_file: None,
        };
        let aranges = binary.section(DebugAranges.name());
        dwarf.add_listed_units(aranges.map(|section| section.bytes).unwrap_or_default());
        Some(dwarf)
    }

    /// The functions at `address`, outermost first, each with the line that it is executing. A
    /// name is empty where DWARF has none.
    pub fn functions(&mut self, address: ElfAddr) -> Option<Vec<Function>> {
        let offset = self.unit_at(address).or_else(|| {
            self.add_unlisted_units()?;
            self.unit_at(address)
        })?;
        if !self.units.contains_key(&offset) {
            if self.cached_bytes > MAX_CACHED_BYTES {
                self.units.clear();
                self.whole_file = None;
                self.cached_bytes = 0;
            }
            let unit = self.parse_unit(offset).unwrap_or(Unit::Unusable);
            self.units.insert(offset, unit);
        }
        let context = match &self.units[&offset] {
            Unit::Alone(context) => context,
            Unit::RefersToOthers => {
                let parse = || Context::from_dwarf(self.sections.whole()?).ok();
                self.whole_file.get_or_insert_with(parse).as_ref()?
            }
            Unit::Unusable => return None,
        };
        functions_in(context, address)
    }

    fn unit_at(&self, address: ElfAddr) -> Option<usize> {
        let after = self.ranges.partition_point(|r| r.code.start <= address.0);
        let mut nearest = self.ranges[..after].iter().rev().take(MAX_OVERLAP);
        Some(nearest.find(|range| range.code.contains(&address.0))?.unit)
    }

    fn add_ranges(&mut self, unit: usize, ranges: impl Iterator<Item = gimli::Range>) {
        let ranges = ranges.take(MAX_RANGES - self.ranges.len());
        let live = ranges.filter(|range| !is_discarded(range) && range.begin < range.end);
        self.ranges.extend(live.map(|range| UnitRange {
            code: range.begin..range.end,
            unit,
        }));
    }

    fn add_listed_units(&mut self, aranges: Bytes) {
        let mut listed = HashSet::new();
        let mut headers = gimli::DebugAranges::from(reader(aranges)).headers();
        while let Ok(Some(header)) = headers.next() {
            let unit = header.debug_info_offset().0;
            listed.insert(unit);
            let entries = header.entries().take(MAX_RANGES).filter_map(Result::ok);
            self.add_ranges(unit, entries.map(|entry| entry.range()));
        }
        self.ranges.sort_by_key(|range| range.code.start);
        self.listed = Some(listed);
    }

    /// clang writes no `.debug_aranges`, so its units must be asked one by one.
    fn add_unlisted_units(&mut self) -> Option<()> {
        let listed = self.listed.take()?;
        let dwarf = self.sections.whole()?;
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let offset = header.debug_info_offset().map(|offset| offset.0);
            if let Some(offset) = offset.filter(|offset| !listed.contains(offset))
                && let Ok(unit) = dwarf.unit(header)
                && let Ok(mut ranges) = dwarf.unit_ranges(&unit)
            {
                self.add_ranges(offset, std::iter::from_fn(|| ranges.next().ok().flatten()));
            }
            // Each header maps the pages around it, and in the end the whole section.
            self.sections.info.prefix(0).release();
        }
        self.ranges.sort_by_key(|range| range.code.start);
        Some(())
    }

    fn parse_unit(&mut self, offset: usize) -> Option<Unit> {
        let (info, len) = through_unit(&mut self.sections.info, offset)?;
        let info = info.slice(offset as u64, len as u64)?;
        self.cached_bytes += len;
        let survey = Survey::of(&self.sections.with(info.clone(), Bytes::default())?)?;
        if survey.refers_to_others {
            return Some(Unit::RefersToOthers);
        }
        let line = match (survey.line_program, &mut self.sections.line) {
            (Some(offset), Some(section)) => through_unit(section, offset)?.0,
            _ => Bytes::default(),
        };
        let context = Context::from_dwarf(self.sections.with(info, line)?).ok()?;
        Some(Unit::Alone(Box::new(context)))
    }
}

impl Sections {
    fn with(&self, info: Bytes, line: Bytes) -> Option<gimli::Dwarf<Reader>> {
        let section = |id| match id {
            SectionId::DebugInfo => info.clone(),
            SectionId::DebugLine => line.clone(),
            _ => self.rest.get(&id).cloned().unwrap_or_default(),
        };
        gimli::Dwarf::load(|id| Ok::<_, ()>(reader(section(id)))).ok()
    }

    fn whole(&mut self) -> Option<gimli::Dwarf<Reader>> {
        let info = self.info.whole()?;
        let line = self.line.as_mut().and_then(LazySection::whole);
        let mut dwarf = self.with(info, line.unwrap_or_default())?;
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        Some(dwarf)
    }
}

/// A section from its start through the length-prefixed unit at `offset`, and that unit's length.
fn through_unit(section: &mut LazySection, offset: usize) -> Option<(Bytes, usize)> {
    const LONGEST_PREFIX_BYTES: usize = 12;
    let mut input = reader(section.prefix(offset.checked_add(LONGEST_PREFIX_BYTES)?));
    input.skip(offset).ok()?;
    let (len, format) = input.read_initial_length().ok()?;
    let len = len.checked_add(format.initial_length_size().into())?;
    (len <= MAX_UNIT_BYTES).then(|| (section.prefix(offset + len), len))
}

/// What one pass over a unit's entries tells.
struct Survey {
    line_program: Option<usize>,
    refers_to_others: bool,
}

impl Survey {
    fn of(dwarf: &gimli::Dwarf<Reader>) -> Option<Self> {
        let header = dwarf.units().next().ok()??;
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let root = header.entry(&abbreviations, header.root_offset()).ok()?;
        let line_program = match root.attr_value(gimli::DW_AT_stmt_list) {
            Some(gimli::AttributeValue::DebugLineRef(offset)) => Some(offset.0),
            _ => None,
        };
        let mut refers_to_others = false;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        while !entries.is_empty() {
            if entries.next_depth() > MAX_DEPTH {
                return None;
            }
            if let Some(abbreviation) = entries.read_abbreviation().ok()? {
                let attributes = abbreviation.attributes();
                refers_to_others |= attributes.iter().any(|attribute| {
                    use gimli::{DW_AT_abstract_origin as ORIGIN, DW_AT_specification as SPEC};
                    matches!(attribute.name(), ORIGIN | SPEC)
                        && matches!(
                            attribute.form(),
                            gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect
                        )
                });
                entries.skip_attributes(attributes).ok()?;
            }
        }
        Some(Self {
            line_program,
            refers_to_others,
        })
    }
}

/// Linkers move the DWARF of a function that they dropped to address 0 or 1, where a long one
/// overlaps the real code of a position-independent file.
fn is_discarded(range: &gimli::Range) -> bool {
    range.begin <= 1
}

fn functions_in(context: &Context<Reader>, address: ElfAddr) -> Option<Vec<Function>> {
    let mut frames = context.find_frames(address.0).skip_all_loads().ok()?;
    let (mut functions, mut outermost) = (Vec::new(), None);
    while let Some(frame) = frames.next().ok()? {
        outermost = frame.dw_die_offset;
        let name = frame.function.map(|f| names::readable(f.name.bytes()));
        let location = frame.location.as_ref();
        functions.push(Function {
            name: name.unwrap_or_default().into(),
            file: location.and_then(|location| location.file).map(Into::into),
            line: location.and_then(|location| location.line).unwrap_or(0),
        });
    }
    if let Some(offset) = outermost {
        let unit = context.find_dwarf_and_unit(address.0).skip_all_loads()?;
        let mut ranges = unit.die_ranges(&unit.entry(offset).ok()?).ok()?;
        if ranges
            .next()
            .ok()?
            .is_some_and(|range| is_discarded(&range))
        {
            return None;
        }
    }
    functions.reverse();
    Some(functions)
}
