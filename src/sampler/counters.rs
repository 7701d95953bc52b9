//! Collects what BPF has counted, and remembers which stack each counter stands for.
//!
//! A count is taken by an atomic swap, so no increment is lost. Slots are freed a table at a time,
//! once BPF has moved to the other one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::layout::COUNTERS_PER_TABLE;
use super::{Delivery, Interval, Route, Sample};
use crate::arch::is_loaded_kernel_code;
use crate::sys::shared_memory::SharedMemory;

/// Bounds the memory that a table's stacks hold, however deep they are.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;
/// A stack keeps its files open, even those that its process has since unmapped.
const MAX_AGE: Duration = Duration::from_secs(120);
const HURRY_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
struct CounterTable {
    stacks: HashMap<u64, Arc<Sample>>,
    /// The slots of the stacks. A harvest reads only these.
    slots: Vec<u32>,
    /// The hashes whose slots are yet to be found. BPF claims a slot only after it has sent the stack.
    unplaced: Vec<u64>,
    /// Includes the slots of stacks that have been forgotten.
    used_slots: usize,
    /// Includes the bytes of stacks that have been forgotten.
    used_bytes: usize,
    /// The addresses of the mappings and identities that `used_bytes` includes. Stacks share them.
    charged: HashSet<usize>,
    first_used: Option<Instant>,
    has_generated_code: bool,
}

impl CounterTable {
    fn remember(&mut self, hash: u64, sample: Arc<Sample>) {
        if self.stacks.insert(hash, sample.clone()).is_some() {
            return;
        }
        self.first_used.get_or_insert_with(Instant::now);
        self.unplaced.push(hash);
        self.used_slots += 1;
        self.used_bytes += size_of::<Sample>() + 8 * (sample.kernel.len() + sample.user.len());
        self.used_bytes += sample.labels.len_bytes();
        self.used_bytes += sample
            .runtimes
            .iter()
            .map(|stack| stack.len_bytes())
            .sum::<usize>();
        let mappings = &sample.space.mappings;
        self.has_generated_code = self.has_generated_code || has_generated_code(&sample);
        if self.charged.insert(Arc::as_ptr(mappings).addr()) {
            self.used_bytes += size_of_val(mappings.as_slice());
        }
        if let Some(identity) = &sample.identity
            && self.charged.insert(Arc::as_ptr(identity).addr())
        {
            self.used_bytes += identity.len_bytes();
        }
    }

    fn is_crowded(&self, now: Instant) -> bool {
        self.used_slots >= COUNTERS_PER_TABLE / 2
            || self.used_bytes >= MAX_REMEMBERED_BYTES
            || self.first_used.is_some_and(|then| now - then >= MAX_AGE)
    }
}

#[derive(Debug)]
pub struct Counters {
    memory: SharedMemory,
    tables: [CounterTable; 2],
    /// When stacks with generated code were last harvested alone.
    hurried: Instant,
    /// When all counts were last taken.
    pub harvested_ns: u64,
    /// The size of the counters that have been harvested.
    pub taken_bytes: u64,
}

impl Counters {
    pub const BYTES: usize = 2 * COUNTERS_PER_TABLE * size_of::<[u64; 2]>();

    pub fn new(memory: SharedMemory) -> Self {
        Self {
            memory,
            tables: Default::default(),
            hurried: Instant::now(),
            harvested_ns: crate::perf::now_ns(),
            taken_bytes: 0,
        }
    }

    pub fn remember(&mut self, table: usize, hash: u64, sample: Arc<Sample>) {
        self.tables[table].remember(hash, sample);
    }

    pub fn knows(&self, table: usize, hash: u64) -> bool {
        self.tables[table].stacks.contains_key(&hash)
    }

    pub fn is_crowded(&self, table: usize) -> bool {
        self.tables[table].is_crowded(Instant::now())
    }

    /// Delivers the counts. One whose stack is still in the ring is left for the next time.
    pub fn harvest(&mut self, table: usize, out: &mut Vec<Delivery>) {
        let interval = Interval::advance(&mut self.harvested_ns);
        self.harvest_where(table, |_| true, interval, out);
    }

    pub fn has_generated_code(&self, table: usize) -> bool {
        self.tables[table].has_generated_code
    }

    /// Only the counts of stacks with generated code. Such code can be replaced within a
    /// generation, so it is named by the time of its delivery.
    pub fn harvest_generated(&mut self, table: usize, out: &mut Vec<Delivery>) {
        if self.tables[table].has_generated_code && self.hurried.elapsed() >= HURRY_EVERY {
            self.hurried = Instant::now();
            let interval = Interval::since(self.harvested_ns);
            self.harvest_where(table, has_generated_code, interval, out);
        }
    }

    fn harvest_where(
        &mut self,
        table: usize,
        is_wanted: fn(&Sample) -> bool,
        interval: Interval,
        out: &mut Vec<Delivery>,
    ) {
        let (slots, table) = (slots(&self.memory, table), &mut self.tables[table]);
        table.unplaced.retain(|&hash| {
            let slot = find_slot(slots, hash);
            table.slots.extend(slot);
            slot.is_none()
        });
        for &slot in &table.slots {
            let [hash, count] = &slots[slot as usize];
            if count.load(Relaxed) != 0
                && let Some(sample) = table.stacks.get(&hash.load(Relaxed))
                && is_wanted(sample)
            {
                self.taken_bytes += size_of::<[u64; 2]>() as u64;
                out.push(Delivery::Samples {
                    sample: sample.clone(),
                    weight: count.swap(0, SeqCst),
                    route: Route::Counted,
                    interval,
                });
            }
        }
    }

    /// Lets go of the stacks that `is_dead`, and so of their files. They must have been harvested
    /// since they could last be counted.
    pub fn forget(&mut self, table: usize, is_dead: impl Fn(u64, &Sample) -> bool) {
        let CounterTable {
            stacks, charged, ..
        } = &mut self.tables[table];
        for (_, sample) in stacks.extract_if(|&hash, sample| is_dead(hash, sample)) {
            // Others may get these addresses.
            charged.remove(&Arc::as_ptr(&sample.space.mappings).addr());
            if let Some(identity) = &sample.identity {
                charged.remove(&Arc::as_ptr(identity).addr());
            }
        }
    }

    /// Frees a table that BPF has left, and that has been harvested since.
    pub fn clear(&mut self, table: usize) {
        slots(&self.memory, table)
            .as_flattened()
            .iter()
            .for_each(|word| word.store(0, Relaxed));
        self.tables[table] = CounterTable::default();
    }
}

/// Kernel modules and BPF programs count as generated, as they too can be replaced. Code that a
/// runtime has claimed does not, as its mark is part of the stack.
fn has_generated_code(sample: &Sample) -> bool {
    let lowest = sample.kernel.iter().copied().min().unwrap_or(0);
    sample.subject().unclaimed_generated().next().is_some()
        || sample
            .kernel
            .iter()
            .any(|&at| is_loaded_kernel_code(at, lowest))
}

/// Probes as `raise_counter` in ebpf/core/count.h does.
fn find_slot(slots: &[[AtomicU64; 2]], hash: u64) -> Option<u32> {
    let home = hash as usize % slots.len();
    let key = |slot: usize| slots[slot][0].load(Relaxed);
    let mut run = (home..slots.len()).chain(0..home);
    let slot = run.find(|&slot| [0, hash].contains(&key(slot)))?;
    (key(slot) == hash).then_some(slot as u32)
}

/// Each is a hash and a count.
fn slots(memory: &SharedMemory, table: usize) -> &[[AtomicU64; 2]] {
    &memory.words().as_chunks().0[table * COUNTERS_PER_TABLE..][..COUNTERS_PER_TABLE]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Identity;

    /// How many of the stacks a table takes until it is crowded.
    fn capacity(stack: impl Fn() -> Sample) -> usize {
        let (mut table, now) = (CounterTable::default(), Instant::now());
        while !table.is_crowded(now) {
            table.remember(table.used_slots as u64, Arc::new(stack()));
        }
        table.used_slots
    }

    #[test]
    fn a_table_is_crowded_by_bytes_and_what_stacks_share_counts_once() {
        let identity = || {
            Arc::new(Identity {
                command_line: "x".repeat(8192),
                ..Identity::default()
            })
        };
        let of = |identity| Sample {
            identity: Some(identity),
            ..Sample::default()
        };
        let deep = || Sample {
            user: vec![0; 1024].into(),
            ..Sample::default()
        };
        let shared = identity();
        assert_eq!(capacity(|| of(shared.clone())), COUNTERS_PER_TABLE / 2);
        assert!(capacity(|| of(identity())) < MAX_REMEMBERED_BYTES / 8192);
        assert!(capacity(deep) < MAX_REMEMBERED_BYTES / 8192);
    }

    #[test]
    fn a_table_in_use_is_crowded_by_age() {
        let mut table = CounterTable::default();
        assert!(!table.is_crowded(Instant::now() + MAX_AGE));
        table.remember(1, Arc::default());
        assert!(!table.is_crowded(Instant::now()));
        assert!(table.is_crowded(Instant::now() + MAX_AGE));
    }
}
