//! What a binary's code says of its functions: where they start, and whether they return.

use foldhash::{HashMap, HashSet};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::plt;
use crate::elf::symbols::{ElfSymbol, SymbolTable};
use crate::elf::{Binary, ElfAddr};

/// Function starts are collected for this much code at a time, from references within `REACH_BYTES`.
const WINDOW_BYTES: u64 = 1 << 20;
const REACH_BYTES: u64 = 1 << 20;
/// How far before an address its function may start.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;
/// `__stack_chk_fail` is four calls away from the end of the process.
const MAX_CALL_DEPTH: usize = 6;
const MAX_STEPS_PER_CALLEE: usize = 1000;
/// What the C and C++ runtimes declare `noreturn`, besides libstdc++'s `std::__throw_*`.
const NEVER_RETURN: &str = "abort exit _exit _Exit quick_exit pthread_exit thrd_exit err errx verr \
    verrx longjmp _longjmp siglongjmp __longjmp_chk __assert_fail __assert_perror_fail \
    __stack_chk_fail __chk_fail __fortify_fail __libc_fatal __libc_start_main _Unwind_Resume \
    __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid __cxa_call_unexpected \
    __cxa_call_terminate __cxa_throw_bad_array_new_length _ZSt9terminatev";

/// Whether a call comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Returns {
    Never,
    Perhaps,
    Surely,
}

/// What has been found out about one binary.
#[derive(Debug, Default)]
pub struct Facts {
    returns: HashMap<u64, Returns>,
    /// By window, sorted.
    starts: HashMap<u64, Vec<u64>>,
    slots: Option<HashMap<u64, Slot>>,
}

/// What a GOT slot leads to, where that is known.
#[derive(Clone, Copy, Debug)]
enum Slot {
    Fatal,
    /// A function of the same binary.
    Own(u64),
}

pub struct Code<'a> {
    pub binary: &'a Binary,
    pub facts: &'a mut Facts,
    /// How many more instructions may be decoded.
    pub budget: usize,
}

pub fn decode(binary: &Binary, address: u64) -> Option<Instruction> {
    let bytes = binary.bytes_at(ElfAddr(address))?;
    let bytes = bytes.get(..15).unwrap_or(bytes);
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// The instructions that lie one after another from `address`.
pub fn line(binary: &Binary, address: u64) -> impl Iterator<Item = Instruction> {
    std::iter::successors(decode(binary, address), |last| {
        decode(binary, last.next_ip())
    })
}

/// Each way to read the bytes before `address` as a call.
pub fn calls_before(binary: &Binary, address: u64) -> impl Iterator<Item = Instruction> {
    // Prefixes change nothing here, and without them a call has one of these lengths.
    let starts = [5, 6, 2, 3, 4, 7].map(|len| address.wrapping_sub(len));
    let found = starts.into_iter().filter_map(|at| decode(binary, at));
    found.filter(move |call| {
        let lands = || binary.bytes_at(ElfAddr(call.near_branch64())).is_some();
        call.next_ip() == address
            && (call.is_call_near_indirect() || call.is_call_near() && lands())
    })
}

/// Whether execution cannot go past this instruction.
pub fn traps(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Exception
        || matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}

impl Code<'_> {
    pub fn next(&mut self, address: u64) -> Option<Instruction> {
        self.budget = self.budget.checked_sub(1)?;
        decode(self.binary, address)
    }

    pub fn returns(&mut self, call: &Instruction) -> Returns {
        self.returns_at(call, MAX_CALL_DEPTH)
    }

    fn returns_at(&mut self, call: &Instruction, depth: usize) -> Returns {
        // Padding and then a prologue: the compiler has put the next function here.
        let mut after = line(self.binary, call.next_ip()).take(4);
        let code = after
            .find(|i| i.mnemonic() != Mnemonic::Nop)
            .map(|i| i.ip());
        match code
            .is_some_and(|at| at != call.next_ip() && at % 16 == 0 && opens_frame(self.binary, at))
        {
            true if self.returns_within(call, depth) != Returns::Surely => Returns::Never,
            _ => self.returns_within(call, depth),
        }
    }

    /// `transfer` is a call or an indirect jump.
    fn returns_within(&mut self, transfer: &Instruction, depth: usize) -> Returns {
        let callee = match self.slot(transfer) {
            Some(Slot::Fatal) => return Returns::Never,
            Some(Slot::Own(function)) => function,
            None if transfer.is_call_near() => transfer.near_branch64(),
            None => return Returns::Perhaps,
        };
        if let Some(&known) = self.facts.returns.get(&callee) {
            return known;
        }
        let Some(depth) = depth.checked_sub(1) else {
            return Returns::Perhaps;
        };
        // What a recursive call sees.
        self.facts.returns.insert(callee, Returns::Perhaps);
        let found = self.search_for_return(callee, depth);
        match self.budget {
            0 => self.facts.returns.remove(&callee),
            _ => self.facts.returns.insert(callee, found),
        };
        found
    }

    fn search_for_return(&mut self, start: u64, depth: usize) -> Returns {
        let mut seen = HashSet::default();
        let mut best = Returns::Never;
        let mut paths = vec![(start, Returns::Surely)];
        // Calls wait, since a path without one settles the question at less cost.
        let mut calls = Vec::new();
        loop {
            let Some((address, sure)) = paths.pop() else {
                let Some((call, sure)) = calls.pop().filter(|_| best == Returns::Never) else {
                    return best;
                };
                let sure = self.returns_at(&call, depth).min(sure);
                paths.extend((sure != Returns::Never).then_some((call.next_ip(), sure)));
                continue;
            };
            if !seen.insert(address) {
                continue;
            }
            let within_bounds = seen.len() < MAX_STEPS_PER_CALLEE;
            let Some(instruction) = self.next(address).filter(|_| within_bounds) else {
                return Returns::Perhaps;
            };
            let (next, target) = (instruction.next_ip(), instruction.near_branch64());
            match instruction.flow_control() {
                _ if traps(&instruction) => {}
                _ if instruction.mnemonic() == Mnemonic::Call => calls.push((instruction, sure)),
                FlowControl::Return => return sure,
                FlowControl::IndirectBranch => {
                    best = best.max(self.returns_within(&instruction, depth).min(sure))
                }
                FlowControl::UnconditionalBranch => paths.push((target, sure)),
                FlowControl::ConditionalBranch => paths.extend([(target, sure), (next, sure)]),
                _ => paths.push((next, sure)),
            }
        }
    }

    fn slot(&mut self, transfer: &Instruction) -> Option<Slot> {
        let read = |symbol: ElfSymbol<'_>| {
            let name = str::from_utf8(symbol.name).ok()?;
            let is_fatal = name.starts_with("_ZSt") && name.contains("__throw_")
                || NEVER_RETURN.split(' ').any(|known| known == name);
            let own = (symbol.start.0 != 0).then_some(Slot::Own(symbol.start.0));
            is_fatal.then_some(Slot::Fatal).or(own)
        };
        let address = transfer
            .is_ip_rel_memory_operand()
            .then(|| transfer.ip_rel_memory_address())?;
        let find = || plt::slots(self.binary, read).into_iter().collect();
        self.facts
            .slots
            .get_or_insert_with(find)
            .get(&address)
            .copied()
    }

    /// The starts of functions at or shortly before `address`, in rising order.
    pub fn starts_up_to(&mut self, address: u64) -> &[u64] {
        let window = address - address % WINDOW_BYTES;
        let starts = self.facts.starts.entry(window);
        let starts = starts.or_insert_with(|| find_starts(self.binary, window));
        let first = starts.partition_point(|&at| at < address.saturating_sub(MAX_FUNCTION_BYTES));
        &starts[first..starts.partition_point(|&at| at <= address)]
    }
}

/// Symbols, targets of calls, and code whose address is passed as an argument or jumped to.
fn find_starts(binary: &Binary, window: u64) -> Vec<u64> {
    let wanted = window.saturating_sub(MAX_FUNCTION_BYTES)..window.saturating_add(WINDOW_BYTES);
    let mut starts = Vec::new();
    for table in [".symtab", ".dynsym"].map(|name| SymbolTable::new(binary, name)) {
        let functions = table.iter().flat_map(SymbolTable::functions);
        // A function's cold part has a symbol, but is entered with the frame in place.
        let whole = functions.filter(|f| {
            wanted.contains(&f.start.0) && !f.name.windows(5).any(|part| part == b".cold")
        });
        starts.extend(whole.map(|function| function.start.0));
    }
    let mut left_bytes = (WINDOW_BYTES + 2 * REACH_BYTES) as usize;
    for (_, segment) in binary.code_segments() {
        let from = segment.0.max(window.saturating_sub(REACH_BYTES));
        let bytes = binary.bytes_at(ElfAddr(from)).unwrap_or_default();
        let bytes = bytes.get(..left_bytes).unwrap_or(bytes);
        left_bytes -= bytes.len();
        for instruction in Decoder::with_ip(64, bytes, from, DecoderOptions::NONE) {
            let target = match (instruction.mnemonic(), instruction.op1_kind()) {
                (Mnemonic::Call, _) if instruction.is_call_near() => instruction.near_branch64(),
                (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                    instruction.ip_rel_memory_address()
                }
                // Only a program that is loaded at a fixed address has these.
                (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64)
                    if binary.has_fixed_addresses() =>
                {
                    instruction.immediate(1)
                }
                _ => continue,
            };
            let is_function = || instruction.is_call_near() || opens_frame(binary, target);
            if wanted.contains(&target) && target != instruction.next_ip() && is_function() {
                starts.push(target);
            }
        }
    }
    starts.sort_unstable();
    starts.dedup();
    let forwarded: Vec<u64> = starts
        .iter()
        .flat_map(|&at| forwarded_by(binary, at))
        .collect();
    starts.extend(forwarded.into_iter().filter(|at| wanted.contains(at)));
    starts.sort_unstable();
    starts.dedup();
    starts
}

/// If the function at `start` only arranges arguments and jumps: where to, and the code that it
/// passes along.
fn forwarded_by(binary: &Binary, start: u64) -> Vec<u64> {
    let mut found = Vec::new();
    for instruction in line(binary, start).take(12) {
        match instruction.mnemonic() {
            _ if instruction.op0_register() == Register::RSP => break,
            _ if instruction.is_jmp_short_or_near() => {
                found.push(instruction.near_branch64());
                return found;
            }
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                found.push(instruction.ip_rel_memory_address());
            }
            Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Xor | Mnemonic::Endbr64 => {}
            _ => break,
        }
    }
    Vec::new()
}

pub fn is_callee_saved(register: Register) -> bool {
    use Register::{R12, R13, R14, R15, RBP, RBX};
    matches!(register, RBX | RBP | R12 | R13 | R14 | R15)
}

/// Tells a function from a label whose address is taken: only a function begins by saving a
/// register or by making room on the stack.
fn opens_frame(binary: &Binary, address: u64) -> bool {
    let straight = line(binary, address).take(8);
    let mut straight = straight.take_while(|i| i.flow_control() == FlowControl::Next);
    straight.any(|i| match i.mnemonic() {
        Mnemonic::Push => is_callee_saved(i.op0_register()),
        Mnemonic::Sub => i.op0_register() == Register::RSP,
        _ => false,
    })
}
