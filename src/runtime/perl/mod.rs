//! Perl. Its lister is ebpf/runtimes/perl.h.

mod code;
mod interpreter;
mod offsets;
mod runs;

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::memory::Memory;
use super::{
    Advice, FrameOverrides, Function, InterpreterCode, RunEnds, Runtime, RuntimeBinary,
    RuntimeProcess, RuntimeStack, Subject, interleave,
};
use crate::elf::Binary;
use crate::sys::walkers::RuntimeFrame;
use crate::unwind::{Reason, RuntimeRules};
use code::Code;
use interpreter::Interpreter;

static BROKEN: Reason = Reason {
    what: "truncated: a Perl frame did not lead to its caller",
    remedy: "a few are normal, as the interpreter was just linking that frame; else its memory is swapped out",
};
static UNREAD: Reason = Reason {
    what: "with Perl frames that could not be read, shown as [perl]",
    remedy: "a few are normal, when a process is first seen, starts a thread or frees a sub soon after it ran; if all are, this build of Perl has an unusual layout",
};

pub struct Perl;

impl Runtime for Perl {
    fn name(&self) -> &'static str {
        "perl"
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        interpreter::is_its_name(file_name)
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        Some(Box::new(PerlBinary(interpreter::examine(binary)?)))
    }

    #[cfg(test)]
    fn restore(&self, offsets: &[u8]) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(Interpreter {
            binary: crate::elf::BinaryId(0),
            is_alone: true,
            entries: runs::EntryFunctions::default(),
            layout: bytemuck::pod_read_unaligned(offsets),
        }))
    }
}

/// An interpreter with the addresses that its file gives, or why its frames cannot be read.
#[derive(Debug)]
struct PerlBinary(Result<Interpreter, String>);

impl RuntimeRules for PerlBinary {}

impl RuntimeBinary for PerlBinary {
    fn attach(&self, _: &Binary, _: u32, load_bias: u64) -> Option<Arc<dyn RuntimeProcess>> {
        Some(Arc::new(self.0.as_ref().ok()?.loaded_at(load_bias)))
    }

    fn advice(&self) -> Option<Advice> {
        let (why, remedy) = match &self.0 {
            Ok(_) => (
                "only BPF can read Perl's",
                "run as root; `ebprof doctor` says what else BPF needs",
            ),
            Err(why) => (&**why, "use an ordinary build of Perl 5.32 to 5.44"),
        };
        Some(Advice {
            what: format!("a Perl process shows only native frames: {why}"),
            remedy: remedy.into(),
        })
    }
}

impl RuntimeProcess for Interpreter {
    fn offsets(&self) -> &[u8] {
        bytemuck::bytes_of(&self.layout)
    }

    fn name(
        &self,
        memory: &dyn FileExt,
        frame: &RuntimeFrame,
        _wants_lines: bool,
    ) -> Option<Arc<dyn Function>> {
        Some(Arc::new(Code::read(Memory(memory), &self.layout, frame)?))
    }

    fn decode_name(&self, words: &[u64], _: Option<&dyn FileExt>) -> Option<Arc<dyn Function>> {
        Some(Arc::new(Code::decode(words)?))
    }

    fn place(&self, stack: &RuntimeStack, subject: &Subject<'_>, out: &mut FrameOverrides) {
        let code = InterpreterCode {
            binary: self.binary,
            is_alone: self.is_alone,
            ranges: self.layout.code,
            run_ends: RunEnds::AtAddress,
            stand_in: "[perl]",
            unread: &UNREAD,
            broken: &BROKEN,
        };
        let native = Vec::from_iter(subject.calls().map(|(_, address)| address));
        let sites = self.entries.sites(code.ranges.evaluator, &native);
        let is_whole = subject.cut.is_none() && stack.cut.is_none();
        let in_runs = RuntimeStack {
            frames: runs::split(&stack.frames, &sites, is_whole).into(),
            process: stack.process.clone(),
            ..*stack
        };
        interleave(&code, &in_runs, subject, out);
    }
}
