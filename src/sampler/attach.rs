//! Puts perf events on each thread of the targets.

use std::io::ErrorKind;

use anyhow::Result;
use foldhash::HashSet;

use super::support;
use crate::error::with_help;
use crate::perf::Stream;
use crate::process;

/// A thread can start another before it has events to pass on, so we look again. The bound is for
/// a target that never stops starting them: by then the new ones have inherited theirs.
const MAX_ROUNDS: usize = 4;

#[derive(Debug, Default)]
pub struct Attached {
    pub tgids: HashSet<u32>,
    pub tids: HashSet<u32>,
    /// Descendants that we may not watch, such as another user's.
    pub refused: HashSet<u32>,
}

/// `list` gives the processes as they are now. A refusal is an error only for the `required` ones.
pub fn attach(
    list: impl Fn() -> Vec<u32>,
    required: &[u32],
    streams: &mut [&mut Stream],
) -> Result<Attached> {
    let mut attached = Attached::default();
    for _ in 0..MAX_ROUNDS {
        let known = attached.tids.len();
        let mut tgids = list();
        tgids.retain(|&tgid| tgid != std::process::id());
        for tgid in tgids {
            for tid in process::tids(tgid).filter(|&tid| attached.tids.insert(tid)) {
                match streams.iter_mut().try_for_each(|s| s.attach(tid)) {
                    Ok(()) => drop(attached.tgids.insert(tgid)),
                    Err(e) if e.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(e)
                        if e.kind() == ErrorKind::PermissionDenied && !required.contains(&tgid) =>
                    {
                        attached.refused.insert(tgid);
                    }
                    Err(error) => return Err(explain(tgid, &error)),
                }
            }
        }
        if attached.tids.len() == known {
            break;
        }
    }
    Ok(attached)
}

/// A thread that started while we attached has its own clock and an inherited one, of which only
/// one may count.
#[derive(Debug, Default)]
pub struct ChosenClock {
    /// The chosen clock, and the others that have ticked since it did.
    round: Vec<u64>,
}

impl ChosenClock {
    /// A clock that ticks twice while the chosen one is silent takes over: a thread that calls exec
    /// gets the main thread's ID, but keeps its own clock.
    pub fn accepts(&mut self, event_id: u64) -> bool {
        let starts_round = self.round.is_empty() || self.round.contains(&event_id);
        if starts_round {
            self.round.clear();
        }
        self.round.push(event_id);
        starts_round
    }
}

fn explain(tgid: u32, error: &std::io::Error) -> anyhow::Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EMFILE) => "raise `ulimit -Hn`: each thread takes two descriptors a CPU".into(),
        Some(libc::EINVAL) => "leave out --no-children, which needs Linux 5.13".into(),
        _ => format!(
            "without privilege only your own processes can be recorded; {}",
            support::rerun_with_sudo()
        ),
    };
    with_help(format!("cannot sample process {tgid}: {error}"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_clock_counts_until_it_falls_silent() {
        let mut chosen = ChosenClock::default();
        let mut ticks = vec![1, 2, 3, 1, 2, 3, 1, 4, 4, 4];
        ticks.retain(|&id| chosen.accepts(id));
        assert_eq!(ticks, [1, 1, 1, 4, 4]);
    }
}
