//! The frames of the code that a PHP process generates: opcache's for PHP functions, and PCRE2's for
//! regular expressions.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::elf::symbols::globals;
use crate::elf::{Binary, ElfAddr};
use crate::process::{Backing, Mapping, Mappings};
use crate::runtime::JitFrames;
use crate::runtime::attach::load_bias;

const MAX_PROLOGUE_BYTES: usize = 128;
/// Room for a trace's exit, which saves all registers, and for a frame that aligns itself.
const MAX_EXTRA_BYTES: u32 = 384;
/// The JIT's buffer is the end of opcache's shared memory, of which at least 8 MiB come before it.
/// No other generated code has such an offset.
const BUFFER_OFFSETS: Range<u64> = 8 << 20..1 << 40;

/// PCRE2's code pushes rbx, r15, r14, r13 and then rbp. It then points rbp at its arguments, which
/// its caller has on the stack. Its locals grow with the pattern, and many are never written.
const REGEX_SAVED_BP: u32 = 48 | JitFrames::BP_IS_ABOVE_CFA;
const REGEX_FRAME_BYTES: [u32; 2] = [8, 1024];

/// The native frame of `execute_ex`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EvaluatorFrame {
    len_bytes: u32,
    saved_bp: u32,
}

impl EvaluatorFrame {
    /// `code` starts with the function's prologue. Its unwind rules would not do, because with a
    /// frame pointer they do not give the frame's size.
    pub fn of(code: &[u8]) -> Self {
        let code = &code[..code.len().min(MAX_PROLOGUE_BYTES)];
        let instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
        let (mut len_bytes, mut saved_bp) = (8_u32, 0);
        for each in instructions.take_while(|each| each.flow_control() == FlowControl::Next) {
            let is_constant = matches!(
                each.op1_kind(),
                OpKind::Immediate8to64 | OpKind::Immediate32to64
            );
            let grown = match (each.mnemonic(), each.op0_register()) {
                (Mnemonic::Push, _) => 8,
                (Mnemonic::Sub, Register::RSP) if is_constant => each.immediate(1) as u32,
                // 128 is subtracted like this, which takes a shorter instruction.
                (Mnemonic::Add, Register::RSP) if is_constant => {
                    (each.immediate(1) as u32).wrapping_neg()
                }
                _ => 0,
            };
            len_bytes = len_bytes.saturating_add(grown);
            if (each.mnemonic(), each.op0_register()) == (Mnemonic::Push, Register::RBP) {
                saved_bp = len_bytes;
            }
        }
        Self {
            len_bytes,
            saved_bp,
        }
    }

    /// `execute_ex` jumps to opcache's code, which goes on in its frame. `callers` is PHP's own code.
    pub fn shape(self, mappings: &Mappings, callers: [u64; 2]) -> Option<JitFrames> {
        let is_buffer = |mapping: &&Mapping| {
            matches!(mapping.backing, Backing::Anonymous)
                && BUFFER_OFFSETS.contains(&mapping.offset.0)
        };
        let buffer = mappings.as_slice().iter().find(is_buffer)?;
        let most = self.len_bytes.saturating_add(MAX_EXTRA_BYTES);
        Some(JitFrames {
            code: [buffer.start, buffer.end],
            callers,
            len_bytes: [self.len_bytes, most],
            saved_bp: self.saved_bp,
            is_evaluator: 1,
        })
    }
}

/// The function that calls the code of a regular expression, if the process has it in a library.
pub fn find_regex_caller(mappings: &Mappings) -> Option<[u64; 2]> {
    mappings.as_slice().iter().find_map(|mapping| {
        let Backing::File(binary) = &mapping.backing else {
            return None;
        };
        let name = binary.path().file_name()?.as_encoded_bytes();
        name.starts_with(b"libpcre2-8").then_some(())?;
        regex_caller_in(binary, load_bias(mapping, binary)?)
    })
}

fn regex_caller_in(library: &Binary, load_bias: u64) -> Option<[u64; 2]> {
    let [function] = globals(library, ["pcre2_jit_match_8"]);
    let Range { start, end } = function?;
    Some([start, end].map(|ElfAddr(address)| address.wrapping_add(load_bias)))
}

pub fn regex_shape(callers: [u64; 2]) -> JitFrames {
    JitFrames {
        code: [0, u64::MAX],
        callers,
        len_bytes: REGEX_FRAME_BYTES,
        saved_bp: REGEX_SAVED_BP,
        is_evaluator: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prologue_gives_its_frames_size_and_any_other_bytes_are_survived() {
        let frame = |len_bytes, saved_bp| EvaluatorFrame {
            len_bytes,
            saved_bp,
        };
        // push %r13; push %r12; push %rbp; push %rbx; sub $0x78,%rsp; ret; push %rbx
        let plain = b"\x41\x55\x41\x54\x55\x53\x48\x83\xec\x78\xc3\x53";
        assert_eq!(EvaluatorFrame::of(plain), frame(160, 32));
        // endbr64; push %rbp; mov %rsp,%rbp; add $-128,%rsp
        let with_bp = b"\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x48\x83\xc4\x80";
        assert_eq!(EvaluatorFrame::of(with_bp), frame(144, 16));

        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut code = plain.repeat(2);
            (0..4).for_each(|_| code[random.usize(..24)] = random.u8(..));
            let found = EvaluatorFrame::of(&code);
            assert!(found.saved_bp <= found.len_bytes, "{code:x?}");
        }
    }
}
