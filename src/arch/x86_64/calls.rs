//! Tells what the code before a return address says about the frame that returns to it.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::infer::{calls_before, is_context_return, is_return_address};
use crate::elf::{Binary, ElfAddr};

/// A longer function is not searched for jumps.
const MAX_CALLEE_BYTES: u64 = 16 << 10;

/// Whether `address`, which a frame returns to, is [`crate::arch::ReturnSite::Planted`].
pub fn is_planted(binary: &Binary, address: ElfAddr) -> bool {
    // Code that could not be read looks like zeros, which hold no call either.
    (is_context_return(binary, address.0) || !is_return_address(binary, address))
        && binary.is_intact()
}

/// Whether the frame that returns to `address` is certainly a native function's.
pub fn calls_native(binary: &Binary, address: ElfAddr) -> bool {
    let is_native = |call: Instruction| {
        call.is_call_near() && keeps_control(binary, ElfAddr(call.near_branch64())) == Some(true)
    };
    calls_before(binary, address.0).any(is_native)
}

/// Whether the function at `start` makes no tail call.
fn keeps_control(binary: &Binary, start: ElfAddr) -> Option<bool> {
    let function = binary.fde(start)?.range();
    let len_bytes = Some(function.end.0 - start.0).filter(|&len| len <= MAX_CALLEE_BYTES)?;
    let bytes = binary.bytes_at(start)?.get(..len_bytes as usize)?;
    let mut body = Decoder::with_ip(64, bytes, start.0, DecoderOptions::NONE).into_iter();
    Some(body.all(|instruction| match instruction.flow_control() {
        FlowControl::IndirectBranch => false,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            function.contains(&ElfAddr(instruction.near_branch_target()))
        }
        // A retpoline, which has this instruction, jumps by returning.
        _ => instruction.mnemonic() != Mnemonic::Pause,
    }))
}

/// Only a processor with a link register needs to know, so the code is not read.
pub fn sets_frame_pointer(_: &Binary, _: std::ops::Range<ElfAddr>) -> bool {
    false
}
