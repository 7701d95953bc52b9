//! arm64, with the procedure call standard AAPCS64. The folder of x86-64 explains the names.

pub mod abi;
pub mod calls;
pub mod decode;
pub mod flow;
mod follow;
pub mod infer;
pub mod jumps;
pub mod kernel;
pub mod references;
pub mod registers;
mod rule;

pub const NAME: &str = "aarch64";
pub const MACHINE: u16 = object::elf::EM_AARCH64;
pub const INSTRUCTION_BYTES: u64 = 4;
pub const USER_ADDRESS_BITS: u32 = 48;
