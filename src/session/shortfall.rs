//! Says what a recording by the fallback sampler lacks.

use std::sync::atomic::Ordering::Relaxed;

use super::{Notice, Recording};
use crate::sampler::FallbackStatus;

/// Every recording ends within a period, so a little is always unseen.
const MIN_UNSEEN_PERCENT: f64 = 1.0;

pub fn report(status: &FallbackStatus, frequency_hz: u32, recording: &mut Recording) {
    let stats = &mut recording.stats;
    stats.sampler = "perf";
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
