//! Works out a rule from the instructions of code that has no call frame information.
//!
//! The work for an address is bounded, and what the instructions do not prove has no rule.

mod code;
mod flow;
mod machine;
mod stubs;

use foldhash::HashMap;

use super::registers::{Registers, SYSCALL_RESULT};
use super::rule::{Cfa, Rule, SavedBp};
use crate::elf::{Binary, BinaryId, ElfAddr};
use crate::stack::{CodeAddress, Cut, StackCopy};
pub use code::calls_before;
use code::{Code, Facts};
use machine::Value;
pub use stubs::{is_context_return, signal_return_before};

/// The instructions that each of the two searches may decode, those of callees included.
const BUDGET: usize = 40_000;
/// With this many answers, all is forgotten.
const MAX_ANSWERS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inferred {
    Rule(Rule),
    /// Just after `clone`: the child, with 0 in rax, has no caller, and the parent has no frame.
    AfterClone,
    /// More than a [`Rule`] can say: a frame that is being aligned, or `vfork`, which holds its
    /// return address in a register. Without `ip`, that is at `cfa - 8`.
    Computed {
        cfa: Value,
        bp: Value,
        ip: Option<Value>,
    },
}

impl Inferred {
    /// The caller's registers, or `None` for the outermost frame.
    pub fn apply(self, registers: &Registers, stack: &StackCopy) -> Result<Option<Registers>, Cut> {
        let rule = match self {
            Self::Rule(rule) => rule,
            Self::AfterClone => match registers.get(SYSCALL_RESULT) {
                Some(0) => Rule::Root,
                Some(_) => Rule::Step(Cfa::Sp(8), SavedBp::Unchanged),
                None => Rule::Stop,
            },
            Self::Computed { cfa, bp, ip } => {
                let cfa = cfa.of(registers, stack);
                let cfa = cfa
                    .filter(|&cfa| cfa >= registers.sp())
                    .ok_or(Cut::NoRule)?;
                let ip = match ip {
                    Some(ip) => ip.of(registers, stack),
                    None => stack.word(cfa.wrapping_sub(8)),
                };
                let (ip, bp) = (ip.ok_or(Cut::NoRule)?, bp.of(registers, stack));
                return Ok(Some(Registers::minimal(ip, cfa, bp)));
            }
        };
        rule.apply(registers, stack)
    }
}

#[derive(Debug, Default)]
pub struct Inference {
    answers: HashMap<(BinaryId, CodeAddress), Option<Inferred>>,
    facts: HashMap<BinaryId, Facts>,
}

impl Inference {
    /// `at` is an ELF address. Gives `None` unless the way to the caller can be proved.
    pub fn at(&mut self, binary: &Binary, at: CodeAddress) -> Option<Inferred> {
        if self.answers.len() >= MAX_ANSWERS {
            *self = Self::default();
        }
        let infer = || {
            let mut code = Code {
                binary,
                facts: self.facts.entry(binary.id()).or_default(),
                budget: BUDGET,
            };
            let found =
                stubs::recognize(binary, at).or_else(|| match flow::from_exits(&mut code, at) {
                    Some((best, true)) => Some(best),
                    ahead => {
                        code.budget = BUDGET;
                        let behind = flow::from_start(&mut code, at).map(Inferred::Rule);
                        behind.or(ahead.map(|(inferred, _)| inferred))
                    }
                });
            found.filter(|_| binary.is_intact())
        };
        *self.answers.entry((binary.id(), at)).or_insert_with(infer)
    }
}

/// Whether a frame could return to `address`.
pub fn is_return_address(binary: &Binary, address: ElfAddr) -> bool {
    calls_before(binary, address.0).next().is_some()
        || stubs::is_signal_return(binary, CodeAddress::Return(address.0))
        || is_context_return(binary, address.0)
}
