//! What the calling convention, the kernel and the compilers of x86-64 let a walk conclude.

use gimli::{CfaRule, Register, RegisterRule};

use super::registers::{BP, RETURN_ADDRESS, Registers};
use crate::elf::frames::{Fde, Row};
use crate::stack::StackCopy;

pub const HAS_LINK_REGISTER: bool = false;
/// A call pushes this much, which is the whole frame of a function that uses no stack.
pub const RETURN_ADDRESS_BYTES: u64 = 8;
/// A frame pointer points at the saved one, and the return address follows that.
pub const FRAME_RECORD_BYTES: u64 = 16;

/// The column of the return address, and its rule.
pub fn return_rule(_: &Fde<'_>, row: &Row) -> Option<(Register, RegisterRule<usize>)> {
    Some((RETURN_ADDRESS, row.register(RETURN_ADDRESS)?))
}

/// Whether a call could have been made with this sp (System V ABI, section 3.2.2).
pub fn is_aligned_for_call(sp: u64) -> bool {
    sp.is_multiple_of(16)
}

/// For a thread inside rt_sigreturn: whether sp still points at the signal's context. The kernel
/// restores sp before ip, and until then the handler's return address lies just below sp.
pub fn is_at_signal_context(registers: &Registers, trampoline: u64, stack: &StackCopy) -> bool {
    let popped = stack.word(registers.sp().wrapping_sub(RETURN_ADDRESS_BYTES));
    popped.is_none_or(|address| address == trampoline)
}

/// In a function that aligns its stack, GCC locates the saved registers by bp, and leaves those
/// rules in force after the epilogue has restored bp. They would then read the caller's frame.
pub fn is_stale_rule(
    (fde, row): (&Fde<'_>, &Row),
    rule: &RegisterRule<usize>,
    registers: &Registers,
    cfa: u64,
) -> bool {
    let (RegisterRule::Expression(at), CfaRule::RegisterAndOffset { register, .. }) =
        (rule, row.cfa())
    else {
        return false;
    };
    let own_frame = registers.sp()..cfa;
    // DW_OP_breg6
    *register != BP
        && matches!(fde.expression(*at), Some([0x76, ..]))
        && registers.get(BP).is_some_and(|bp| !own_frame.contains(&bp))
}
