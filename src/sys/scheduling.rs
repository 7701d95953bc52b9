//! How soon the scheduler runs a thread that wakes.

use std::io;

/// The shortest slice that the kernel accepts.
const SLICE_NS: u64 = 100_000;

/// Gives this thread, and those that it starts, the shortest time slice. Its share of the CPU stays
/// the same, but it need not wait for the end of another thread's slice. Kernels before Linux 6.12
/// accept the request and ignore it.
pub fn ask_for_short_slices() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: rustix::process::getpriority_process(None)?,
        sched_priority: 0,
        sched_runtime: SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`, up to the size that it gives.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
