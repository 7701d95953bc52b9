//! What a language runtime can tell the unwinder about its code.

use std::ops::Range;

use super::{CodeAddress, Rule};
use crate::arch::Inferred;
use crate::elf::{Binary, ElfAddr};

/// How to leave a runtime's frame. Only a [`Rule`] can be given to BPF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeStep {
    Rule(Rule),
    Inferred(Inferred),
    /// Inside rt_sigreturn, this many bytes into the trampoline.
    InSigreturn(u64),
}

/// The rules that a runtime has for one binary, which each method is given.
pub trait RuntimeRules {
    /// Calls `each` for the parts of `range` where the runtime knows better than the call frame
    /// information, in order and without overlaps.
    fn spans(
        &self,
        _binary: &Binary,
        _range: Range<u64>,
        _each: &mut dyn FnMut(Range<u64>, RuntimeStep),
    ) {
    }

    /// For code without call frame information: a rule, and another for when the first leads to no
    /// return address.
    fn likely_rules(&self, _binary: &Binary, _at: CodeAddress) -> Option<[Rule; 2]> {
        None
    }

    /// Whether the code at `address` shares one chain of frame pointers with generated code.
    fn is_like_generated(&self, _binary: &Binary, _address: ElfAddr) -> bool {
        false
    }
}

/// Gives the rules of all runtimes that are in a binary.
pub type FindRules = fn(&Binary) -> &dyn RuntimeRules;
