//! Reads from /proc what a process is: its command line and its cgroups, never its environment.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use super::cgroup::parse_line;
use super::proc_dir;
use crate::sys::deadline::{self, Resource};

/// The limit on a command line. It is large enough for a JVM's class path and the main class that
/// follows it.
const MAX_COMMAND_BYTES: u64 = 16 << 10;
/// A path has at most 4 KiB, and v1 has about a dozen hierarchies.
const MAX_CGROUP_BYTES: u64 = 64 << 10;
const MAX_STAT_BYTES: u64 = 2 << 10;
/// The kernel truncates a task's name to this length.
const NAME_BYTES: usize = 15;
const MAX_FILE_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub tgid: u32,
    /// The arguments joined by spaces, or a kernel thread's name.
    pub command_line: String,
    /// The name of the file that was run. For a kernel thread, its kind, such as `kworker`.
    pub program: String,
    /// The process's distinct paths in the cgroup hierarchies, v2 first.
    pub cgroups: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReadFailure {
    /// The process is still in exec, and has no arguments yet.
    Early,
    /// The read timed out, because the process holds a lock that it needs.
    Stalled,
    Gone,
}

impl Identity {
    /// Reads the identity of the process `tgid` through its thread `tid`.
    pub fn read(tgid: u32, tid: u32) -> Result<Self, ReadFailure> {
        let read = move || Self::read_unguarded(tgid, tid);
        deadline::run(Resource::Process(tgid), read).unwrap_or(Err(ReadFailure::Stalled))
    }

    fn read_unguarded(tgid: u32, tid: u32) -> Result<Self, ReadFailure> {
        let before = living(tid).ok_or(ReadFailure::Gone)?;
        let name = match tid == tgid {
            true => before.comm.clone(),
            false => stat(tgid).ok_or(ReadFailure::Gone)?.comm,
        };
        let (command_line, program) = if has(&before, StatFlags::PF_KTHREAD) {
            let kind = name.split('/').next().unwrap_or_default().to_owned();
            (name, kind)
        } else {
            let arguments = arguments(tid, &before)?;
            let program = whole_name(&name, &arguments).to_owned();
            let line = arguments.trim_end_matches(['\0', ' ']).replace('\0', " ");
            (if line.is_empty() { name } else { line }, program)
        };
        Ok(Self {
            tgid,
            command_line,
            program,
            cgroups: read_cgroups(tid).ok_or(ReadFailure::Gone)?,
        })
    }

    pub fn len_bytes(&self) -> usize {
        let cgroups: usize = self.cgroups.iter().map(String::len).sum();
        size_of::<Self>() + self.command_line.len() + self.program.len() + cgroups
    }
}

pub fn is_kernel_thread(tid: u32) -> bool {
    stat(tid).is_some_and(|stat| has(&stat, StatFlags::PF_KTHREAD))
}

pub fn read_cgroups(tid: u32) -> Option<Vec<String>> {
    // A kernel without cgroups has no such file.
    let text = read_text(&proc_dir(tid).join("cgroup"), MAX_CGROUP_BYTES).unwrap_or_default();
    // v1 reports the root cgroup for a task that is exiting, so such a result is discarded.
    living(tid).map(|_| cgroup_paths(&text))
}

fn cgroup_paths(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.split('\n').filter_map(parse_line).collect();
    lines.sort_by_key(|&(hierarchy, ..)| hierarchy);
    let mut paths = Vec::<String>::new();
    for (.., path) in lines {
        if !paths.iter().any(|known| known == path) {
            paths.push(path.to_owned());
        }
    }
    paths
}

/// Reads the arguments, each of which ends with a NUL. The result is empty if we are not allowed to
/// see where they end.
fn arguments(tid: u32, stat: &Stat) -> Result<String, ReadFailure> {
    // /proc shows 1 for this to a reader that may not trace the process.
    if stat.endcode == 1 {
        return Ok(String::new());
    }
    // exec sets this after the arguments' range, and /proc reads it before them. A field that /proc
    // reads later could be set although that range was still empty when it was read.
    if stat.endcode == 0 {
        return Err(ReadFailure::Early);
    }
    // The read is limited to the arguments. If the process has overwritten its last NUL, the file
    // continues into the environment.
    let (start, end) = stat.arg_start.zip(stat.arg_end).unwrap_or_default();
    let len_bytes = end.saturating_sub(start).min(MAX_COMMAND_BYTES);
    read_text(&proc_dir(tid).join("cmdline"), len_bytes).ok_or(ReadFailure::Gone)
}

/// Completes a name that the kernel has cut, from the argument that names the program or script.
fn whole_name<'a>(name: &'a str, arguments: &'a str) -> &'a str {
    let mut files = arguments
        .split('\0')
        .filter_map(|path| path.rsplit('/').next());
    let completes = |file: &&str| {
        name.len() == NAME_BYTES && file.starts_with(name) && file.len() <= MAX_FILE_NAME_BYTES
    };
    files.find(completes).unwrap_or(name)
}

fn has(stat: &Stat, flag: StatFlags) -> bool {
    stat.flags & flag.bits() != 0
}

fn living(tid: u32) -> Option<Stat> {
    stat(tid).filter(|stat| !has(stat, StatFlags::PF_EXITING))
}

/// Reads the status of one thread. The process's own file is avoided, because it sums over all
/// threads.
fn stat(tid: u32) -> Option<Stat> {
    let path = proc_dir(tid).join(format!("task/{tid}/stat"));
    let read = move || Stat::from_read(read_text(&path, MAX_STAT_BYTES)?.as_bytes()).ok();
    deadline::run(Resource::Process(tid), read)?
}

fn read_text(path: &Path, most_bytes: u64) -> Option<String> {
    let mut bytes = Vec::with_capacity(most_bytes.min(4096) as usize);
    let mut file = File::open(path).ok()?.take(most_bytes);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    /// Runs `script` in Perl, and reads its identity afterwards.
    fn after(script: &str, argument: &str) -> Identity {
        let mut child = Command::new("perl")
            .args([
                "-e",
                &format!("{script}; $| = 1; print 1; <STDIN>"),
                argument,
            ])
            .env("FILLER", "x".repeat(4000))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let identity = Identity::read(child.id(), child.id());
        child.wait().unwrap();
        assert_eq!(
            Identity::read(child.id(), child.id()),
            Err(ReadFailure::Gone)
        );
        identity.unwrap()
    }

    #[test]
    fn arguments_are_joined_and_bounded() {
        let identity = after("1", "a b");
        assert_eq!(
            identity.command_line,
            "perl -e 1; $| = 1; print 1; <STDIN> a b"
        );
        assert_eq!(identity.program, "perl");
        let long = after("1", &"y".repeat(100_000)).command_line;
        assert_eq!(long.len() as u64, MAX_COMMAND_BYTES);
    }

    #[test]
    fn a_title_is_not_read_beyond_the_arguments() {
        let title = after("$0 = 't' x 200 . 'BEYOND'", "a").command_line;
        assert!(title.starts_with("tttt") && title.len() < 100, "{title}");
    }

    #[test]
    fn a_cut_name_is_completed_from_the_arguments() {
        let arguments = "/bin/sh\0/opt/nightly-report-job.sh\0";
        assert_eq!(
            whole_name("nightly-report-", arguments),
            "nightly-report-job.sh"
        );
        assert_eq!(whole_name("nightly", arguments), "nightly");
    }

    #[test]
    fn v2_comes_first_and_no_path_twice() {
        let text = "4:memory:/a:b\n2:cpu,cpuacct:/a:b\n1:name=systemd:/\n0::/../c\n";
        assert_eq!(cgroup_paths(text), ["/../c", "/", "/a:b"]);
    }
}
