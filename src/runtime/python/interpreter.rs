//! Recognises CPython in a binary, by the symbols that it exports for extension modules.

use bytemuck::{Pod, Zeroable};

use super::offsets::Offsets;
use crate::elf::symbols::globals;
use crate::elf::{Binary, BinaryId};
use crate::runtime::NativeRanges;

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
}

impl Interpreter {
    pub fn loaded_at(&self, load_bias: u64) -> Self {
        let mut interpreter = self.clone();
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
        Ok(Interpreter {
            binary: binary.id(),
            is_alone,
            layout: Layout {
                runtime: runtime.start.0,
                code_type: code_type.start.0,
                code: NativeRanges::new(binary, is_alone, evaluator, [0; 2]),
                offsets: Offsets::of(minor, initial).map_err(refuse)?,
            },
        })
    })();
    binary.release_pages();
    Some(found)
}
