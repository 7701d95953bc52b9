//! Finds the file that a uprobe names: a path, a program, or a library such as `libc`.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::elf::Binary;
use crate::error::with_help;
use crate::process::{Backing, Binaries};

/// The files that the process `pid` has mapped come first. So the probe is in the very file that it
/// runs, although that is in a container or has been replaced.
pub fn find_binary(name: &str, pid: Option<u32>) -> Result<Arc<Binary>> {
    let mapped = pid.and_then(|pid| mapped_by(pid, name));
    let found = mapped.or_else(|| candidates(name).iter().find_map(|path| open(path)));
    found.ok_or_else(|| {
        with_help(
            format!("there is no 64-bit program or library {name} that ebprof can read"),
            "give its path, or name a process that has loaded it with -p",
        )
    })
}

/// Whether `name` stands for this file, as `libc` does for `libc.so.6` and `libc-2.31.so`.
fn is_named(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_version = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    let is_library = |rest: &str| {
        rest.starts_with(".so")
            || rest.strip_prefix(['-', '.']).is_some_and(is_version) && file.contains(".so")
    };
    path == Path::new(name) || file == name || file.strip_prefix(name).is_some_and(is_library)
}

fn mapped_by(pid: u32, name: &str) -> Option<Arc<Binary>> {
    let resolved = fs::canonicalize(name)
        .or_else(|_| std::path::absolute(name))
        .ok();
    // In a container too, /lib and /bin are usually links into /usr.
    let others = [
        resolved.filter(|_| name.contains('/')),
        Some(format!("/usr{name}").into()),
    ];
    let is_wanted =
        |path: &Path| is_named(path, name) || others.iter().flatten().any(|other| other == path);
    let mappings = Binaries::default().open_mapped(pid, is_wanted);
    mappings
        .as_slice()
        .iter()
        .find_map(|mapping| match &mapping.backing {
            Backing::File(binary) if is_wanted(binary.path()) => Some(binary.clone()),
            _ => None,
        })
}

fn candidates(name: &str) -> Vec<PathBuf> {
    if name.contains('/') {
        return vec![name.into()];
    }
    // The paths in the dynamic linker's cache are C strings, in each of its formats.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let strings = cache
        .split(|&byte| byte == 0)
        .map(std::ffi::OsStr::from_bytes);
    // musl has no cache.
    let multiarch = format!("/lib/{}-linux-gnu", crate::arch::NAME);
    let entries = [&multiarch, "/lib", "/usr/lib"]
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let libraries = strings
        .map(PathBuf::from)
        .chain(entries.map(|entry| entry.path()));
    let libraries = libraries.filter(|path| path.is_absolute() && is_named(path, name));
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let programs = std::env::split_paths(&search_path).map(|directory| directory.join(name));
    libraries.chain(programs).chain([name.into()]).collect()
}

fn open(path: &Path) -> Option<Arc<Binary>> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    let binary = Binary::new(file, fs::canonicalize(path).ok()?, None);
    binary.is_64_bit().then(|| Arc::new(binary))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_by_its_name_without_the_version() {
        let names = [
            "libc.so.6",
            "libc-2.31.so",
            "libcap.so.2",
            "libc-client.so",
            "libc.a",
        ];
        let found = names.map(|name| is_named(&Path::new("/lib").join(name), "libc"));
        assert_eq!(found, [true, true, false, false, false]);
    }
}
