//! All that depends on the processor: registers, unwind rules, PLT stubs and reading instructions.
//!
//! Each architecture has a folder that provides the items below, and a header in `ebpf/arch/`. The
//! rest of ebprof uses only these names. A build for an architecture without a folder refuses to
//! record, and can still read profiles.

mod x86_64;

use x86_64 as native;

pub use native::NAME;
pub use native::abi::{
    FRAME_RECORD_BYTES, RETURN_ADDRESS_BYTES, is_aligned_for_call, is_at_signal_context,
    is_stale_rule,
};
pub use native::calls::{ReturnSite, calls_native, is_planted};
pub use native::exits::{Exit, can_be_probed, exits};
pub use native::infer::{Inference, Inferred, is_return_address, signal_return_before};
pub use native::plt;
pub use native::references::{JIT_SHIM_CALL, function_parts, loads_of};
#[cfg(test)]
pub use native::registers::SYSCALL_RESULT;
pub use native::registers::{
    ARGUMENT_WORDS, BP, CALLEE_SAVED, KERNEL_REGISTER_NAMES, PERF_REGISTER_MASK, PerfRegisters,
    RESULT_WORD, RETURN_ADDRESS, Registers, SP,
};
pub use native::rule::{Cfa, Rule, SavedBp};
pub use native::turns::{Turn, first_turn};
