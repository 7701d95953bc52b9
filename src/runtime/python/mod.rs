//! CPython: puts each run of Python frames in place of the native frame that evaluates it.
//!
//! BPF finds the frames (ebpf/python.h), and the sampler has them named at once by [`Names`].

mod blocked;
mod code;
mod interpreter;
mod lines;
mod offsets;
mod stack;

use super::{Frame, Glosses, Runtime, Subject};
use crate::process::Backing;
use crate::profile::FrameKind;
use crate::unwind::Cut;
pub use blocked::Blocked;
use code::Code;
pub use interpreter::{Interpreter, Interpreters, Layout};
use stack::Entry;
pub use stack::{Names, Stack};

/// Stands for one or more Python frames that could not be read.
pub const UNREAD: &str = "[python]";

#[derive(Debug, Default)]
pub struct Python {
    interpreters: Interpreters,
}

impl Runtime for Python {
    fn gloss(&mut self, subject: &Subject<'_>, out: &mut Glosses) {
        if let Some(stack) = subject.python {
            return interleave(stack, subject, out);
        }
        let mappings = &subject.space.mappings;
        let (why, remedy) = match self.interpreters.in_stack(mappings, subject.user) {
            None => return,
            Some(Ok(_)) => (
                "only BPF can read Python's".into(),
                "run as root; `ebprof doctor` says what else BPF needs",
            ),
            Some(Err(why)) => (why, "use CPython 3.11 to 3.14, built with the GIL"),
        };
        out.advise(
            format!("a Python process shows only native frames: {why}"),
            remedy.into(),
        );
    }
}

fn interleave(stack: &Stack, subject: &Subject<'_>, out: &mut Glosses) {
    let interpreter = &stack.interpreter;
    let calls: Vec<_> = interpreter::calls(subject.user).collect();
    let evaluates = |depth: usize| interpreter.evaluates(calls[depth]);
    // For each native frame, what stands in its place, leaf first. The last is for those beyond.
    let beyond = calls.len();
    let mut places: Vec<Option<Vec<Frame>>> = vec![None; beyond + 1];
    // Whether the last run that has a place lacks its end.
    let (mut next, mut is_open) = (0, false);
    // A coroutine's native stack is whole without the runs that other stacks hold.
    let is_complete = |next| subject.cut.is_none() && !(next..beyond).any(evaluates);
    for run in (stack.entries).split_inclusive(|entry| matches!(entry, Entry::RunEnd(_))) {
        let depth = match run.last() {
            Some(&Entry::RunEnd(depth)) => depth.filter(|depth| (next..beyond).contains(depth)),
            _ => (next..beyond).find(|&depth| evaluates(depth)),
        };
        if depth.is_none() && is_complete(next) {
            break;
        }
        let depth = depth.unwrap_or(beyond);
        is_open = !matches!(run.last(), Some(Entry::RunEnd(_)));
        let frames = run.iter().filter_map(|entry| match entry {
            Entry::Call(Some(code), _) if code.is_shim() => None,
            Entry::Call(code, instruction) => Some(frame(code.as_deref(), *instruction)),
            Entry::RunEnd(_) => None,
        });
        places[depth].get_or_insert_default().extend(frames);
        next = beyond.min(depth + 1);
    }
    let above_root = places.pop().flatten();
    let lacks_calls = !stack.entries.is_empty() && (is_open || !is_complete(next));
    match stack.cut.filter(|_| lacks_calls) {
        // The other native frames would seem to call the outermost Python frame that we have.
        Some(cut) => out.truncate(next, cut),
        None if above_root.is_some() => out.truncate(next, subject.cut.unwrap_or(Cut::PythonFrame)),
        None => {}
    }
    out.set_above_root(above_root.into_iter().flatten().rev());

    let has_python = !stack.entries.is_empty();
    let is_plumbing = |depth: usize| {
        let mapping = subject.space.mappings.find(calls[depth]);
        let backing = mapping.map(|mapping| &mapping.backing);
        matches!(backing, Some(Backing::File(binary)) if binary.id() == interpreter.binary)
            && (interpreter.is_alone || evaluates(depth))
    };
    let hides = has_python || (0..beyond).any(evaluates);
    for (depth, frames) in places.into_iter().enumerate() {
        match frames {
            Some(frames) => out.replace(depth, frames.into_iter().rev()),
            // As the leaf, the loop may be about to link its first frame, or just past its last.
            None if evaluates(depth) && (depth > 0 || !has_python) => {
                out.replace(depth, [frame(None, 0)]);
            }
            None if hides && depth + 1 < beyond && is_plumbing(depth) => out.replace(depth, []),
            None => {}
        }
    }
}

fn frame(code: Option<&Code>, instruction: u32) -> Frame {
    Frame {
        name: code.map_or_else(|| UNREAD.into(), |code| code.name.clone()),
        file: code.map(|code| code.file.clone()),
        line: code.map_or(0, |code| {
            lines::line_at(&code.line_table, code.first_line, instruction)
        }),
        kind: FrameKind::User,
    }
}
