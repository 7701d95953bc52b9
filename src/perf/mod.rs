//! Perf events: the clocks that trigger samples, and the side-band records that report forks,
//! execs, exits and mappings.

mod buffer;
mod dither;
mod hotplug;
mod inherited;
mod record;
mod sample;
mod sources;
mod trigger;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TIME, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use crate::error::{Help, with_help};
pub use crate::sys::perf_event::PerfEvent;
pub use buffer::{Buffer, copy_wrapping};
pub use hotplug::Hotplug;
pub use inherited::{Inheritance, Stream, may_sample_kernel};
pub use record::{CommChange, Mmap, Record};
pub use sample::{StackSample, Tick};
pub use sources::{Idle, Programs, Request, Sources};
pub use trigger::Trigger;

/// The size of each CPU's side-band buffer. It holds the records of about 300 short processes.
const SIDE_BAND_BYTES: usize = 256 << 10;
/// The kernel silently raises any shorter period of cpu-clock to 10 µs.
const MAX_CLOCK_HZ: u32 = 100_000;

/// Returns the time on the monotonic clock, which BPF's samples and perf's records also use.
pub fn now_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The value of the sysctl `kernel.NAME`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// Fails if `hz` is above the kernel's limit, where the event would be throttled and samples would
/// silently go missing.
pub fn check_frequency(hz: u32) -> Result<()> {
    let limit = kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
    if hz == 0 || hz > MAX_CLOCK_HZ {
        let cause =
            format!("cannot sample at {hz} Hz: the kernel's clock does 1 to {MAX_CLOCK_HZ} Hz");
        let most = limit.min(MAX_CLOCK_HZ.into());
        let remedy = format!("choose {most} Hz or less, within kernel.perf_event_max_sample_rate");
        return Err(with_help(cause, remedy));
    }
    if i64::from(hz) > limit {
        return Err(with_help(
            format!("cannot sample at {hz} Hz: kernel.perf_event_max_sample_rate is {limit}"),
            format!(
                "choose {limit} Hz or less, or run `sudo sysctl kernel.perf_event_max_sample_rate={hz}`"
            ),
        ));
    }
    Ok(())
}

pub fn period_ns(hz: u32) -> u64 {
    1_000_000_000 / u64::from(hz)
}

/// Opens a buffer that wakes its reader at every fork, exec, exit and executable mapping on `cpu`.
/// With `cgroup`, only that cgroup's are reported. Returns `None` if the CPU is offline.
pub fn open_side_band(cpu: u32, cgroup: Option<BorrowedFd<'_>>) -> Result<Option<Buffer>> {
    let opened = match cgroup {
        Some(directory) => PerfEvent::open_in_cgroup(side_band(), directory, cpu),
        None => PerfEvent::open(side_band(), None, cpu),
    };
    let event = if_online(opened).context("cannot open a perf event for process records")?;
    let buffer = event.map(|event| Buffer::map(event, SIDE_BAND_BYTES));
    buffer
        .transpose()
        .context("cannot map a perf buffer")
        .help("raise the limit on locked memory (`ulimit -l`), or grant CAP_IPC_LOCK")
}

fn side_band() -> perf_event_attr {
    let mut attributes = dummy();
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_sample_id_all(1);
    attributes.set_watermark(1);
    attributes.sample_type = PERF_SAMPLE_TIME.into();
    attributes.wakeup_watermark = 1;
    attributes
}

/// A software event that counts nothing.
pub fn dummy() -> perf_event_attr {
    software(PERF_COUNT_SW_DUMMY.into())
}

fn software(config: u64) -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.set_use_clockid(1);
    attributes
}

/// One more than the highest number that a CPU of this machine can have.
pub fn possible_cpus() -> Result<u32> {
    let last = cpu_list("possible")?.pop_last();
    Ok(last.context("the kernel lists no possible CPU")? + 1)
}

/// Returns the online CPUs, or an empty set if sysfs cannot be read.
pub fn online_cpus() -> BTreeSet<u32> {
    cpu_list("online").unwrap_or_default()
}

/// Reads a list such as `0-3,8`.
fn cpu_list(name: &str) -> Result<BTreeSet<u32>> {
    let path = format!("/sys/devices/system/cpu/{name}");
    let list = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    Ok(ranges.flatten().collect())
}

fn if_online(opened: io::Result<PerfEvent>) -> io::Result<Option<PerfEvent>> {
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        opened => opened.map(Some),
    }
}
