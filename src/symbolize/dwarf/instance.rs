//! Names a function or an inlined call, by following its entry to its declaration.

use std::sync::Arc;

use gimli::{AttributeValue, UnitOffset};

use super::file::{DwarfFile, Unit};
use crate::symbolize::names;

/// The limit on references to follow. Normally two lead from an inlined call, through its abstract
/// instance, to its declaration.
const MAX_STEPS: usize = 16;
/// glibc's prefix for the alias by which it calls one of its own functions.
const INTERNAL_ALIAS: &str = "__GI_";

/// A line and a column.
type SourcePosition = [Option<u64>; 2];

#[derive(Default)]
pub struct FunctionInstance {
    /// The qualified linkage name if any of the entries has one, and otherwise the plain name. It
    /// may be empty.
    pub name: String,
    called_at: SourcePosition,
    declared_at: SourcePosition,
}

impl FunctionInstance {
    pub fn read<'a>(
        mut file: &'a mut DwarfFile,
        mut shared: Option<&'a mut DwarfFile>,
        mut unit: Arc<Unit>,
        mut entry: UnitOffset,
    ) -> Option<Self> {
        let mut this = Self::default();
        for _ in 0..MAX_STEPS {
            let found = unit.entry(entry).ok()?;
            let fill = |place: &mut SourcePosition, names: [gimli::DwAt; 2]| {
                for (number, name) in place.iter_mut().zip(names) {
                    *number = number.or_else(|| found.attr_value(name)?.udata_value());
                }
            };
            fill(
                &mut this.called_at,
                [gimli::DW_AT_call_line, gimli::DW_AT_call_column],
            );
            fill(
                &mut this.declared_at,
                [gimli::DW_AT_decl_line, gimli::DW_AT_decl_column],
            );
            let text = |name| {
                let value = found.attr_value(name)?;
                let text = file.sections().attr_string(&unit, value).ok()?;
                Some(names::readable(text.bytes()))
            };
            let linkage = text(gimli::DW_AT_linkage_name);
            if let Some(name) = linkage.or_else(|| text(gimli::DW_AT_MIPS_linkage_name)) {
                this.name = name.strip_prefix(INTERNAL_ALIAS).unwrap_or(&name).into();
                break;
            }
            if this.name.is_empty() {
                this.name = text(gimli::DW_AT_name).unwrap_or_default();
            }
            let origin = found.attr_value(gimli::DW_AT_abstract_origin);
            let next = match origin.or_else(|| found.attr_value(gimli::DW_AT_specification)) {
                Some(AttributeValue::UnitRef(offset)) => Some((unit.clone(), offset)),
                Some(AttributeValue::DebugInfoRef(offset)) => file.entry_at(offset),
                Some(AttributeValue::DebugInfoRefSup(offset)) => {
                    let Some(other) = shared.take() else { break };
                    file = other;
                    file.entry_at(offset)
                }
                _ => None,
            };
            let Some(next) = next else { break };
            (unit, entry) = next;
        }
        Some(this)
    }

    /// Whether the compiler made up this call when it split a function. Such a call has the
    /// position of the function's own declaration.
    pub fn is_split_body(&self) -> bool {
        let ([line, column], [own_line, own_column]) = (self.called_at, self.declared_at);
        line.is_some() && line == own_line && (column == own_column || column.is_none())
    }
}
