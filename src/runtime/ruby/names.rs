//! Gives the names of IDs and of classes.

use super::heap::Heap;

/// The symbol table is an array of arrays, each with a string and a symbol for this many IDs.
const IDS_PER_ARRAY: u64 = 512;
const TABLE_ARRAYS_BYTES: u8 = 16;
const ID_SCOPE_BITS: u32 = 4;

/// What has to be found in each process. Finding it is the check that the offsets fit that process.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    symbol_table: u64,
    /// Before 3.3, the IDs of the hidden variables that hold a class's name, and the object of a
    /// singleton class.
    path_id: u64,
    attached_id: u64,
}

impl Names {
    /// Gives `None` unless `+` and `Object` then read as they should.
    pub fn find(heap: Heap<'_>) -> Option<Self> {
        let tables = heap.layout.symbol_tables.map(|symbol_table| Self {
            symbol_table,
            path_id: 0,
            attached_id: 0,
        });
        let has_plus = |names: &Self| names.of_id(heap, b'+'.into()).as_deref() == Some("+");
        let mut names = tables.into_iter().find(has_plus)?;
        let object = heap.memory.word(heap.layout.object_class, 0u8)?;
        let singleton = heap.memory.word(object, 8u8)?;
        if heap.layout.offsets.class_path == 0 {
            let id_of = |class, name| {
                let mut ids = heap.class_variables(class)?.into_iter().map(|(id, _)| id);
                ids.find(|&id| names.of_id(heap, id).as_deref() == Some(name))
            };
            (names.path_id, names.attached_id) = (
                id_of(object, "__classpath__")?,
                id_of(singleton, "__attached__")?,
            );
        }
        (names.prefix(heap, object)? == "Object#" && names.prefix(heap, singleton)? == "Object.")
            .then_some(names)
    }

    pub fn of_id(self, heap: Heap<'_>, id: u64) -> Option<String> {
        let is_operator = id <= heap.layout.offsets.last_operator_id.into();
        let serial = if is_operator { id } else { id >> ID_SCOPE_BITS };
        let arrays = heap.memory.word(self.symbol_table, TABLE_ARRAYS_BYTES)?;
        let array = heap.element(arrays, serial / IDS_PER_ARRAY)?;
        heap.text(heap.element(array, serial % IDS_PER_ARRAY * 2)?)
    }

    /// What stands before the name of a method that `owner` defines: `Class#`, or `Class.` for a
    /// singleton method. It is empty if the class has no name, and for a method of any other object.
    pub fn prefix(self, heap: Heap<'_>, owner: u64) -> Option<String> {
        let at = &heap.layout.offsets;
        let (mut class, mut separator) = (owner, '#');
        if heap.is_singleton(owner)? {
            (class, separator) = (
                field(heap, owner, at.class_attached, self.attached_id)?,
                '.',
            );
            if heap.class_flags(class).is_none() {
                return Some(String::new());
            }
        }
        let path = match field(heap, class, at.class_path, self.path_id)? {
            // These are `false` and `nil`, whose value depends on the version.
            0..=8 => return Some(String::new()),
            path => heap.text(path)?,
        };
        // Within a module that has no name, the path starts with that module's address.
        Some(if path.starts_with('#') {
            String::new()
        } else {
            format!("{path}{separator}")
        })
    }
}

/// What is at `offset` since 3.3, and was a hidden variable before. It is 0 if the class has none.
fn field(heap: Heap<'_>, class: u64, offset: u8, id: u64) -> Option<u64> {
    if offset != 0 {
        return heap.memory.word(class, offset);
    }
    let mut variables = heap.class_variables(class)?.into_iter();
    Some(
        variables
            .find(|variable| variable.0 == id)
            .map_or(0, |variable| variable.1),
    )
}
