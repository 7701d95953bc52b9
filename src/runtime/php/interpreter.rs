//! Recognises PHP in a binary, by the symbols that it exports for extensions.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use bytemuck::{Pod, Zeroable};

use super::jit::EvaluatorFrame;
use super::offsets::Offsets;
use crate::elf::symbols::globals;
use crate::elf::{Binary, BinaryId, ElfAddr};
use crate::runtime::NativeRanges;

/// Every build has the header that it sends with a page, and the version follows it.
const VERSION_PREFIX: &[u8] = b"X-Powered-By: PHP/";
/// A build with all extensions has less than a quarter of this.
const MAX_SEARCHED_BYTES: usize = 64 << 20;
const MAX_ACCESSOR_BYTES: u64 = 512;

/// The same for all processes, so that each name is sent once for all of a server's workers.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// `struct php_offsets` in ebpf/runtimes/php/function.h: an interpreter in a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub code: NativeRanges,
    pub current_frame: u64,
    /// It is 0 before 8.4.
    pub frameless_functions: u64,
    pub seed: u64,
    pub offsets: Offsets,
}

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub binary: BinaryId,
    pub layout: Layout,
    pub evaluator_frame: EvaluatorFrame,
    /// The start and the end of `pcre2_jit_match`, which may be in a library that is found later.
    pub regex_caller: OnceLock<[u64; 2]>,
    /// The binary's entry point.
    pub entry: u64,
}

impl Interpreter {
    pub fn loaded_at(&self, load_bias: u64) -> Self {
        let mut interpreter = self.clone();
        let layout = &mut interpreter.layout;
        layout.code = layout.code.loaded_at(load_bias);
        for address in [&mut layout.current_frame, &mut layout.frameless_functions] {
            if *address != 0 {
                *address = address.wrapping_add(load_bias);
            }
        }
        let regex_caller = interpreter.regex_caller.get_mut().into_iter().flatten();
        for address in regex_caller.chain([&mut interpreter.entry]) {
            *address = address.wrapping_add(load_bias);
        }
        interpreter
    }
}

/// Such as `php8.2`, `php-fpm`, `libphp.so`, `lsphp` and `frankenphp`.
pub fn is_its_name(file_name: &[u8]) -> bool {
    memchr::memmem::find(file_name, b"php").is_some()
}

/// `None` unless the binary has an interpreter. An error says why its frames cannot be read.
pub fn examine(binary: &Binary) -> Option<Result<Interpreter, String>> {
    is_its_name(binary.path().file_name()?.as_encoded_bytes()).then_some(())?;
    let names = [
        "execute_ex",
        "executor_globals",
        "executor_globals_id",
        "zend_get_executed_filename_ex",
        "zend_gc_collect_cycles",
        "zend_flf_functions",
        "php_pcre2_jit_match",
    ];
    let [
        evaluator,
        state,
        per_thread,
        accessor,
        collector,
        frameless,
        regex_caller,
    ] = globals(binary, names);
    let evaluator = evaluator?;
    let found = (|| {
        let version = version(binary).ok_or("its binary does not say which version it is")?;
        let refuse = |why| format!("PHP {version} {why}");
        let (offsets, current_frame) =
            Offsets::of(&version).ok_or_else(|| refuse("is not supported"))?;
        if per_thread.is_some() {
            return Err(refuse("is a thread-safe (ZTS) build"));
        }
        let (Some(state), Some(accessor)) = (state, accessor) else {
            return Err(refuse("does not export its executor's state"));
        };
        let used = offsets_used_by(binary, accessor, state.start);
        let expected = [
            offsets.frame_function.into(),
            offsets.frame_previous.into(),
            offsets.function_file.into(),
            current_frame,
        ];
        if !expected.iter().all(|offset| used.contains(offset)) {
            return Err(refuse("has another layout than that version's headers"));
        }
        let ends = |range: Range<ElfAddr>| [range.start.0, range.end.0];
        let collector = collector.map_or([0; 2], ends);
        let frameless = frameless.filter(|_| offsets.frameless_opcode != 0);
        Ok(Interpreter {
            binary: binary.id(),
            evaluator_frame: EvaluatorFrame::of(binary.bytes_at(evaluator.start).unwrap_or(&[])),
            regex_caller: regex_caller
                .map(ends)
                .map_or_else(OnceLock::new, OnceLock::from),
            entry: binary.entry().map_or(0, |entry| entry.0),
            layout: Layout {
                code: NativeRanges::new(binary, true, ends(evaluator), collector),
                current_frame: state.start.0.wrapping_add(current_frame),
                frameless_functions: frameless.map_or(0, |symbol| symbol.start.0),
                seed: *SEED,
                offsets,
            },
        })
    })();
    binary.release_pages();
    Some(found)
}

/// The major and the minor version, such as `8.2`.
fn version(binary: &Binary) -> Option<String> {
    let constants = binary.bytes_at(binary.lazy_section(".rodata")?.address())?;
    let constants = &constants[..constants.len().min(MAX_SEARCHED_BYTES)];
    memchr::memmem::find_iter(constants, VERSION_PREFIX).find_map(|start| {
        let rest = &constants[start + VERSION_PREFIX.len()..];
        let mut parts = rest[..rest.len().min(8)].split(|&byte| byte == b'.');
        let mut number = || str::from_utf8(parts.next()?).ok()?.parse::<u8>().ok();
        Some(format!("{}.{}", number()?, number()?))
    })
}

/// The offsets of the fields that a function reads. An address counts by its distance from `state`.
///
/// `zend_get_executed_filename_ex` takes the same way as the lister, from the executor's state along
/// the frames to a function's file. So its code tells whether the table holds for this binary.
fn offsets_used_by(binary: &Binary, function: Range<ElfAddr>, state: ElfAddr) -> Vec<u64> {
    let len_bytes = (function.end.0 - function.start.0).min(MAX_ACCESSOR_BYTES);
    let code = binary.bytes_at(function.start).unwrap_or_default();
    let code = code.get(..len_bytes as usize).unwrap_or_default();
    crate::arch::displacements(code, function.start)
        .into_iter()
        .map(|at| at.checked_sub(state.0).unwrap_or(at))
        .collect()
}
