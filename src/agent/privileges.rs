//! Gives up `CAP_SYS_ADMIN`, which the agent is granted only for Debian's and Ubuntu's kernels.
//!
//! At their default `kernel.perf_event_paranoid` they open no perf event without it. There it stays
//! with a confined child that does nothing else; on other kernels nothing keeps it.

use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet};

use crate::error::Help;
use crate::sys::perf_broker;
use crate::{process, sampler};

const WIDE: CapabilitySet = CapabilitySet::SYS_ADMIN;
/// The kernel accepts [`WIDE`] in place of each of these.
const NARROW: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::CHECKPOINT_RESTORE);

/// Call this before any thread starts, because each thread has capabilities of its own.
pub fn shed_privileges() -> Result<()> {
    let mut sets = thread::capabilities(None)?;
    // An unconfined root may load a kernel module, and so could take any capability back.
    let is_unconfined = sets.effective.contains(CapabilitySet::SYS_MODULE);
    if is_unconfined || !sets.effective.contains(WIDE | NARROW) {
        return Ok(());
    }
    // This may have to mount a procfs. A failure is reported where /proc is needed.
    let _ = process::check_root();

    sets.effective -= WIDE;
    thread::set_capabilities(None, sets)?;
    if sampler::perf_events().is_err() {
        perf_broker::start(WIDE)
            .context("cannot start the process that opens perf events")
            .help("allow the agent to fork and to use seccomp, or set kernel.perf_event_paranoid to 2")?;
    }
    sets.permitted -= WIDE;
    sets.inheritable -= WIDE;
    thread::set_capabilities(None, sets).context("cannot give up CAP_SYS_ADMIN")?;
    // An exec by root would bring the capability back.
    Ok(thread::set_no_new_privs(true)?)
}
