//! Tells a process's container and pod, from its cgroups and what the node keeps about them.
//!
//! A thread of its own reads the node's files, so a stalled mount costs only the names.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use foldhash::HashMap;

use super::Identity;
use super::container::id_in;
use super::node_files::{Found, NodeFiles};

const MAX_CACHED: usize = 4096;
/// Names are looked for again after a quarter of the time since the first look, within these
/// bounds. One can appear just after its container starts, or change later.
const MIN_FRESH: Duration = Duration::from_millis(50);
const MAX_FRESH: Duration = Duration::from_secs(10);
/// What Kubernetes and its runtimes put in the paths of cgroups.
const SIGNS_OF_PODS: [&str; 4] = ["kubepods", "k8s.io", "cri-containerd", "crio-"];
/// The command of a pod's sandbox, in Kubernetes and in OpenShift.
const SANDBOX_COMMANDS: [&str; 2] = ["/pause", "/usr/bin/pod"];
/// Kubelet's files list no sandbox. So a container that runs such a command is taken for one once
/// it has stayed unlisted for this long.
const SANDBOX_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub container_id: Option<String>,
    /// The container's name.
    pub container: Option<String>,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// Whether the container may have a name that has not been found.
    pub lacks_container: bool,
    /// Whether it may be in a pod whose name or namespace has not been found.
    pub lacks_pod: bool,
    /// The time since its names were first looked for. `None` if they never are: it is in no
    /// container or pod, or in a rootless one.
    pub age: Option<Duration>,
}

impl Place {
    pub fn lacks_names(&self) -> bool {
        self.lacks_container || self.lacks_pod
    }
}

/// What a cgroup's path says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Ids {
    container: Option<String>,
    pod_uid: Option<String>,
    /// Whether an ordinary user chose the path, and so could borrow the ID of any container.
    delegated: bool,
    /// Whether it could be a pod's although it has no UID.
    may_be_pod: bool,
}

impl Ids {
    /// The outermost container counts, since it can name the cgroups below it as it likes. In a
    /// cgroup namespace a path can start at any level, so no part depends on those before it.
    fn in_path(path: &str) -> Self {
        let mut ids = Self::default();
        let mut parent = "";
        for name in path.split('/') {
            ids.delegated |= name.starts_with("user@") && name != "user@0.service";
            ids.pod_uid = ids.pod_uid.or_else(|| pod_uid_in(name));
            ids.may_be_pod |= SIGNS_OF_PODS.iter().any(|sign| name.contains(sign));
            if let Some(id) = id_in(name) {
                // Our cgroup namespace hides the name of a parent that we share.
                ids.may_be_pod |= parent == "..";
                ids.container = Some(id.to_owned());
                break;
            }
            parent = name;
        }
        ids
    }

    /// `None` if the process is in no container or pod.
    fn of(identity: &Identity) -> Option<Self> {
        let all = || identity.cgroups.iter().map(|path| Self::in_path(path));
        let in_container = all().find(|ids| ids.container.is_some());
        in_container.or_else(|| all().find(|ids| ids.pod_uid.is_some()))
    }
}

/// From `podUID`, `kubepods-QOS-podUID.slice`, or the latter with `:RUNTIME:ID` after it.
fn pod_uid_in(name: &str) -> Option<String> {
    let name = name.split(':').next()?;
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => name.strip_prefix("pod")?,
    };
    // A static pod has a hash without dashes, and systemd has `_` for a dash.
    let fits = |byte: u8| byte.is_ascii_hexdigit() || b"-_".contains(&byte);
    ([32, 36].contains(&uid.len()) && uid.bytes().all(fits)).then(|| uid.replace('_', "-"))
}

#[derive(Debug)]
struct Cached {
    found: Found,
    first_read: Instant,
    stale_at: Instant,
    /// Whether the thread has yet to answer for it.
    is_asked: bool,
}

#[derive(Debug)]
pub struct Node {
    root: PathBuf,
    cache: HashMap<Ids, Cached>,
    questions: Sender<Ids>,
    answers: Receiver<(Ids, Found)>,
    unanswered: usize,
}

impl Node {
    /// `root` is `/`, or where the host's /var and /run are mounted.
    pub fn start(root: PathBuf) -> io::Result<Self> {
        let (questions, asked) = crossbeam_channel::bounded::<Ids>(MAX_CACHED);
        let (reply, answers) = crossbeam_channel::unbounded();
        let files = NodeFiles::new(root.clone());
        let answer = move || {
            asked.iter().try_for_each(|ids| {
                let found = files.names(ids.container.as_deref(), ids.pod_uid.as_deref());
                reply.send((ids, found)).ok()
            })
        };
        // Never joined, since a read may not return. It ends when the channels close.
        let thread = std::thread::Builder::new().name("ebprof-node".into());
        thread.spawn(answer)?;
        Ok(Self {
            root,
            cache: HashMap::default(),
            questions,
            answers,
            unanswered: 0,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What is known now. It never waits: names that it has to look for come with a later call.
    pub fn place(&mut self, identity: &Identity, now: Instant) -> Place {
        let Some(ids) = Ids::of(identity) else {
            return Place::default();
        };
        self.await_answers(Duration::ZERO);
        let cached = self.cached(&ids, now, false);
        let age = cached.map(|cached| now - cached.first_read);
        let found = cached.map(|c| c.found.clone()).unwrap_or_default();
        let is_sandbox = found.is_sandbox
            || (found.pod.is_some()
                && age >= Some(SANDBOX_AFTER)
                && SANDBOX_COMMANDS.contains(&&*identity.command_line));
        let lacks_container = ids.container.is_some() && found.container.is_none() && !is_sandbox;
        let may_be_pod = ids.pod_uid.is_some() || (ids.may_be_pod && lacks_container);
        Place {
            lacks_container,
            lacks_pod: may_be_pod && (found.pod.is_none() || found.namespace.is_none()),
            container_id: ids.container,
            container: found.container,
            namespace: found.namespace,
            pod: found.pod,
            age,
        }
    }

    /// Has the files read for this process, however recently they were.
    pub fn look_again(&mut self, identity: &Identity, now: Instant) {
        if let Some(ids) = Ids::of(identity) {
            self.cached(&ids, now, true);
        }
    }

    /// Waits at most `limit` for the reads that are under way.
    pub fn await_answers(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while self.unanswered > 0
            && let Ok((ids, found)) = self.answers.recv_deadline(deadline)
        {
            self.unanswered -= 1;
            if let Some(cached) = self.cache.get_mut(&ids) {
                // The files can be gone before the last samples are placed.
                cached.found = found.or(std::mem::take(&mut cached.found));
                cached.is_asked = false;
            }
        }
    }

    /// The entry for `ids`, for which the thread is asked if it is stale. `None` if it is rootless.
    fn cached(&mut self, ids: &Ids, now: Instant, is_stale: bool) -> Option<&Cached> {
        if ids.delegated {
            return None;
        }
        if self.cache.len() >= MAX_CACHED && !self.cache.contains_key(ids) {
            self.evict_half();
        }
        let cached = self.cache.entry(ids.clone()).or_insert(Cached {
            found: Found::default(),
            first_read: now,
            stale_at: now,
            is_asked: false,
        });
        if (is_stale || cached.stale_at <= now)
            && !cached.is_asked
            && self.questions.try_send(ids.clone()).is_ok()
        {
            self.unanswered += 1;
            cached.is_asked = true;
            cached.stale_at = now + ((now - cached.first_read) / 4).clamp(MIN_FRESH, MAX_FRESH);
        }
        Some(cached)
    }

    fn evict_half(&mut self) {
        let mut times: Vec<_> = self.cache.values().map(|cached| cached.stale_at).collect();
        let median = *times.select_nth_unstable(MAX_CACHED / 2).1;
        self.cache.retain(|_, cached| cached.stale_at > median);
    }
}

#[cfg(test)]
mod tests;
