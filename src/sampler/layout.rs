//! Mirrors ebpf/shared.h, which documents each item.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::sys::walkers::{
    Cursor, NextCode, REGISTER_WORDS, RUNTIME_OFFSET_BYTES, WALKER_STATE_WORDS,
};

pub const MAX_KERNEL_FRAMES: u32 = 127;
pub const MAX_PIDS: usize = 1 << 22;
pub const COUNTERS_PER_TABLE: usize = 1 << 15;

pub const MAX_SOURCES: usize = 8;
pub const STAGE_FINISH: u8 = 1;

pub const ONLY_LISTED: u32 = 1 << 0;
pub const LIST_CHILDREN: u32 = 1 << 1;
pub const KEEP_IDLE: u32 = 1 << 2;
pub const IDENTIFY: u32 = 1 << 3;

pub const MAX_PROBES: usize = 16;
pub const MAX_REGISTERS: usize = 4;
pub const NO_REGISTER: u8 = 0xff;

pub const WANT_THREAD_NAME: u32 = 1 << 0;
pub const WANT_TID: u32 = 1 << 1;
pub const WANT_CPU: u32 = 1 << 2;
pub const WANT_OWNER: u32 = 1 << 3;
pub const WANT_CGROUP: u32 = 1 << 4;
pub const ONE_BY_ONE: u32 = 1 << 5;
pub const ONLY_TGID: u32 = 1 << 6;
pub const ONLY_THREAD_NAME: u32 = 1 << 7;
pub const ONLY_CGROUP: u32 = 1 << 8;
pub const NOT_IDLE: u32 = 1 << 9;
pub const WANT_LINES: u32 = 1 << 10;
pub const NAMES_ONLY: u32 = 1 << 15;

/// The bits that are on.
pub fn flags<const N: usize>(bits: [(bool, u32); N]) -> u32 {
    bits.iter().filter(|(on, _)| *on).map(|(_, bit)| bit).sum()
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Probe {
    pub flags: u32,
    pub kernel_frames: u16,
    pub user_frames: u16,
    pub registers: [u8; MAX_REGISTERS],
    pub tgid: u32,
    pub cgroup: u64,
    pub thread_name: [u8; 16],
}
const _: () = assert!(size_of::<Probe>() == 40 && offset_of!(Probe, cgroup) == 16);

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub seed: u64,
    pub pid_namespace: u32,
    pub flags: u32,
    pub max_kernel_frames: u32,
    pub ring_bytes: u32,
    pub cgroup_id: u64,
    pub cgroup_hierarchy: u64,
    pub possible_cpus: u32,
    pub switch_probe: u32,
    pub source_slots: [u8; MAX_SOURCES],
    pub probes: [Probe; MAX_PROBES],
}
const _: () = assert!(size_of::<Settings>() == 696 && offset_of!(Settings, flags) == 12);

/// `struct control`, as word positions.
pub mod control {
    pub const TABLE: usize = 0;
    pub const HELD_TGID: usize = 1;
    pub const DEFAULT_WALKER: usize = 2;
    pub const WORDS: usize = 3;
}

/// `struct cpu_state`, as word positions.
pub mod cpu_state {
    pub const SEQUENCE: usize = 0;
    pub const TAKEN: usize = 1;
    pub const LOST: usize = 2;
    pub const SHORT_US: usize = 4;
    pub const UNTIMED_WAITS: usize = 5;
    pub const WORDS: usize = 8;
}

pub const CUT_HANDED_OVER: u8 = 7;

pub const IN_KERNEL: u16 = 1 << 0;
pub const HAS_USER_STACK: u16 = 1 << 1;
pub const KERNEL_STACK_CUT: u16 = 1 << 2;
pub const LIST_TOO_DEEP: u16 = 1 << 3;
pub const LIST_BROKEN: u16 = 1 << 4;
pub const LISTER_NOT_LOADED: u16 = 1 << 5;

pub const PAGE_BYTES: u64 = 4096;

pub const RECORD_SAMPLE: u16 = 0;
pub const RECORD_HANDOVER: u16 = 1;
pub const RECORD_PAGE: u16 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecordHeader {
    pub kind: u16,
    pub source: u16,
    pub cpu: u32,
}

/// Splits a ring record into its struct and what follows.
pub fn split<T: Pod>(record: &[u64]) -> Option<(&T, &[u64])> {
    let (head, rest) = record.split_at_checked(size_of::<T>() / 8)?;
    Some((
        bytemuck::try_from_bytes(bytemuck::cast_slice(head)).ok()?,
        rest,
    ))
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub header: RecordHeader,
    pub hash: u64,
    pub time_ns: u64,
    pub start_stack: u64,
    pub end_code: u64,
    pub tid: u32,
    pub table: u32,
    pub generation: u64,
    pub exec_pages: u64,
    pub tgid: u32,
    pub user_frames: u16,
    pub kernel_frames: u8,
    pub cut: u8,
    pub flags: u16,
    pub walker: u8,
    pub lister: u8,
    pub probe: u16,
    pub runtime_frames: u16,
    pub wanted_tid: u32,
    pub wanted_cpu: u32,
    pub uid: u32,
    pub gid: u32,
    pub cgroup: u64,
    pub registers: [u64; MAX_REGISTERS],
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
    pub start_time: u64,
    pub exec_id: u64,
    pub membership: u64,
}
const _: () = assert!(size_of::<Sample>() == 192);
const _: () =
    assert!(offset_of!(Sample, generation) == 48 && offset_of!(Sample, process_name) == 136);

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Runtime {
    pub walker: u32,
    pub lister: u32,
    pub walker_offsets: [u8; RUNTIME_OFFSET_BYTES],
    pub lister_offsets: [u8; RUNTIME_OFFSET_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Handover {
    pub header: RecordHeader,
    pub registers: [u64; REGISTER_WORDS],
    pub stuck: Cursor,
    pub resumes: u32,
    pub code: NextCode,
    pub walker_state: [u64; WALKER_STATE_WORDS],
}
const _: () = assert!(size_of::<Handover>() == 296 && offset_of!(Handover, stuck) == 176);

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackPage {
    pub header: RecordHeader,
    pub address: u64,
    pub len_bytes: u64,
    pub bytes: [u8; PAGE_BYTES as usize],
}
const _: () = assert!(size_of::<StackPage>() == 4120);

/// `struct unwind_table` and what it holds. Positions are in words.
pub mod table {
    pub const RULE_UNKNOWN: u8 = 0;
    pub const RULE_STOP: u8 = 1;
    pub const RULE_ROOT: u8 = 2;
    pub const RULE_SIGNAL: u8 = 3;
    pub const RULE_GENERATED: u8 = 4;
    pub const RULE_SP: u8 = 5;
    pub const RULE_BP: u8 = 6;
    pub const RULE_AT_SP: u8 = 7;
    pub const RULE_AT_BP: u8 = 8;
    pub const RULE_RUNTIME: u8 = 10;
    pub const SITE_PLANTED: u64 = 11;
    pub const SITE_ENTERS_GENERATED: u64 = 12;
    pub const SITE_KIND_BITS: u64 = 5;

    pub const BP_UNCHANGED: i16 = -32768;
    pub const BP_AT_BP: i16 = -32767;

    #[repr(C)]
    #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
    pub struct Rule {
        /// The high half says where the return address is, and is 0 for just below the CFA.
        pub kind: u8,
        pub cfa_plus: u8,
        pub bp_offset: i16,
        pub cfa_offset: i32,
    }

    pub const FILE_GENERATED: u64 = 0;
    pub const FILE_UNREADABLE: u64 = 1;

    pub const KEY_CHUNK: u64 = 1 << 62;
    pub const KEY_POINT: u64 = 1 << 63;
    pub const KEY_SITE: u64 = KEY_POINT | 1 << 61;
    pub const KEY_SKIP: u64 = KEY_CHUNK | KEY_POINT;
    pub const SKIP_LENGTH_BITS: u32 = 20;
    pub const FILE_SHIFT: u32 = 40;

    pub const DIRECTORY_BITS: u32 = 15;
    pub const DIRECTORY_PROBES: usize = 16;
    pub const DIRECTORY_HASH: u64 = 0x9e37_79b9_7f4a_7c15;
    pub const MAX_ENTRIES: usize = 1 << DIRECTORY_BITS;
    pub const MAX_MAPPINGS: usize = 1 << 14;
    pub const MAX_RULES: usize = 1 << 12;
    pub const MAX_ROWS: usize = 1 << 19;

    pub const MAPPINGS: usize = 2 * MAX_ENTRIES;
    pub const RULES: usize = MAPPINGS + 4 * MAX_MAPPINGS;
    pub const ROWS: usize = RULES + MAX_RULES;
    pub const BYTES: usize = 8 * ROWS + 4 * MAX_ROWS;
    const _: () = assert!(BYTES == 3_178_496 && 8 * ROWS == 1_081_344 && size_of::<Rule>() == 8);
}
