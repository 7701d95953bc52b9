//! Works out a rule from the instructions of code that has no call frame information.

use super::{CodeAddress, Rule};
use crate::elf::{Binary, ElfAddr};

/// The entry stubs of programs and of ld.so are shorter than this.
const ENTRY_STUB_BYTES: u64 = 0x60;

/// The rule at `at`, an ELF address that no FDE covers; `None` unless it can be proved.
pub fn rule(binary: &Binary, at: CodeAddress) -> Option<Rule> {
    (at.lookup().wrapping_sub(binary.entry()?.0) < ENTRY_STUB_BYTES).then_some(Rule::Root)
}

/// Whether a frame could return to `address`.
pub fn is_return_address(binary: &Binary, address: ElfAddr) -> bool {
    binary.bytes_at(address).is_some()
}
