//! The line table of one unit, at 16 bytes for each change of line.

use std::path::PathBuf;
use std::sync::Arc;

use gimli::LineProgramHeader;

use super::file::{DwarfFile, Unit};
use super::{Reader, is_discarded};
use crate::elf::ElfAddr;

/// A unit with more rows has no lines.
const MAX_ROWS: usize = 1 << 22;
const PATH_MAX: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// An index into the unit's files.
    pub file: u32,
    /// 0 if unknown.
    pub line: u32,
}

impl Place {
    /// Marks the end of a run of code.
    const NOWHERE: Self = Self {
        file: u32::MAX,
        line: 0,
    };

    pub fn new(file: u64, line: u64) -> Option<Self> {
        Some(Self {
            file: file.try_into().ok()?,
            line: line.try_into().ok()?,
        })
    }
}

pub struct Lines {
    header: LineProgramHeader<Reader>,
    /// Sorted. Each holds until the next begins.
    rows: Box<[(u64, Place)]>,
}

impl Lines {
    pub fn read(file: &mut DwarfFile, unit: &Unit) -> Option<Self> {
        let mut program = file.line_program(unit)?.rows();
        let mut rows: Vec<(u64, Place)> = Vec::new();
        // The address and the first row of the sequence in hand.
        let mut sequence = None;
        while let Some((_, row)) = program.next_row().ok()? {
            let (start, first) = *sequence.get_or_insert((row.address(), rows.len()));
            let mut place = Place::new(row.file_index(), row.line().map_or(0, u64::from))?;
            if row.end_sequence() {
                (sequence, place) = (None, Place::NOWHERE);
            }
            match rows[first..].last_mut() {
                _ if is_discarded(start) => {}
                Some(last) if last.0 == row.address() => last.1 = place,
                Some(last) if last.1 == place => {}
                _ => rows.push((row.address(), place)),
            }
            if rows.len() > MAX_ROWS {
                return None;
            }
        }
        // Where one sequence ends and another starts, the start comes last.
        rows.sort_unstable_by_key(|&(address, place)| (address, place != Place::NOWHERE));
        Some(Self {
            header: program.header().clone(),
            rows: rows.into(),
        })
    }

    pub fn held_bytes(&self) -> usize {
        size_of_val(&*self.rows)
            + size_of_val(self.header.file_names())
            + size_of_val(self.header.include_directories())
    }

    pub fn at(&self, address: ElfAddr) -> Option<Place> {
        let after = self.rows.partition_point(|&(start, _)| start <= address.0);
        Some(self.rows[..after].last()?.1).filter(|&place| place != Place::NOWHERE)
    }

    pub fn path(&self, file: &DwarfFile, unit: &Unit, index: u32) -> Option<Arc<str>> {
        let entry = self.header.file(index.into())?;
        let text = |value| file.sections().attr_string(unit, value).ok();
        // Directory 0 is the unit's own.
        let directory = entry.directory(&self.header);
        let directory =
            directory.filter(|_| entry.directory_index() != 0 || unit.comp_dir.is_none());
        let name = text(entry.path_name())?;
        let parts = [unit.comp_dir.clone(), directory.and_then(text), Some(name)];
        let mut path = PathBuf::new();
        for part in parts.iter().flatten().map(Reader::bytes) {
            path.push(&*String::from_utf8_lossy(&part[..part.len().min(PATH_MAX)]));
        }
        Some(path.to_string_lossy().into())
    }
}
