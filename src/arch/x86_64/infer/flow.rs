//! Proves a rule by following control flow: on to the function's exits, or from its start.
//!
//! The danger is a path that no thread takes, past a call that does not return. So callees are
//! examined, a call that is still in doubt must find the stack aligned as the ABI demands, and
//! paths that disagree prove nothing.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use foldhash::HashMap;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::Inferred;
use super::code::{Code, Returns, calls_before, decode, is_callee_saved, traps};
use super::machine::{Machine, SP, Value};
use crate::arch::x86_64::rule::{Cfa, Rule};
use crate::elf::{Binary, ElfAddr};
use crate::stack::CodeAddress;

const MAX_STEPS: usize = 8000;
/// How long a search that has its answer goes on looking for a contradiction.
const STEPS_TO_CONFIRM: usize = 400;
const MAX_CASES: u64 = 512;
/// How many of the nearest function starts are tried.
const MAX_STARTS: usize = 3;

#[derive(Clone)]
struct Path {
    address: u64,
    machine: Machine,
    /// Bit n is set if a call that may not return was made with sp at n modulo 16.
    doubts: u16,
    /// The same for all calls. A compiler may leave sp unaligned for a callee that it knows.
    calls: u16,
    /// The last bound that an index was checked against.
    last_case: Option<u64>,
    /// Whether a saved register has been popped since the last branch or call.
    is_leaving: bool,
}

impl Path {
    fn new(address: u64) -> Self {
        Self {
            address,
            machine: Machine::new(),
            doubts: 0,
            calls: 0,
            last_case: None,
            is_leaving: false,
        }
    }

    fn pass_call(&mut self, returns: Returns) -> Returns {
        if let Value::Initial(SP, offset) = self.machine.sp() {
            self.calls |= 1 << (offset & 15);
            self.doubts |= u16::from(returns == Returns::Perhaps) << (offset & 15);
        }
        returns
    }

    fn is_aligned_with(&self, cfa_offset: i32) -> bool {
        self.doubts & !(1 << (cfa_offset & 15)) == 0
    }

    /// Where an indirect jump may go, if it is that of a switch.
    fn cases(&self, binary: &Binary, jump: &Instruction) -> Vec<u64> {
        let indexes = 0..=self.last_case.unwrap_or(0);
        let entry = |table: u64, offset| binary.bytes_at(ElfAddr(table.checked_add(offset)?));
        if let Value::Case(table) = self.machine.get(jump.op0_register()) {
            let offset = |index| Some(i32::from_le_bytes(*entry(table, index * 4)?.first_chunk()?));
            let offsets = indexes.map_while(offset);
            offsets
                .map(|to| table.wrapping_add_signed(to.into()))
                .collect()
        } else if jump.memory_base() == Register::None && jump.memory_index_scale() == 8 {
            let table = jump.memory_displacement64();
            let case = |index| Some(u64::from_le_bytes(*entry(table, index * 8)?.first_chunk()?));
            // Without a bound it may as well be a table of functions.
            indexes
                .filter(|_| self.last_case.is_some())
                .map_while(case)
                .collect()
        } else {
            Vec::new()
        }
    }
}

/// Shows `visit` each instruction that `first` leads to, before it runs; `visit` says whether it
/// has an answer, or ends the path. Gives whether sp was the same on all paths that met.
fn explore(
    code: &mut Code<'_>,
    first: Path,
    mut visit: impl FnMut(&Path, &Instruction) -> ControlFlow<(), bool>,
) -> bool {
    let mut info = InstructionInfoFactory::new();
    let mut seen = HashMap::default();
    let (mut paths, mut limit, mut is_steady) = (VecDeque::from([first]), MAX_STEPS, true);
    while let Some(mut path) = paths.pop_back() {
        while seen.len() < limit && paths.len() < MAX_STEPS {
            if let Some(&earlier) = seen.get(&path.address) {
                if let (Value::Initial(SP, a), Value::Initial(SP, b)) = (earlier, path.machine.sp())
                {
                    is_steady &= a == b;
                }
                break;
            }
            seen.insert(path.address, path.machine.sp());
            let Some(instruction) = code.next(path.address) else {
                break;
            };
            match visit(&path, &instruction) {
                ControlFlow::Break(()) => break,
                ControlFlow::Continue(true) => limit = limit.min(seen.len() + STEPS_TO_CONFIRM),
                ControlFlow::Continue(false) => {}
            }
            let (next, target) = (instruction.next_ip(), instruction.near_branch64());
            let mut fork = |address| {
                paths.push_back(Path {
                    address,
                    ..path.clone()
                })
            };
            path.address = match instruction.flow_control() {
                _ if traps(&instruction) => break,
                FlowControl::Return => break,
                FlowControl::IndirectBranch => {
                    path.cases(code.binary, &instruction)
                        .into_iter()
                        .for_each(fork);
                    break;
                }
                FlowControl::UnconditionalBranch => target,
                // A loop comes first, in case it moves sp.
                FlowControl::ConditionalBranch => {
                    fork(next.max(target));
                    next.min(target)
                }
                _ => next,
            };
            path.is_leaving &= instruction.flow_control() == FlowControl::Next;
            path.machine.run(&instruction, &mut info);
            match instruction.mnemonic() {
                Mnemonic::Call => match path.pass_call(code.returns(&instruction)) {
                    Returns::Surely => {}
                    Returns::Never => break,
                    // The paths with the fewest doubts come first.
                    Returns::Perhaps => {
                        paths.push_front(path);
                        break;
                    }
                },
                Mnemonic::Cmp => path.last_case = bound(code.binary, &instruction),
                Mnemonic::Pop => path.is_leaving |= is_callee_saved(instruction.op0_register()),
                Mnemonic::Leave => path.is_leaving = true,
                _ => {}
            }
        }
    }
    is_steady
}

/// The N of `cmp $N, index; ja default`.
fn bound(binary: &Binary, compare: &Instruction) -> Option<u64> {
    let last = compare.try_immediate(1).ok().filter(|&n| n < MAX_CASES)?;
    let branch = decode(binary, compare.next_ip())?.mnemonic();
    matches!(branch, Mnemonic::Ja | Mnemonic::Jbe).then_some(last)
}

/// How far above sp the frame ends, if `instruction` leaves the function.
fn exit_distance(binary: &Binary, path: &Path, instruction: &Instruction) -> Option<i64> {
    let slot = |i: &Instruction| {
        i.is_ip_rel_memory_operand()
            .then(|| i.ip_rel_memory_address())
    };
    if instruction.mnemonic() == Mnemonic::Ret {
        return (instruction.op_count() == 0).then_some(8);
    }
    if instruction.is_jmp_near_indirect() && path.is_leaving {
        return Some(8);
    }
    if !instruction.is_jmp_near_indirect() || instruction.op0_kind() != OpKind::Memory {
        return None;
    }
    // A PLT's first entry pushes GOT[1] and jumps to GOT[2], above the symbol's index.
    let got = slot(instruction)?.wrapping_sub(8);
    let before = decode(binary, instruction.ip().wrapping_sub(6));
    let binds = before.is_some_and(|i| i.mnemonic() == Mnemonic::Push && slot(&i) == Some(got));
    Some(if binds { 24 } else { 8 })
}

/// From what the code at `at` goes on to do until it returns. Also gives whether that is better
/// than what [`from_start`] may find.
pub fn from_exits(code: &mut Code<'_>, at: CodeAddress) -> Option<(Inferred, bool)> {
    let (binary, mut first) = (code.binary, Path::new(at.value()));
    if let CodeAddress::Return(address) = at {
        let returns = calls_before(binary, address)
            .map(|call| code.returns(&call))
            .min()?;
        (first.pass_call(returns) != Returns::Never).then_some(())?;
    }
    let (mut rules, mut unaligned, mut computed) = (Vec::new(), Vec::new(), None);
    let is_steady = explore(code, first, |path, instruction| {
        if let Some(distance) = exit_distance(binary, path, instruction) {
            let cfa = path.machine.sp().plus(distance);
            let (bp, written) = (path.machine.bp(), path.machine.written(cfa.plus(-8)));
            match (cfa, written, path.machine.rule_at_start(cfa)) {
                (Value::Initial(SP, offset), ..) if !path.is_aligned_with(offset) => {}
                (Value::Initial(SP, 0), Some(ip @ Value::Initial(_, 0)), _) => {
                    computed = Some(Inferred::Computed {
                        cfa,
                        bp,
                        ip: Some(ip),
                    });
                }
                (Value::Initial(SP, offset), None, Some(rule))
                    if path.calls & !(1 << (offset & 15)) != 0 =>
                {
                    unaligned.push(rule)
                }
                (_, None, Some(rule)) => rules.push(rule),
                (Value::Initial(..) | Value::Loaded(..), None, None) if bp != Value::Unknown => {
                    computed = Some(Inferred::Computed { cfa, bp, ip: None });
                }
                _ => {}
            }
        }
        ControlFlow::Continue(!rules.is_empty())
    });
    let is_best =
        !rules.is_empty() || matches!(computed, Some(Inferred::Computed { ip: Some(_), .. }));
    let rules = if rules.is_empty() { unaligned } else { rules };
    let by_sp = |rule: &&Rule| matches!(rule, Rule::Step(Cfa::Sp(_), _));
    if let Some(&rule) = rules.iter().find(|rule| !by_sp(rule)) {
        let others = rules.iter().filter(|rule| !by_sp(rule));
        return agree(others).then_some((Inferred::Rule(rule), is_best));
    }
    let found = rules.first().copied().map(Inferred::Rule).or(computed);
    (is_steady && agree(rules.iter())).then_some((found?, is_best))
}

fn agree<'a>(rules: impl Iterator<Item = &'a Rule>) -> bool {
    let mut cfas = rules.filter_map(|rule| match rule {
        Rule::Step(cfa, _) => Some(cfa),
        _ => None,
    });
    let first = cfas.next();
    cfas.all(|cfa| Some(cfa) == first)
}

/// From what the function has done since its first instruction.
pub fn from_start(code: &mut Code<'_>, at: CodeAddress) -> Option<Rule> {
    let nearest = code.starts_up_to(at.lookup()).iter().rev().take(MAX_STARTS);
    let starts: Vec<u64> = nearest.copied().collect();
    for &start in &starts {
        let mut reached = None;
        let is_steady = explore(code, Path::new(start), |path, instruction| {
            let is_here = match at {
                CodeAddress::Interrupted(address) => instruction.ip() == address,
                CodeAddress::Return(address) => {
                    instruction.next_ip() == address && instruction.mnemonic() == Mnemonic::Call
                }
            };
            // To enter a function with a frame in place is to have run off the end of another.
            let strayed =
                starts.contains(&path.address) && path.machine.sp() != Value::Initial(SP, 0);
            if is_here && !strayed {
                reached = Some(path.machine.rule_here().filter(|_| path.is_aligned_with(8)));
            }
            match strayed {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(reached.is_some()),
            }
        });
        if let Some(rule) = reached {
            return rule.filter(|rule| is_steady || matches!(rule, Rule::Step(Cfa::Bp(_), _)));
        }
    }
    None
}
