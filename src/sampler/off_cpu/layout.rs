//! Mirrors the part of ebpf/shared.h that is about waits.

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::sampler::layout::{MAX_KERNEL_FRAMES, RecordHeader, Sample};

pub const RECORD_WAITED: u16 = 16;
pub const WAIT_BUCKETS: usize = 1 << 12;
const WAITS_PER_BUCKET: usize = 16;
pub const KEY_HASHED: u64 = 1 << 63;

pub const LATE_AT_RESUME: u64 = 1;
pub const LATE_AT_SYSCALL_EXIT: u64 = 2;

/// `struct wait_control`, as word positions.
pub mod control {
    pub const FROM_US: usize = 0;
    pub const UNTIL_US: usize = 1;
    pub const MIN_US: usize = 2;
    pub const OWN_TGID: usize = 3;
    pub const LATE_HOOK: usize = 4;
    pub const UNTIMED_SLEEPERS: usize = 6;
    pub const SHORT_US: usize = 7;
    pub const WORDS: usize = 8;
}

/// `struct wait`, and its word positions.
pub type Wait = [AtomicU64; 5];
pub const SINCE_US: usize = 0;
pub const KEY: usize = 1;
pub const BEGAN_US: usize = 2;
pub const OWED_US: usize = 3;

pub type Bucket = [AtomicU64; WAITS_PER_BUCKET * 6];
const _: () = assert!(size_of::<Bucket>() == 768);

/// Each place's task and wait.
pub fn places(bucket: &Bucket) -> impl Iterator<Item = (&AtomicU64, &Wait)> {
    let (tasks, waits) = bucket.split_at(WAITS_PER_BUCKET);
    tasks.iter().zip(waits.as_chunks().0)
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waited {
    pub header: RecordHeader,
    pub key: u64,
    pub weight_us: u64,
}
const _: () = assert!(size_of::<Waited>() == 24);

/// The start of `struct sleeper`. A sample and [`MAX_KERNEL_FRAMES`] frames follow.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sleeper {
    pub bucket: u32,
    pub place: u32,
    pub registers: [u64; 21],
    pub stack_start: u64,
    pub stack_end: u64,
    pub thread_pointer: u64,
}
const _: () = assert!(size_of::<Sleeper>() == 200);
pub const SLEEPER_WORDS: usize =
    (size_of::<Sleeper>() + size_of::<Sample>()) / 8 + MAX_KERNEL_FRAMES as usize;
