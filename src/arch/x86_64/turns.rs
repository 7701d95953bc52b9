//! Finds where a run of generated code stops going straight on.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::arch::Turn;

/// The first turn in `code`, which is at `address`.
pub fn first_turn(code: &[u8], address: u64) -> Turn {
    let mut ends_in_call = false;
    for instruction in Decoder::with_ip(64, code, address, DecoderOptions::NONE) {
        let (target, next) = (instruction.near_branch_target(), instruction.next_ip());
        let flow = instruction.flow_control();
        match flow {
            FlowControl::UnconditionalBranch => return Turn::Jump { target },
            FlowControl::ConditionalBranch if target < next => return Turn::Loop { target, next },
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::Exception => {
                return Turn::Unknown;
            }
            _ => ends_in_call = matches!(flow, FlowControl::Call | FlowControl::IndirectCall),
        }
    }
    Turn::None { ends_in_call }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jumps_loops_and_returns_end_a_run_and_other_branches_do_not() {
        let (target, next) = (0x100, 0x103);
        for (code, turn) in [
            // nop; jl +2; nop
            (
                &[0x90, 0x7c, 2, 0x90][..],
                Turn::None {
                    ends_in_call: false,
                },
            ),
            // call *%rax
            (&[0xff, 0xd0], Turn::None { ends_in_call: true }),
            // nop; jmp -3, and nop; jl -3
            (&[0x90, 0xeb, 0xfd], Turn::Jump { target }),
            (&[0x90, 0x7c, 0xfd], Turn::Loop { target, next }),
            // ret, and half of an instruction
            (&[0xc3, 0x90], Turn::Unknown),
            (&[0xe9, 0], Turn::Unknown),
        ] {
            assert_eq!(first_turn(code, target), turn, "{code:x?}");
        }
    }
}
