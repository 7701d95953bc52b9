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
use super::{Delivery, Interval, Loss, Route, Sample};
use crate::perf;
use crate::sys::shared_memory::SharedMemory;
use layout::{Bucket, Wait, control};
pub use layout::{KEY_HASHED, RECORD_WAITED, WAIT_BUCKETS, Waited};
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

/// Time that a wait has had, under the key of its stack.
#[derive(Clone, Copy, Debug)]
pub struct WaitTime {
    pub key: u64,
    pub weight_us: u64,
    pub interval: Interval,
}

#[derive(Debug)]
pub struct Waits {
    pub limits: Limits,
    /// Whether waits for a CPU are timed too, and kept apart.
    pub is_wall: bool,
    probe: usize,
    table: SharedMemory,
    stacks: HashMap<u64, Arc<Sample>>,
    /// The stacks that no wait had at the survey, and that have not been sent again since.
    idle: HashSet<u64>,
    /// The time that was taken from open waits, which BPF's count of what it took lacks.
    pub taken_us: u64,
    /// The buckets that had threads at the last look. Reading only these spares most of the table.
    occupied: Vec<usize>,
    /// Whether a stack has come since then, which may be that of a new thread.
    has_new_stack: bool,
    /// Whether an open wait that counts had no stack, when time was last taken.
    pub lacks_stack: bool,
}

impl Waits {
    /// Waits are followed from now on, and count from [`Self::begin`].
    pub fn attach(
        program: &Program,
        probe: usize,
        min_block: Duration,
        is_wall: bool,
    ) -> Result<Self> {
        let limits = program.map_array("wait_control", 0, control::WORDS * 8)?;
        let limits = Limits(Arc::new(limits));
        let min_us = min_block.as_micros().try_into().unwrap_or(u64::MAX);
        for (index, value) in [
            (control::FROM_US, u64::MAX),
            (control::UNTIL_US, u64::MAX),
            (control::MIN_US, min_us),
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
        if is_wall {
            program.hook("on_wakeup", "sched_wakeup")?;
            program.hook("on_exec", "sched_process_exec")?;
            program.hook("on_exit", "sched_process_exit")?;
        }
        program.hook("on_switch", "sched_switch")?;
        if is_wall {
            program.hook_births()?;
        }
        Ok(Self {
            limits,
            is_wall,
            probe,
            table: program.map_array("waits", 0, WAIT_BUCKETS * size_of::<Bucket>())?,
            stacks: HashMap::default(),
            idle: HashSet::default(),
            taken_us: 0,
            occupied: Vec::new(),
            has_new_stack: false,
            lacks_stack: false,
        })
    }

    pub fn begin(&self) {
        self.limits.word(control::FROM_US).store(now_us(), SeqCst);
    }

    pub fn end(&self) {
        self.limits.word(control::UNTIL_US).store(now_us(), SeqCst);
    }

    pub fn remember(&mut self, key: u64, sample: Arc<Sample>) {
        self.has_new_stack = true;
        self.idle.remove(&key);
        self.stacks.insert(key, sample);
    }

    pub fn delivery(&self, time: WaitTime) -> Delivery {
        let WaitTime {
            key,
            weight_us: weight,
            interval,
        } = time;
        match self.stacks.get(&key) {
            Some(sample) => Delivery::Samples {
                sample: sample.clone(),
                weight,
                interval,
                route: match key & layout::KEY_HASHED {
                    0 => Route::Copied,
                    _ => Route::Sent,
                },
            },
            None => Delivery::Lost {
                probe: self.probe,
                weight,
                interval,
                loss: match key {
                    0 => Loss::RingFull,
                    _ => Loss::Unexplained,
                },
            },
        }
    }

    /// Takes the time that open waits have had so far, each with its key. One that is still below
    /// the minimum or has no stack yet keeps its time, unless the recording has ended.
    pub fn take_open(&mut self) -> Vec<WaitTime> {
        self.find_occupied();
        self.take_known_open()
    }

    /// Like [`Self::take_open`], but cheaper. It can miss a thread that is newer than the last survey.
    pub fn take_open_quickly(&mut self) -> Vec<WaitTime> {
        if self.has_new_stack {
            self.find_occupied();
        }
        self.take_known_open()
    }

    fn take_known_open(&mut self) -> Vec<WaitTime> {
        let [from, until, min] = [control::FROM_US, control::UNTIL_US, control::MIN_US]
            .map(|index| self.limits.word(index).load(SeqCst));
        let (now, has_ended) = (now_us(), until != u64::MAX);
        let end = now.min(until);
        let (mut taken, mut lacks_stack) = (Vec::new(), false);
        let ending_now = |key, weight_us: u64| WaitTime {
            key,
            weight_us,
            interval: Interval {
                from_ns: end.saturating_sub(weight_us) * 1000,
                until_ns: end * 1000,
            },
        };
        for wait in self.each() {
            if has_ended {
                taken.push(ending_now(0, wait[layout::OWED_US].swap(0, SeqCst)));
            }
            // If the exchange succeeds, what was read in between is of the same wait.
            let [since, key, began, woken] = [
                layout::SINCE_US,
                layout::KEY,
                layout::BEGAN_US,
                layout::WOKEN_US,
            ]
            .map(|field| wait[field].load(SeqCst));
            let is_short = now.saturating_sub(began) < min;
            lacks_stack |= since != 0 && !is_short && key == 0;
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
            } else if self.is_wall && woken != 0 && key != 0 {
                let runnable = end.saturating_sub(woken).min(weight);
                taken.push(ending_now(key, weight - runnable));
                taken.push(ending_now(key | layout::KEY_WOKEN, runnable));
            } else {
                taken.push(ending_now(key, weight));
            }
        }
        self.lacks_stack = lacks_stack;
        taken.retain(|time| time.weight_us > 0);
        self.taken_us += taken.iter().map(|time| time.weight_us).sum::<u64>();
        taken
    }

    /// The keys of the open waits.
    pub fn survey(&mut self) -> HashSet<u64> {
        self.find_occupied();
        let keys = self.each().map(|wait| wait[layout::KEY].load(SeqCst));
        let open: HashSet<_> = keys
            .flat_map(|key| [key, key | layout::KEY_WOKEN])
            .collect();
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

    fn find_occupied(&mut self) {
        let buckets = self.buckets();
        let has_thread =
            |&at: &usize| layout::places(&buckets[at]).any(|(task, _)| task.load(Relaxed) != 0);
        self.occupied = (0..buckets.len()).filter(has_thread).collect();
        self.has_new_stack = false;
    }

    /// The waits in the buckets that are known to be occupied.
    fn each(&self) -> impl Iterator<Item = &Wait> {
        let buckets = self.occupied.iter().map(|&at| &self.buckets()[at]);
        let places = buckets.flat_map(layout::places);
        places.filter_map(|(task, wait)| (task.load(Relaxed) != 0).then_some(wait))
    }
}

fn now_us() -> u64 {
    perf::now_ns() / 1000
}
