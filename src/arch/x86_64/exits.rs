//! Finds the instructions by which a function leaves its code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::arch::Exit;

/// The kernel puts no breakpoint on an instruction with a `lock` prefix, or with that of ES, CS, SS or
/// DS (`is_prefix_bad` in arch/x86/kernel/uprobes.c).
pub fn can_be_probed(code: &[u8]) -> bool {
    !matches!(code.first(), Some(0xf0 | 0x26 | 0x2e | 0x36 | 0x3e))
}

/// Returns `None` unless all of `code`, which is at `start`, reads as instructions. A breakpoint
/// anywhere but at the start of one would change what the program does.
pub fn exits(code: &[u8], start: u64) -> Option<Vec<Exit>> {
    let own = start..start.checked_add(code.len() as u64)?;
    let (mut exits, mut starts, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    // Position-independent code adds an entry of a jump table to the table's address.
    let mut sum = Register::None;
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let (address, target) = (instruction.ip(), instruction.near_branch_target());
        let register = instruction.op0_register();
        starts.push(address);
        match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Return => exits.push(Exit::Return(address)),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                match own.contains(&target) {
                    // glibc jumps past a `lock` prefix in a process that has one thread.
                    true if target > start && code[(target - start) as usize - 1] == 0xf0 => {}
                    true => targets.push(target),
                    false => exits.push(Exit::Jump(target)),
                }
            }
            FlowControl::IndirectBranch if register == Register::None || register != sum => {
                exits.push(Exit::Computed(address));
            }
            _ => {}
        }
        if instruction.mnemonic() == Mnemonic::Add && instruction.op1_kind() == OpKind::Register {
            sum = register;
        } else if register.full_register() == sum || instruction.flow_control() != FlowControl::Next
        {
            sum = Register::None;
        }
    }
    let is_start = |target: &u64| starts.binary_search(target).is_ok();
    targets.iter().all(is_start).then_some(exits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn returns_and_tail_calls_are_found_and_a_switch_is_neither() {
        // je +1; ret; jmp +0x10; add %rdx,%rax; jmp *%rax; jmp *%rax
        let code = b"\x74\x01\xc3\xeb\x10\x48\x01\xd0\xff\xe0\xff\xe0";
        let expected = [
            Exit::Return(0x102),
            Exit::Jump(0x115),
            Exit::Computed(0x10a),
        ];
        assert_eq!(exits(code, 0x100).unwrap(), expected);
    }

    #[test]
    fn code_that_hides_data_or_instructions_has_no_exits() {
        // A jump into the middle of `mov $0xc3,%eax`, and an instruction that is cut short.
        assert_eq!(exits(b"\xeb\x01\xb8\xc3\0\0\0", 0), None);
        assert_eq!(exits(b"\xc3\xb8\xc3", 0), None);
    }
}
