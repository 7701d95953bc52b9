//! Holds samples back while a runtime fetches their names, so that other samples need not wait.
//!
//! Each delivery that goes in comes out once, and those of one process keep their order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::{Batch, Frames};
use crate::sampler::Delivery;

/// Further samples are named by what is known.
const MAX_HELD: usize = 1 << 16;
/// How long a profile that is due waits for names.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_WHEN_DUE: Duration = Duration::from_millis(5);

#[derive(Debug)]
struct Item<T> {
    delivery: Delivery,
    tag: T,
    time_ns: u64,
}

/// `T` is what the caller wants back with each delivery.
#[derive(Debug)]
pub struct Backlog<T = ()> {
    frames: Frames,
    ready: VecDeque<Item<T>>,
    held: Vec<Item<T>>,
    /// The processes in `held`.
    waiting: HashSet<u32>,
}

impl<T> Backlog<T> {
    /// For deliveries that `frames` or a sibling will name.
    pub fn new(frames: &Frames) -> Self {
        Self {
            frames: frames.sibling(),
            ready: VecDeque::new(),
            held: Vec::new(),
            waiting: HashSet::default(),
        }
    }

    /// `time_ns` is that of the delivery's batch.
    pub fn push(&mut self, delivery: Delivery, tag: T, time_ns: u64) {
        let item = Item {
            delivery,
            tag,
            time_ns,
        };
        self.place(item, false);
    }

    /// The next delivery that is ready. It must be named before the next call.
    pub fn pop(&mut self) -> Option<(Delivery, T)> {
        let item = self.ready.pop_front()?;
        self.frames.set_time(item.time_ns);
        Some((item.delivery, item.tag))
    }

    /// Makes ready those whose names have come. To be called now and then, even when none is held.
    pub fn poll(&mut self) {
        self.frames.sweep();
        self.retry(false);
    }

    /// Makes all of them ready, after a short wait for their names.
    pub fn settle(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        self.retry(true);
        while !self.held.is_empty() && Instant::now() < deadline {
            std::thread::sleep(POLL_WHEN_DUE);
            self.retry(true);
        }
        self.release_all();
    }

    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty()
    }

    fn release_all(&mut self) {
        self.ready.extend(self.held.drain(..));
        self.waiting.clear();
    }

    fn retry(&mut self, is_urgent: bool) {
        self.waiting.clear();
        for item in std::mem::take(&mut self.held) {
            self.place(item, is_urgent);
        }
    }

    fn place(&mut self, item: Item<T>, is_urgent: bool) {
        match &item.delivery {
            Delivery::Samples { sample, .. }
                if self.waiting.contains(&sample.tgid)
                    || !self.frames.is_ready(sample, item.time_ns, is_urgent) =>
            {
                self.waiting.insert(sample.tgid);
                self.held.push(item);
                if self.held.len() >= MAX_HELD {
                    self.release_all();
                }
            }
            _ => self.ready.push_back(item),
        }
    }
}

impl Backlog {
    pub fn push_batch(&mut self, batch: Batch) {
        for delivery in batch.deliveries {
            self.push(delivery, (), batch.time_ns);
        }
    }
}
