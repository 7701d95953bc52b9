//! CPython. Its lister is ebpf/runtimes/python.h.

mod code;
mod generated;
mod interpreter;
mod lines;
mod native;
mod offsets;

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{
    Advice, FrameOverrides, Function, InterpreterCode, JitFrames, RunEnds, Runtime, RuntimeBinary,
    RuntimeProcess, RuntimeStack, Subject, interleave,
};
use crate::elf::Binary;
use crate::sys::walkers::RuntimeFrame;
use crate::unwind::{Reason, RuntimeRules};
use code::Code;
use interpreter::Interpreter;

static BROKEN: Reason = Reason {
    what: "truncated: a Python frame did not lead to its caller",
    remedy: "a few are normal, as the interpreter was just linking that frame; else its memory is swapped out",
};
static UNREAD: Reason = Reason {
    what: "with Python frames that could not be read, shown as [python]",
    remedy: "a few are normal, when a process is first seen or switches coroutines",
};

pub struct Python;

impl Runtime for Python {
    fn name(&self) -> &'static str {
        "python"
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        interpreter::is_its_name(file_name)
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        Some(Box::new(PythonBinary(interpreter::examine(binary)?)))
    }

    #[cfg(test)]
    fn restore(&self, offsets: &[u8]) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Interpreter {
            binary: crate::elf::BinaryId(0),
            is_alone: true,
            layout: bytemuck::pod_read_unaligned(offsets),
            other_parts: Default::default(),
            jit_frames: Vec::new(),
        }))
    }
}

/// An interpreter with the addresses that its file gives, or why its frames cannot be read.
#[derive(Debug)]
struct PythonBinary(Result<Interpreter, String>);

impl RuntimeRules for PythonBinary {}

impl RuntimeBinary for PythonBinary {
    fn attach(&self, _: &Binary, _: u32, load_bias: u64) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(self.0.as_ref().ok()?.loaded_at(load_bias)))
    }

    fn advice(&self) -> Option<Advice> {
        let (why, remedy) = match &self.0 {
            Ok(_) => (
                "only BPF can read Python's",
                "run as root; `ebprof doctor` says what else BPF needs",
            ),
            Err(why) => (&**why, "use a release of CPython 3.8 to 3.15"),
        };
        Some(Advice {
            what: format!("a Python process shows only native frames: {why}"),
            remedy: remedy.into(),
        })
    }
}

impl RuntimeProcess for Interpreter {
    fn offsets(&self) -> &[u8] {
        bytemuck::bytes_of(&self.layout)
    }

    fn jit_frames(&self) -> &[JitFrames] {
        &self.jit_frames
    }

    fn name(
        &self,
        memory: &dyn FileExt,
        frame: &RuntimeFrame,
        wants_lines: bool,
    ) -> Option<Arc<dyn Function>> {
        let code = Code::read(
            memory,
            &self.layout,
            frame.identity,
            frame.mark,
            wants_lines,
        )?;
        Some(Arc::new(code))
    }

    fn decode_name(&self, words: &[u64], _: Option<&dyn FileExt>) -> Option<Arc<dyn Function>> {
        Some(Arc::new(Code::decode(words, &self.layout)?))
    }

    fn place(&self, stack: &RuntimeStack, subject: &Subject<'_>, out: &mut FrameOverrides) {
        let code = InterpreterCode {
            binary: self.binary,
            is_alone: self.is_alone,
            ranges: self.layout.code,
            run_ends: match self.layout.offsets.has_inlined_frames() {
                true => RunEnds::AtAddress,
                false => RunEnds::InOrder,
            },
            stand_in: "[python]",
            unread: &UNREAD,
            broken: &BROKEN,
        };
        let user = &self.other_parts.unite(subject.user);
        interleave(&code, stack, &Subject { user, ..*subject }, out);
    }
}
