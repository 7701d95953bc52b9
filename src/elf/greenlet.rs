//! Finds the code at which the stacks of Python's greenlets begin.
//!
//! Greenlets take turns on their thread's stack, and each copies only its own part in and out.
//! What lies above that part was left by other greenlets. It often reads as a sound chain of
//! callers, so the end has to be known from the code. Distributions strip the module's symbols.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::{Binary, ElfAddr};
use crate::arch::plt;

/// The module has less than a tenth of this.
const MAX_CODE_BYTES: u64 = 1 << 20;
const MAX_ROOTS: usize = 8;

impl Binary {
    /// The code that has no caller, if this is greenlet's extension module.
    pub fn greenlet_roots(&self) -> &[Range<ElfAddr>] {
        (self.greenlet_roots).get_or_init(|| find(self).unwrap_or_default())
    }
}

fn find(binary: &Binary) -> Option<Vec<Range<ElfAddr>>> {
    let name = binary.path().file_name()?.as_encoded_bytes();
    name.starts_with(b"_greenlet").then_some(())?;
    binary.export("PyInit__greenlet")?;
    let slots = plt::slots(binary, |symbol| {
        (symbol.name == b"PyObject_Call").then_some(())
    });
    let is_slot = |address| slots.contains(&(address, ()));
    let runs_callable = |call: &Instruction| match call.is_call_near() {
        true => plt::slot_of(binary, ElfAddr(call.near_branch64())).is_some_and(is_slot),
        false => call.is_call_near_indirect() && is_slot(call.ip_rel_memory_address()),
    };

    let text = binary.section(".text")?.address;
    let code = text..ElfAddr(text.0.saturating_add(MAX_CODE_BYTES));
    let mut roots = Vec::new();
    let mut left_bytes = MAX_CODE_BYTES;
    for function in binary.eh_frame()?.fdes(code).map(|fde| fde.range()) {
        let len_bytes = function.end.0 - function.start.0;
        left_bytes = left_bytes.checked_sub(len_bytes)?;
        let bytes = binary.bytes_at(function.start)?.get(..len_bytes as usize)?;
        let decoder = Decoder::with_ip(64, bytes, function.start.0, DecoderOptions::NONE);
        let body = Vec::from_iter(decoder);
        // The one function that calls a greenlet's `run` is `inner_bootstrap`.
        match body.iter().any(runs_callable) {
            true => roots.push(function),
            false => roots.extend(restoring(&body)),
        }
    }
    roots.truncate(MAX_ROOTS);
    Some(roots)
}

/// `slp_switch` moves sp and bp to the next greenlet's place, and then makes a call that copies
/// its frames there. Until that returns, the stack is no greenlet's.
fn restoring(body: &[Instruction]) -> Option<Range<ElfAddr>> {
    let moves = |instruction: &Instruction, register| {
        instruction.mnemonic() == Mnemonic::Add
            && instruction.op0_register() == register
            && instruction.op1_kind() == OpKind::Register
    };
    let is_switch =
        |pair: &[Instruction]| moves(&pair[0], Register::RSP) && moves(&pair[1], Register::RBP);
    let after = &body[body.windows(2).position(is_switch)? + 1..];
    let call = after.iter().find(|i| i.mnemonic() == Mnemonic::Call)?;
    Some(ElfAddr(after[0].ip())..ElfAddr(call.next_ip()))
}
