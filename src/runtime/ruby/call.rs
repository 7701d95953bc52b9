//! Names the calls that the lister has recorded.
//!
//! An instruction sequence or a class may have been freed or moved since the sample. So what we read
//! must give the hashes that `ruby_add_code` and `ruby_add_method` in ebpf/runtimes/ruby.h computed.

use std::sync::Arc;

use super::heap::Heap;
use super::lines::Lines;
use super::names::Names;
use super::runs::POSITION_FLAGS;
use crate::profile::FrameKind;
use crate::runtime::{Frame, Function, TAIL_BYTES, mix, mix_tail};
use crate::sys::walkers::RuntimeFrame;

const ADDRESS_BITS: u32 = crate::arch::USER_ADDRESS_BITS - 3;
const IMEMO_MASK: u64 = 0xf01f;
const INSTRUCTION_SEQUENCE: u64 = 0x701a;

#[derive(Debug)]
pub struct Callee {
    name: Arc<str>,
    file: Option<Arc<str>>,
    /// Empty unless lines are wanted.
    lines: Lines,
}

/// Takes apart what `ruby_pack` has made of an address and a hash.
fn unpack(packed: u64) -> (u64, u64) {
    let address = packed & ((1 << ADDRESS_BITS) - 1);
    (address << 3, packed >> ADDRESS_BITS)
}

fn stamp_of(heap: Heap<'_>, class: u64) -> Option<u64> {
    match class {
        0 => Some(0),
        _ => heap.memory.word(class, heap.layout.offsets.class_stamp),
    }
}

impl Callee {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            file: None,
            lines: Lines::default(),
        }
    }

    /// Reads a method that is known by its ID, as `Class#method`.
    pub fn read_method(heap: Heap<'_>, names: Names, call: &RuntimeFrame) -> Option<Self> {
        let (owner, hash) = unpack(call.mark);
        let name = names.prefix(heap, owner)? + &names.of_id(heap, call.identity)?;
        (mix(1, stamp_of(heap, owner)?) >> ADDRESS_BITS == hash).then(|| Self::named(&name))
    }

    /// Reads an instruction sequence, as `block in Class#method (file)`.
    pub fn read_code(
        heap: Heap<'_>,
        names: Names,
        call: &RuntimeFrame,
        wants_lines: bool,
    ) -> Option<Self> {
        let (memory, at) = (heap.memory, &heap.layout.offsets);
        let ((sequence, parts_hash), (owner, label_hash)) =
            (unpack(call.identity), unpack(call.mark));
        let body = memory.word(sequence, 16u8)?;
        let (label, path) = (
            memory.word(body, at.body_label)?,
            memory.word(body, at.body_path)?,
        );
        let (instructions, first_line) = (
            memory.word(body, 8u8)?,
            memory.u32(body, at.body_first_line)?,
        );
        let parts = [
            instructions,
            label,
            path,
            first_line,
            stamp_of(heap, owner)?,
        ];
        if parts.into_iter().fold(body, mix) >> ADDRESS_BITS != parts_hash {
            return None;
        }
        let label = heap.string(label)?;
        // BPF leaves this at 0 if the string was not in memory.
        if label_hash != 0 && label_hash != mix_tail::<TAIL_BYTES>(1, &label) >> ADDRESS_BITS {
            return None;
        }
        let mut label = String::from_utf8_lossy(&label).into_owned();
        if owner != 0 {
            let method = heap.text(memory.word(body, at.body_base_label)?)?;
            let nesting = label.strip_suffix(&method)?.len();
            label.insert_str(nesting, &names.prefix(heap, owner)?);
        }
        // If the real path differs from the one that was given, there is an array of the two.
        let file = heap.text(heap.element(path, 0).unwrap_or(path))?;
        let lines = wants_lines.then(|| Lines::read(heap, body)).flatten();
        // This comes last, so that nothing was read from a sequence that had been freed.
        (memory.word(sequence, 0u8)? & IMEMO_MASK == INSTRUCTION_SEQUENCE).then(|| Self {
            name: format!("{label} ({file})").into(),
            file: Some(file.into()),
            lines: lines.unwrap_or_default(),
        })
    }
}

impl Function for Callee {
    fn frames(&self, position: u32, out: &mut Vec<Frame>) {
        out.push(Frame {
            file: self.file.clone(),
            line: self.lines.at(position & !POSITION_FLAGS),
            ..Frame::named(self.name.clone(), FrameKind::User)
        });
    }

    fn len_bytes(&self) -> usize {
        let file_bytes = self.file.as_ref().map_or(0, |file| file.len());
        size_of::<Self>() + self.name.len() + file_bytes + self.lines.len_bytes()
    }
}
