//! The two ways to refer to a place in an ELF file.

/// A byte position in an ELF file, the same in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file's own headers, symbols and DWARF give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddr(pub u64);
