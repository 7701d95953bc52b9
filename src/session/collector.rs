//! The thread that keeps the sampler drained.

use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit};

use super::coverage::Coverage;
use crate::perf::now_ns;
use crate::sampler::{Delivery, Ignored, Options, Progress, Sample, Sampler};

/// How long a new stack may wait in the ring.
const DRAIN_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
const HARVEST_EVERY: Duration = Duration::from_secs(1);
/// When this many batches wait to be named, the ring fills instead, and losses are counted there.
const MAX_BATCHES: usize = 1024;

#[derive(Debug)]
pub struct Batch {
    pub deliveries: Vec<Delivery>,
    /// Whether this answers a call of [`Collector::flush`].
    pub is_flush: bool,
    /// Later than all of its samples.
    pub time_ns: u64,
}

#[derive(Debug)]
pub struct Collector {
    pub progress: Progress,
    pub coverage: Coverage,
    ignored: Ignored,
    /// A byte in it asks for a flush. Closing it stops the thread.
    lifeline: OwnedFd,
}

impl Collector {
    /// Starts sampling. The channel closes after the last delivery.
    pub fn start(options: &Options) -> Result<(Self, Receiver<Batch>)> {
        claim_resources();
        let (requests, lifeline) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        let coverage = Coverage::new(options);
        let watched = coverage.clone();
        let sampler = Sampler::start(options)?;
        let (progress, ignored) = (sampler.progress(), sampler.ignored());
        let (sender, receiver) = crossbeam_channel::bounded(MAX_BATCHES);
        let thread = thread::Builder::new().name("ebprof-collect".into());
        thread
            .spawn(move || collect(sampler, &watched, &requests, sender))
            .context("cannot start a thread")?;
        Ok((
            Self {
                progress,
                coverage,
                ignored,
                lifeline,
            },
            receiver,
        ))
    }

    /// Asks for every sample taken so far. They will all have come with the batch that answers.
    pub fn flush(&self) {
        // If the thread has ended, the closed channel says so.
        let _ = rustix::io::write(&self.lifeline, &[0]);
    }

    /// Has BPF drop the samples of this one's process, until that calls exec, exits or moves to
    /// another cgroup. Those already taken still come. If more come later, call this again.
    pub fn ignore(&self, sample: &Sample) {
        self.ignored.insert(sample);
    }

    /// Samples all that was ignored again, from now on.
    pub fn reconsider(&self) {
        self.ignored.clear();
    }

    pub fn stop(self) {
        drop(self.lifeline);
    }
}

/// These are best efforts, and pass to the threads that start later.
fn claim_resources() {
    // Among 200 busy threads we would get 1% of a core, just when we are needed.
    let _ = rustix::process::setpriority_process(None, -20);
    // Every binary in use is held open, and an ordinary user's perf buffers count as locked.
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = rustix::process::getrlimit(resource).maximum;
        let current = maximum;
        let _ = rustix::process::setrlimit(resource, Rlimit { current, maximum });
    }
}

fn collect(mut sampler: Sampler, coverage: &Coverage, requests: &OwnedFd, out: Sender<Batch>) {
    let mut harvested = Instant::now();
    loop {
        let wakers = [requests.as_fd()].into_iter().chain(sampler.wakers());
        let mut fds: Vec<_> = wakers
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // After an error, such as EINTR, draining early does no harm.
        let _ = poll(&mut fds, Some(&DRAIN_EVERY));
        let is_flush = !fds[0].revents().is_empty();
        if is_flush && rustix::io::read(requests, &mut [0]) != Ok(1) {
            break;
        }
        let mut deliveries = sampler.drain();
        if is_flush {
            deliveries.append(&mut sampler.take_open_waits());
        }
        if is_flush || harvested.elapsed() >= HARVEST_EVERY {
            harvested = Instant::now();
            coverage.check();
            deliveries.append(&mut sampler.harvest());
        }
        if (is_flush || !deliveries.is_empty())
            && out
                .send(Batch {
                    deliveries,
                    is_flush,
                    time_ns: now_ns(),
                })
                .is_err()
        {
            break;
        }
    }
    let _ = out.send(Batch {
        deliveries: sampler.stop(),
        is_flush: false,
        time_ns: now_ns(),
    });
    // Detaching takes the kernel a while, for which the output need not wait.
    drop(out);
}

#[cfg(test)]
mod tests;
