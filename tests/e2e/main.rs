//! End-to-end tests: they run the built binary as a user would, against the real kernel.

mod formats;
mod push;
mod support;
mod symbols;
