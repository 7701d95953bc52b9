//! Node: the rules of V8's builtins, and the names that V8 writes to its perf map.

mod builtins;
mod names;
mod rules;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Runtime, RuntimeBinary, detect::detect_as};
use crate::elf::{Binary, ElfAddr};
use crate::process::{Backing, Mapping};
use crate::unwind::{CodeAddress, Rule, RuntimeRules};
pub use names::V8Names;

pub struct Node;

impl Runtime for Node {
    fn name(&self) -> &'static str {
        "node"
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        builtins::has_v8(binary).then(|| Box::<V8Binary>::default() as _)
    }
}

#[derive(Debug, Default)]
struct V8Binary {
    builtins: OnceLock<Option<Range<ElfAddr>>>,
}

impl RuntimeRules for V8Binary {
    fn likely_rules(&self, binary: &Binary, at: CodeAddress) -> Option<[Rule; 2]> {
        let is_builtin = self.is_like_generated(binary, ElfAddr(at.lookup()));
        is_builtin.then(|| rules::of_builtin(binary, at))?
    }

    fn is_like_generated(&self, binary: &Binary, address: ElfAddr) -> bool {
        let builtins = self.builtins.get_or_init(|| builtins::find(binary));
        builtins.as_ref().is_some_and(|all| all.contains(&address))
    }
}

impl RuntimeBinary for V8Binary {}

/// The binary, if `address` is in its V8 builtins.
pub fn builtins_at(mapping: &Mapping, address: u64) -> Option<&Arc<Binary>> {
    let Backing::File(binary) = &mapping.backing else {
        return None;
    };
    let v8: &V8Binary = detect_as(binary)?;
    let address = binary.elf_addr(mapping.file_offset(address))?;
    v8.is_like_generated(binary, address).then_some(binary)
}
