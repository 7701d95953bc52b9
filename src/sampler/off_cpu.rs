//! User space's side of an off-CPU recording, in which a weight is microseconds.
//!
//! A stack arrives when its wait begins, and its time only later, under the stack's key. So a stack
//! is kept for as long as a counter or an open wait has its key.

mod layout;
mod sleepers;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::program::Program;
use super::{Delivery, Loss, Route, Sample};
use crate::perf;
use crate::sys::shared_memory::SharedMemory;
use layout::{Bucket, Wait, control};
pub use layout::{RECORD_WAITED, WAIT_BUCKETS, Waited};
pub use sleepers::Sleeper;

/// What an off-CPU recording has left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeftOut {
    /// The time in waits below the minimum.
    pub short_us: u64,
    /// Waits for which the table had no room, or whose end was not seen. Their length is not known.
    pub untimed_waits: u64,
}

/// BPF's `wait_control`.
#[derive(Clone, Debug)]
pub struct Limits(Arc<SharedMemory>);

impl Limits {
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.0.words()[index]
    }

    /// Besides what the CPUs have counted.
    pub fn left_out(&self) -> LeftOut {
        LeftOut {
            short_us: self.word(control::SHORT_US).load(Relaxed),
            untimed_waits: self.word(control::UNTIMED_SLEEPERS).load(Relaxed),
        }
    }
}

#[derive(Debug)]
pub struct Waits {
    pub limits: Limits,
    probe: usize,
    table: SharedMemory,
    stacks: HashMap<u64, Arc<Sample>>,
    /// The stacks that no wait had at the survey, and that have not been sent again since.
    idle: HashSet<u64>,
    /// The time that was taken from open waits, which BPF's count of what it took lacks.
    pub taken_us: u64,
}

impl Waits {
    /// Waits are followed from now on, and count from [`Self::begin`].
    pub fn attach(program: &Program, probe: usize, min_block: Duration) -> Result<Self> {
        let limits = program.map_array("wait_control", 0, control::WORDS * 8)?;
        let limits = Limits(Arc::new(limits));
        let min_us = min_block.as_micros().try_into().unwrap_or(u64::MAX);
        for (index, value) in [
            (control::FROM_US, u64::MAX),
            (control::UNTIL_US, u64::MAX),
            (control::MIN_US, min_us),
            (control::OWN_TGID, std::process::id().into()),
        ] {
            limits.word(index).store(value, SeqCst);
        }
        if min_us > 0 {
            let hook = match program.hook("on_resume", "sched_exit_tp") {
                Ok(()) => layout::LATE_AT_RESUME,
                Err(_) => {
                    program.hook("on_resume", "sys_exit")?;
                    layout::LATE_AT_SYSCALL_EXIT
                }
            };
            limits.word(control::LATE_HOOK).store(hook, SeqCst);
        } else {
            // Before Linux 6.16 there is no such hook. A wait whose end is missed is then counted.
            let _ = program.hook("on_run", "sched_exit_tp");
        }
        program.hook("on_switch", "sched_switch")?;
        Ok(Self {
            limits,
            probe,
            table: program.map_array("waits", 0, WAIT_BUCKETS * size_of::<Bucket>())?,
            stacks: HashMap::default(),
            idle: HashSet::default(),
            taken_us: 0,
        })
    }

    pub fn begin(&self) {
        self.limits.word(control::FROM_US).store(now_us(), SeqCst);
    }

    pub fn end(&self) {
        self.limits.word(control::UNTIL_US).store(now_us(), SeqCst);
    }

    pub fn remember(&mut self, key: u64, sample: Arc<Sample>) {
        self.idle.remove(&key);
        self.stacks.insert(key, sample);
    }

    pub fn delivery(&self, key: u64, weight: u64) -> Delivery {
        match self.stacks.get(&key) {
            Some(sample) => Delivery::Samples {
                sample: sample.clone(),
                weight,
                route: match key & layout::KEY_HASHED {
                    0 => Route::Copied,
                    _ => Route::Sent,
                },
            },
            None => Delivery::Lost {
                probe: self.probe,
                weight,
                loss: match key {
                    0 => Loss::RingFull,
                    _ => Loss::Unexplained,
                },
            },
        }
    }

    /// Takes the time that open waits have had so far, each with its key. One that is still below
    /// the minimum or has no stack yet keeps its time, unless the recording has ended.
    pub fn take_open(&mut self) -> Vec<(u64, u64)> {
        let [from, until, min] = [control::FROM_US, control::UNTIL_US, control::MIN_US]
            .map(|index| self.limits.word(index).load(SeqCst));
        let (now, has_ended) = (now_us(), until != u64::MAX);
        let end = now.min(until);
        let mut taken = Vec::new();
        for wait in self.each() {
            if has_ended {
                taken.push((0, wait[layout::OWED_US].swap(0, SeqCst)));
            }
            // If the exchange succeeds, what was read in between is of the same wait.
            let [since, key, began] = [layout::SINCE_US, layout::KEY, layout::BEGAN_US]
                .map(|field| wait[field].load(SeqCst));
            let is_short = now.saturating_sub(began) < min;
            let is_due = (1..end).contains(&since) && (has_ended || !is_short && key != 0);
            let take = || wait[layout::SINCE_US].compare_exchange(since, end, SeqCst, SeqCst);
            if !is_due || take().is_err() {
                continue;
            }
            let weight = end.saturating_sub(since.max(from));
            if is_short {
                self.limits
                    .word(control::SHORT_US)
                    .fetch_add(weight, Relaxed);
            } else {
                taken.push((key, weight));
            }
        }
        taken.retain(|&(_, weight)| weight > 0);
        self.taken_us += taken.iter().map(|(_, weight)| weight).sum::<u64>();
        taken
    }

    /// The keys of the open waits.
    pub fn survey(&mut self) -> HashSet<u64> {
        let open: HashSet<_> = self.each().map(|w| w[layout::KEY].load(SeqCst)).collect();
        let idle = self.stacks.keys().filter(|key| !open.contains(key));
        self.idle = idle.copied().collect();
        open
    }

    /// Lets go of the stacks that no wait had at the survey. The ring must have been drained since.
    pub fn sweep(&mut self, has_counter: impl Fn(u64) -> bool) {
        for key in self.idle.drain().filter(|&key| !has_counter(key)) {
            self.stacks.remove(&key);
        }
    }

    fn buckets(&self) -> &[Bucket] {
        self.table.words().as_chunks().0
    }

    fn each(&self) -> impl Iterator<Item = &Wait> {
        let places = self.buckets().iter().flat_map(layout::places);
        places.filter_map(|(task, wait)| (task.load(Relaxed) != 0).then_some(wait))
    }
}

fn now_us() -> u64 {
    perf::now_ns() / 1000
}
