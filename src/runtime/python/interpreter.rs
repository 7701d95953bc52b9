//! Recognises CPython in a binary, by the symbols that it exports for extension modules.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::offsets::Offsets;
use crate::elf::symbols::globals;
use crate::elf::{Binary, BinaryId};
use crate::process::{Backing, Mapping, Mappings};
use crate::unwind::CodeAddress;

/// Past this many binaries, what is known of them is found out anew.
const MAX_KNOWN: usize = 4096;

/// `struct python` in ebpf/shared.h: an interpreter in a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub runtime: u64,
    pub code_type: u64,
    /// The start and the end of code whose frames are not shown among Python's.
    pub hidden: [u64; 2],
    /// Those of the main part of `_PyEval_EvalFrameDefault`.
    pub evaluator: [u64; 2],
    pub offsets: Offsets,
}

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub binary: BinaryId,
    /// False for a program that has the interpreter linked in, beside code of its own.
    pub is_alone: bool,
    pub layout: Layout,
}

impl Interpreter {
    pub fn evaluates(&self, address: u64) -> bool {
        let [start, end] = self.layout.evaluator;
        (start..end).contains(&address)
    }
}

/// An interpreter, or why its frames cannot be read.
pub type Found = Result<Interpreter, Arc<str>>;

#[derive(Debug, Default)]
pub struct Interpreters {
    /// With the addresses that the file gives.
    known: HashMap<BinaryId, Option<Found>>,
}

impl Interpreters {
    /// The interpreter that a stack passes through. Unwinding has read these files' headers.
    pub fn in_stack(&mut self, mappings: &Mappings, user: &[u64]) -> Option<Found> {
        let mut last = 0..0;
        calls(user).find_map(|address| {
            if last.contains(&address) {
                return None;
            }
            let mapping = mappings.find(address)?;
            last = mapping.start..mapping.end;
            self.in_mapping(mapping)
        })
    }

    /// Reads no file that is not named like an interpreter.
    pub fn by_name(&mut self, mapping: &Mapping) -> Option<Interpreter> {
        matches!(&mapping.backing, Backing::File(binary) if has_the_name(binary))
            .then(|| self.in_mapping(mapping)?.ok())?
    }

    fn in_mapping(&mut self, mapping: &Mapping) -> Option<Found> {
        let Backing::File(binary) = &mapping.backing else {
            return None;
        };
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let known = self.known.entry(binary.id());
        let found = known.or_insert_with(|| examine(binary)).clone()?;
        // A mapping starts at a page, which may be before its segment does.
        let end = mapping.file_offset(mapping.end);
        let mut segments = binary.code_segments();
        let (offsets, address) = segments.find(|(o, _)| o.start < end && mapping.offset < o.end)?;
        let file_start = mapping.start.wrapping_sub(mapping.offset.0);
        let bias = (file_start.wrapping_add(offsets.start.0)).wrapping_sub(address.0);
        Some(found.map(|mut interpreter| {
            let layout = &mut interpreter.layout;
            let data = [&mut layout.runtime, &mut layout.code_type];
            for address in (data.into_iter().chain(&mut layout.hidden)).chain(&mut layout.evaluator)
            {
                *address = address.wrapping_add(bias);
            }
            interpreter
        }))
    }
}

/// For each native frame, leaf first, an address inside its instruction.
pub fn calls(user: &[u64]) -> impl Iterator<Item = u64> {
    CodeAddress::of_stack(user).map(CodeAddress::lookup)
}

fn file_name(binary: &Binary) -> String {
    let name = binary.path().file_name().unwrap_or_default();
    name.to_string_lossy()
        .replace(crate::error::is_unprintable, "?")
}

fn has_the_name(binary: &Binary) -> bool {
    let name = binary.path().file_name().unwrap_or_default();
    let name = name.as_encoded_bytes();
    name.starts_with(b"python") || name.starts_with(b"libpython")
}

fn examine(binary: &Binary) -> Option<Found> {
    let is_alone = has_the_name(binary);
    let has_runtime = binary.lazy_section(".PyRuntime").is_some();
    if !is_alone && !has_runtime {
        return None;
    }
    let names = [
        "PyCode_Type",
        "_PyRuntime",
        "Py_Version",
        "_PyEval_EvalFrameDefault",
        "PyEval_EvalCode",
        "_Py_ForgetReference",
    ];
    let [code_type, runtime, version, evaluator, eval_code, traced] = globals(binary, names);
    // A program that links to libpython can have copies of its data, but has none of its code.
    if eval_code.is_none() && !has_runtime {
        return None;
    }
    let found = (|| {
        if eval_code.is_none() {
            return Err(format!(
                "{} has none of Python's symbols",
                file_name(binary)
            ));
        }
        let version = version.and_then(|version| binary.bytes_at(version.start)?.first_chunk());
        let Some(&[_, _, minor, major]) = version else {
            return Err(format!("{} is older than Python 3.11", file_name(binary)));
        };
        let refuse = |why| format!("Python {major}.{minor} {why}");
        let (Some(code_type), Some(runtime), Some(evaluator)) = (code_type, runtime, evaluator)
        else {
            return Err(refuse("does not export its runtime's state"));
        };
        if minor < 13 && traced.is_some() {
            return Err(refuse("was built with Py_TRACE_REFS"));
        }
        let initial = binary.bytes_at(runtime.start).unwrap_or_default();
        let evaluator = [evaluator.start.0, evaluator.end.0];
        let segment = binary.code_segments().find_map(|(offsets, start)| {
            let end = start.0.saturating_add(offsets.end.0 - offsets.start.0);
            (start.0..end)
                .contains(&evaluator[0])
                .then_some([start.0, end])
        });
        Ok(Interpreter {
            binary: binary.id(),
            is_alone,
            layout: Layout {
                runtime: runtime.start.0,
                code_type: code_type.start.0,
                hidden: segment.filter(|_| is_alone).unwrap_or(evaluator),
                evaluator,
                offsets: Offsets::of(minor, initial).map_err(refuse)?,
            },
        })
    })();
    binary.release_pages();
    Some(found.map_err(Arc::from))
}
