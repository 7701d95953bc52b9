//! The word positions of the structs in ebpf/shared.h that are about waits.

use std::sync::atomic::AtomicU64;

use crate::sampler::layout::word_of;
use crate::shared::{self, WAITS_PER_BUCKET};
pub use crate::shared::{
    KEY_WOKEN, LATE_AT_RESUME, LATE_AT_SYSCALL_EXIT, RECORD_WAITED, WAIT_BUCKETS, Waited,
};

/// A wait's key has this bit if it is the hash of a stack.
pub const KEY_HASHED: u64 = 1 << 63;

pub mod control {
    use super::word_of;

    pub const FROM_US: usize = word_of!(WaitControl, from_us);
    pub const UNTIL_US: usize = word_of!(WaitControl, until_us);
    pub const MIN_US: usize = word_of!(WaitControl, min_us);
    pub const LATE_HOOK: usize = word_of!(WaitControl, late_hook);
    pub const UNTIMED_SLEEPERS: usize = word_of!(WaitControl, untimed_sleepers);
    pub const SHORT_US: usize = word_of!(WaitControl, short_us);
    pub const WORDS: usize = size_of::<crate::shared::WaitControl>() / 8;
}

pub type Wait = [AtomicU64; size_of::<shared::Wait>() / 8];
pub const SINCE_US: usize = word_of!(Wait, since_us);
pub const KEY: usize = word_of!(Wait, key);
pub const BEGAN_US: usize = word_of!(Wait, began_us);
pub const WOKEN_US: usize = word_of!(Wait, woken_us);
pub const OWED_US: usize = word_of!(Wait, owed_us);

pub type Bucket = [AtomicU64; size_of::<shared::WaitBucket>() / 8];

/// Each place's task and wait.
pub fn places(bucket: &Bucket) -> impl Iterator<Item = (&AtomicU64, &Wait)> {
    let tasks = &bucket[word_of!(WaitBucket, tasks)..][..WAITS_PER_BUCKET];
    let waits = &bucket[word_of!(WaitBucket, waits)..];
    tasks.iter().zip(waits.as_chunks().0)
}
