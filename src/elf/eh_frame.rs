//! Finds the entry of `.eh_frame` (FDE) that describes the function at an address.
//!
//! The linker's search table in `.eh_frame_hdr` is used where it lies, so a large file costs only
//! the pages that a search touches. A file without the table gets an index of its own, once.

use gimli::{BaseAddresses, CieOrFde, EhFrameOffset, EndianSlice, LittleEndian, UnwindSection};

use super::layout::Layout;
use super::{Binary, ElfAddr, Section};

/// Bounds the index, and the time that building it takes.
const MAX_INDEXED_ENTRIES: usize = 1 << 22;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

#[derive(Debug)]
enum Search {
    Header(Section),
    /// Each function's start and its FDE's offset, sorted.
    Index(Vec<(u64, usize)>),
}

/// A binary's call frame information.
#[derive(Debug)]
pub struct EhFrame {
    frames: Section,
    bases: BaseAddresses,
    address_size: u8,
    search: Search,
}

impl Binary {
    pub fn eh_frame(&self) -> Option<&EhFrame> {
        let load = || EhFrame::load(self, self.layout()?).map(Box::new);
        self.eh_frame.get_or_init(load).as_deref()
    }
}

impl EhFrame {
    fn load(binary: &Binary, layout: &Layout) -> Option<Self> {
        let address_size = if layout.is_64 { 8 } else { 4 };
        let loaded_at = |address| {
            let (offset, len) = layout.rest_of_segment(address)?;
            let bytes = layout.bytes.slice(offset, len)?;
            Some(Section { address, bytes })
        };
        let header = layout.eh_frame_hdr.and_then(loaded_at);
        let bases = BaseAddresses::default();
        let bases = bases.set_eh_frame_hdr(layout.eh_frame_hdr.map_or(0, |address| address.0));
        let parsed = header.as_ref().and_then(|header| {
            let header = gimli::EhFrameHdr::new(&header.bytes, LittleEndian);
            header.parse(&bases, address_size).ok()
        });
        let has_table = parsed.as_ref().is_some_and(|hdr| hdr.table().is_some());
        let frames = parsed
            .and_then(|header| loaded_at(ElfAddr(header.eh_frame_ptr().direct().ok()?)))
            .or_else(|| binary.section(".eh_frame"))?;

        let mut this = Self {
            bases: bases.set_eh_frame(frames.address.0),
            frames,
            address_size,
            search: Search::Index(Vec::new()),
        };
        this.search = match header.filter(|_| has_table) {
            Some(header) => Search::Header(header),
            None => Search::Index(this.index()),
        };
        binary.release_pages();
        Some(this)
    }

    fn index(&self) -> Vec<(u64, usize)> {
        let section = self.section();
        let mut entries = section.entries(self.bases());
        let mut index: Vec<_> = std::iter::from_fn(|| entries.next().ok().flatten())
            .take(MAX_INDEXED_ENTRIES)
            .filter_map(|entry| match entry {
                CieOrFde::Cie(_) => None,
                CieOrFde::Fde(partial) => partial.parse(UnwindSection::cie_from_offset).ok(),
            })
            .filter(|fde| fde.len() > 0)
            .map(|fde| (fde.initial_address(), fde.offset()))
            .collect();
        index.sort_unstable();
        index.shrink_to_fit();
        index
    }

    /// With `bases`, what evaluating an FDE's rows needs.
    pub fn section(&self) -> gimli::EhFrame<Reader<'_>> {
        let mut section = gimli::EhFrame::new(&self.frames.bytes, LittleEndian);
        section.set_address_size(self.address_size);
        section
    }

    pub fn bases(&self) -> &BaseAddresses {
        &self.bases
    }

    /// The FDE that covers `address`, never a neighbour's.
    pub fn fde(&self, address: ElfAddr) -> Option<Fde<'_>> {
        let offset = match &self.search {
            Search::Header(header) => {
                let header = gimli::EhFrameHdr::new(&header.bytes, LittleEndian);
                let header = header.parse(&self.bases, self.address_size).ok()?;
                let found = header.table()?.lookup(address.0, &self.bases).ok()?;
                usize::try_from(found.direct().ok()?.checked_sub(self.frames.address.0)?).ok()?
            }
            Search::Index(index) => {
                let after = index.partition_point(|&(start, _)| start <= address.0);
                index[..after].last()?.1
            }
        };
        let (section, offset) = (self.section(), EhFrameOffset(offset));
        let fde = section.fde_from_offset(&self.bases, offset, UnwindSection::cie_from_offset);
        fde.ok().filter(|fde| fde.contains(address.0))
    }
}
