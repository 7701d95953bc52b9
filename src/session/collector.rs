//! The thread that keeps the sampler drained.

use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit};

use crate::sampler::{Delivery, Options, Progress, Sampler};

/// How long a new stack may wait in the ring.
const DRAIN_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
const HARVEST_EVERY: Duration = Duration::from_secs(1);
/// When this many batches wait to be named, the ring fills instead, and losses are counted there.
const MAX_BATCHES: usize = 1024;

#[derive(Debug)]
pub struct Collector {
    pub progress: Progress,
    /// Closing it stops the thread.
    lifeline: OwnedFd,
}

impl Collector {
    /// Starts sampling. The channel closes after the last delivery.
    pub fn start(options: &Options) -> Result<(Self, Receiver<Vec<Delivery>>)> {
        claim_resources();
        let (stopped, lifeline) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        let sampler = Sampler::start(options)?;
        let progress = sampler.progress();
        let (sender, receiver) = crossbeam_channel::bounded(MAX_BATCHES);
        let thread = thread::Builder::new().name("ebprof-collect".into());
        thread
            .spawn(move || collect(sampler, &stopped, sender))
            .context("cannot start a thread")?;
        Ok((Self { progress, lifeline }, receiver))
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

fn collect(mut sampler: Sampler, stopped: &OwnedFd, out: Sender<Vec<Delivery>>) {
    let mut harvested = Instant::now();
    loop {
        let wakers = [stopped.as_fd()].into_iter().chain(sampler.wakers());
        let mut fds: Vec<_> = wakers
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // After an error, such as EINTR, draining early does no harm.
        let _ = poll(&mut fds, Some(&DRAIN_EVERY));
        if !fds[0].revents().is_empty() {
            break;
        }
        let mut batch = sampler.drain();
        if harvested.elapsed() >= HARVEST_EVERY {
            harvested = Instant::now();
            batch.append(&mut sampler.harvest());
        }
        if !batch.is_empty() && out.send(batch).is_err() {
            break;
        }
    }
    let _ = out.send(sampler.stop());
    // Detaching takes the kernel a while, for which the output need not wait.
    drop(out);
}
