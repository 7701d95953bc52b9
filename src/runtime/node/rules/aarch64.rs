//! Tells where one of V8's builtins has no frame of its own, on arm64.
//!
//! Its return address is then in the link register, and bp is that of the function that runs.

use crate::arch::decode::{FP, LINK, Op, SP, at};
use crate::elf::{Binary, ElfAddr};
use crate::unwind::{Cfa, CodeAddress, Link, Rule, generated_rule};

const MAX_INSTRUCTIONS: usize = 400;

/// The second rule is for when the first leads to no caller.
pub fn of_builtin(binary: &Binary, at: CodeAddress) -> Option<[Rule; 2]> {
    let CodeAddress::Interrupted(address) = at else {
        return Some([Rule::Generated; 2]);
    };
    let first = match generated_rule(*binary.bytes_at(ElfAddr(address))?.first_chunk()?, false) {
        Rule::Generated if is_frameless(binary, address) => {
            Rule::Linked(Cfa::Sp(0), Link::InRegister)
        }
        rule => rule,
    };
    Some([first, Rule::Generated])
}

/// Whether the code at `address` goes on to build a frame or to leave, before it needs one.
fn is_frameless(binary: &Binary, mut address: u64) -> bool {
    let mut has_table = false;
    for _ in 0..MAX_INSTRUCTIONS {
        address = match at(binary, address) {
            Op::Access(access)
                if access.base == SP && access.registers == [Some(FP), Some(LINK)] =>
            {
                return !access.is_load;
            }
            Op::Return => return true,
            // A jump into a table is a switch, and says nothing.
            Op::IndirectJump => return !has_table,
            Op::Jump(target) => target,
            op if op.goes_on() => {
                has_table |= matches!(op, Op::Constant { .. });
                address.wrapping_add(4)
            }
            _ => return false,
        };
    }
    false
}
