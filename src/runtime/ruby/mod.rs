//! CRuby. Its lister is ebpf/runtimes/ruby.h.

mod call;
mod heap;
mod interpreter;
mod layout;
mod lines;
#[cfg_attr(target_arch = "aarch64", path = "machine_code/aarch64.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "machine_code/x86_64.rs")]
mod machine_code;
mod names;
mod runs;

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::memory::Memory;
use super::{
    Advice, FrameOverrides, Function, InterpreterCode, JitFrames, Listed, RunEnds, Runtime,
    RuntimeBinary, RuntimeProcess, RuntimeStack, Subject, interleave, interpreter_jit,
};
use crate::elf::{Binary, BinaryId};
use crate::process::Backing;
use crate::profile;
use crate::shared::FRAME_CALL;
use crate::sys::walkers::RuntimeFrame;
use crate::unwind::{Reason, RuntimeRules};
use call::Callee;
use heap::Heap;
use layout::Layout;
use names::Names;
use runs::{Native, POSITION_FLAGS};

/// The kinds of calls besides [`FRAME_CALL`], as in ebpf/runtimes/ruby.h.
const METHOD: u8 = FRAME_CALL + 1;
const COLLECTION: u8 = FRAME_CALL + 2;

/// YJIT pushes three registers when it is entered, and more around some calls. It leaves no word
/// unused, and its calls among themselves push nothing.
const YJIT_FRAME_BYTES: [u32; 2] = [8, 160];

const SUPPORTED: &str = "use a release of CRuby 3.0 to 4.0";
static BROKEN: Reason = Reason {
    what: "truncated: a Ruby frame could not be read",
    remedy: "a few are normal, as the interpreter was just moving that frame's variables; else its memory is swapped out",
};
static UNREAD: Reason = Reason {
    what: "with Ruby frames that could not be read, shown as [ruby]",
    remedy: "a few are normal, when a process is first seen, exits or frees code soon after it ran",
};

pub struct Ruby;

impl Runtime for Ruby {
    fn name(&self) -> &'static str {
        "ruby"
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        interpreter::is_its_name(file_name)
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        Some(Box::new(RubyBinary(interpreter::examine(binary)?)))
    }

    #[cfg(test)]
    fn restore(&self, offsets: &[u8]) -> Option<Arc<dyn RuntimeProcess>> {
        let layout = bytemuck::pod_read_unaligned(offsets);
        Some(Arc::new(Vm::new(BinaryId(0), layout)))
    }
}

/// An interpreter with the addresses that its file gives, or why its frames cannot be read.
#[derive(Debug)]
struct RubyBinary(Result<Layout, String>);

impl RuntimeRules for RubyBinary {}

impl RuntimeBinary for RubyBinary {
    fn attach(&self, binary: &Binary, _: u32, load_bias: u64) -> Option<Arc<dyn RuntimeProcess>> {
        let layout = self.0.as_ref().ok()?.loaded_at(load_bias);
        Some(Arc::new(Vm::new(binary.id(), layout)))
    }

    fn advice(&self) -> Option<Advice> {
        let (why, remedy) = match &self.0 {
            Ok(_) => (
                "only BPF can read Ruby's",
                "run as root; `ebprof doctor` says what else BPF needs",
            ),
            Err(why) => (&**why, SUPPORTED),
        };
        Some(Advice {
            what: format!("a Ruby process shows only native frames: {why}"),
            remedy: remedy.into(),
        })
    }
}

/// An interpreter in a process.
#[derive(Debug)]
struct Vm {
    binary: BinaryId,
    layout: Layout,
    jit_frames: [JitFrames; 1],
    names: OnceLock<Names>,
    /// Whether the VM was there when the names were last not found.
    lacks_names: AtomicBool,
}

impl Vm {
    fn new(binary: BinaryId, layout: Layout) -> Self {
        Self {
            binary,
            layout,
            jit_frames: [JitFrames {
                code: [0, u64::MAX],
                callers: layout.ranges.hidden,
                len_bytes: YJIT_FRAME_BYTES,
                saved_bp: 0,
                is_evaluator: 0,
            }],
            names: OnceLock::new(),
            lacks_names: AtomicBool::new(false),
        }
    }

    /// A failure is not kept, because the VM may be just starting.
    fn names(&self, heap: Heap<'_>) -> Option<Names> {
        if let Some(&names) = self.names.get() {
            return Some(names);
        }
        let found = Names::find(heap);
        let is_running = || {
            let vm = heap.memory.pointer(self.layout.vm_pointer, 0u8)?;
            heap.memory.pointer(vm, self.layout.offsets.vm_main_thread)
        };
        let lacks_names = found.is_none() && is_running().is_some();
        self.lacks_names.store(lacks_names, Ordering::Relaxed);
        found.map(|names| *self.names.get_or_init(|| names))
    }

    /// What each of the subject's native frames is, leaf first.
    fn native_frames(&self, subject: &Subject<'_>) -> Vec<Native> {
        let kind_of = |(_, address)| {
            let is_in = |[start, end]: [u64; 2]| (start..end).contains(&address);
            match self.layout.ranges {
                ranges if is_in(ranges.evaluator) => Native::Evaluator,
                ranges if is_in(ranges.hidden) => Native::Hidden,
                _ => Native::Shown,
            }
        };
        let mut native = Vec::from_iter(subject.calls().map(kind_of));
        for depth in interpreter_jit::depths(subject.runtimes) {
            if let Some(generated) = native.get_mut(depth) {
                *generated = Native::Hidden;
            }
        }
        native
    }
}

/// The interpreter's outermost frame is the first of a fiber, or is called by `main` in a program
/// that does nothing else. Distributions strip the names of both, and neither tells anything.
fn hide_entry(native: &[Native], subject: &Subject<'_>, out: &mut FrameOverrides) {
    let Some(outermost) = native.iter().rposition(|&kind| kind != Native::Shown) else {
        return;
    };
    let is_launcher = |address| match subject.space.mappings.find(address).map(|it| &it.backing) {
        Some(Backing::File(binary)) => interpreter::is_launcher(binary),
        _ => false,
    };
    let entry = match subject.calls().nth(outermost + 1) {
        Some((depth, address)) => is_launcher(address).then_some(depth),
        None => Some(outermost),
    };
    if let Some(depth) = entry.filter(|&depth| out.at(depth).is_none()) {
        out.replace_interpreters(depth, []);
    }
}

impl RuntimeProcess for Vm {
    fn offsets(&self) -> &[u8] {
        bytemuck::bytes_of(&self.layout)
    }

    fn jit_frames(&self) -> &[JitFrames] {
        &self.jit_frames
    }

    fn name(
        &self,
        memory: &dyn FileExt,
        call: &RuntimeFrame,
        wants_lines: bool,
    ) -> Option<Arc<dyn Function>> {
        let heap = Heap {
            memory: Memory(memory),
            layout: &self.layout,
        };
        Some(Arc::new(match call.kind {
            FRAME_CALL => Callee::read_code(heap, self.names(heap)?, call, wants_lines)?,
            METHOD => Callee::read_method(heap, self.names(heap)?, call)?,
            COLLECTION => Callee::named(profile::GC),
            _ => return None,
        }))
    }

    fn place(&self, stack: &RuntimeStack, subject: &Subject<'_>, out: &mut FrameOverrides) {
        let native = self.native_frames(subject);
        let calls = stack.frames.iter().filter_map(|listed| match listed {
            Listed::Call { function, position } => Some((function, *position)),
            Listed::RunEnd(_) => None,
        });
        let positions = Vec::from_iter(calls.clone().map(|(_, position)| position));
        let mut advise = |effect: &str| {
            // Without this frame the VM is starting or ending, and is only partly there.
            if native.contains(&Native::Evaluator) {
                let what = format!(
                    "a Ruby process {effect}: its memory does not have the layout of its version"
                );
                out.advise(what, SUPPORTED.into());
            }
        };
        if positions == [POSITION_FLAGS] {
            return advise("shows only native frames");
        } else if self.lacks_names.load(Ordering::Relaxed) {
            advise("has no names");
        }

        let is_whole = subject.cut.is_none() && stack.cut.is_none();
        let depths = runs::depths(&positions, &native, is_whole);
        let mut frames = Vec::new();
        // An evaluator whose run is over has no calls to stand for.
        let innermost = depths
            .first()
            .map_or(0, |depth| depth.unwrap_or(native.len()));
        let idle = (0..innermost).filter(|&depth| native[depth] == Native::Evaluator);
        frames.extend(idle.map(|depth| Listed::RunEnd(Some(depth))));
        for (index, (function, position)) in calls.enumerate() {
            let function = function.clone();
            frames.push(Listed::Call { function, position });
            let is_open = index + 1 == depths.len() && stack.cut.is_some();
            if depths.get(index + 1) != Some(&depths[index]) && !is_open {
                frames.push(Listed::RunEnd(depths[index]));
            }
        }
        let placed = RuntimeStack {
            process: stack.process.clone(),
            frames: frames.into(),
            ..*stack
        };
        let code = InterpreterCode {
            binary: self.binary,
            is_alone: true,
            ranges: self.layout.ranges,
            run_ends: RunEnds::AtAddress,
            stand_in: "[ruby]",
            unread: &UNREAD,
            broken: &BROKEN,
        };
        interleave(&code, &placed, subject, out);
        if is_whole && !positions.is_empty() {
            hide_entry(&native, subject, out);
        }
    }
}
