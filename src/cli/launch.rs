//! Starts the COMMAND as the user would have started it without ebprof.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::{fmt, io};

use anyhow::Context;

use super::stop::Stopper;
use super::sudo;
use crate::error::Help;
use crate::sys::account;
use crate::sys::child::{Child, Credentials, Spec, SuspendedChild};

/// The error context for a COMMAND that could not be started. It carries the exit status that
/// timeout(1) uses for that case.
#[derive(Debug)]
pub struct CannotStart {
    program: OsString,
    pub status: u8,
}

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}", self.program.display())
    }
}

pub struct Options {
    pub as_root: bool,
    pub stdout_to_stderr: bool,
}

/// A COMMAND that has a PID, but does not run yet.
pub struct Launch {
    held: SuspendedChild,
    program: OsString,
}

impl Launch {
    /// Forks the COMMAND's process without running it. Call this before the recorder starts, so
    /// that the COMMAND does not inherit the recorder's priority and limits.
    pub fn hold(argv: &[OsString], options: Options, stopper: &Stopper) -> anyhow::Result<Self> {
        let program = argv.first().context("the command is empty")?.clone();
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        let invoker = sudo::invoker().filter(|_| !options.as_root);
        let credentials = invoker.map(|user| become_user(user, &mut variables));
        let environment: Vec<_> = variables
            .into_iter()
            .map(|(name, value)| [name, value].join("=".as_ref()))
            .collect();
        let held = SuspendedChild::fork(&Spec {
            argv,
            environment: &environment,
            credentials,
            stdout_to_stderr: options.stdout_to_stderr,
            signal_mask: stopper.original_mask(),
        })
        .context("cannot create a process for the command")
        .help("check the limit on processes (`ulimit -u`) and free memory")?;
        Ok(Self { held, program })
    }

    pub fn program(&self) -> &OsString {
        &self.program
    }

    pub fn pid(&self) -> u32 {
        self.held.pid()
    }

    pub fn release(self) -> anyhow::Result<Child> {
        let Self { held, program } = self;
        held.release().or_else(|error| {
            let (status, remedy) = explain(&error, &program);
            Err(error)
                .help(remedy)
                .context(CannotStart { program, status })
        })
    }
}

/// Undoes what sudo did to the environment, as far as that can be known.
fn become_user(user: sudo::Invoker, variables: &mut BTreeMap<OsString, OsString>) -> Credentials {
    variables.retain(|name, _| !name.as_encoded_bytes().starts_with(b"SUDO_"));
    let mut groups = vec![user.gid];
    if let Some(account) = account::find(user.uid, user.gid) {
        variables.insert("HOME".into(), account.home);
        variables.insert("USER".into(), account.name.clone());
        variables.insert("LOGNAME".into(), account.name);
        groups = account.groups;
    }
    Credentials {
        uid: user.uid,
        gid: user.gid,
        groups,
    }
}

fn explain(error: &io::Error, program: &OsString) -> (u8, String) {
    let searched = !program.as_encoded_bytes().contains(&b'/');
    let under_sudo = sudo::invoker().is_some();
    // A PATH search also fails with "permission denied" when the program does not exist and one of
    // the directories is not readable.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let absent = searched && !std::env::split_paths(&path).any(|dir| dir.join(program).exists());
    let program = program.display();
    match (absent || error.kind() == io::ErrorKind::NotFound, searched) {
        (true, true) if under_sudo => (
            127,
            format!(
                "sudo replaces PATH, and leaves out directories such as ~/.cargo/bin: \
                 write `-- \"$(command -v {program})\"`"
            ),
        ),
        (true, true) => (
            127,
            format!("it is not in PATH; for a program in this directory, write ./{program}"),
        ),
        (true, false) => (127, "check the path, and a script's #! line".into()),
        (false, _) if under_sudo => (
            126,
            "it must be a program that the user who ran sudo may execute; or add --as-root".into(),
        ),
        (false, _) => (126, "it must be a program that you may execute".into()),
    }
}
