//! x86-64, with the System V ABI.

pub mod abi;
pub mod calls;
mod exits;
pub mod infer;
pub mod jumps;
pub mod kernel;
pub mod references;
pub mod registers;
pub mod rule;
mod turns;

pub mod flow {
    pub use super::exits::{can_be_probed, exits};
    pub use super::turns::first_turn;
}

/// As `std::env::consts::ARCH` gives it.
pub const NAME: &str = "x86_64";
pub const MACHINE: u16 = object::elf::EM_X86_64;
/// The length of every instruction is a multiple of this.
pub const INSTRUCTION_BYTES: u64 = 1;
/// No address in user space has more, unless its program asks for that.
pub const USER_ADDRESS_BITS: u32 = 47;
