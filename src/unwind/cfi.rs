//! Applies a row of call frame information in full, whatever registers and expressions it uses.

use gimli::{CfaRule, EvaluationResult, Location, RegisterRule, UnwindExpression, Value};

use super::{Cut, Registers, StackCopy};
use crate::arch::{self, CALLEE_SAVED, SP};
use crate::elf::frames::{Fde, Row};

/// An expression can loop.
const MAX_OPERATIONS: u32 = 200;

pub struct Frame<'a> {
    pub fde: &'a Fde<'a>,
    pub registers: &'a Registers,
    pub stack: &'a StackCopy,
}

impl Frame<'_> {
    /// The caller's registers, or `None` for the outermost frame.
    pub fn caller(&self, row: &Row) -> Result<Option<Registers>, Cut> {
        let (column, return_rule) = arch::return_rule(self.fde, row).ok_or(Cut::NoRule)?;
        if return_rule == RegisterRule::Undefined {
            return Ok(None);
        }
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => self
                .registers
                .get(register)
                .ok_or(Cut::NoRule)?
                .wrapping_add_signed(offset),
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let mut caller = Registers::default();
        caller.set(SP, Some(cfa));
        for register in CALLEE_SAVED {
            caller.set(register, self.registers.get(register));
        }
        for (register, rule) in row.registers() {
            if *register != column
                && !arch::is_stale_rule((self.fde, row), rule, self.registers, cfa)
            {
                let saved_at = |address| self.registers.restore(*register, address, self.stack);
                caller.set(*register, self.recover(*register, rule, cfa, saved_at).ok());
            }
        }
        caller
            .set_return_address(self.recover(column, &return_rule, cfa, |at| self.stack.word(at))?);
        // vfork pops its return address, so sp may stay. A signal handler may be on another stack.
        let moved = (caller.sp(), caller.ip()) != (self.registers.sp(), self.registers.ip());
        let rose = caller.sp() >= self.registers.sp() || self.fde.entry.is_signal_trampoline();
        if moved && rose {
            Ok(Some(caller))
        } else {
            Err(Cut::NoRule)
        }
    }

    fn recover(
        &self,
        register: gimli::Register,
        rule: &RegisterRule<usize>,
        cfa: u64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Result<u64, Cut> {
        let saved_at = |address| read(address).ok_or(Cut::StackMissing);
        match *rule {
            RegisterRule::SameValue => self.registers.get(register).ok_or(Cut::NoRule),
            RegisterRule::Register(other) => self.registers.get(other).ok_or(Cut::NoRule),
            RegisterRule::Offset(offset) => saved_at(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(offset)),
            RegisterRule::Expression(at) => saved_at(self.evaluate(at, Some(cfa))?),
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(cfa)),
            _ => Err(Cut::NoRule),
        }
    }

    fn evaluate(&self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Result<u64, Cut> {
        let bytes = self.fde.expression(expression).ok_or(Cut::NoRule)?;
        let expression = gimli::Expression(gimli::EndianSlice::new(bytes, gimli::LittleEndian));
        let mut evaluation = expression.evaluation(self.fde.entry.cie().encoding());
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Cut::NoRule)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = self.registers.get(register).ok_or(Cut::NoRule)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory {
                    address,
                    size: size @ 1..=8,
                    ..
                } => {
                    let word = self.stack.word(address).ok_or(Cut::StackMissing)?;
                    evaluation
                        .resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
                }
                _ => return Err(Cut::NoRule),
            };
        }
        match evaluation.as_result() {
            [
                gimli::Piece {
                    location: Location::Address { address },
                    ..
                },
            ] => Ok(*address),
            _ => Err(Cut::NoRule),
        }
    }
}
