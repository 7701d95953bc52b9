//! Tracks which program each process ran at the time of a sample, and in which cgroups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Task;
use super::identity::{self, Identity, ReadFailure};
use super::pending_execs::IdentitySlot;
use super::watcher::{Change, Watcher};

/// How long a sample that was taken during exec waits for the arguments to be set up. Only one
/// sample of each exec waits.
const MAX_WAIT: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_micros(250);

/// A value that changes whenever the identity behind a PID may have changed. A sampler that cannot
/// provide it leaves it zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Incarnation {
    pub start_time: u64,
    pub exec_id: u64,
    /// A value that changes when the process moves in any cgroup hierarchy.
    pub membership: u64,
}

#[derive(Debug, Default)]
struct ProcessIdentity {
    /// The identity that was read after the exec. Forked children share it.
    origin: IdentitySlot,
    /// The incarnation of the last sample, and the identity that it was given.
    sampled: Option<(Incarnation, Arc<Identity>)>,
    /// Whether an exec may have gone unnoticed.
    may_have_missed_exec: bool,
    waited: bool,
}

#[derive(Debug, Default)]
pub struct Identities {
    by_tgid: HashMap<u32, ProcessIdentity>,
}

impl Identities {
    /// Returns the identity of `task` at `time_ns`. The watcher's changes must have been applied up
    /// to that time.
    pub fn of(
        &mut self,
        task: Task,
        now: Incarnation,
        time_ns: u64,
        watcher: &mut Watcher,
    ) -> Option<Arc<Identity>> {
        let entry = self.by_tgid.entry(task.tgid).or_default();
        if let Some((then, identity)) = &entry.sampled {
            if *then == now {
                return Some(identity.clone());
            }
            // A change of `exec_id` alone does not show a new exec, because the counter rises just
            // after the exec record.
            if then.start_time != now.start_time
                || entry.may_have_missed_exec && then.exec_id != now.exec_id
            {
                *entry = ProcessIdentity::default();
            }
        }
        let known = entry.sampled.as_ref().map(|(_, identity)| &**identity);
        let identity = match known.or(entry.origin.get()) {
            Some(known) => Identity {
                tgid: task.tgid,
                cgroups: identity::read_cgroups(task.tid)
                    .filter(|_| !is_pid_reused(task.tgid, time_ns, watcher))
                    .unwrap_or_else(|| known.cgroups.clone()),
                ..known.clone()
            },
            None => entry.read(task, time_ns, watcher)?,
        };
        let same = entry.sampled.take().filter(|(_, old)| **old == identity);
        let identity = same.map_or_else(|| Arc::new(identity), |(_, old)| old);
        entry.sampled = Some((now, identity.clone()));
        Some(identity)
    }

    pub fn apply(&mut self, change: &Change, time_ns: u64, watcher: &mut Watcher) {
        let (tgid, origin) = match *change {
            Change::Exec { tgid, ref identity } => (tgid, identity.clone()),
            Change::Fork { tgid, parent_tgid } => {
                (tgid, self.inherited_by_child(parent_tgid, time_ns, watcher))
            }
            // After lost records, an identity is kept only if a later sample's incarnation can
            // confirm it.
            Change::Gap => {
                return self.by_tgid.retain(|_, entry| {
                    entry.may_have_missed_exec = true;
                    let known = |(then, _): &(Incarnation, _)| *then != Incarnation::default();
                    entry.sampled.as_ref().is_some_and(known)
                });
            }
            _ => return,
        };
        let entry = ProcessIdentity {
            origin,
            ..ProcessIdentity::default()
        };
        self.by_tgid.insert(tgid, entry);
    }

    fn inherited_by_child(
        &mut self,
        tgid: u32,
        time_ns: u64,
        watcher: &mut Watcher,
    ) -> IdentitySlot {
        let parent = self.by_tgid.entry(tgid).or_default();
        // The children of kthreadd take names of their own.
        let is_kernel = |origin: &Identity| origin.command_line == "kthreadd";
        if parent.may_have_missed_exec {
            return read_at(tgid, tgid, time_ns, watcher)
                .ok()
                .filter(|origin| !is_kernel(origin))
                .map_or_else(IdentitySlot::default, |origin| Arc::new(origin.into()));
        }
        if parent.origin.get().is_none()
            && let Ok(identity) = read_at(tgid, tgid, time_ns, watcher)
        {
            let _ = parent.origin.set(identity);
        }
        match parent.origin.get() {
            Some(origin) if !is_kernel(origin) => parent.origin.clone(),
            _ => IdentitySlot::default(),
        }
    }

    pub fn knows(&self, tgid: u32) -> bool {
        self.by_tgid.contains_key(&tgid)
    }

    pub fn tgids(&self) -> impl Iterator<Item = u32> {
        self.by_tgid.keys().copied()
    }

    pub fn forget(&mut self, tgid: u32) {
        self.by_tgid.remove(&tgid);
    }
}

impl ProcessIdentity {
    fn read(&mut self, task: Task, time_ns: u64, watcher: &mut Watcher) -> Option<Identity> {
        let began = Instant::now();
        loop {
            let read = read_at(task.tgid, task.tid, time_ns, watcher)
                .or_else(|_| read_at(task.tgid, task.tgid, time_ns, watcher));
            match read {
                Ok(identity) => return Some(self.origin.get_or_init(|| identity).clone()),
                Err(ReadFailure::Early) if !self.waited => std::thread::sleep(RETRY),
                // The watcher's thread may have read it in the meantime.
                Err(_) => return self.origin.get().cloned(),
            }
            self.waited = began.elapsed() >= MAX_WAIT;
        }
    }
}

/// Reads the identity from /proc. That shows the present state, so this fails if the PID has had an
/// exec or been reused since `time_ns`.
fn read_at(
    tgid: u32,
    tid: u32,
    time_ns: u64,
    watcher: &mut Watcher,
) -> Result<Identity, ReadFailure> {
    let read = Identity::read(tgid, tid);
    let replaced = watcher.since(time_ns).any(|change| match *change {
        Change::Exec { tgid: of, .. } | Change::Fork { tgid: of, .. } => of == tgid,
        Change::Gap => !identity::is_kernel_thread(tid),
        _ => false,
    });
    if replaced {
        Err(ReadFailure::Gone)
    } else {
        read
    }
}

fn is_pid_reused(tgid: u32, time_ns: u64, watcher: &mut Watcher) -> bool {
    let mut changes = watcher.since(time_ns);
    changes.any(|change| matches!(*change, Change::Fork { tgid: of, .. } if of == tgid))
}
