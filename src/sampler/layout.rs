//! The layouts of ebpf/shared.h, and their word positions in memory that BPF writes at the same time.

use bytemuck::Pod;

pub use crate::shared::*;

/// The position of a field, in words.
macro_rules! word_of {
    ($type:ident, $field:ident) => {
        std::mem::offset_of!($crate::shared::$type, $field) / 8
    };
}
pub(super) use word_of;

/// The bits that are on.
pub fn flags<const N: usize>(bits: [(bool, u32); N]) -> u32 {
    bits.iter().filter(|(on, _)| *on).map(|(_, bit)| bit).sum()
}

/// Splits a ring record into its struct and what follows.
pub fn split<T: Pod>(record: &[u64]) -> Option<(&T, &[u64])> {
    let (head, rest) = record.split_at_checked(size_of::<T>() / 8)?;
    Some((
        bytemuck::try_from_bytes(bytemuck::cast_slice(head)).ok()?,
        rest,
    ))
}

pub mod control {
    pub const TABLE: usize = word_of!(Control, table);
    pub const HELD_TGID: usize = word_of!(Control, held_tgid);
    pub const DEFAULT_WALKER: usize = word_of!(Control, default_walker);
    pub const IS_TRACING: usize = word_of!(Control, is_tracing);
    pub const WORDS: usize = size_of::<super::Control>() / 8;
}

pub mod cpu_state {
    pub const SEQUENCE: usize = word_of!(CpuState, sequence);
    pub const TAKEN: usize = word_of!(CpuState, taken);
    pub const LOST: usize = word_of!(CpuState, lost);
    pub const TURNED_AWAY: usize = word_of!(CpuState, turned_away);
    pub const SHORT_US: usize = word_of!(CpuState, short_us);
    pub const UNTIMED_WAITS: usize = word_of!(CpuState, untimed_waits);
    pub const WORDS: usize = size_of::<super::CpuState>() / 8;
}

/// `struct unwind_table`, with the constants for what it holds.
pub mod table {
    pub use crate::shared::*;

    pub const MAX_ENTRIES: usize = 1 << DIRECTORY_BITS;
    pub const MAPPINGS: usize = word_of!(UnwindTable, mappings);
    pub const RULES: usize = word_of!(UnwindTable, rules);
    pub const ROWS: usize = word_of!(UnwindTable, rows);
    pub const BYTES: usize = size_of::<UnwindTable>();
}
