//! Puts each run of an interpreter's calls in place of the native frame that evaluates it.
//!
//! `pass_frame` in ebpf/core/lister.h hides the same native frames from a stack's hash.

use std::ops::Range;

use super::{Frame, FrameOverrides, LISTER_NOT_LOADED, ListCut, Listed, RuntimeStack, Subject};
use crate::elf::BinaryId;
use crate::process::Backing;
use crate::profile::FrameKind;
use crate::unwind::{Cut, Reason};

/// An interpreter's native code in one process, and its words for what can go wrong.
pub struct InterpreterCode {
    pub binary: BinaryId,
    /// False for a program that has the interpreter linked in, beside code of its own.
    pub is_alone: bool,
    /// The evaluation loop.
    pub evaluator: Range<u64>,
    /// The name that stands for one or more calls that could not be read, and the reason for it.
    pub stand_in: &'static str,
    pub unread: &'static Reason,
    /// The reason for a list that does not lead to its end.
    pub broken: &'static Reason,
}

pub fn interleave(
    interpreter: &InterpreterCode,
    stack: &RuntimeStack,
    subject: &Subject<'_>,
    out: &mut FrameOverrides,
) {
    let calls = Vec::from_iter(subject.calls().map(|(_, address)| address));
    let evaluates = |depth: usize| interpreter.evaluator.contains(&calls[depth]);
    let broken = Cut::Runtime(interpreter.broken);
    let (cut, unread) = match stack.cut {
        None => (None, interpreter.unread),
        Some(ListCut::TooDeep) => (Some(Cut::TooDeep), interpreter.unread),
        Some(ListCut::Broken) => (Some(broken), interpreter.unread),
        Some(ListCut::TooEarly) => (None, &LISTER_NOT_LOADED),
    };
    let stand_in = || Frame {
        unread: Some(unread),
        ..Frame::named(interpreter.stand_in.into(), FrameKind::User)
    };
    // For each native frame, what stands in its place, leaf first. The last is for those beyond.
    let beyond = calls.len();
    let mut places: Vec<Option<Vec<Frame>>> = vec![None; beyond + 1];
    // Whether the last run that has a place lacks its end.
    let (mut next, mut is_open) = (0, false);
    // A coroutine's native stack is whole without the runs that other stacks hold.
    let is_complete = |next| subject.cut.is_none() && !(next..beyond).any(evaluates);
    for run in stack
        .frames
        .split_inclusive(|each| matches!(each, Listed::RunEnd(_)))
    {
        let depth = match run.last() {
            Some(&Listed::RunEnd(depth)) => depth.filter(|depth| (next..beyond).contains(depth)),
            _ => (next..beyond).find(|&depth| evaluates(depth)),
        };
        if depth.is_none() && is_complete(next) {
            break;
        }
        let depth = depth.unwrap_or(beyond);
        is_open = !matches!(run.last(), Some(Listed::RunEnd(_)));
        let frames = places[depth].get_or_insert_default();
        for listed in run {
            match listed {
                Listed::Call {
                    function: Some(function),
                    position,
                } => function.frames(*position, frames),
                Listed::Call { function: None, .. } => frames.push(stand_in()),
                Listed::RunEnd(_) => {}
            }
        }
        next = beyond.min(depth + 1);
    }
    let above_root = places.pop().flatten();
    let lacks_calls = !stack.frames.is_empty() && (is_open || !is_complete(next));
    match cut.filter(|_| lacks_calls) {
        // The other native frames would seem to call the outermost call that we have.
        Some(cut) => out.truncate(next, cut),
        None if above_root.is_some() => out.truncate(next, subject.cut.unwrap_or(broken)),
        None => {}
    }
    out.set_above_root(above_root.into_iter().flatten().rev());

    let has_calls = !stack.frames.is_empty();
    let is_plumbing = |depth: usize| {
        let mapping = subject.space.mappings.find(calls[depth]);
        let backing = mapping.map(|mapping| &mapping.backing);
        matches!(backing, Some(Backing::File(binary)) if binary.id() == interpreter.binary)
            && (interpreter.is_alone || evaluates(depth))
    };
    let hides = has_calls || (0..beyond).any(evaluates);
    for (depth, frames) in places.into_iter().enumerate() {
        match frames {
            Some(frames) => out.replace(depth, frames.into_iter().rev()),
            // As the leaf, the loop may be about to link its first frame, or just past its last.
            None if evaluates(depth) && (depth > 0 || !has_calls) => {
                out.replace(depth, [stand_in()]);
            }
            None if hides && depth + 1 < beyond && is_plumbing(depth) => out.replace(depth, []),
            None => {}
        }
    }
}
