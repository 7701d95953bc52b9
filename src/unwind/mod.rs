//! Finds a thread's callers from its registers and a copy of its stack.
//!
//! Nothing here touches a live process. A caller is reported only where a rule proves it; a walk
//! that cannot go on ends with a [`Cut`] that says why.

mod cfi;
mod generated;
mod go;
mod rows;
#[cfg(test)]
mod tests;
mod v8;
mod walk;

pub use crate::arch::{Cfa, Registers, ReturnSite, Rule, SavedBp};
pub use crate::stack::{CodeAddress, Cut, StackCopy};
pub use generated::NextCode;
pub use go::{GoThread, Passage, go_tls_bytes};
pub use rows::{CHUNK_BITS, chunk_rows};
pub use walk::{Code, Cursor, Lesson, Unwinder};

/// Deeper stacks keep the frames nearest the leaf.
pub const MAX_FRAMES: usize = 1024;
