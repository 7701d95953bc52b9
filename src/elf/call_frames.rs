//! Loads a binary's call frame information on first use, from the binary or from its debug file.

use super::address::ElfAddr;
use super::frames::{Fde, FrameSection};
use super::{Binary, debug_file};

impl Binary {
    pub fn eh_frame(&self) -> Option<&FrameSection> {
        let load = || FrameSection::eh_frame(self.layout()?).map(Box::new);
        self.eh_frame.get_or_init(load).as_deref()
    }

    /// Returns the `.debug_frame` of the binary or of its debug file. Few binaries have one, so
    /// call this only when `.eh_frame` has no entry.
    pub fn debug_frame(&self) -> Option<&FrameSection> {
        let load = || {
            let section = |binary: &Binary| binary.section(".debug_frame");
            let frames = section(self).or_else(|| section(&debug_file::find(self, &[])?))?;
            Some(Box::new(FrameSection::debug_frame(self.layout()?, frames)))
        };
        self.debug_frame.get_or_init(load).as_deref()
    }

    /// Returns [`Self::debug_frame`] if it is already loaded.
    pub fn loaded_debug_frame(&self) -> Option<&FrameSection> {
        self.debug_frame.get()?.as_deref()
    }

    /// The FDE that covers `address`, from either section.
    pub fn fde(&self, address: ElfAddr) -> Option<Fde<'_>> {
        let own = self.eh_frame().and_then(|frames| frames.fde(address));
        own.or_else(|| self.debug_frame()?.fde(address))
    }
}
