//! Reads what the dynamic linker is to fill in, and the symbols that it is to look up for that.

use object::{LittleEndian as LE, elf};

use super::Binary;
use super::symbols::{ElfSymbol, RawSymbolTable, records};

/// Relocations past this many in a section are not searched.
const MAX_RELOCATIONS: usize = 1 << 21;

/// A binary's `.dynsym`.
pub struct DynamicSymbols(RawSymbolTable);

impl DynamicSymbols {
    pub fn get(&self, index: u32) -> Option<ElfSymbol<'_>> {
        self.0.get(index)
    }
}

impl Binary {
    /// Whether this is a 64-bit file for the `EM_*` machine.
    pub fn is_for(&self, machine: u16) -> bool {
        self.layout()
            .is_some_and(|layout| layout.is_64 && layout.machine == machine)
    }

    /// The dynamic relocations of a 64-bit file.
    pub fn relocations(&self) -> impl Iterator<Item = &elf::Rela64<LE>> {
        let sections = [".rela.plt", ".rela.dyn"].into_iter();
        let sections = sections.filter_map(|name| self.layout()?.section(name));
        sections.flat_map(|section| records(&section.bytes).iter().take(MAX_RELOCATIONS))
    }

    pub fn dynamic_symbols(&self) -> Option<DynamicSymbols> {
        RawSymbolTable::new(self, ".dynsym").map(DynamicSymbols)
    }
}
