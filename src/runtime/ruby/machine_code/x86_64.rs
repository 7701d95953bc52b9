//! Finds what a stripped CRuby does not export, in the x86-64 code of functions that it does.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::layout::CollectingFlag;

/// The functions that are examined have less than a tenth of this.
const MAX_CODE_BYTES: usize = 4096;

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let code = &code[..code.len().min(MAX_CODE_BYTES)];
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// The functions whose result `code` may return: by a jump, or by the last call before a return.
pub fn last_callees(code: &[u8], address: u64) -> Vec<u64> {
    let own: Range<u64> = address..address.saturating_add(code.len() as u64);
    let (mut callees, mut called) = (Vec::new(), None);
    for instruction in decode(code, address) {
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Call => called = Some(target),
            FlowControl::IndirectCall => called = None,
            FlowControl::Return => callees.extend(called.take()),
            FlowControl::UnconditionalBranch if !own.contains(&target) => callees.push(target),
            _ => {}
        }
    }
    callees
}

/// Reads `rb_during_gc`, which returns `ruby_current_vm_ptr->objspace->flags.during_gc`. Gives the
/// first address that it refers to, and the flag if the code is no more than that.
pub fn read_during_gc(code: &[u8], address: u64) -> (Option<u64>, Option<CollectingFlag>) {
    let (mut variable, mut fields, mut shift, mut mask) = (None, Vec::new(), 0, None);
    for instruction in decode(code, address) {
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::ConditionalBranch => {}
            FlowControl::Return => {
                let flag = mask.and_then(|mask| CollectingFlag::new(&fields, shift, mask));
                return (variable, flag);
            }
            _ => break,
        }
        let has_field = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && instruction.mnemonic() != Mnemonic::Nop
            && !matches!(instruction.memory_base(), Register::RSP | Register::None)
            && instruction.memory_displacement64() != 0;
        if instruction.is_ip_rel_memory_operand() {
            variable = variable.or(Some(instruction.ip_rel_memory_address()));
        } else if has_field {
            fields.push(instruction.memory_displacement64());
        }
        match (instruction.mnemonic(), instruction.try_immediate(1)) {
            (Mnemonic::Shr, Ok(bits)) => shift = bits,
            (Mnemonic::And | Mnemonic::Test, Ok(bits)) => mask = Some(bits),
            _ => {}
        }
    }
    (variable, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_is_found_only_in_code_that_reads_two_fields_and_one_bit() {
        // lea 0x100(%rip),%rax; mov (%rax),%rax; test %rax,%rax; je; mov 0x518(%rax),%rax
        let start = b"\x48\x8d\x05\0\x01\0\0\x48\x8b\0\x48\x85\xc0\x74\x19\x48\x8b\x80\x18\x05\0\0";
        let flag = |byte, bit| CollectingFlag {
            vm_object_space: 0x518,
            byte,
            bit,
            padding: 0,
        };
        for (rest, expected) in [
            // movzbl 0x10(%rax),%eax; shr $5,%al; and $1,%eax; ret
            (
                &b"\x0f\xb6\x40\x10\xc0\xe8\x05\x83\xe0\x01\xc3"[..],
                Some(flag(0x10, 32)),
            ),
            // mov 0x10(%rax),%eax; shr $9,%eax; and $1,%eax; pop %rbp; ret
            (
                b"\x8b\x40\x10\xc1\xe8\x09\x83\xe0\x01\x5d\xc3",
                Some(flag(0x11, 2)),
            ),
            // testb $0x20,0x14(%rax); setne %al; ret
            (b"\xf6\x40\x14\x20\x0f\x95\xc0\xc3", Some(flag(0x14, 32))),
            // testb $3,0x14(%rax); ret
            (b"\xf6\x40\x14\x03\xc3", None),
            // jmp *0x10(%rax), as a build with a collector that is a plug-in has.
            (b"\xff\x60\x10\x83\xe0\x01\xc3", None),
        ] {
            let found = read_during_gc(&[start, rest].concat(), 0x1000);
            assert_eq!(found, (Some(0x1107), expected), "{rest:x?}");
        }
    }

    #[test]
    fn a_function_ends_in_a_jump_or_in_the_call_before_its_return() {
        // call +0x10; jmp +0; jmp +0x20; call +0x30
        let jumps = b"\xe8\x10\0\0\0\xeb\0\xe9\x20\0\0\0\xe8\x30\0\0\0";
        assert_eq!(last_callees(jumps, 0), [0x2c]);
        // call +0x10; call +0x20; ret; call +0x30
        let calls = b"\xe8\x10\0\0\0\xe8\x20\0\0\0\xc3\xe8\x30\0\0\0";
        assert_eq!(last_callees(calls, 0), [0x2a]);
    }

    #[test]
    fn any_bytes_can_be_read_as_code() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let code = Vec::from_iter((0..random.usize(..64)).map(|_| random.u8(..)));
            let address = u64::MAX - random.u64(..128);
            let flag = read_during_gc(&code, address).1;
            assert!(flag.is_none_or(|flag| flag.bit.is_power_of_two() && flag.bit < 256));
            assert!(last_callees(&code, address).len() <= code.len());
        }
    }
}
