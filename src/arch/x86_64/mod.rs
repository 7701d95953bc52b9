//! x86-64, with the System V ABI.

pub mod abi;
pub mod calls;
pub mod exits;
pub mod infer;
pub mod plt;
pub mod references;
pub mod registers;
pub mod rule;
pub mod turns;

/// As `std::env::consts::ARCH` gives it.
pub const NAME: &str = "x86_64";
