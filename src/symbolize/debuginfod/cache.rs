//! Caches downloads as `BUILD_ID/debuginfo`, in the directory that gdb and elfutils use.
//!
//! Under sudo the environment may name another user's home. So a directory is used only if nobody
//! but root and ourselves can change it or any of its ancestors, which makes it safe to use by
//! path.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{getegid, geteuid};
use tempfile::NamedTempFile;

use crate::elf::{Binary, debug_file};
use crate::error::Help;
use crate::http::Env;
use crate::sys::account;

const NAME: &str = "debuginfod_client";
const MAX_LINKS: u32 = 8;

pub struct Cache(PathBuf);

impl Cache {
    pub fn open(env: Env) -> Result<Self> {
        let in_home = |home: PathBuf| home.join(".cache").join(NAME);
        let given = env("DEBUGINFOD_CACHE_PATH").map(PathBuf::from);
        let usual = || {
            let xdg = env("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join(NAME));
            let path = xdg.or_else(|| env("HOME").map(|home| in_home(home.into())));
            path.filter(|path| path.is_absolute() && make_private(path, MAX_LINKS).is_ok())
        };
        let own = || account::find(geteuid().as_raw(), getegid().as_raw());
        let path = given
            .or_else(usual)
            .or_else(|| Some(in_home(own()?.home.into())));
        let open = || -> Result<Self> {
            let path = std::path::absolute(path.context("there is no home directory")?)?;
            make_private(&path, MAX_LINKS)?;
            Ok(Self(path))
        };
        open()
            .context("cannot keep a debuginfod cache")
            .help("set DEBUGINFOD_CACHE_PATH to a directory that no other user can write to")
    }

    pub fn get(&self, build_id: &[u8]) -> Option<Binary> {
        let path = self.0.join(debug_file::hex(build_id)).join("debuginfo");
        debug_file::open_without_links(&self.0, &path)
            .filter(|file| file.build_id() == Some(build_id))
    }

    /// Creates a temporary file, which is deleted unless it is passed to `put`.
    pub fn scratch(&self) -> std::io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.0)
    }

    pub fn put(&self, build_id: &[u8], file: NamedTempFile) -> Result<()> {
        let directory = self.0.join(debug_file::hex(build_id));
        make_private(&directory, MAX_LINKS)?;
        file.persist(directory.join("debuginfo"))?;
        Ok(())
    }
}

/// Creates the missing directories of `path`, and fails at the first component that another user
/// controls.
fn make_private(path: &Path, links_left: u32) -> Result<()> {
    let mut part = PathBuf::new();
    for component in path.components() {
        part.push(component);
        let created = DirBuilder::new().mode(0o700).create(&part);
        let shown = part.display();
        let found = fs::symlink_metadata(&part).map_err(|error| created.err().unwrap_or(error));
        let found = found.with_context(|| format!("cannot create {shown}"))?;
        let is_ours = found.uid() == 0 || found.uid() == geteuid().as_raw();
        ensure!(is_ours, "{shown} belongs to another user");
        if found.is_symlink() {
            ensure!(links_left > 0, "{shown} is a loop of symbolic links");
            make_private(&part.with_file_name(fs::read_link(&part)?), links_left - 1)?;
            continue;
        }
        ensure!(found.is_dir(), "{shown} is not a directory");
        let is_our_group = found.gid() == getegid().as_raw();
        let others = if is_our_group { 0o002 } else { 0o022 };
        // In a sticky directory such as /tmp, others cannot replace what is ours.
        let is_safe = found.mode() & others == 0 || found.mode() & libc::S_ISVTX != 0;
        ensure!(is_safe, "other users can write to {shown}");
    }
    Ok(())
}
