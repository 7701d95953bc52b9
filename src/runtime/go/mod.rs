//! Go: unwind rules and names from its pclntab, and a walker for where it changes stacks.
//!
//! Its frames are native ones, so its walker (ebpf/runtimes/go.h) records none of its own.

mod labels;
#[cfg_attr(target_arch = "aarch64", path = "machine_code/aarch64.rs")]
#[cfg_attr(not(target_arch = "aarch64"), path = "machine_code/x86_64.rs")]
mod machine_code;
mod names;
mod rules;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Detail, Runtime, RuntimeBinary, RuntimeProcess};
use crate::elf::{Binary, ElfAddr};
use crate::symbolize::Function;
use crate::sys::walkers::Stage;
use crate::unwind::{RuntimeRules, RuntimeStep};

pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    /// No file name tells of Go, and a short program would be over before its file was examined.
    fn is_default_walker(&self) -> bool {
        true
    }

    fn detect(&self, binary: &Binary) -> Option<Box<dyn RuntimeBinary>> {
        binary.pclntab()?;
        Some(Box::new(GoBinary {
            walker: Stage::named(self.name())?,
            offsets: OnceLock::new(),
        }))
    }
}

#[derive(Debug)]
struct GoBinary {
    walker: Stage,
    offsets: OnceLock<GoProcess>,
}

impl RuntimeRules for GoBinary {
    fn spans(
        &self,
        binary: &Binary,
        range: Range<u64>,
        each: &mut dyn FnMut(Range<u64>, RuntimeStep),
    ) {
        rules::spans(binary, self.walker, range, each);
    }
}

impl RuntimeBinary for GoBinary {
    fn attach(&self, binary: &Binary, _: u32, _: u64) -> Option<Arc<dyn RuntimeProcess>> {
        let find = || GoProcess {
            g_offset: rules::g_offset(binary).unwrap_or(0),
            labels: labels::layout(binary).unwrap_or_default(),
        };
        Some(Arc::new(*self.offsets.get_or_init(find)))
    }

    fn symbolize(
        &self,
        binary: &Binary,
        address: ElfAddr,
        detail: Detail,
    ) -> Option<(ElfAddr, Vec<Function>)> {
        names::frames(binary, address, detail)
    }
}

/// `struct go_offsets`.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct GoProcess {
    g_offset: i64,
    labels: labels::LabelLayout,
}

impl RuntimeProcess for GoProcess {
    fn offsets(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}
