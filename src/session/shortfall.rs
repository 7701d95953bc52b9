//! Says what a recording by the fallback sampler, or of time off the CPU, lacks.

use std::sync::atomic::Ordering::Relaxed;

use super::{Notice, Recording};
use crate::sampler::{FallbackStatus, LeftOut};

/// Every recording ends within a period, so a little is always unseen.
const MIN_UNSEEN_PERCENT: f64 = 1.0;

pub fn report(status: &FallbackStatus, frequency_hz: u32, recording: &mut Recording) {
    let stats = &mut recording.stats;
    stats.unseen = status.unseen.load(Relaxed);
    let (missing, place) = match status.sees_kernel {
        true => ("", ""),
        false => ("time in the kernel, ", "in the kernel, or "),
    };
    let mut notices = vec![Notice {
        what: format!(
            "sampled with perf events, which miss {missing}very short processes, and callers \
             beyond {} KiB of stack ({})",
            status.stack_bytes >> 10,
            status.cause
        ),
        remedy: status.remedy.clone(),
    }];
    let all = stats.samples + stats.dropped + stats.unseen;
    let percent = 100.0 * stats.unseen as f64 / all.max(1) as f64;
    if percent >= MIN_UNSEEN_PERCENT {
        let seconds = stats.unseen as f64 / f64::from(frequency_hz);
        notices.push(Notice {
            what: format!(
                "{seconds:.3} s of CPU time ({percent:.1}%) is not in the profile: it was spent \
                 {place}by threads that ended before their next sample"
            ),
            remedy: "the shares are of the rest; a recording with BPF sees all of it".into(),
        });
    }
    if status.refused > 0 {
        notices.push(Notice {
            what: format!(
                "{} of the target's descendants may not be sampled by this user",
                status.refused
            ),
            remedy: status.remedy.clone(),
        });
    }
    recording.notices.splice(..0, notices);
}

pub fn report_waits(left_out: LeftOut, recording: &mut Recording) {
    recording.stats.left_out = left_out;
    if left_out.untimed_waits > 0 {
        recording.notices.insert(
            0,
            Notice {
                what: format!(
                    "{} waits are missing: ebprof had no room for their threads, or did not see them end",
                    left_out.untimed_waits
                ),
                remedy: "profile fewer processes: there is room for about 25,000 threads".into(),
            },
        );
    }
}
