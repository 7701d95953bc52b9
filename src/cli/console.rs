//! Writes messages for the user, and tells whether a user is at a terminal.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use crate::error;

/// Prints a line on stderr, with control characters replaced. Unlike `eprintln!` it does not panic
/// on a closed pipe or terminal.
pub fn say(message: impl fmt::Display) {
    let line = error::printable(&format!("{message}\n"));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Whether a person at a terminal started this process, and not a program that captures it.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}
