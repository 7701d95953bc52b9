//! Tells what the code before a return address says about the frame that returns to it.

use std::ops::Range;

use super::decode::{self, FP, Op, SP, instructions};
use super::infer::is_return_address;
use crate::elf::{Binary, ElfAddr};

/// A longer function is not searched for jumps.
const MAX_CALLEE_BYTES: u64 = 16 << 10;

pub fn is_planted(binary: &Binary, address: ElfAddr) -> bool {
    !is_return_address(binary, address) && binary.is_intact()
}

/// Whether the frame that returns to `address` is certainly a native function's, because a direct
/// call leads to one that makes no tail call.
pub fn calls_native(binary: &Binary, address: ElfAddr) -> bool {
    let Op::Call(start) = decode::at(binary, address.0.wrapping_sub(4)) else {
        return false;
    };
    let keeps_control = || {
        let function = binary.fde(ElfAddr(start))?.range();
        let len_bytes = Some(function.end.0 - start).filter(|&len| len <= MAX_CALLEE_BYTES)?;
        let code = binary.bytes_at(ElfAddr(start))?.get(..len_bytes as usize)?;
        Some(instructions(code, start).all(|(_, op)| match op {
            Op::Jump(target) | Op::Branch(target) => function.contains(&ElfAddr(target)),
            _ => op != Op::IndirectJump,
        }))
    };
    keeps_control() == Some(true)
}

/// A function can also save x29 beside x30 only to use it for something else.
pub fn sets_frame_pointer(binary: &Binary, function: Range<ElfAddr>) -> bool {
    let code = binary.bytes_at(function.start).unwrap_or_default();
    let len_bytes = (function.end.0 - function.start.0).min(MAX_CALLEE_BYTES) as usize;
    let mut all = instructions(&code[..code.len().min(len_bytes)], function.start.0);
    all.any(|(_, op)| {
        matches!(
            op,
            Op::Add {
                to: FP,
                from: SP,
                ..
            }
        )
    })
}
