//! Knows which program each process ran at the time of a sample, and in which cgroups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Task;
use super::arrivals::Slot;
use super::identity::{self, Identity, Unread};
use super::watcher::{Change, Watcher};

/// How long a sample from inside exec waits for the arguments. Each exec is waited for once.
const MAX_WAIT: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_micros(250);

/// Differs whenever a PID's identity may. All zeros from a sampler that cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Incarnation {
    pub start_time: u64,
    pub exec_id: u64,
    /// Changes with a move in any cgroup hierarchy.
    pub membership: u64,
}

#[derive(Debug, Default)]
struct Entry {
    /// As read after the exec. Forks share it.
    origin: Slot,
    /// What the last sample was given.
    sampled: Option<(Incarnation, Arc<Identity>)>,
    /// Whether an exec may have gone unnoticed.
    in_doubt: bool,
    waited: bool,
}

#[derive(Debug, Default)]
pub struct Identities {
    by_tgid: HashMap<u32, Entry>,
}

impl Identities {
    /// The watcher's changes must have been applied up to `time_ns`.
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
            // A differing `exec_id` alone is no sign: it rises just after the exec record.
            if then.start_time != now.start_time || entry.in_doubt && then.exec_id != now.exec_id {
                *entry = Entry::default();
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
                (tgid, self.bequest(parent_tgid, time_ns, watcher))
            }
            // A sample can vouch for the identity that an earlier one was given, and for no other.
            Change::Gap => {
                return self.by_tgid.retain(|_, entry| {
                    entry.in_doubt = true;
                    let known = |(then, _): &(Incarnation, _)| *then != Incarnation::default();
                    entry.sampled.as_ref().is_some_and(known)
                });
            }
            _ => return,
        };
        let entry = Entry {
            origin,
            ..Entry::default()
        };
        self.by_tgid.insert(tgid, entry);
    }

    fn bequest(&mut self, tgid: u32, time_ns: u64, watcher: &mut Watcher) -> Slot {
        let parent = self.by_tgid.entry(tgid).or_default();
        // The children of kthreadd take names of their own.
        let is_kernel = |origin: &Identity| origin.command_line == "kthreadd";
        if parent.in_doubt {
            return read_at(tgid, tgid, time_ns, watcher)
                .ok()
                .filter(|origin| !is_kernel(origin))
                .map_or_else(Slot::default, |origin| Arc::new(origin.into()));
        }
        if parent.origin.get().is_none()
            && let Ok(identity) = read_at(tgid, tgid, time_ns, watcher)
        {
            let _ = parent.origin.set(identity);
        }
        match parent.origin.get() {
            Some(origin) if !is_kernel(origin) => parent.origin.clone(),
            _ => Slot::default(),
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

impl Entry {
    fn read(&mut self, task: Task, time_ns: u64, watcher: &mut Watcher) -> Option<Identity> {
        let began = Instant::now();
        loop {
            let read = read_at(task.tgid, task.tid, time_ns, watcher)
                .or_else(|_| read_at(task.tgid, task.tgid, time_ns, watcher));
            match read {
                Ok(identity) => return Some(self.origin.get_or_init(|| identity).clone()),
                Err(Unread::Early) if !self.waited => std::thread::sleep(RETRY),
                // The watcher may have got there meanwhile.
                Err(_) => return self.origin.get().cloned(),
            }
            self.waited = began.elapsed() >= MAX_WAIT;
        }
    }
}

/// /proc shows the present, which is of use only if the program is still that of `time_ns`.
fn read_at(tgid: u32, tid: u32, time_ns: u64, watcher: &mut Watcher) -> Result<Identity, Unread> {
    let read = Identity::read(tgid, tid);
    let replaced = watcher.since(time_ns).any(|change| match *change {
        Change::Exec { tgid: of, .. } | Change::Fork { tgid: of, .. } => of == tgid,
        Change::Gap => !identity::is_kernel_thread(tid),
        _ => false,
    });
    if replaced { Err(Unread::Gone) } else { read }
}

fn is_pid_reused(tgid: u32, time_ns: u64, watcher: &mut Watcher) -> bool {
    let mut changes = watcher.since(time_ns);
    changes.any(|change| matches!(*change, Change::Fork { tgid: of, .. } if of == tgid))
}
