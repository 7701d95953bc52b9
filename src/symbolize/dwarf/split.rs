//! Finds the entries of a unit that was built with split DWARF, in a `.dwp` or a `.dwo` file.
//!
//! A split unit is used only if it has the ID that its skeleton names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwarfPackage, Reader as _, Section as _, SectionId};

use super::file::{DwarfFile, Unit};
use super::{Reader, reader};
use crate::elf::{Binary, LazySection, debug_file};
use crate::sys::mapped::Bytes;

/// The size that an open file is charged in the cache, so that the cache's limit also bounds the
/// number of descriptors.
const OPEN_FILE_BYTES: usize = 64 << 10;
const PATH_MAX: usize = 4096;

pub struct SplitUnit {
    pub binary: Arc<Binary>,
    pub file: DwarfFile,
    pub unit: Arc<Unit>,
}

impl SplitUnit {
    fn new(binary: Arc<Binary>, mut file: DwarfFile, skeleton: &Unit) -> Option<Self> {
        let mut offsets = file.unit_offsets().into_iter();
        let unit = offsets.find_map(|offset| {
            file.forget_units();
            file.unit(offset).filter(|u| u.dwo_id == skeleton.dwo_id)
        })?;
        file.forget_units();
        let mut unit = Arc::into_inner(unit)?;
        unit.copy_relocated_attributes(skeleton);
        let unit = Arc::new(unit);
        Some(Self { binary, file, unit })
    }

    pub fn held_bytes(&self) -> usize {
        // A package's sections are shared by all of its units, so they are not charged to any one
        // of them.
        let is_own = Arc::strong_count(&self.binary) == 1;
        OPEN_FILE_BYTES
            + if is_own {
                self.binary.decompressed_bytes()
            } else {
                0
            }
    }
}

/// A `.dwp` file.
struct Package {
    binary: Arc<Binary>,
    index: DwarfPackage<Reader>,
    info: Bytes,
    abbrev: Bytes,
}

impl Package {
    fn open(binary: Binary) -> Option<Self> {
        let section = |id: SectionId| Some(binary.section(id.dwo_name()?)?.bytes);
        let info = section(SectionId::DebugInfo)?;
        let abbrev = section(SectionId::DebugAbbrev)?;
        let load = |id| {
            Ok::<_, gimli::Error>(reader(match id {
                SectionId::DebugInfo => info.clone(),
                SectionId::DebugAbbrev => abbrev.clone(),
                _ => section(id).unwrap_or_default(),
            }))
        };
        Some(Self {
            index: DwarfPackage::load(load, reader(Bytes::default())).ok()?,
            binary: Arc::new(binary),
            info,
            abbrev,
        })
    }

    fn unit(&self, skeletons: &DwarfFile, skeleton: &Unit) -> Option<SplitUnit> {
        let found = self.index.find_cu(skeleton.dwo_id?, skeletons.sections());
        let sections = found.ok()??;
        let part = |whole: &Bytes, part: &Reader| {
            let start = part.offset_from(&reader(whole.clone()));
            let bytes = whole.slice(start as u64, part.len() as u64);
            bytes.map(LazySection::from)
        };
        let info = part(&self.info, sections.debug_info.reader())?;
        let abbrev = part(&self.abbrev, sections.debug_abbrev.reader())?;
        let file = DwarfFile::new(info, abbrev, sections);
        SplitUnit::new(self.binary.clone(), file, skeleton)
    }
}

#[derive(Default)]
pub struct SplitFiles {
    /// The `.dwp` files, which are searched for at the first skeleton unit. Some may be from
    /// another build.
    packages: Option<Vec<Package>>,
}

impl SplitFiles {
    /// Finds the split unit for `skeleton`. Returns `None` if there is none, or if `skeleton` is an
    /// ordinary unit.
    pub fn find(
        &mut self,
        binary: &Binary,
        directories: &[PathBuf],
        skeletons: &DwarfFile,
        skeleton: &Unit,
    ) -> Option<SplitUnit> {
        skeleton.dwo_id?;
        let packages = self.packages.get_or_insert_with(|| {
            let files = debug_file::packages(binary, directories);
            files.into_iter().filter_map(Package::open).collect()
        });
        let packaged = packages.iter().find_map(|p| p.unit(skeletons, skeleton));
        packaged.or_else(|| {
            let name = skeleton.dwo_name().ok()??;
            let name = skeletons.sections().attr_string(skeleton, name).ok()?;
            let directory = skeleton.comp_dir.as_ref().and_then(path);
            let directory = directory.unwrap_or(Path::new(""));
            debug_file::split_file(binary, directories, directory, path(&name)?, |found| {
                let mut file = DwarfFile::load(&found, SectionId::dwo_name);
                file.split_from(skeletons);
                SplitUnit::new(Arc::new(found), file, skeleton)
            })
        })
    }
}

fn path(text: &Reader) -> Option<&Path> {
    (text.len() < PATH_MAX).then(|| Path::new(OsStr::from_bytes(text.bytes())))
}
