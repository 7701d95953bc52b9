//! Finds the code at which the stacks of Python's greenlets begin.
//!
//! Greenlets take turns on their thread's stack, and each copies only its own part in and out.
//! What lies above that part was left by other greenlets. It often reads as a sound chain of
//! callers, so the end has to be known from the code. Distributions strip the module's symbols.

use std::ops::Range;

use super::{Runtime, RuntimeBinary};
use crate::arch::{called_slots, plt, stack_swap};
use crate::elf::{Binary, ElfAddr};
use crate::unwind::{Rule, RuntimeRules, RuntimeStep};

/// The module has less than a tenth of this.
const MAX_CODE_BYTES: u64 = 1 << 20;
const MAX_ROOTS: usize = 8;

pub struct Greenlet;

impl Runtime for Greenlet {
    fn name(&self) -> &'static str {
        "greenlet"
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        Some(Box::new(Roots(find(binary)?)))
    }
}

/// The code in greenlet's extension module that has no caller.
#[derive(Debug)]
struct Roots(Vec<Range<ElfAddr>>);

impl RuntimeRules for Roots {
    fn spans(&self, _: &Binary, range: Range<u64>, each: &mut dyn FnMut(Range<u64>, RuntimeStep)) {
        for root in &self.0 {
            let span = root.start.0.max(range.start)..root.end.0.min(range.end);
            if !span.is_empty() {
                each(span, RuntimeStep::Rule(Rule::Root));
            }
        }
    }
}

impl RuntimeBinary for Roots {}

fn find(binary: &Binary) -> Option<Vec<Range<ElfAddr>>> {
    let name = binary.path().file_name()?.as_encoded_bytes();
    name.starts_with(b"_greenlet").then_some(())?;
    binary.export("PyInit__greenlet")?;
    let slots = plt::slots(binary, |symbol| {
        (symbol.name == b"PyObject_Call").then_some(())
    });
    let is_slot = |address| slots.contains(&(address, ()));

    let text = binary.section(".text")?.address;
    let code = text..ElfAddr(text.0.saturating_add(MAX_CODE_BYTES));
    let mut roots = Vec::new();
    let mut left_bytes = MAX_CODE_BYTES;
    for function in binary.eh_frame()?.fdes(code).map(|fde| fde.range()) {
        let len_bytes = function.end.0 - function.start.0;
        left_bytes = left_bytes.checked_sub(len_bytes)?;
        let bytes = binary.bytes_at(function.start)?.get(..len_bytes as usize)?;
        match called_slots(binary, bytes, function.start).any(is_slot) {
            // The one function that calls a greenlet's `run` is `inner_bootstrap`.
            true => roots.push(function),
            // `slp_switch` moves to the next greenlet's place, and then makes a call that copies
            // its frames there. Until that returns, the stack is no greenlet's.
            false => roots.extend(stack_swap(bytes, function.start)),
        }
    }
    roots.truncate(MAX_ROOTS);
    Some(roots)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::unwind::Unwinder;

    fn open(path: &Path) -> Binary {
        Binary::new(fs::File::open(path).unwrap(), path.into(), None)
    }

    #[test]
    fn greenlets_module_has_two_roots_and_any_damage_is_survived() {
        let name = "_greenlet.so";
        let mut python = std::process::Command::new("/usr/bin/python3");
        python.args([
            "-c",
            "import greenlet; print(greenlet._greenlet.__file__, end='')",
        ]);
        let installed = String::from_utf8(python.output().unwrap().stdout).unwrap();
        let module = open(Path::new(&installed));
        let roots = find(&module).unwrap();
        let rows = Unwinder::new(crate::runtime::unwind_rules).chunk_rows(&module, 0);
        let root_rows = rows.iter().filter(|(_, rule)| *rule == Some(Rule::Root));
        assert_eq!((roots.len(), root_rows.count()), (2, 2), "{roots:x?}");

        let (dir, sound) = (tempfile::tempdir().unwrap(), fs::read(installed).unwrap());
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..60 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(..400) {
                bytes[random.usize(..sound.len())] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            fs::write(dir.path().join(name), bytes).unwrap();
            let damaged = open(&dir.path().join(name));
            assert!(
                find(&damaged)
                    .unwrap_or_default()
                    .iter()
                    .all(|root| root.start < root.end)
            );
        }
    }
}
