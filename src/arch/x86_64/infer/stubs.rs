//! Recognizes the code that no call enters: where programs, threads and signal returns begin.

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic};

use super::Inferred;
use super::code::{decode, line, traps};
use super::machine::Machine;
use crate::arch::x86_64::rule::Rule;
use crate::elf::{Binary, ElfAddr};
use crate::stack::CodeAddress;

const MAX_STUB_INSTRUCTIONS: usize = 32;
/// From `clone`'s system call to the end of the child's part.
const MAX_CLONE_BYTES: u64 = 48;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// `mov $15, %rax` or `%eax`, then `syscall`: rt_sigreturn.
const SIGNAL_RETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 15, 0, 0, 0, 0x0f, 0x05],
];

pub fn recognize(binary: &Binary, at: CodeAddress) -> Option<Inferred> {
    if is_signal_return(binary, at) {
        Some(Inferred::Rule(Rule::Signal))
    } else if is_in_entry(binary, at.lookup()) {
        Some(Inferred::Rule(Rule::Root))
    } else {
        let starts = (0..MAX_CLONE_BYTES).filter_map(|back| at.lookup().checked_sub(back));
        starts
            .filter(|&start| has(binary, start.wrapping_sub(2), &SYSCALL))
            .find_map(|start| after_clone(binary, start, at.lookup()))
    }
}

fn has(binary: &Binary, address: u64, bytes: &[u8]) -> bool {
    binary
        .bytes_at(ElfAddr(address))
        .is_some_and(|found| found.starts_with(bytes))
}

pub fn is_signal_return(binary: &Binary, at: CodeAddress) -> bool {
    SIGNAL_RETURNS.iter().any(|stub| {
        let began = |back: usize| has(binary, at.value().wrapping_sub(back as u64), stub);
        // A thread that is inside the system call stands after it, where a function might start.
        let at_padding =
            || decode(binary, at.value()).is_some_and(|i| i.mnemonic() == Mnemonic::Nop);
        began(0)
            || matches!(at, CodeAddress::Interrupted(_))
                && (began(stub.len() - SYSCALL.len()) || began(stub.len()) && at_padding())
    })
}

/// The start of the signal trampoline that ends at `address`.
pub fn signal_return_before(binary: &Binary, address: u64) -> Option<u64> {
    SIGNAL_RETURNS.iter().find_map(|stub| {
        let start = address.checked_sub(stub.len() as u64)?;
        has(binary, start, stub).then_some(start)
    })
}

/// The stub is a straight line. It ends with a jump, or with a call after which it could not find
/// the program's arguments again. The entry of a library may be an ordinary function, which is not.
fn is_in_entry(binary: &Binary, address: u64) -> bool {
    let Some(ElfAddr(entry)) = binary.entry().filter(|entry| entry.0 <= address) else {
        return false;
    };
    let (mut machine, mut info) = (Machine::new(), InstructionInfoFactory::new());
    for instruction in line(binary, entry).take(MAX_STUB_INSTRUCTIONS) {
        let is_last = match instruction.flow_control() {
            FlowControl::Return | FlowControl::ConditionalBranch => return false,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => true,
            FlowControl::Call | FlowControl::IndirectCall => !machine.keeps_sp(),
            _ => traps(&instruction),
        };
        if is_last {
            return address < instruction.next_ip();
        }
        machine.run(&instruction, &mut info);
    }
    false
}

/// glibc and musl test the result of the system call before `start`. The parent then returns; the
/// child clears bp, calls the thread's function and exits.
fn after_clone(binary: &Binary, start: u64, address: u64) -> Option<Inferred> {
    let mut rest = line(binary, start).take(MAX_STUB_INSTRUCTIONS).peekable();
    rest.next_if(|i| i.mnemonic() == Mnemonic::Test)?;
    let mut shared_end = rest.next_if(|i| i.is_jcc_short_or_near())?.next_ip();
    if let Some(branch) = rest.next_if(|i| i.is_jcc_short_or_near()) {
        shared_end = branch.next_ip();
    }
    rest.next_if(|i| i.mnemonic() == Mnemonic::Ret);
    let child = rest.next_if(|i| has(binary, i.ip(), &[0x31, 0xed]))?.ip();
    let mut transfers = rest.filter(|i| i.flow_control() != FlowControl::Next);
    transfers.next().filter(|i| i.is_call_near_indirect())?;
    let exit = transfers
        .next()
        .filter(|i| i.mnemonic() == Mnemonic::Syscall)?;
    if address < shared_end {
        return Some(Inferred::AfterClone);
    }
    // A thread that is exiting stands after the system call, where glibc has code of the parent.
    let halts = decode(binary, exit.next_ip()).is_some_and(|i| traps(&i));
    (child..exit.next_ip() + u64::from(halts))
        .contains(&address)
        .then_some(Inferred::Rule(Rule::Root))
}

/// glibc's `__start_context` begins with `mov %rbx, %rsp`, takes the next context from the stack
/// into rdi, and tests it. The first instruction alone also follows many a true call.
pub fn is_context_return(binary: &Binary, address: u64) -> bool {
    const STARTS: [&[u8]; 2] = [
        &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff],
        &[0x48, 0x89, 0xdc, 0x5f, 0x48, 0x85, 0xff],
    ];
    STARTS.iter().any(|start| has(binary, address, start))
}
