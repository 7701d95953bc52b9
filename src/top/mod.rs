//! The terminal view of `ebprof top`: what it keeps, what its keys do, and how it is drawn.
//!
//! Nothing here reads a key, a signal or a sample. The command feeds them to an [`App`].

mod app;
mod backend;
mod callers;
mod draw;
mod flame;
mod history;
mod keys;
mod shown;
#[cfg(test)]
mod tests;
mod text;

pub use app::{App, Request};
pub use backend::AnsiBackend;
pub use history::History;
pub use keys::KeyReader;
