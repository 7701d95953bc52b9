//! The frames of the code that CPython generates, for the walker `interpreter_jit`.
//!
//! Since 3.12, `-X perf` puts a trampoline before each call of the evaluation loop. The walker knows
//! those by their code. Since 3.13 there is a JIT, whose code keeps the list of frames up to date. It
//! is entered through a shim that saves the caller's registers, and its pieces join by tail calls.

use bytemuck::Zeroable;
use memchr::memmem;

use super::native::{OtherParts, code_segments, constants};
use crate::arch::{FRAME_RECORD_BYTES, JIT_SHIM_CALL, RETURN_ADDRESS_BYTES};
use crate::elf::{Binary, ElfAddr};
use crate::runtime::{JitFrames, NativeRanges};

/// Only a build with the JIT reads this variable.
const JIT_SWITCH: &[u8] = b"\0PYTHON_JIT\0";
/// For the shim and the piece that it has called, which has at most an array of arguments.
const MAX_FRAME_BYTES: u32 = 320;
/// In 3.14 a piece that needs bp saves it first, below two return addresses and five registers.
const PIECES_SAVED_BP: u32 = 64;

/// With the file's addresses. It is empty for a version that generates no code.
pub fn shapes(
    binary: &Binary,
    minor: u8,
    code: &NativeRanges,
    other_parts: &OtherParts,
) -> Vec<JitFrames> {
    let called_by = |callers| JitFrames {
        code: [0, u64::MAX],
        callers,
        len_bytes: [RETURN_ADDRESS_BYTES as u32, MAX_FRAME_BYTES],
        saved_bp: match minor {
            // The pieces take bp for the stack of values, and the shim saves it first.
            13 => FRAME_RECORD_BYTES as u32,
            14 => PIECES_SAVED_BP | JitFrames::BP_MAY_BE_KEPT,
            _ => 0,
        },
        is_evaluator: 0,
    };
    let has_jit =
        || constants(binary).is_some_and(|(_, it)| memmem::find(it, JIT_SWITCH).is_some());
    let mut shapes = match minor {
        ..=11 => return Vec::new(),
        // The shim is generated too, and both are passed as one frame.
        13 | 14 if has_jit() => {
            let parts = other_parts.of(code.evaluator);
            Vec::from_iter([code.evaluator].into_iter().chain(parts).map(called_by))
        }
        15.. if has_jit() => Vec::from_iter(compiled_shim(binary).map(called_by)),
        _ => Vec::new(),
    };
    // This fits no code, and has the walker attached for the trampolines.
    shapes.push(JitFrames::zeroed());
    shapes
}

/// Since 3.15 the shim is `_PyJIT_Entry`, whose symbol may be stripped.
fn compiled_shim(binary: &Binary) -> Option<[u64; 2]> {
    let call = code_segments(binary).find_map(|(start, code)| {
        let offset = memmem::find(code, JIT_SHIM_CALL?)?;
        start.0.checked_add(offset as u64)
    })?;
    let function = binary.fde(ElfAddr(call))?.range();
    Some([function.start.0, function.end.0])
}
