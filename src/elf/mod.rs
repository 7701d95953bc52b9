//! Opened binaries.
//!
//! A binary is read through a descriptor that stays open, so it outlives its process and its name.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A byte position in an ELF file, the same in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file's own headers, symbols and DWARF give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddr(pub u64);

/// Tells binaries apart. No two get the same, even after one is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryId(pub u32);

/// An executable file that some process maps. It may turn out not to be ELF.
#[derive(Debug)]
pub struct Binary {
    id: BinaryId,
    path: PathBuf,
}

impl Binary {
    /// Reads nothing yet. `path` is the name that the process knows; `root` is that process's root
    /// directory if it differs from ours.
    pub fn new(_file: File, path: PathBuf, _root: Option<Arc<OwnedFd>>) -> Self {
        Self {
            id: BinaryId(0),
            path,
        }
    }

    /// The running kernel's 64-bit vDSO, named `[vdso]`.
    pub fn vdso() -> Option<Self> {
        None
    }

    pub fn id(&self) -> BinaryId {
        self.id
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        None
    }
}
