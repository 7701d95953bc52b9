//! Cgroups that a test makes and removes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// A cgroup of the test's own, with a child named `inner`.
pub struct Group {
    pub directory: PathBuf,
}

impl Group {
    pub fn new(parent: PathBuf, name: &str) -> Self {
        let directory = parent.join(name);
        fs::create_dir_all(directory.join("inner")).unwrap();
        Self { directory }
    }

    pub fn in_each_hierarchy() -> impl Iterator<Item = Self> {
        hierarchies()
            .into_iter()
            .map(|top| Self::new(top, &format!("ebprof-{}", new_id())))
    }

    /// A group in the v2 hierarchy, whose ids are the ones that BPF reports.
    pub fn unified() -> Self {
        Self::in_each_hierarchy()
            .find(|group| group.directory.join("cgroup.controllers").exists())
            .expect("cgroup2 is mounted")
    }

    pub fn path(&self) -> &str {
        self.directory.to_str().unwrap()
    }

    /// Returns the group's CPU time. The group must be in the v2 hierarchy.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.directory.join("cpu.stat")).unwrap();
        let usage_us = stat
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec "));
        usage_us.unwrap().parse::<f64>().unwrap() / 1e6
    }

    /// Returns a shell that moves itself into `inner`, and then runs the arguments that are added
    /// to it.
    pub fn shell(&self) -> Command {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            r#"echo $$ >"$0/inner/cgroup.procs" && exec "$@""#,
            self.path(),
        ]);
        shell
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.directory.join("inner"));
        let _ = fs::remove_dir(&self.directory);
    }
}

/// Returns the mount point of the v2 hierarchy, and on a hybrid host also that of a v1 hierarchy.
fn hierarchies() -> Vec<PathBuf> {
    let mounts = procfs::process::Process::myself()
        .unwrap()
        .mountinfo()
        .unwrap();
    let mut mounts: Vec<_> = mounts.into_iter().collect();
    mounts.retain(|m| {
        m.fs_type == "cgroup2" || m.fs_type == "cgroup" && m.super_options.contains_key("pids")
    });
    assert!(!mounts.is_empty(), "no cgroup filesystem is mounted");
    mounts.into_iter().map(|mount| mount.mount_point).collect()
}

pub fn new_id() -> String {
    (0..64).map(|_| fastrand::digit(16)).collect()
}
