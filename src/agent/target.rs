//! Says which processes are wanted, and under what labels.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use regex::Regex;

use crate::error::Help;
use crate::process::{Cgroup, Identity, Place};
use crate::pyroscope::Labels;

/// With fewer, a name such as `db` would also select the containers whose IDs start with it.
const MIN_ID_DIGITS: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Without a service, each process goes under its container's name or its program's.
    pub labels: Labels,
    /// All must hold.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub any_of: Vec<Selector>,
    /// Whether it holds for the processes that are not selected.
    pub excludes: bool,
}

#[derive(Clone, Debug)]
pub enum Selector {
    Pid(u32),
    CommandLine(Regex),
    /// With the cgroups below it.
    Cgroup(PathBuf),
    Container {
        name: Regex,
        id: Option<String>,
    },
    Namespace(Regex),
    Pod(Regex),
}

/// What is known of a process.
pub struct Subject<'a> {
    /// Absent if the number was listed for an earlier process.
    pub pid: Option<u32>,
    pub identity: Option<&'a Identity>,
    pub place: &'a Place,
}

impl Subject<'_> {
    /// A runtime may write a container's names after starting it.
    pub fn awaits_names(&self) -> bool {
        let place = self.place;
        (place.container_id.is_some() && place.container.is_none())
            || (place.pod.is_none() && self.is_in_pod())
    }

    fn is_in_pod(&self) -> bool {
        let mut cgroups = self.identity.iter().flat_map(|identity| &identity.cgroups);
        cgroups.any(|path| path.contains("kubepods"))
    }
}

impl Target {
    pub fn matches(&self, subject: &Subject) -> bool {
        self.conditions
            .iter()
            .all(|c| c.holds(subject) == Some(true))
    }

    /// Whether nothing rules the process out but what is not known of it.
    pub fn may_match(&self, subject: &Subject) -> bool {
        let is_open =
            |c: &Condition| subject.awaits_names() && c.any_of.iter().any(Selector::reads_names);
        self.conditions
            .iter()
            .all(|c| is_open(c) || c.holds(subject) != Some(false))
    }

    /// The PIDs that it lists, and whether each is excluded.
    pub fn pids(&self) -> impl Iterator<Item = (u32, bool)> {
        self.conditions.iter().flat_map(|condition| {
            condition
                .any_of
                .iter()
                .filter_map(|selector| match selector {
                    Selector::Pid(pid) => Some((*pid, condition.excludes)),
                    _ => None,
                })
        })
    }
}

impl Condition {
    fn holds(&self, subject: &Subject) -> Option<bool> {
        for selector in &self.any_of {
            if selector.selects(subject)? {
                return Some(!self.excludes);
            }
        }
        Some(self.excludes)
    }
}

impl Selector {
    /// The pattern may match anywhere in the command line.
    pub fn command_line(pattern: &str) -> Result<Self> {
        anywhere(pattern).map(Self::CommandLine)
    }

    pub fn cgroup(name: &str) -> Result<Self> {
        // An unset shell variable must not select the whole machine.
        ensure!(!name.is_empty(), "the cgroup's path is empty");
        Ok(Self::Cgroup(Cgroup::listed_path(name)))
    }

    /// `text` is a pattern for the whole name, or the start of an ID.
    pub fn container(text: &str) -> Result<Self> {
        let id = text.rsplit("://").next().unwrap_or(text);
        let is_id = id.len() >= MIN_ID_DIGITS && id.bytes().all(|b| b.is_ascii_hexdigit());
        Ok(Self::Container {
            name: whole(text)?,
            id: is_id.then(|| id.to_ascii_lowercase()),
        })
    }

    pub fn namespace(pattern: &str) -> Result<Self> {
        whole(pattern).map(Self::Namespace)
    }

    pub fn pod(pattern: &str) -> Result<Self> {
        whole(pattern).map(Self::Pod)
    }

    fn reads_names(&self) -> bool {
        matches!(
            self,
            Self::Container { .. } | Self::Namespace(_) | Self::Pod(_)
        )
    }

    /// `None` if that takes the identity, and there is none.
    fn selects(&self, subject: &Subject) -> Option<bool> {
        let fits = |regex: &Regex, name: &Option<String>| {
            name.as_ref().is_some_and(|name| regex.is_match(name))
        };
        let place = subject.place;
        Some(match (self, subject.identity) {
            (Self::Pid(pid), _) => subject.pid == Some(*pid),
            (_, None) => return None,
            (Self::CommandLine(regex), Some(identity)) => regex.is_match(&identity.command_line),
            (Self::Cgroup(top), Some(identity)) => identity
                .cgroups
                .iter()
                .any(|path| Path::new(path).starts_with(top)),
            (Self::Container { name, id }, _) => {
                let ids = place.container_id.as_ref().zip(id.as_ref());
                fits(name, &place.container) || ids.is_some_and(|(id, start)| id.starts_with(start))
            }
            (Self::Namespace(regex), _) => fits(regex, &place.namespace),
            (Self::Pod(regex), _) => fits(regex, &place.pod),
        })
    }
}

fn anywhere(pattern: &str) -> Result<Regex> {
    ensure!(!pattern.is_empty(), "the regex is empty");
    // The lines before the last one quote the pattern.
    let cause = |error: regex::Error| {
        let text = error.to_string();
        let last = text.lines().last().unwrap_or_default();
        anyhow!("bad regex: {}", last.trim_start_matches("error: "))
    };
    Regex::new(pattern)
        .map_err(cause)
        .help("`.*` is any text, and `\\` makes the next sign a plain one")
}

/// A pattern must match the whole name, unless it says with `^` or `$` which end it means.
fn whole(pattern: &str) -> Result<Regex> {
    // Alone first, since `a)(b` would pass inside the group.
    let regex = anywhere(pattern)?;
    if pattern.starts_with('^') || pattern.ends_with('$') {
        return Ok(regex);
    }
    anywhere(&format!("^(?:{pattern})$"))
}
