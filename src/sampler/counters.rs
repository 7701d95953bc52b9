//! Collects what BPF has counted, and remembers which stack each counter stands for.
//!
//! A count is taken by an atomic swap, so no increment is lost. Slots are freed a table at a time,
//! once BPF has moved to the other one.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use foldhash::HashMap;

use super::layout::COUNTERS_PER_TABLE;
use super::{Delivery, Route, Sample};
use crate::sys::shared_memory::SharedMemory;

#[derive(Debug, Default)]
struct Table {
    stacks: HashMap<u64, Arc<Sample>>,
    /// Includes the slots of stacks that have been forgotten.
    used_slots: usize,
}

#[derive(Debug)]
pub struct Counters {
    memory: SharedMemory,
    tables: [Table; 2],
}

impl Counters {
    pub const BYTES: usize = 2 * COUNTERS_PER_TABLE * size_of::<[u64; 2]>();

    pub fn new(memory: SharedMemory) -> Self {
        Self {
            memory,
            tables: Default::default(),
        }
    }

    pub fn remember(&mut self, table: usize, hash: u64, sample: Arc<Sample>) {
        let table = &mut self.tables[table];
        table.used_slots += usize::from(table.stacks.insert(hash, sample).is_none());
    }

    pub fn is_crowded(&self, table: usize) -> bool {
        self.tables[table].used_slots >= COUNTERS_PER_TABLE / 2
    }

    /// Delivers the counts. One whose stack is still in the ring is left for the next time.
    pub fn harvest(&mut self, table: usize, out: &mut Vec<Delivery>) {
        for [hash, count] in slots(&self.memory, table) {
            if count.load(Relaxed) != 0
                && let Some(sample) = self.tables[table].stacks.get(&hash.load(Relaxed))
            {
                let (sample, weight) = (sample.clone(), count.swap(0, SeqCst));
                out.push(Delivery::Samples {
                    sample,
                    weight,
                    route: Route::Counted,
                });
            }
        }
    }

    /// Lets go of the stacks that `is_dead`, and so of their files. They must have been harvested
    /// since they could last be counted.
    pub fn forget(&mut self, table: usize, is_dead: impl Fn(&Sample) -> bool) {
        self.tables[table]
            .stacks
            .retain(|_, sample| !is_dead(sample));
    }

    /// Frees a table that BPF has left, and that has been harvested since.
    pub fn clear(&mut self, table: usize) {
        slots(&self.memory, table)
            .as_flattened()
            .iter()
            .for_each(|word| word.store(0, Relaxed));
        self.tables[table] = Table::default();
    }
}

/// Each is a hash and a count.
fn slots(memory: &SharedMemory, table: usize) -> &[[AtomicU64; 2]] {
    &memory.words().as_chunks().0[table * COUNTERS_PER_TABLE..][..COUNTERS_PER_TABLE]
}
