//! The thread that keeps the sampler drained.

use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit};

use crate::sampler::{Delivery, Gauge, Options, Sampler};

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
    pub gauge: Gauge,
    /// Closing it stops the thread.
    lifeline: OwnedFd,
}

impl Collector {
    /// Starts sampling. The channel closes after the last delivery.
    pub fn start(options: &Options) -> Result<(Self, Receiver<Vec<Delivery>>)> {
        claim_resources();
        let (stopped, lifeline) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        let sampler = Sampler::start(options)?;
        let gauge = sampler.gauge();
        let (sender, receiver) = crossbeam_channel::bounded(MAX_BATCHES);
        let thread = thread::Builder::new().name("ebprof-collect".into());
        thread
            .spawn(move || collect(sampler, &stopped, sender))
            .context("cannot start a thread")?;
        Ok((Self { gauge, lifeline }, receiver))
    }

    pub fn stop(self) {
        drop(self.lifeline);
    }
}

/// Both are best efforts, and pass to the threads that start later.
fn claim_resources() {
    // Among 200 busy threads we would get 1% of a core, just when we are needed.
    let _ = rustix::process::setpriority_process(None, -20);
    // Every binary in use is held open.
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn collect(mut sampler: Sampler, stopped: &OwnedFd, out: Sender<Vec<Delivery>>) {
    let mut harvested = Instant::now();
    loop {
        let mut fds = [
            PollFd::new(stopped, PollFlags::IN),
            PollFd::new(&sampler, PollFlags::IN),
        ];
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
