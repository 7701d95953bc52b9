//! Names the Python frames that BPF found. This cannot wait for the naming thread: the names are in
//! the process's memory, and go with it.

use std::cell::LazyCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::code::{Code, INSTRUCTION_BITS};
use super::interpreter::Interpreter;
use crate::process::{AddressSpace, memory};
use crate::unwind::Cut;

/// As in ebpf/shared.h.
const RUN_AT_DEPTH: u64 = 1;
pub const RUN_AT_ADDRESS: u64 = 2;
/// Past this, names are read anew.
const MAX_KNOWN_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub enum Entry {
    /// With the index of its instruction.
    Call(Option<Arc<Code>>, u32),
    /// The calls since the last of these run in this native frame, if the native stack has it.
    RunEnd(Option<usize>),
}

/// The Python side of a sample.
#[derive(Debug)]
pub struct Stack {
    pub interpreter: Interpreter,
    /// Leaf first.
    pub entries: Box<[Entry]>,
    /// Why the outermost calls are missing.
    pub cut: Option<Cut>,
}

impl Stack {
    /// Without the code objects, which stacks share.
    pub fn len_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.entries)
    }
}

#[derive(Debug, Default)]
struct Process {
    /// Only to tell when it has ended.
    life: AddressSpace,
    /// By address and mark.
    codes: HashMap<[u64; 2], Arc<Code>>,
}

#[derive(Debug, Default)]
pub struct Names {
    processes: HashMap<u32, Process>,
    len_bytes: usize,
    wants_lines: bool,
}

impl Names {
    pub fn new(wants_lines: bool) -> Self {
        Self {
            wants_lines,
            ..Self::default()
        }
    }

    /// `depth_of` finds the native frame that holds a stack address.
    pub fn read(
        &mut self,
        [tgid, tid]: [u32; 2],
        space: &AddressSpace,
        interpreter: &Interpreter,
        words: &[u64],
        depth_of: impl Fn(u64) -> Option<usize>,
    ) -> Box<[Entry]> {
        if self.len_bytes > MAX_KNOWN_BYTES {
            *self = Self::new(self.wants_lines);
        }
        let process = self.processes.entry(tgid).or_default();
        if process.codes.is_empty() || process.life.has_ended() {
            process.codes.clear();
            process.life = space.without_mappings();
        }
        // The main thread may have exited, and so may the sampled one.
        let memory = LazyCell::new(|| memory(tgid, tid));
        let mut code_at = |address, mark| {
            if let Some(code) = process.codes.get(&[address, mark]) {
                return Some(code.clone());
            }
            // One stack of huge objects must not take all memory.
            if self.len_bytes > 2 * MAX_KNOWN_BYTES {
                return None;
            }
            let (memory, layout) = (memory.as_ref()?, &interpreter.layout);
            let code = Arc::new(Code::read(memory, layout, address, mark, self.wants_lines)?);
            self.len_bytes += code.len_bytes();
            process.codes.insert([address, mark], code.clone());
            Some(code)
        };
        let entries = words.as_chunks().0.iter().map(|&pair| match pair {
            [RUN_AT_DEPTH, depth] => Entry::RunEnd(Some(depth as usize)),
            [RUN_AT_ADDRESS, address] => Entry::RunEnd(depth_of(address)),
            [address, mark] => {
                let instruction = mark % (1 << INSTRUCTION_BITS);
                Entry::Call(code_at(address, mark - instruction), instruction as u32)
            }
        });
        entries.collect()
    }

    pub fn forget_ended(&mut self) {
        self.processes
            .retain(|_, process| !process.life.has_ended() && !process.codes.is_empty());
    }
}
