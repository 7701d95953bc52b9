//! Recognises CPython in a binary, by the symbols that it exports for extension modules.

use bytemuck::{Pod, Zeroable};
use memchr::memmem;

use super::generated;
use super::native::{self, OtherParts};
use super::offsets::Offsets;
use crate::elf::symbols::globals;
use crate::elf::{Binary, BinaryId};
use crate::runtime::{JitFrames, NativeRanges};

/// The lowest byte of `Py_Version` for a first release candidate. The layouts are final from then on.
const RELEASE_CANDIDATE: u8 = 0xc0;
/// For 3.8, 3.9 and 3.10, which lack `Py_Version`: a function that each was the first to export.
const FIRST_EXPORTS: [&str; 3] = ["Py_RunMain", "PyFrame_GetBack", "PyIter_Send"];

/// `struct python_offsets` in ebpf/runtimes/python.h: an interpreter in a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub code: NativeRanges,
    pub runtime: u64,
    pub code_type: u64,
    pub offsets: Offsets,
}

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub binary: BinaryId,
    /// False for a program that has the interpreter linked in, beside code of its own.
    pub is_alone: bool,
    pub layout: Layout,
    pub other_parts: OtherParts,
    pub jit_frames: Vec<JitFrames>,
}

impl Interpreter {
    pub fn loaded_at(&self, load_bias: u64) -> Self {
        let mut interpreter = self.clone();
        interpreter.other_parts = self.other_parts.loaded_at(load_bias);
        for shape in &mut interpreter.jit_frames {
            shape.callers = shape.callers.map(|it| it.wrapping_add(load_bias));
        }
        let layout = &mut interpreter.layout;
        layout.code = layout.code.loaded_at(load_bias);
        for address in [&mut layout.runtime, &mut layout.code_type] {
            *address = address.wrapping_add(load_bias);
        }
        interpreter
    }
}

fn file_name(binary: &Binary) -> String {
    let name = binary.path().file_name().unwrap_or_default();
    name.to_string_lossy()
        .replace(crate::error::is_unprintable, "?")
}

pub fn is_its_name(file_name: &[u8]) -> bool {
    file_name.starts_with(b"python") || file_name.starts_with(b"libpython")
}

/// `None` unless the binary has an interpreter. An error says why its frames cannot be read.
pub fn examine(binary: &Binary) -> Option<Result<Interpreter, String>> {
    let name = binary.path().file_name().unwrap_or_default();
    let is_alone = is_its_name(name.as_encoded_bytes());
    let has_runtime = binary.lazy_section(".PyRuntime").is_some();
    // Before 3.10 there is no such section. A program exports the interpreter to extension modules.
    let may_embed = || {
        let names = binary.entry().and_then(|_| binary.section(".dynstr"));
        names.is_some_and(|names| memmem::find(&names.bytes, b"PyEval_EvalCode\0").is_some())
    };
    if !is_alone && !has_runtime && !may_embed() {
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
        let [level, _, minor, major] = match version {
            Some(version) => binary
                .bytes_at(version.start)
                .and_then(<[u8]>::first_chunk)
                .copied(),
            None => early_minor_version(binary).map(|minor| [RELEASE_CANDIDATE, 0, minor, 3]),
        }
        .ok_or_else(|| format!("{} is older than Python 3.8", file_name(binary)))?;
        let refuse = |why| format!("Python {major}.{minor} {why}");
        if level < RELEASE_CANDIDATE {
            return Err(refuse("is an alpha or a beta release"));
        }
        let (Some(code_type), Some(runtime), Some(evaluator)) = (code_type, runtime, evaluator)
        else {
            return Err(refuse("does not export its runtime's state"));
        };
        if minor < 13 && traced.is_some() {
            return Err(refuse("was built with Py_TRACE_REFS"));
        }
        let initial = binary.bytes_at(runtime.start).unwrap_or_default();
        let offsets = Offsets::of(minor, initial).map_err(refuse)?;
        let (code, other_parts) = native::find(binary, is_alone, evaluator);
        Ok(Interpreter {
            binary: binary.id(),
            is_alone,
            layout: Layout {
                code,
                runtime: runtime.start.0,
                code_type: code_type.start.0,
                offsets,
            },
            jit_frames: generated::shapes(binary, minor, &code, &other_parts),
            other_parts,
        })
    })();
    binary.release_pages();
    Some(found)
}

fn early_minor_version(binary: &Binary) -> Option<u8> {
    let exports = globals(binary, FIRST_EXPORTS);
    Some(8 + exports.iter().rposition(Option::is_some)? as u8)
}
