//! Tells a process's container and pod, from its cgroups and what the node keeps about them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Identity;
use super::container::id_in;
use super::node_files::NodeFiles;

const MAX_CACHED: usize = 4096;
/// Names are looked for again after a quarter of the time since the first look, within these
/// bounds. One can appear just after its container starts, or change later.
const MIN_FRESH: Duration = Duration::from_millis(50);
const MAX_FRESH: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub container_id: Option<String>,
    /// The container's name.
    pub container: Option<String>,
    pub namespace: Option<String>,
    pub pod: Option<String>,
}

impl Place {
    /// Fills in what is missing.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            container_id: self.container_id.or(other.container_id),
            container: self.container.or(other.container),
            namespace: self.namespace.or(other.namespace),
            pod: self.pod.or(other.pod),
        }
    }
}

/// What a cgroup's path says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Ids {
    container: Option<String>,
    pod_uid: Option<String>,
    /// Whether an ordinary user chose the path, and so could borrow the ID of any container.
    delegated: bool,
}

impl Ids {
    /// The outermost container counts, since it can name the cgroups below it as it likes. In a
    /// cgroup namespace a path can start at any level, so no part depends on those before it.
    fn in_path(path: &str) -> Self {
        let mut ids = Self::default();
        for name in path.split('/') {
            ids.delegated |= name.starts_with("user@") && name != "user@0.service";
            ids.pod_uid = ids.pod_uid.or_else(|| pod_uid_in(name));
            if let Some(id) = id_in(name) {
                ids.container = Some(id.to_owned());
                break;
            }
        }
        ids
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
    place: Place,
    first_read: Instant,
    stale_at: Instant,
}

#[derive(Debug)]
pub struct Node {
    files: NodeFiles,
    cache: HashMap<Ids, Cached>,
}

impl Node {
    /// `root` is `/`, or where the host's /var and /run are mounted.
    pub fn new(root: PathBuf) -> Self {
        Self {
            files: NodeFiles::new(root),
            cache: HashMap::default(),
        }
    }

    pub fn place(&mut self, identity: &Identity) -> Place {
        self.place_at(identity, Instant::now())
    }

    fn place_at(&mut self, identity: &Identity, now: Instant) -> Place {
        let all = || identity.cgroups.iter().map(|path| Ids::in_path(path));
        let in_container = all().find(|ids| ids.container.is_some());
        let Some(ids) = in_container.or_else(|| all().find(|ids| ids.pod_uid.is_some())) else {
            return Place::default();
        };
        let nameless = Place {
            container_id: ids.container.clone(),
            ..Place::default()
        };
        if ids.delegated {
            return nameless;
        }
        if self.cache.len() >= MAX_CACHED && !self.cache.contains_key(&ids) {
            self.evict_half();
        }
        let cached = self.cache.entry(ids.clone()).or_insert(Cached {
            place: nameless,
            first_read: now,
            stale_at: now,
        });
        if cached.stale_at <= now {
            let (id, uid) = (ids.container.as_deref(), ids.pod_uid.as_deref());
            // The files can be gone before the last samples are placed.
            cached.place = self.files.names(id, uid).or(cached.place.clone());
            cached.stale_at = now + ((now - cached.first_read) / 4).clamp(MIN_FRESH, MAX_FRESH);
        }
        cached.place.clone()
    }

    fn evict_half(&mut self) {
        let mut times: Vec<_> = self.cache.values().map(|cached| cached.stale_at).collect();
        let median = *times.select_nth_unstable(MAX_CACHED / 2).1;
        self.cache.retain(|_, cached| cached.stale_at > median);
    }
}

#[cfg(test)]
mod tests;
