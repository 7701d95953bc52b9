//! Chooses between BPF and the fallback, and gives both one interface.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;

use super::fallback::{Fallback, Status};
use super::{BpfStatus, Delivery, Ignored, LeftOut, Options, Probe, Target, bpf, support};
use crate::perf::{self, Trigger};
use crate::process;

#[derive(Debug)]
pub enum Sampler {
    Bpf(Box<bpf::Sampler>),
    Perf(Box<Fallback>),
}

impl Sampler {
    /// Returns once sampling has begun.
    pub fn start(options: &Options) -> Result<Self> {
        anyhow::ensure!(options.probes.len() <= super::MAX_PROBES, "too many probes");
        if let Target::Processes { pids, .. } = &options.target {
            pids.iter().try_for_each(|&pid| process::check_pid(pid))?;
        }
        support::architecture()?;
        support::descriptors(options)?;
        // The clocks get their head start while the program loads.
        let hotplug = perf::Hotplug::new();
        let idle = perf::Idle::open(options.probes.iter().map(Probe::request).collect());
        let triggers = Vec::from_iter(options.probes.iter().map(|probe| &probe.trigger));
        log::debug!(
            "the target is {:?}, sampled by {triggers:?}",
            options.target
        );
        let started = Instant::now();
        let loaded = support::load(options);
        match &loaded {
            Ok(_) => log::debug!("loaded the BPF sampler in {:.1?}", started.elapsed()),
            Err(error) => log::debug!("cannot use BPF: {error:#}"),
        }
        Ok(match loaded {
            Ok(program) => {
                let sampler =
                    idle.and_then(|idle| bpf::Sampler::start(options, program, (hotplug, idle)));
                Self::Bpf(Box::new(sampler.map_err(support::explain_refusal)?))
            }
            Err(no_bpf)
                if options.may_fall_back
                    && let Some(option) = triggers.iter().find_map(|it| needs_bpf(it)) =>
            {
                return Err(no_bpf.context(format!("{option} needs BPF")));
            }
            Err(no_bpf) if !options.may_fall_back => return Err(no_bpf),
            Err(no_bpf) => Self::Perf(Box::new(Fallback::start(options, &no_bpf)?)),
        })
    }

    pub fn progress(&self) -> Progress {
        match self {
            Self::Bpf(sampler) => Progress::Bpf(sampler.status()),
            Self::Perf(sampler) => Progress::Perf(sampler.status.clone()),
        }
    }

    pub fn ignored(&self) -> Ignored {
        match self {
            Self::Bpf(sampler) => sampler.ignored.clone(),
            Self::Perf(_) => Ignored::default(),
        }
    }

    /// One of them is readable when there is urgent work for [`Self::drain`].
    pub fn wakers(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Bpf(sampler) => vec![sampler.as_fd()],
            Self::Perf(sampler) => sampler.wakers(),
        }
    }

    /// The new stacks. Also to be called on a timer. At the end of a bucket, the counts so far are
    /// taken too, so that they get its time. They may come with a later call.
    pub fn drain(&mut self, ends_bucket: bool) -> Vec<Delivery> {
        match self {
            Self::Bpf(sampler) => sampler.drain(ends_bucket),
            Self::Perf(sampler) => sampler.drain(),
        }
    }

    /// All samples up to now. It also frees what has ended.
    pub fn harvest(&mut self) -> Vec<Delivery> {
        match self {
            Self::Bpf(sampler) => sampler.harvest(),
            Self::Perf(sampler) => sampler.harvest(),
        }
    }

    /// The time that waits which are still open have had since the last call.
    pub fn take_open_waits(&mut self) -> Vec<Delivery> {
        match self {
            Self::Bpf(sampler) => sampler.take_open_waits(),
            Self::Perf(_) => Vec::new(),
        }
    }

    /// What has gone wrong since the last call, without ending the sampling.
    pub fn take_faults(&mut self) -> Vec<anyhow::Error> {
        match self {
            Self::Bpf(sampler) => sampler.take_faults(),
            Self::Perf(_) => Vec::new(),
        }
    }

    /// Ends sampling, and returns all that is left.
    pub fn stop(&mut self) -> Vec<Delivery> {
        match self {
            Self::Bpf(sampler) => sampler.stop(),
            Self::Perf(sampler) => sampler.stop(),
        }
    }
}

/// The option that asks for `trigger`, unless the fallback can serve it.
fn needs_bpf(trigger: &Trigger) -> Option<&'static str> {
    match trigger {
        Trigger::Block { .. } => Some("--off-cpu"),
        Trigger::Wait | Trigger::Running { .. } => Some("--wall"),
        Trigger::Fault => Some("--memory"),
        _ => trigger.period_ns().is_none().then_some("--probe"),
    }
}

/// What other threads may ask while a sampler runs.
#[derive(Clone, Debug)]
pub enum Progress {
    Bpf(BpfStatus),
    Perf(Arc<Status>),
}

impl Progress {
    pub fn taken(&self) -> u64 {
        match self {
            Self::Bpf(status) => status.taken(),
            Self::Perf(status) => status.taken.load(Relaxed),
        }
    }

    /// What BPF and the side-band records have brought from the kernel, once sampling has ended.
    pub fn received_bytes(&self) -> Option<u64> {
        match self {
            Self::Bpf(status) => Some(status.received_bytes.load(Relaxed)),
            Self::Perf(_) => None,
        }
    }

    pub fn left_out(&self) -> LeftOut {
        match self {
            Self::Bpf(status) => status.left_out(),
            Self::Perf(_) => LeftOut::default(),
        }
    }

    pub fn targets_gone(&self) -> bool {
        match self {
            Self::Bpf(status) => status.targets_gone(),
            Self::Perf(status) => status.targets_gone.load(Relaxed),
        }
    }
}
