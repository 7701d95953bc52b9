//! Finds the frame description entry (FDE) in `.eh_frame` or `.debug_frame` that covers an address.
//!
//! The linker's search table in `.eh_frame_hdr` is searched in place, so a large file costs only
//! the pages that a search touches. A section without that table is indexed once.

use std::ops::{ControlFlow, Range};

use gimli::{BaseAddresses, CieOrFde, EndianSlice, LittleEndian, UnwindSection};

use super::address::ElfAddr;
use super::compressed::{LazySection, Section};
use super::layout::Layout;

/// Bounds the index, and the time that building it takes.
const MAX_INDEXED_ENTRIES: usize = 1 << 22;
/// Bounds the time that one function's rules take. The longest real ones are a few tens of KB.
const MAX_ENTRY_BYTES: usize = 1 << 18;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Row = gimli::UnwindTableRow<usize>;
/// Scratch space for evaluating rows. It is large, so callers should reuse it.
pub type RowContext = gimli::UnwindContext<usize>;

#[derive(Debug)]
enum Search {
    Header(Section),
    /// Each function's start and its FDE's offset, sorted.
    Index(Vec<(u64, usize)>),
}

/// One section of call frame information.
#[derive(Debug)]
pub struct FrameSection {
    frames: Section,
    is_debug_frame: bool,
    bases: BaseAddresses,
    address_size: u8,
    /// On arm64, an instruction of its own marks where the return address is signed.
    vendor: gimli::Vendor,
    search: Search,
}

/// Evaluates `$body` with `$section` as gimli's view of a [`FrameSection`], which has a type for
/// each of the two formats.
macro_rules! with_section {
    ($frames:expr, $section:ident => $body:expr) => {
        if $frames.is_debug_frame {
            let mut $section = gimli::DebugFrame::new(&$frames.frames.bytes, LittleEndian);
            $section.set_address_size($frames.address_size);
            $section.set_vendor($frames.vendor);
            $body
        } else {
            let mut $section = gimli::EhFrame::new(&$frames.frames.bytes, LittleEndian);
            $section.set_address_size($frames.address_size);
            $section.set_vendor($frames.vendor);
            $body
        }
    };
}

impl FrameSection {
    pub(super) fn debug_frame(layout: &Layout, frames: Section) -> Self {
        Self::new(layout, frames, true, None)
    }

    pub(super) fn eh_frame(layout: &Layout) -> Option<Self> {
        let loaded_at = |address| {
            let bytes = layout.loaded_at(address)?;
            Some(Section { address, bytes })
        };
        let header = layout.eh_frame_hdr.and_then(loaded_at);
        let parsed = header.as_ref().and_then(|header| {
            let bases = BaseAddresses::default().set_eh_frame_hdr(header.address.0);
            let header = gimli::EhFrameHdr::new(&header.bytes, LittleEndian);
            header.parse(&bases, if layout.is_64 { 8 } else { 4 }).ok()
        });
        let has_table = parsed.as_ref().is_some_and(|hdr| hdr.table().is_some());
        let frames = parsed
            .and_then(|header| loaded_at(ElfAddr(header.eh_frame_ptr().direct().ok()?)))
            .or_else(|| LazySection::find(layout, ".eh_frame")?.into_whole())?;
        Some(Self::new(
            layout,
            frames,
            false,
            header.filter(|_| has_table),
        ))
    }

    fn new(
        layout: &Layout,
        frames: Section,
        is_debug_frame: bool,
        header: Option<Section>,
    ) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(frames.address.0);
        let mut this = Self {
            bases: bases.set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.address.0)),
            frames,
            is_debug_frame,
            address_size: if layout.is_64 { 8 } else { 4 },
            vendor: match layout.machine {
                object::elf::EM_AARCH64 => gimli::Vendor::AArch64,
                _ => gimli::Vendor::Default,
            },
            search: Search::Index(Vec::new()),
        };
        this.search = header.map_or_else(|| Search::Index(this.index(layout)), Search::Header);
        layout.bytes.release();
        this
    }

    fn index(&self, layout: &Layout) -> Vec<(u64, usize)> {
        let mut index: Vec<_> = with_section!(self, section => {
            let mut entries = section.entries(&self.bases);
            std::iter::from_fn(|| entries.next().ok().flatten())
                .take(MAX_INDEXED_ENTRIES)
                .filter_map(|entry| match entry {
                    CieOrFde::Cie(_) => None,
                    CieOrFde::Fde(partial) => partial.parse(UnwindSection::cie_from_offset).ok(),
                })
                // Linkers leave the FDEs of discarded functions in `.debug_frame`, at address 0.
                .filter(|fde| fde.len() > 0 && fde.initial_address() > 0)
                .map(|fde| (fde.initial_address(), fde.offset()))
                .collect()
        });
        layout.bytes.release();
        index.sort_unstable();
        index.shrink_to_fit();
        index
    }

    /// Returns the FDE that covers `address`, or `None` if the address lies between functions.
    pub fn fde(&self, address: ElfAddr) -> Option<Fde<'_>> {
        self.fdes(address..ElfAddr(address.0.saturating_add(1)))
            .next()
    }

    /// The FDEs that cover some of `range`, in the order of their starts.
    pub fn fdes(&self, range: Range<ElfAddr>) -> impl Iterator<Item = Fde<'_>> {
        let entry = self.entries();
        // This binary search finds the last entry that starts at or before the range. A position
        // past the end of the table counts as too high.
        let (mut first, mut step) = (0, MAX_INDEXED_ENTRIES);
        while step > 0 {
            if entry(first + step).is_some_and(|(start, _)| start <= range.start.0) {
                first += step;
            }
            step /= 2;
        }
        // A valid table has at most one entry for each address, which bounds the work for a corrupt
        // one.
        let most = range.end.0.saturating_sub(range.start.0).saturating_add(1);
        let entries = (first..).map_while(entry).take(most as usize);
        let entries = entries.take_while(move |&(start, _)| start < range.end.0);
        let fdes = entries.filter_map(|(_, offset)| self.parse(offset));
        fdes.filter(move |fde| fde.range().end > range.start && fde.range().start < range.end)
    }

    /// Returns a function that maps a position in the sorted table to the function's start address
    /// and its FDE's offset.
    fn entries(&self) -> impl Fn(usize) -> Option<(u64, usize)> {
        let (header, index) = match &self.search {
            Search::Header(header) => {
                let header = gimli::EhFrameHdr::new(&header.bytes, LittleEndian);
                (header.parse(&self.bases, self.address_size).ok(), &[][..])
            }
            Search::Index(index) => (None, &index[..]),
        };
        move |position| {
            let Some(header) = &header else {
                return index.get(position).copied();
            };
            let (start, fde) = header.table()?.iter(&self.bases).nth(position).ok()??;
            let offset = fde.direct().ok()?.checked_sub(self.frames.address.0)?;
            Some((start.direct().ok()?, offset as usize))
        }
    }

    fn parse(&self, offset: usize) -> Option<Fde<'_>> {
        let entry = with_section!(self, section => {
            section.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset)
        });
        let entry = entry
            .ok()
            .filter(|e| e.entry_len().max(e.cie().entry_len()) <= MAX_ENTRY_BYTES)?;
        Some(Fde {
            section: self,
            entry,
        })
    }
}

/// The rules of one function.
#[derive(Debug)]
pub struct Fde<'a> {
    section: &'a FrameSection,
    pub entry: gimli::FrameDescriptionEntry<Reader<'a>>,
}

impl<'a> Fde<'a> {
    pub fn range(&self) -> Range<ElfAddr> {
        let start = self.entry.initial_address();
        ElfAddr(start)..ElfAddr(start.saturating_add(self.entry.len()))
    }

    /// Passes the rows to `each`, in order, up to the first that is corrupt.
    pub fn rows<T>(
        &self,
        context: &mut RowContext,
        mut each: impl FnMut(&Row) -> ControlFlow<T>,
    ) -> Option<T> {
        with_section!(self.section, section => {
            let mut table = self.entry.rows(&section, &self.section.bases, context).ok()?;
            loop {
                if let ControlFlow::Break(found) = each(table.next_row().ok()??) {
                    return Some(found);
                }
            }
        })
    }

    /// The bytes of an expression in one of the rows.
    pub fn expression(&self, expression: gimli::UnwindExpression<usize>) -> Option<&'a [u8]> {
        self.section
            .frames
            .bytes
            .get(expression.offset..)?
            .get(..expression.length)
    }
}
