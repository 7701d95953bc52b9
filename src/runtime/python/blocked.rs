//! Finds the Python frames of a thread that was blocked before BPF could see it.
//!
//! It must find the same frames as ebpf/python.h, and gives them in the same words. The caller
//! checks that the thread has not run meanwhile.

use foldhash::HashMap;

use super::code::{Code, INSTRUCTION_BITS, read, word};
use super::interpreter::Layout;
use super::stack::RUN_AT_ADDRESS;
use crate::process::memory;
use crate::sys::guarded_file::GuardedFile;
use crate::unwind::{Cut, MAX_FRAMES};

/// As in ebpf/python.h.
const MAX_SEARCHED_STATES: usize = 4096;
const OWNED_BY_C_STACK: u8 = 3;

/// Spares each thread of a process the search through all the others.
#[derive(Debug, Default)]
pub struct Blocked {
    /// For each process, its thread states' IDs and addresses.
    states: HashMap<u32, Vec<(u64, u64)>>,
}

impl Blocked {
    /// The words, and why the outermost calls are missing. `None` if the thread has no frames.
    pub fn walk(
        &mut self,
        [tgid, tid]: [u32; 2],
        thread_pointer: u64,
        of: &Layout,
    ) -> Option<(Vec<u64>, Option<Cut>)> {
        let memory = memory(tgid, tid)?;
        let process = Process { memory, of };
        let find = |states: &[(u64, u64)]| {
            let mut own = states.iter().filter(|(id, _)| *id == thread_pointer);
            own.find_map(|&(_, state)| process.enter(state, thread_pointer))
        };
        let states = self.states.entry(tgid).or_insert_with(|| process.states());
        let (cframe, frame) = find(states)?;
        let mut words = Vec::new();
        let cut = process.follow(cframe, frame, &mut words);
        Some((words, cut.unwrap_or(Some(Cut::PythonFrame))))
    }
}

struct Process<'a> {
    memory: GuardedFile,
    of: &'a Layout,
}

impl Process<'_> {
    /// Gives 0 if it cannot be read.
    fn field(&self, object: u64, offset: impl Into<u64>) -> u64 {
        let bytes = read(&self.memory, object.wrapping_add(offset.into()), 8);
        bytes.and_then(|bytes| word(&bytes, 0)).unwrap_or(0)
    }

    fn states(&self) -> Vec<(u64, u64)> {
        let at = &self.of.offsets;
        let mut interpreter = self.field(self.of.runtime, at.first_interpreter);
        let (mut state, mut states) = (0, Vec::new());
        for _ in 0..MAX_SEARCHED_STATES {
            if state != 0 {
                states.push((self.field(state, at.thread_id), state));
                state = self.field(state, at.next_thread);
            } else if interpreter != 0 {
                state = self.field(interpreter, at.first_thread);
                interpreter = self.field(interpreter, at.next_interpreter);
            }
        }
        states
    }

    /// The innermost `_PyCFrame` and frame, if the state is still this thread's.
    fn enter(&self, state: u64, thread_pointer: u64) -> Option<(u64, u64)> {
        let at = &self.of.offsets;
        let cframe = self.field(state, at.thread_frame);
        let frame = match at.cframe_previous {
            0 => cframe,
            _ => self.field(cframe, at.cframe_frame),
        };
        (frame != 0 && self.field(state, at.thread_id) == thread_pointer).then_some((cframe, frame))
    }

    /// Gives `None` at a frame that makes no sense.
    fn follow(&self, mut cframe: u64, mut frame: u64, words: &mut Vec<u64>) -> Option<Option<Cut>> {
        let at = &self.of.offsets;
        while words.len() < 2 * (MAX_FRAMES - 1) {
            let object = read(&self.memory, frame, at.frame_bytes.into())?;
            let byte = |offset: u8| object.get(usize::from(offset)).copied();
            let mut holder = (byte(at.frame_owner)? >= OWNED_BY_C_STACK).then_some(frame);
            if holder.is_none() {
                let code = word(&object, at.frame_code)? & !7;
                let first = code.wrapping_add(at.code_instructions.into());
                let index = word(&object, at.frame_instruction)?.wrapping_sub(first) / 2;
                let index = if index >> INSTRUCTION_BITS == 0 {
                    index
                } else {
                    0
                };
                words.extend([code, Code::mark_at(&self.memory, self.of, code)? | index]);
                if at.frame_is_entry != 0 && byte(at.frame_is_entry)? != 0 {
                    holder = Some(cframe);
                    cframe = self.field(cframe, at.cframe_previous);
                }
            }
            words.extend(holder.iter().flat_map(|&holder| [RUN_AT_ADDRESS, holder]));
            frame = word(&object, at.frame_previous)?;
            if frame == 0 {
                return holder.map(|_| None);
            }
        }
        Some(Some(Cut::TooDeep))
    }
}
