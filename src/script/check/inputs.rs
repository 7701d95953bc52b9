//! What a program is compiled from.

use std::path::PathBuf;

pub const MAX_SOURCE_BYTES: usize = 1 << 20;

pub struct Inputs<'a> {
    /// The file's name, or `stdin` for `-e` and `-`.
    pub source_name: &'a str,
    pub source: &'a [u8],
    pub parameters: &'a [String],
    pub search: Search<'a>,
    /// Whether there is a `-c` command for `cpid` to name.
    pub has_command: bool,
    pub env: &'a dyn Fn(&str) -> Option<String>,
}

/// How the files and functions of uprobes are found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Search<'a> {
    /// The process whose own files come first.
    pub pid: Option<u32>,
    pub debug_directories: &'a [PathBuf],
    /// Whether `system()` and the kernel's own return probes may be used.
    pub allow_unsafe: bool,
}
