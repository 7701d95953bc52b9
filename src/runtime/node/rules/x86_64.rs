//! Tells where one of V8's builtins has no frame of its own.
//!
//! Builtins keep the frame pointer chain, but most bytecode handlers and many stubs run without a
//! frame. A step by bp from there would skip the very function that is running.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::elf::{Binary, ElfAddr};
use crate::unwind::{Cfa, CodeAddress, Rule, SavedBp, generated_rule};

const MAX_INSTRUCTIONS: usize = 400;

/// The second rule is for when the first leads to no caller: some
/// stubs without a frame move their return address.
pub fn of_builtin(binary: &Binary, at: CodeAddress) -> Option<[Rule; 2]> {
    let address = ElfAddr(at.lookup());
    let first = match at {
        CodeAddress::Return(_) => Rule::Generated,
        _ if is_frameless(binary, address) => Rule::Step(Cfa::Sp(8), SavedBp::Unchanged),
        _ => generated_rule(*binary.bytes_at(address)?.first_chunk()?, false),
    };
    Some([first, Rule::Generated])
}

/// Whether the code at `address` goes on to build a frame or to leave, before it needs one.
fn is_frameless(binary: &Binary, mut address: ElfAddr) -> bool {
    for _ in 0..MAX_INSTRUCTIONS {
        let code = binary.bytes_at(address).unwrap_or_default();
        let next = Decoder::with_ip(64, code, address.0, DecoderOptions::NONE).decode();
        address = match (next.mnemonic(), next.op0_register(), next.flow_control()) {
            (Mnemonic::Push, Register::RBP, _) | (_, _, FlowControl::Return) => return true,
            (Mnemonic::Pop, Register::RBP, _) | (Mnemonic::Leave, ..) => return false,
            // A jump through memory is a switch, and says nothing.
            (_, _, FlowControl::IndirectBranch) => return next.op0_kind() == OpKind::Register,
            (_, _, FlowControl::UnconditionalBranch) => ElfAddr(next.near_branch_target()),
            (_, _, FlowControl::Next | FlowControl::ConditionalBranch) => ElfAddr(next.next_ip()),
            _ => return false,
        };
    }
    false
}
