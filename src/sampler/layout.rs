//! Mirrors ebpf/shared.h, which documents each item.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

pub const MAX_KERNEL_FRAMES: u32 = 127;
pub const MAX_PIDS: usize = 1 << 22;
pub const COUNTERS_PER_TABLE: usize = 1 << 15;

pub const ONLY_LISTED: u32 = 1 << 0;
pub const LIST_CHILDREN: u32 = 1 << 1;
pub const KEEP_IDLE: u32 = 1 << 2;
pub const WANT_KERNEL_STACK: u32 = 1 << 3;
pub const WANT_USER_STACK: u32 = 1 << 4;
pub const WANT_THREAD_NAME: u32 = 1 << 5;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub seed: u64,
    pub pid_namespace: u32,
    pub flags: u32,
    pub max_kernel_frames: u32,
    pub ring_bytes: u32,
}
const _: () = assert!(size_of::<Settings>() == 24 && offset_of!(Settings, flags) == 12);

/// `struct control`, as word positions.
pub mod control {
    pub const TABLE: usize = 0;
    pub const HELD_TGID: usize = 1;
    pub const WORDS: usize = 2;
}

/// `struct cpu_state`, as word positions.
pub mod cpu_state {
    pub const SEQUENCE: usize = 0;
    pub const TAKEN: usize = 1;
    pub const LOST: usize = 2;
    pub const WORDS: usize = 8;
}

pub const CUT_NONE: u8 = 0;
pub const CUT_TOO_DEEP: u8 = 1;
pub const CUT_32_BIT: u8 = 3;

pub const IN_KERNEL: u32 = 1 << 0;
pub const HAS_USER_STACK: u32 = 1 << 1;
pub const KERNEL_STACK_CUT: u32 = 1 << 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub hash: u64,
    pub time_ns: u64,
    pub start_stack: u64,
    pub end_code: u64,
    pub tid: u32,
    pub table: u32,
    pub generation: u64,
    pub tgid: u32,
    pub user_frames: u16,
    pub kernel_frames: u8,
    pub cut: u8,
    pub flags: u32,
    pub padding: u32,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
}
const _: () = assert!(size_of::<Sample>() == 96);
const _: () =
    assert!(offset_of!(Sample, generation) == 40 && offset_of!(Sample, process_name) == 64);
