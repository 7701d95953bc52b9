//! Finds containers by the names that their runtimes give to cgroups. No runtime is asked.

use std::collections::BTreeMap;

use anyhow::Result;

use super::cgroup::{self, Cgroup};
use crate::error::with_help;

const ID_DIGITS: usize = 64;
/// The prefixes that runtimes put before a container's ID. `libpod-conmon-` is not among them,
/// because that cgroup holds the runtime's monitor.
const PREFIXES: [&str; 6] = [
    "",
    "docker-",
    "cri-containerd-",
    "nerdctl-",
    "crio-",
    "libpod-",
];
const MAX_SHOWN: usize = 5;

/// The ID of the container whose cgroup has `name` as the last part of its path.
pub fn id_in(name: &str) -> Option<&str> {
    // With runc's cgroupfs driver, containerd uses systemd's `SLICE:PREFIX:ID` literally as the
    // name.
    let name = name.rsplit(':').next()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(ID_DIGITS)?)?;
    (PREFIXES.contains(&prefix) && is_hex(id)).then_some(id)
}

fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Each container's outermost cgroup by its ID, from the first hierarchy that has it.
fn containers() -> Result<BTreeMap<String, Cgroup>> {
    let mut found = BTreeMap::new();
    for mount in cgroup::mounts()? {
        for directory in cgroup::directories(&mount.directory) {
            if let Some(id) = directory.file_name().and_then(|name| id_in(name.to_str()?))
                && let Some(cgroup) = mount.cgroup_at(&directory)
            {
                found.entry(id.to_owned()).or_insert(cgroup);
            }
        }
    }
    Ok(found)
}

/// `id` is a whole ID or its start, and may have Kubernetes's `RUNTIME://` before it.
pub fn find_container(id: &str) -> Result<Cgroup> {
    let prefix = id.rsplit("://").next().unwrap_or(id).to_ascii_lowercase();
    if !is_hex(&prefix) {
        return Err(with_help(
            format!("`{id}` is not a container ID, which is hexadecimal"),
            "`docker ps`, `podman ps` and `crictl ps` show the ID for a name",
        ));
    }
    let mut found = containers()?;
    found.retain(|id, _| id.starts_with(&prefix));
    if found.len() > 1 {
        let shown: Vec<_> = found.keys().take(MAX_SHOWN).map(String::as_str).collect();
        return Err(with_help(
            format!(
                "{} containers have an ID that starts with {id}",
                found.len()
            ),
            format!("give more of the ID, as of {}", shown.join(" or ")),
        ));
    }
    found.into_values().next().ok_or_else(|| {
        with_help(
            format!("no running container has an ID that starts with {id}"),
            "check it with `docker ps`, `podman ps` or `crictl ps`, and run ebprof on the host; \
             for another runtime, use --cgroup",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_under_each_runtime_and_driver() {
        let id = "0123456789abcdef".repeat(4);
        for (name, is_container) in [
            ("ID", true),
            ("docker-ID.scope", true),
            ("cri-containerd-ID.scope", true),
            ("kubepods-pod1.slice:cri-containerd:ID", true),
            ("crio-ID", true),
            ("crio-ID.scope", true),
            ("libpod-ID", true),
            ("libpod-ID.scope", true),
            ("libpod-conmon-ID.scope", false),
            ("crio-conmon-ID.scope", false),
            ("run-containers-ID.mount", false),
            ("0ID", false),
            ("system.slice", false),
        ] {
            let name = name.replace("ID", &id);
            assert_eq!(id_in(&name), is_container.then_some(&*id), "{name}");
        }
    }
}
