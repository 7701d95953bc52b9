//! Finds where code leaves its function, and where it stops going straight on.

use super::decode::{Op, instructions, words};
use crate::arch::{Exit, Turn};

/// The kernel puts no breakpoint on an exclusive load or store.
pub fn can_be_probed(code: &[u8]) -> bool {
    words(code)
        .next()
        .is_some_and(|word| word & 0x3f80_0000 != 0x0800_0000)
}

/// Returns `None` unless all of `code`, which is at `start`, reads as instructions.
pub fn exits(code: &[u8], start: u64) -> Option<Vec<Exit>> {
    let own = start..start.checked_add(code.len() as u64)?;
    (start.is_multiple_of(4) && code.len().is_multiple_of(4)).then_some(())?;
    let exits = instructions(code, start).filter_map(|(address, op)| match op {
        Op::Return => Some(Exit::Return(address)),
        Op::Jump(target) | Op::Branch(target) if !own.contains(&target) => Some(Exit::Jump(target)),
        Op::IndirectJump => Some(Exit::Computed(address)),
        _ => None,
    });
    Some(exits.collect())
}

/// The first turn in `code`, which is at `address`.
pub fn first_turn(code: &[u8], address: u64) -> Turn {
    let mut ends_in_call = false;
    for (at, op) in instructions(code, address) {
        match op {
            Op::Jump(target) => return Turn::Jump { target },
            Op::Branch(target) if target <= at => {
                return Turn::Loop {
                    target,
                    next: at.wrapping_add(4),
                };
            }
            Op::Return | Op::IndirectJump | Op::Trap => return Turn::Unknown,
            _ => ends_in_call = matches!(op, Op::Call(_) | Op::IndirectCall),
        }
    }
    Turn::None { ends_in_call }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn returns_tail_calls_and_loops_are_found() {
        // cbz x0, +8; ret; b +0x20; br x16; cbz x0, -8
        let code = [
            0xb400_0040_u32,
            0xd65f_03c0,
            0x1400_0008,
            0xd61f_0200,
            0xb4ff_ffc0,
        ];
        let code: &[u8] = bytemuck::cast_slice(&code);
        let expected = [
            Exit::Return(0x104),
            Exit::Jump(0x128),
            Exit::Computed(0x10c),
        ];
        assert_eq!(exits(code, 0x100).unwrap(), expected);
        assert_eq!(exits(&code[..6], 0x100), None);
        assert_eq!(first_turn(code, 0x100), Turn::Unknown);
        assert_eq!(
            first_turn(&code[16..], 0x110),
            Turn::Loop {
                target: 0x108,
                next: 0x114
            }
        );
    }
}
