//! The HotSpot JVM. Its walker is ebpf/runtimes/hotspot.h, which records three kinds of frame:
//!
//! | Kind | Identity | Mark | Position |
//! |---|---|---|---|
//! | interpreted | the `Method` | hashes of its parts' addresses and of its names | the bytecode |
//! | compiled | the `nmethod` | its compile ID, and the offset of the instruction | |
//! | stub | its blob, or 0 for frames on the heap | the address of its name | |

mod compiled;
mod layout;
mod method;
mod numbers;
mod sightings;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::memory::Memory;
use super::{
    Frame, FrameOverrides, Function, Listed, Runtime, RuntimeBinary, RuntimeProcess, RuntimeStack,
    SampleTime, Subject, WALKER_NOT_LOADED,
};
use crate::elf::Binary;
use crate::perf;
use crate::profile::FrameKind;
use crate::shared::FRAME_CALL;
use crate::sys::walkers::RuntimeFrame;
use crate::unwind::{Cut, Reason, RuntimeRules};
use compiled::{Calls, MethodCache};
use layout::Layout;
use method::Method;
use sightings::Sightings;
use tables::{TableSymbols, Tables};

const INTERPRETED: u8 = FRAME_CALL;
const COMPILED: u8 = FRAME_CALL + 1;
const MAX_STUB_NAME_BYTES: u64 = 128;

static UNREAD: Reason = Reason {
    what: "with Java frames that could not be read, shown as [java]",
    remedy: "a few are normal, when a JVM exits or discards code soon after it ran",
};
static IN_TRANSITION: Reason = Reason {
    what: "truncated: a Java frame was being built, replaced or left",
    remedy: "a few are normal",
};
static UNKNOWN_LAYOUT: Reason = Reason {
    what: "truncated at their first Java frame, because that JVM's layout is not known",
    remedy: "use a HotSpot JVM of Java 8 to 25",
};

pub struct HotSpot;

impl Runtime for HotSpot {
    fn name(&self) -> &'static str {
        "hotspot"
    }

    fn is_likely_file(&self, file_name: &[u8]) -> bool {
        matches!(file_name, b"libjvm.so" | b"java" | b"javac")
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        let symbols = (binary.path().ends_with("libjvm.so")).then(|| TableSymbols::find(binary))?;
        binary.release_pages();
        Some(Box::new(JvmLibrary(symbols?)))
    }
}

#[derive(Debug)]
struct JvmLibrary(TableSymbols);

impl RuntimeRules for JvmLibrary {}

impl RuntimeBinary for JvmLibrary {
    fn attaches_once_started(&self) -> bool {
        true
    }

    /// Each process's tables are read from itself, so that none can spoil another's names.
    fn attach(
        &self,
        binary: &Binary,
        tgid: u32,
        load_bias: u64,
    ) -> Option<Arc<dyn RuntimeProcess>> {
        let memory = crate::process::memory(tgid, tgid)?;
        let tables = Tables::read(&self.0, binary, Memory(&memory), load_bias);
        binary.release_pages();
        // Until the JVM has started, the tables may be only partly filled in.
        let is_set = |tables: &Tables, name| {
            let address = tables.place::<u64>(name);
            address.is_ok_and(|address| Memory(&memory).pointer(address, 0u8).is_some())
        };
        let signs = ["AbstractInterpreter::_code", "Universe::_collectedHeap"];
        let tables = tables.filter(|tables| signs.iter().any(|name| is_set(tables, name)))?;
        match Layout::new(&tables).and_then(|layout| layout.locate(&tables, Memory(&memory))) {
            Ok(layout) => Some(Arc::new(Jvm {
                layout: layout?,
                methods: Mutex::default(),
                sightings: Mutex::default(),
            })),
            Err(field) => Some(Arc::new(UnknownJvm(field))),
        }
    }
}

#[derive(Debug)]
struct Jvm {
    layout: Layout,
    methods: Mutex<MethodCache>,
    sightings: Mutex<Sightings>,
}

impl Jvm {
    fn stub_name(&self, memory: Memory<'_>, blob: u64, mark: u64) -> Option<Arc<str>> {
        if blob == 0 {
            return Some("[unmounted frames]".into());
        }
        let name = memory.word(blob, self.layout.walker.blob_name);
        let bytes = memory.bytes_up_to(name.filter(|&name| name == mark)?, MAX_STUB_NAME_BYTES);
        let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
        // `StubRoutines (2)` is only the second batch of them.
        let name = name.to_str().ok()?.split(" (").next();
        name.filter(|name| !name.is_empty()).map(Arc::from)
    }
}

impl RuntimeProcess for Jvm {
    fn offsets(&self) -> &[u8] {
        bytemuck::bytes_of(&self.layout.walker)
    }

    fn code_range(&self) -> Option<Range<u64>> {
        let at = &self.layout.walker;
        Some(at.code_start..at.code_start.saturating_add(at.code_bytes.into()))
    }

    fn discard_doubtful(
        &self,
        memory: &dyn FileExt,
        sample: SampleTime,
        frames: &mut [RuntimeFrame],
    ) {
        let collections = Memory(memory).u32(self.layout.walker.collections, 0u8);
        (self.sightings.lock()).discard_doubtful(collections, perf::now_ns(), sample, frames);
    }

    fn name(
        &self,
        memory: &dyn FileExt,
        frame: &RuntimeFrame,
        wants_lines: bool,
    ) -> Option<Arc<dyn Function>> {
        let (memory, of) = (Memory(memory), &self.layout);
        Some(match frame.kind {
            INTERPRETED => {
                let method = Method::read(memory, of, frame.identity, wants_lines);
                Arc::new(method.filter(|method| method.has_mark(frame.mark))?)
            }
            COMPILED => {
                let place = [frame.identity, frame.mark];
                Arc::new(self.methods.lock().calls(memory, of, place, wants_lines)?)
            }
            _ => {
                let name = self.stub_name(memory, frame.identity, frame.mark)?;
                Arc::new(Calls([Frame::named(name, FrameKind::Jit)].into()))
            }
        })
    }

    fn place(&self, stack: &RuntimeStack, subject: &Subject<'_>, out: &mut FrameOverrides) {
        let (mut frames, mut last) = (Vec::new(), None);
        for listed in &stack.frames {
            match listed {
                Listed::Call {
                    function: Some(function),
                    position,
                } => function.frames(*position, &mut frames),
                Listed::Call { function: None, .. } => frames.push(stand_in(Some(&UNREAD))),
                Listed::RunEnd(depth) => {
                    depth.inspect(|&depth| out.replace(depth, frames.drain(..).rev()));
                    last = *depth;
                }
            }
        }
        let root = subject.user.len().saturating_sub(1);
        if subject.cut == Some(Cut::BadReturn) && last == Some(root) {
            out.truncate(root + 1, Cut::Runtime(&IN_TRANSITION));
            if out.at(root).is_some_and(<[_]>::is_empty) {
                out.replace(root, [stand_in(None)]);
            }
        }
        // Any other walker has followed bp, which is an ordinary register in compiled methods.
        let code = self.code_range().unwrap_or_default();
        if let Some((depth, _)) = subject.unclaimed().find(|(_, at)| code.contains(at)) {
            out.replace(depth, [stand_in(None)]);
            let cut = subject.cut.filter(|_| depth == root);
            out.truncate(depth + 1, cut.unwrap_or(Cut::Runtime(&WALKER_NOT_LOADED)));
        }
    }
}

fn stand_in(unread: Option<&'static Reason>) -> Frame {
    Frame {
        unread,
        ..Frame::named("[java]".into(), FrameKind::Jit)
    }
}

/// A JVM that lacks this field.
#[derive(Debug)]
struct UnknownJvm(&'static str);

impl RuntimeProcess for UnknownJvm {
    fn offsets(&self) -> &[u8] {
        &[]
    }

    fn code_range(&self) -> Option<Range<u64>> {
        Some(0..0)
    }

    fn place(&self, _: &RuntimeStack, subject: &Subject<'_>, out: &mut FrameOverrides) {
        let mappings = &subject.space.mappings;
        if let Some((depth, _)) = subject.calls().find(|&(_, at)| mappings.is_generated(at)) {
            out.truncate(depth + 1, Cut::Runtime(&UNKNOWN_LAYOUT));
            out.advise(
                format!(
                    "a JVM's methods have no names: it does not describe {}",
                    self.0
                ),
                "please report this, with the output of `java -version`".into(),
            );
        }
    }
}
