//! Lists the processes that are older than the sampler, so that their runtimes are known before their
//! first samples. A process that is missed here is attached after its first sample.

use std::time::{Duration, Instant};

use super::Target;
use crate::process::{self, Binaries, Mappings, Tracker};
use crate::runtime;

/// How long the search of a cgroup or of the machine may delay the start.
const MAX_SEARCH: Duration = Duration::from_secs(1);

/// Passes the mappings of each of the target's running processes to `examine`. It may leave out the
/// files that are unlikely to have a runtime.
pub fn for_each(target: &Target, tracker: &Tracker, mut examine: impl FnMut(u32, &Mappings)) {
    match target {
        Target::Command { .. } => {}
        Target::Processes { .. } => {
            (tracker.known()).for_each(|(tgid, mappings)| examine(tgid, mappings));
        }
        // The program itself may have an interpreter linked in, whatever its name.
        Target::Cgroup(cgroup) => search(cgroup.processes(), true, examine),
        // Most of these processes will never be sampled, and their files may be on any mount.
        Target::Machine => search(process::all_tgids(), false, examine),
    }
}

/// Opens only the files that are named like a runtime's, and each program if `opens_programs`.
fn search(
    tgids: impl Iterator<Item = u32>,
    opens_programs: bool,
    mut examine: impl FnMut(u32, &Mappings),
) {
    let (start, mut binaries) = (Instant::now(), Binaries::default());
    for tgid in tgids.take_while(|_| start.elapsed() < MAX_SEARCH) {
        // A program lies below its libraries.
        let mut wants_next = opens_programs;
        let mappings = binaries.open_mapped(tgid, |path| {
            std::mem::take(&mut wants_next) || runtime::is_likely_path(path)
        });
        examine(tgid, &mappings);
    }
}
