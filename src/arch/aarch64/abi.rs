//! What the calling convention and the kernel of arm64 let a walk conclude.

use gimli::{Register, RegisterRule};

use super::registers::Registers;
use crate::elf::frames::{Fde, Row};
use crate::stack::StackCopy;

pub const HAS_LINK_REGISTER: bool = true;
pub const RETURN_ADDRESS_BYTES: u64 = 0;
pub const FRAME_RECORD_BYTES: u64 = 16;

/// A return address that has no rule is still in its register. Some assembly names another than x30.
pub fn return_rule(fde: &Fde<'_>, row: &Row) -> Option<(Register, RegisterRule<usize>)> {
    let column = fde.entry.cie().return_address_register();
    Some((
        column,
        row.register(column).unwrap_or(RegisterRule::SameValue),
    ))
}

pub fn is_aligned_for_call(sp: u64) -> bool {
    sp.is_multiple_of(16)
}

/// The kernel restores the link register before sp, and until then it leads to the trampoline.
pub fn is_at_signal_context(registers: &Registers, trampoline: u64, _: &StackCopy) -> bool {
    registers.link() == Some(trampoline)
}

/// No compiler is known to leave one in force.
pub fn is_stale_rule(_: (&Fde<'_>, &Row), _: &RegisterRule<usize>, _: &Registers, _: u64) -> bool {
    false
}
