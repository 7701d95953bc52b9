//! Builds a view of the DWARF sections in which addr2line sees only one unit.
//!
//! Given a whole file, addr2line opens every unit and the header of every line table, which
//! decompresses both sections completely. Given one unit, it fails on a name that is in another, as
//! most are after dwz or link-time optimization. So the view's abbreviations hide the names of
//! functions, and also the line table unless lines are wanted.

use std::sync::Arc;

use gimli::{DwAt, DwTag, EndianSlice, LittleEndian, Reader as _};

use super::Reader;
use super::file::{DwarfFile, Sections, Unit, sections_of};

/// Builds the view of `unit`. `lines` is `.debug_line`, at least up to the end of the unit's table.
pub fn of_unit(file: &mut DwarfFile, unit: &Unit, lines: Option<Reader>) -> Option<Arc<Sections>> {
    let offset = unit.header.debug_abbrev_offset();
    let table = hide_attributes(&file.abbreviation_bytes(offset)?, lines.is_some()).ok()?;
    let table = gimli::DebugAbbrev::new(&table, LittleEndian);
    let table = table.abbreviations(gimli::DebugAbbrevOffset(0)).ok()?;
    let mut view = sections_of(|_| None);
    view.abbreviations_cache.set::<Reader>(offset, table.into());
    view.debug_info = file.unit_bytes(unit)?.into();
    if let Some(lines) = lines {
        view.debug_line = lines.into();
    }
    let whole = file.sections();
    Some(Arc::new(Sections {
        debug_addr: whole.debug_addr.clone(),
        debug_line_str: whole.debug_line_str.clone(),
        debug_str: whole.debug_str.clone(),
        debug_str_offsets: whole.debug_str_offsets.clone(),
        ranges: whole.ranges.clone(),
        file_type: whole.file_type,
        sup: whole.sup.clone(),
        ..view
    }))
}

/// Copies the abbreviations at the start of `bytes` (DWARF 5, section 7.5.3). A hidden attribute
/// keeps its form, and so its size, but becomes one that nobody reads.
fn hide_attributes(bytes: &[u8], keeps_lines: bool) -> gimli::Result<Vec<u8>> {
    const UNREAD: u8 = gimli::DW_AT_description.0 as u8;
    let mut input = EndianSlice::new(bytes, LittleEndian);
    let mut table = Vec::new();
    let mut copied = 0;
    while !input.is_empty() && input.read_uleb128()? != 0 {
        let tag = DwTag(input.read_uleb128_u16()?);
        let _has_children = input.read_u8()?;
        loop {
            let start = bytes.len() - input.len();
            let name = DwAt(input.read_uleb128_u16()?);
            if names_function(tag, name) || (name == gimli::DW_AT_stmt_list && !keeps_lines) {
                table.extend_from_slice(&bytes[copied..start]);
                table.push(UNREAD);
                copied = bytes.len() - input.len();
            }
            match gimli::DwForm(input.read_uleb128_u16()?) {
                gimli::DW_FORM_null => break,
                gimli::DW_FORM_implicit_const => _ = input.read_sleb128()?,
                _ => {}
            }
        }
    }
    table.extend_from_slice(&bytes[copied..bytes.len() - input.len()]);
    Ok(table)
}

fn names_function(tag: DwTag, attribute: DwAt) -> bool {
    matches!(
        tag,
        gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine
    ) && matches!(
        attribute,
        gimli::DW_AT_name
            | gimli::DW_AT_linkage_name
            | gimli::DW_AT_MIPS_linkage_name
            | gimli::DW_AT_abstract_origin
            | gimli::DW_AT_specification
    )
}
