//! Where CRuby keeps what we read.
//!
//! `offsets.txt` has a line for each version, which `scripts/ruby-offsets` derives from its headers.
//! It has only offsets that stay the same in patch releases. The others come from the binary's code
//! and from the running process.

use bytemuck::{Pod, Zeroable};

use crate::runtime::NativeRanges;
use crate::runtime::offset_table::OffsetLine;

const TABLE: &str = include_str!("offsets.txt");

/// An interpreter in a process. It starts with `struct ruby_offsets` of ebpf/runtimes/ruby/layout.h.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub ranges: NativeRanges,
    /// The address of `ruby_current_vm_ptr`.
    pub vm_pointer: u64,
    pub collecting: CollectingFlag,
    pub offsets: Offsets,
    /// The address of `rb_cObject`.
    pub object_class: u64,
    /// The addresses that `ruby_global_symbols` may have, the likeliest first.
    pub symbol_tables: [u64; 4],
}
const _: () = assert!(size_of::<Layout>() <= crate::shared::RUNTIME_OFFSET_BYTES);

impl CollectingFlag {
    /// For code that reads these `fields` one after the other, and then shifts and masks the last.
    pub fn new(fields: &[u64], shift: u64, mask: u64) -> Option<Self> {
        let &[vm_object_space, flags] = fields else {
            return None;
        };
        let bit = shift.checked_add(mask.trailing_zeros().into())?;
        Some(Self {
            vm_object_space: vm_object_space.try_into().ok()?,
            byte: flags.checked_add(bit / 8)?.try_into().ok()?,
            bit: 1 << (bit % 8),
            padding: 0,
        })
        .filter(|_| mask.is_power_of_two())
    }
}

impl Layout {
    pub fn loaded_at(mut self, load_bias: u64) -> Self {
        self.ranges = self.ranges.loaded_at(load_bias);
        let variables = [&mut self.vm_pointer, &mut self.object_class];
        for address in variables.into_iter().chain(&mut self.symbol_tables) {
            *address = address.wrapping_add(load_bias);
        }
        self
    }
}

/// The bit that is set during a collection. It is all zeros if that is not known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CollectingFlag {
    pub vm_object_space: u16,
    pub byte: u16,
    /// As a mask.
    pub bit: u16,
    pub padding: u16,
}

/// Defines [`Offsets`], whose fields have the names that they have in the table.
macro_rules! offsets {
    ($($field:ident: $type:ty,)*) => {
        /// What a version lacks is 0.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct Offsets {
            $(pub $field: $type,)*
        }

        impl Offsets {
            /// `version` is like `3.1`.
            pub fn of(version: &str) -> Option<Self> {
                let line = OffsetLine::find(TABLE, version)?;
                Some(Self {
                    $($field: line.number(stringify!($field))?,)*
                })
            }
        }
    };
}

offsets! {
    vm_ractors: u8,
    vm_main_thread: u8,
    vm_lock_owner: u8,
    running_before_node: u8,
    thread_ractor: u8,
    thread_context: u8,
    thread_native: u8,
    thread_id: u8,
    context_thread: u8,
    frame_bytes: u8,
    definition_id: u8,
    class_stamp: u8,
    body_path: u8,
    body_label: u8,
    body_first_line: u8,
    string_embedded: u8,
    // The lister reads none of the rest.
    body_base_label: u8,
    body_lines: u8,
    body_line_count: u8,
    body_line_index: u8,
    line_bytes: u8,
    array_len_mask: u8,
    class_path: u8,
    class_attached: u8,
    class_extension: u8,
    class_variables: u8,
    table_start: u8,
    table_end: u8,
    table_entries: u8,
    shape_bytes: u8,
    shape_name: u8,
    shape_count: u8,
    shape_type: u8,
    shape_parent: u8,
    vm_shapes: u16,
    last_operator_id: u16,
    next_id: u16,
    singleton_flag: u64,
}
