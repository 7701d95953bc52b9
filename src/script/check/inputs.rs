//! What a program is compiled from.

pub const MAX_SOURCE_BYTES: usize = 1 << 20;

pub struct Inputs<'a> {
    /// The file's name, or `stdin` for `-e` and `-`.
    pub source_name: &'a str,
    pub source: &'a [u8],
    pub parameters: &'a [String],
    pub allow_unsafe: bool,
    /// Whether there is a `-c` command for `cpid` to name.
    pub has_command: bool,
    pub env: &'a dyn Fn(&str) -> Option<String>,
}
