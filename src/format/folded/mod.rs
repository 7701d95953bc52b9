//! Folded stacks: `root;…;leaf COUNT`, with one stack on each line.
//!
//! The format has no escapes, and its readers disagree on edge cases. What ebprof writes means the
//! same to flamegraph.pl and inferno, and ebprof reads whatever either of them accepts.

mod header;
mod read;
mod run_together;
mod write;

pub use header::Header;
pub use read::{looks_like, read};
pub use write::{label, write};

use crate::profile::FrameKind;

/// Returns the suffix that marks a frame of this kind.
pub fn suffix(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::User => "",
        FrameKind::Kernel => "_[k]",
        FrameKind::Jit => "_[j]",
    }
}

/// Splits a frame's text into its name and its kind.
pub fn split_kind(text: &str) -> (&str, FrameKind) {
    [FrameKind::Kernel, FrameKind::Jit]
        .into_iter()
        .find_map(|kind| Some((text.strip_suffix(suffix(kind))?, kind)))
        .unwrap_or((text, FrameKind::User))
}

/// Splits `text` at its last white space, if what follows is a number such as `12` or `1.5`.
fn split_number(text: &str) -> Option<(&str, &str)> {
    let (before, word) = text.rsplit_once(char::is_whitespace)?;
    let (whole, fraction) = word.split_once('.').unwrap_or((word, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    (!whole.is_empty() && digits.all(|b| b.is_ascii_digit())).then_some((before, word))
}
