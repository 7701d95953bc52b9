//! Runs instructions on symbols instead of numbers, as far as sp, bp and switch tables need.
//!
//! Each value is in terms of the registers and the stack where the run began. What an instruction
//! does is either modelled or makes the registers that it writes unknown.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::arch::x86_64::registers::Registers;
use crate::arch::x86_64::rule::{Cfa, Rule, SavedBp};
use crate::stack::StackCopy;

/// Registers go by their number in the instruction encoding.
pub const SP: u8 = 4;
pub const BP: u8 = 5;
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];
const SYSCALL_CLOBBERS: [usize; 3] = [0, 1, 11];
/// DWARF's number of each.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// A real frame has far fewer pushes and saved stack addresses.
const MAX_SLOTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    /// `register + offset`
    Initial(u8, i32),
    /// `*(register + offset) + plus`
    Loaded(u8, i32, i32),
    Address(u64),
    /// An entry of the table of 32-bit offsets at this address.
    Offset(u64),
    /// Such an entry plus the table's address: a case of a switch.
    Case(u64),
}

impl Value {
    /// The number, for a thread that stands where the run began.
    pub fn of(self, registers: &Registers, stack: &StackCopy) -> Option<u64> {
        let sum = |base: u8, offset: i32| {
            let base = registers.get(gimli::Register(DWARF_NUMBERS[usize::from(base)]))?;
            Some(base.wrapping_add_signed(offset.into()))
        };
        match self {
            Self::Initial(base, offset) => sum(base, offset),
            Self::Loaded(base, at, plus) => {
                Some(stack.word(sum(base, at)?)?.wrapping_add_signed(plus.into()))
            }
            _ => None,
        }
    }

    pub fn plus(self, more: i64) -> Self {
        let add = |offset: i32| offset.checked_add(more.try_into().ok()?);
        let sum = match self {
            Self::Initial(base, offset) => add(offset).map(|sum| Self::Initial(base, sum)),
            Self::Loaded(base, at, plus) => add(plus).map(|sum| Self::Loaded(base, at, sum)),
            _ => (more == 0).then_some(self),
        };
        sum.unwrap_or(Self::Unknown)
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    registers: [Value; 16],
    /// What has been written to the stack, by address.
    slots: Vec<(Value, Value)>,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            registers: std::array::from_fn(|number| Value::Initial(number as u8, 0)),
            slots: Vec::new(),
        }
    }

    pub fn sp(&self) -> Value {
        self.registers[usize::from(SP)]
    }

    pub fn bp(&self) -> Value {
        self.registers[usize::from(BP)]
    }

    pub fn get(&self, register: Register) -> Value {
        match register.is_gpr64() {
            true => self.registers[register.number()],
            false => Value::Unknown,
        }
    }

    /// Whether the first sp could still be recovered after a call.
    pub fn keeps_sp(&self) -> bool {
        let mut kept = (0..16).filter(|number| !CALLER_SAVED.contains(number));
        kept.any(|number| matches!(self.registers[number], Value::Initial(SP, _)))
    }

    pub fn written(&self, address: Value) -> Option<Value> {
        let slot = self.slots.iter().find(|(at, _)| *at == address);
        slot.map(|&(_, value)| value)
    }

    fn load(&self, address: Value) -> Value {
        self.written(address).unwrap_or(match address {
            Value::Initial(base @ (SP | BP), at) if self.slots.len() < MAX_SLOTS => {
                Value::Loaded(base, at, 0)
            }
            _ => Value::Unknown,
        })
    }

    fn store(&mut self, address: Value, value: Value) {
        self.slots.retain(|(at, _)| *at != address);
        if matches!(address, Value::Initial(SP | BP, _)) && self.slots.len() < MAX_SLOTS {
            self.slots.push((address, value));
        }
    }

    fn address(&self, instruction: &Instruction) -> Value {
        if instruction.is_ip_rel_memory_operand() {
            Value::Address(instruction.ip_rel_memory_address())
        } else if instruction.memory_index() == Register::None {
            let base = self.get(instruction.memory_base());
            base.plus(instruction.memory_displacement64() as i64)
        } else {
            Value::Unknown
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        match instruction.op_kind(index) {
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::Memory => self.load(self.address(instruction)),
            _ => Value::Unknown,
        }
    }

    /// A call is run as far as its return.
    pub fn run(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = instruction.op0_register();
        let moved = i64::from(instruction.stack_pointer_increment());
        let mut sp = self.sp().plus(moved);
        let immediate = instruction.try_immediate(1).ok().map(|value| value as i64);
        let result = match (instruction.mnemonic(), immediate) {
            (Mnemonic::Call, _) => return self.forget(&CALLER_SAVED),
            (Mnemonic::Syscall, _) => return self.forget(&SYSCALL_CLOBBERS),
            (Mnemonic::Leave, _) => {
                self.registers[usize::from(SP)] = self.bp().plus(8);
                self.registers[usize::from(BP)] = self.load(self.bp());
                return;
            }
            (Mnemonic::Enter, _) => return self.forget(&[SP.into(), BP.into()]),
            (Mnemonic::Push, _) => {
                self.store(sp, self.operand(instruction, 0));
                None
            }
            (Mnemonic::Mov, _) if instruction.op0_kind() == OpKind::Memory => {
                let (address, value) = (self.address(instruction), self.operand(instruction, 1));
                if matches!(value, Value::Initial(SP | BP, _)) || self.written(address).is_some() {
                    self.store(address, value);
                }
                return;
            }
            _ if !target.is_gpr64() => None,
            (Mnemonic::Pop | Mnemonic::Mov, _) if self.restores_pushed(instruction) => {
                Some(Value::Initial(target.number() as u8, 0))
            }
            (Mnemonic::Pop, _) => Some(self.load(self.sp())),
            (Mnemonic::Mov, _) => Some(self.operand(instruction, 1)),
            (Mnemonic::Lea, _) => Some(self.address(instruction)),
            (Mnemonic::Add, Some(more)) => Some(self.get(target).plus(more)),
            (Mnemonic::Sub, Some(less)) => Some(self.get(target).plus(less.wrapping_neg())),
            (Mnemonic::Add, None) => match (self.get(target), self.operand(instruction, 1)) {
                (Value::Offset(table), Value::Address(base)) if table == base => {
                    Some(Value::Case(table))
                }
                _ => None,
            },
            (Mnemonic::Movsxd, _) => match self.get(instruction.memory_base()) {
                Value::Address(table) if instruction.memory_index_scale() == 4 => {
                    Some(Value::Offset(table))
                }
                _ => None,
            },
            _ => None,
        };
        if result.is_none() {
            for used in info.info(instruction).used_registers() {
                let reads = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
                if used.register().is_gpr() && !reads {
                    self.registers[used.register().full_register().number()] = Value::Unknown;
                }
            }
        }
        if moved == 0 {
            sp = self.sp();
        }
        self.registers[usize::from(SP)] = sp;
        if let Some(result) = result {
            self.registers[target.number()] = result;
        }
    }

    /// A function that aligns its stack holds its CFA in r10 or r13, which it pushes by sp and loads
    /// by bp. From a start in between, the two addresses cannot be seen to be one.
    fn restores_pushed(&self, instruction: &Instruction) -> bool {
        let target = instruction.op0_register();
        let source = match instruction.mnemonic() {
            Mnemonic::Pop => self.sp(),
            _ => self.address(instruction),
        };
        let pushed = Value::Initial(target.number() as u8, 0);
        matches!(target, Register::R10 | Register::R13)
            && matches!(source, Value::Initial(BP, ..0))
            && self.slots.iter().any(|&(_, value)| value == pushed)
    }

    fn forget(&mut self, numbers: &[usize]) {
        for &number in numbers {
            self.registers[number] = Value::Unknown;
        }
    }

    /// The rule where the run began, given that it has now left its frame, which ends at `cfa`.
    pub fn rule_at_start(&self, cfa: Value) -> Option<Rule> {
        let bp = match (self.bp(), cfa) {
            (Value::Initial(BP, 0), _) => SavedBp::Unchanged,
            (Value::Loaded(base, at, 0), Value::Initial(same, end)) if base == same && at < end => {
                SavedBp::AtCfa(at.checked_sub(end)?.try_into().ok()?)
            }
            (Value::Loaded(BP, 0, 0), _) => SavedBp::AtBp,
            _ => return None,
        };
        let cfa = match cfa {
            Value::Initial(SP, offset @ 8..) => Cfa::Sp(offset),
            Value::Initial(BP, offset) => Cfa::Bp(offset),
            Value::Loaded(BP, offset, 0) => Cfa::AtBp(offset),
            Value::Loaded(SP, offset, plus) => Cfa::AtSp {
                offset,
                plus: plus.try_into().ok()?,
            },
            _ => return None,
        };
        Some(Rule::Step(cfa, bp))
    }

    /// The rule here, given that the run began at a function's first instruction.
    pub fn rule_here(&self) -> Option<Rule> {
        let callers_bp = Value::Initial(BP, 0);
        let saved = self.slots.iter().find_map(|slot| match *slot {
            (Value::Initial(SP, at), value) if value == callers_bp => Some(at),
            _ => None,
        });
        let bp = match self.bp() == callers_bp {
            true => SavedBp::Unchanged,
            false => SavedBp::AtCfa(saved?.checked_sub(8)?.try_into().ok()?),
        };
        let cfa = match (self.sp(), self.bp()) {
            // A frame pointer holds on every path, even one through `alloca`.
            (_, Value::Initial(SP, at)) if Some(at) == saved => Cfa::Bp(8i32.checked_sub(at)?),
            (Value::Initial(SP, at @ ..=0), _) => Cfa::Sp(8i32.checked_sub(at)?),
            _ => return None,
        };
        Some(Rule::Step(cfa, bp))
    }
}
