//! Finds inlined functions and source lines in DWARF.
//!
//! A file has thousands of units, and samples touch only about a dozen. So this module finds the
//! unit for an address, and gives addr2line only that unit. It also resolves the frames' names
//! itself, because a name can be in another unit or in a supplementary file, and only that unit
//! should be opened.

mod cost;
mod file;
mod frames;
mod instance;
mod split;
mod view;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gimli::{EndianReader, LittleEndian, SectionId};

use super::{Function, Options};
use crate::elf::{Binary, ElfAddr};
use crate::sys::mapped::Bytes;
use file::DwarfFile;
use frames::UnitFrames;
use instance::FunctionInstance;
use split::SplitFiles;

/// Indexes are dropped, to be built again on demand, once they take this much memory.
const MAX_CACHED_BYTES: usize = 32 << 20;
const MAX_RANGES: usize = 1 << 22;
/// How far back a search looks among ranges that overlap.
const MAX_OVERLAP: usize = 16;

type Reader = EndianReader<LittleEndian, Bytes>;

fn reader(bytes: Bytes) -> Reader {
    Reader::new(bytes, LittleEndian)
}

/// Ranges of code, each with the offset of the unit that describes it.
#[derive(Default)]
struct RangeIndex(Vec<(Range<u64>, usize)>);

impl RangeIndex {
    fn add(&mut self, offset: usize, ranges: impl Iterator<Item = gimli::Range>) {
        let ranges = ranges.take(MAX_RANGES - self.0.len());
        let live = ranges.filter(|range| !is_discarded(range.begin) && range.begin < range.end);
        self.0
            .extend(live.map(|range| (range.begin..range.end, offset)));
    }

    /// Sorts the ranges. Call this after `add` and before `find`.
    fn sort(&mut self) {
        self.0.sort_by_key(|(code, _)| code.start);
        self.0.shrink_to_fit();
    }

    fn find(&self, address: ElfAddr) -> Option<usize> {
        let after = self.0.partition_point(|(code, _)| code.start <= address.0);
        let mut nearest = self.0[..after].iter().rev().take(MAX_OVERLAP);
        Some(nearest.find(|(code, _)| code.contains(&address.0))?.1)
    }
}

/// Linkers move the DWARF of a function that they dropped to address 0 or 1, where a long one
/// overlaps the real code of a position-independent file.
fn is_discarded(start: u64) -> bool {
    start <= 1
}

pub struct Dwarf {
    main: DwarfFile,
    /// The supplementary file, into which dwz moved the DWARF that several files share.
    shared: Option<(DwarfFile, Binary)>,
    split_files: SplitFiles,
    ranges: RangeIndex,
    /// The units that `.debug_aranges` lists. This becomes `None` once the ranges of the other
    /// units have been added too.
    listed: Option<HashSet<usize>>,
    units: HashMap<usize, Option<UnitFrames>>,
    cached_bytes: usize,
}

impl Dwarf {
    /// Loads the DWARF in `holder`, which is the binary or its debug file.
    pub fn load(holder: &Binary, options: &Options) -> Self {
        let mut main = DwarfFile::load(holder, |id| Some(id.name()));
        let shared = options.sources.supplementary_file(holder).map(|binary| {
            let file = DwarfFile::load(&binary, |id| Some(id.name()));
            main.take_strings_from(&file);
            (file, binary)
        });
        let mut dwarf = Self {
            main,
            shared,
            split_files: SplitFiles::default(),
            ranges: RangeIndex::default(),
            listed: None,
            units: HashMap::new(),
            cached_bytes: 0,
        };
        let aranges = holder.section(SectionId::DebugAranges.name());
        dwarf.add_listed_units(aranges.map(|section| section.bytes).unwrap_or_default());
        dwarf
    }

    /// The functions at `address` of `binary`, outermost first, each with the line that it is
    /// executing if `options` ask for lines. A name that DWARF does not give is empty.
    pub fn functions(
        &mut self,
        binary: &Binary,
        address: ElfAddr,
        options: &Options,
    ) -> Option<Vec<Function>> {
        let offset = self.ranges.find(address).or_else(|| {
            self.add_unlisted_units()?;
            self.ranges.find(address)
        })?;
        // The current unit is exempt from eviction. Otherwise a unit that is larger than the limit
        // would be indexed again for each address.
        let kept = self.units.remove(&offset);
        let shared_bytes = self.shared.as_ref().map_or(0, |(f, _)| f.cached_bytes());
        if self.cached_bytes + self.main.cached_bytes() + shared_bytes > MAX_CACHED_BYTES {
            self.units.clear();
            self.main.forget_units();
            self.shared.iter_mut().for_each(|(f, _)| f.forget_units());
            self.cached_bytes = 0;
        }
        let mut indexed = kept.unwrap_or_else(|| self.index(binary, offset, options));
        let functions = indexed.as_mut().and_then(|i| self.describe(i, address));
        self.units.insert(offset, indexed);
        functions
    }

    pub fn release_pages(&self) {
        if let Some((_, binary)) = &self.shared {
            binary.release_pages();
        }
    }

    fn index(&mut self, binary: &Binary, offset: usize, options: &Options) -> Option<UnitFrames> {
        let unit = self.main.unit(offset)?;
        let directories = &options.sources.directories;
        let split = self
            .split_files
            .find(binary, directories, &self.main, &unit);
        let indexed = UnitFrames::new(&mut self.main, unit, split, options.lines)?;
        self.cached_bytes += indexed.held_bytes();
        Some(indexed)
    }

    fn describe(&mut self, indexed: &mut UnitFrames, address: ElfAddr) -> Option<Vec<Function>> {
        let held_before = indexed.held_bytes();
        let frames = indexed.at(&self.main, address);
        self.cached_bytes += indexed.held_bytes() - held_before;
        let (file, unit) = match &mut indexed.split {
            Some(split) => (&mut split.file, &split.unit),
            None => (&mut self.main, &indexed.unit),
        };
        let mut functions: Vec<Function> = Vec::new();
        for frame in frames? {
            let shared = self.shared.as_mut().map(|(file, _)| file);
            let instance =
                (frame.entry).and_then(|at| FunctionInstance::read(file, shared, unit.clone(), at));
            let instance = instance.unwrap_or_default();
            // GCC splits a function into a head and a body, and often inlines the body back.
            functions.pop_if(|caller| *caller.name == instance.name && instance.is_split_body());
            functions.push(Function {
                name: instance.name.into(),
                file: frame.file,
                line: frame.line,
                ..Function::default()
            });
        }
        let shared = self.shared.iter().map(|(_, binary)| binary);
        let split = indexed.split.iter().map(|split| &*split.binary);
        split.clone().for_each(Binary::release_pages);
        let is_intact = shared.chain(split).all(Binary::is_intact);
        is_intact.then_some(functions)
    }

    fn add_listed_units(&mut self, aranges: Bytes) {
        let mut listed = HashSet::new();
        let mut headers = gimli::DebugAranges::from(reader(aranges)).headers();
        while let Ok(Some(header)) = headers.next() {
            let unit = header.debug_info_offset().0;
            listed.insert(unit);
            let entries = header.entries().take(MAX_RANGES).filter_map(Result::ok);
            self.ranges.add(unit, entries.map(|entry| entry.range()));
        }
        self.ranges.sort();
        self.listed = Some(listed);
    }

    /// Adds the ranges of the units that `.debug_aranges` does not list. clang does not write that
    /// section, so each of its units has to be opened.
    fn add_unlisted_units(&mut self) -> Option<()> {
        let listed = self.listed.take()?;
        for offset in self.main.unit_offsets() {
            if !listed.contains(&offset)
                && let Some(unit) = self.main.unit(offset)
                && let Ok(mut ranges) = self.main.sections().unit_ranges(&unit)
            {
                let ranges = std::iter::from_fn(|| ranges.next().ok().flatten());
                self.ranges.add(offset, ranges);
                self.main.release_pages();
            }
            if self.main.cached_bytes() > MAX_CACHED_BYTES / 8 {
                self.main.forget_units();
            }
        }
        self.ranges.sort();
        Some(())
    }
}
