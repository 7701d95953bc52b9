//! Reads CRuby's strings, arrays and classes from a running process. Any address may be wrong.
//!
//! The offsets that are written here are the same in all versions, as `scripts/ruby-offsets` checks.

use super::layout::Layout;
use crate::runtime::memory::Memory;

const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 2;
const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
/// It is set for an array that is embedded, and for a string that is not.
const EMBEDDING_FLAG: u64 = 1 << 13;
const SHAPE_OF_VARIABLE: u64 = 1;

const MAX_STRING_BYTES: u64 = 16 << 10;
const MAX_CLASS_VARIABLES: u64 = 1024;
/// An entry of an `st_table` is a hash, a key and a value.
const TABLE_ENTRY_WORDS: usize = 3;
const DELETED_HASH: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: Memory<'a>,
    pub layout: &'a Layout,
}

impl Heap<'_> {
    /// The object's flags, if it has this type.
    fn flags_of(self, object: u64, wanted: u64) -> Option<u64> {
        let flags = self.memory.word(object, 0u8)?;
        (flags & TYPE_MASK == wanted).then_some(flags)
    }

    pub fn string(self, string: u64) -> Option<Vec<u8>> {
        let (flags, embedded) = (
            self.flags_of(string, STRING)?,
            self.layout.offsets.string_embedded,
        );
        let (start, len_bytes) = match flags & EMBEDDING_FLAG {
            // Before 3.2 the bytes take the place of the length, which is then in the flags.
            0 if embedded == 16 => (string.checked_add(16)?, flags >> 14 & 31),
            0 => (
                string.checked_add(embedded.into())?,
                self.memory.word(string, 16u8)?,
            ),
            _ => (
                self.memory.word(string, 24u8)?,
                self.memory.word(string, 16u8)?,
            ),
        };
        (len_bytes <= MAX_STRING_BYTES).then_some(())?;
        self.memory.bytes(start, len_bytes)
    }

    pub fn text(self, string: u64) -> Option<String> {
        Some(String::from_utf8_lossy(&self.string(string)?).into())
    }

    pub fn element(self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags_of(array, ARRAY)?;
        let (start, len) = match flags & EMBEDDING_FLAG {
            0 => (
                self.memory.word(array, 32u8)?,
                self.memory.word(array, 16u8)?,
            ),
            _ => {
                let len_mask = u64::from(self.layout.offsets.array_len_mask);
                (array.checked_add(16)?, flags >> 15 & len_mask)
            }
        };
        (index < len).then_some(())?;
        self.memory.word(start, index.checked_mul(8)?)
    }

    /// The flags of a class or a module. `None` for any other object.
    pub fn class_flags(self, class: u64) -> Option<u64> {
        let flags = self.memory.word(class, 0u8)?;
        matches!(flags & TYPE_MASK, CLASS | MODULE).then_some(flags)
    }

    /// `None` unless it is a class or a module. In a module, the flag has another meaning.
    pub fn is_singleton(self, class: u64) -> Option<bool> {
        let flags = self.class_flags(class)?;
        Some(flags & TYPE_MASK == CLASS && flags & self.layout.offsets.singleton_flag != 0)
    }

    /// The IDs and values of a class's instance variables, in a version before 3.3.
    pub fn class_variables(self, class: u64) -> Option<Vec<(u64, u64)>> {
        match self.layout.offsets.vm_shapes {
            0 => self.variables_in_table(class),
            _ => self.variables_by_shape(class),
        }
    }

    fn variables_in_table(self, class: u64) -> Option<Vec<(u64, u64)>> {
        let (memory, at) = (self.memory, &self.layout.offsets);
        let table = memory.word(memory.word(class, at.class_extension)?, at.class_variables)?;
        if table == 0 {
            return Some(Vec::new());
        }
        let (start, end) = (
            memory.word(table, at.table_start)?,
            memory.word(table, at.table_end)?,
        );
        let (count, entry_bytes) = (end.checked_sub(start)?, 8 * TABLE_ENTRY_WORDS as u64);
        let first = memory
            .word(table, at.table_entries)?
            .checked_add(start.checked_mul(entry_bytes)?)?;
        let bytes = memory.bytes(first, count.min(MAX_CLASS_VARIABLES) * entry_bytes)?;
        let entries = bytes
            .as_chunks()
            .0
            .as_chunks::<TABLE_ENTRY_WORDS>()
            .0
            .iter();
        let entries = entries.map(|entry| entry.map(u64::from_le_bytes));
        let present = entries.filter(|&[hash, ..]| hash != DELETED_HASH);
        Some(present.map(|[_, id, value]| (id, value)).collect())
    }

    /// In 3.2 a class has a shape, which is a list of its variables from the last to the first.
    fn variables_by_shape(self, class: u64) -> Option<Vec<(u64, u64)>> {
        let (memory, at) = (self.memory, &self.layout.offsets);
        let shapes = memory.word(memory.word(self.layout.vm_pointer, 0u8)?, at.vm_shapes)?;
        let values = memory.word(class, at.class_variables)?;
        let (mut shape_id, mut variables) = (memory.word(class, 0u8)? >> 32, Vec::new());
        for _ in 0..MAX_CLASS_VARIABLES {
            let shape = shapes.checked_add(shape_id * u64::from(at.shape_bytes))?;
            let Some(index) = memory.u32(shape, at.shape_count)?.checked_sub(1) else {
                return Some(variables);
            };
            if memory.u8(shape, at.shape_type)? == SHAPE_OF_VARIABLE {
                variables.push((
                    memory.word(shape, at.shape_name)?,
                    memory.word(values, 8 * index)?,
                ));
            }
            shape_id = memory.u32(shape, at.shape_parent)?;
        }
        None
    }
}
