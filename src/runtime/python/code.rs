//! Reads a code object from a running process.
//!
//! It may have been freed since the sample, and its address reused. So what we read must give the
//! mark that BPF computed at the sample (`python_add_code` in ebpf/runtimes/python.h).

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::interpreter::Layout;
use super::lines::LineFormat;
use crate::profile::FrameKind;
use crate::runtime::memory::Memory;
use crate::runtime::{Frame, Function, TAIL_BYTES, mix, mix_tail};

const MAX_TEXT_BYTES: u64 = 16 << 10;
/// The instructions beyond this much of a line table have no line.
const MAX_TABLE_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub struct Code {
    /// `function (file)`.
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub first_line: u32,
    /// Empty unless lines are wanted.
    pub line_table: Box<[u8]>,
    pub line_format: LineFormat,
}

impl Code {
    pub fn read(
        memory: &dyn FileExt,
        of: &Layout,
        address: u64,
        mark: u64,
        lines: bool,
    ) -> Option<Self> {
        let at = &of.offsets;
        let object = Memory(memory).bytes(address, at.code_bytes.into())?;
        let [name, first_line, file, table] = parts(&object, of)?;
        if mark_of([name, first_line, file, table]) >> 32 != mark >> 32 {
            return None;
        }
        let (name, file) = (Text::read(memory, of, name)?, Text::read(memory, of, file)?);
        // BPF leaves this at 0 if a string was not in memory, as one in the binary's data can be.
        let text = mark << 32 >> 32;
        if text != 0 && text != file.mix_into(name.mix_into(1)) >> 32 {
            return None;
        }
        let line_table = lines.then(|| {
            let len_bytes = word(
                &Memory(memory).bytes(table, at.bytes_data.into())?,
                at.bytes_length,
            )?;
            let data = table.checked_add(at.bytes_data.into())?;
            Memory(memory).bytes(data, len_bytes.min(MAX_TABLE_BYTES))
        });
        Some(Self {
            first_line: first_line as u32,
            line_table: line_table.flatten().unwrap_or_default().into(),
            ..Self::named(&name, &file, of)
        })
    }

    /// Decodes a spare name (`python_copy_text` in ebpf/runtimes/python.h). It has no lines.
    pub fn decode(mut words: &[u64], of: &Layout) -> Option<Self> {
        let (name, file) = (Text::take(&mut words)?, Text::take(&mut words)?);
        Some(Self::named(&name, &file, of))
    }

    fn named(name: &Text, file: &Text, of: &Layout) -> Self {
        let file = file.decode();
        Self {
            name: format!("{} ({file})", name.decode()).into(),
            file: file.into(),
            first_line: 0,
            line_table: Box::default(),
            line_format: LineFormat::of(of.offsets.minor_version),
        }
    }
}

impl Function for Code {
    fn frames(&self, position: u32, out: &mut Vec<Frame>) {
        // Since 3.13 the interpreter puts a frame of its own under each `__init__` that it inlines.
        if &*self.name != "__init__ (__init__)" {
            out.push(Frame {
                file: Some(self.file.clone()),
                line: (self.line_format).line_at(&self.line_table, self.first_line, position),
                ..Frame::named(self.name.clone(), FrameKind::User)
            });
        }
    }

    fn len_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + self.line_table.len()
    }
}

/// A code object's name, first line, file and line table. `None` for any other object.
fn parts(object: &[u8], of: &Layout) -> Option<[u64; 4]> {
    let at = &of.offsets;
    (word(object, at.object_type)? == of.code_type).then_some([
        word(object, at.code_name)?,
        word(object, at.code_first_line)? & u64::from(u32::MAX),
        word(object, at.code_file)?,
        word(object, at.code_lines)?,
    ])
}

fn mark_of([name, rest @ ..]: [u64; 4]) -> u64 {
    rest.into_iter().fold(name, mix) >> 32 << 32
}

/// A compact `str`.
struct Text {
    bytes: Vec<u8>,
    char_bytes: usize,
}

impl Text {
    fn read(memory: &dyn FileExt, of: &Layout, address: u64) -> Option<Self> {
        let at = &of.offsets;
        let object = Memory(memory).bytes(address, at.text_data.into())?;
        let state = (word(&object, at.text_state)? as u32).checked_shr(at.text_kind_bit.into())?;
        let (char_bytes, is_compact, is_ascii) = (state as u8 & 7, state & 8 != 0, state & 16 != 0);
        let len_bytes = word(&object, at.text_length)?.checked_mul(char_bytes.into())?;
        if !is_compact || !matches!(char_bytes, 1 | 2 | 4) || len_bytes > MAX_TEXT_BYTES {
            return None;
        }
        let header = u64::from(at.text_data) + u64::from(!is_ascii) * u64::from(at.text_wide_extra);
        Some(Self {
            bytes: Memory(memory).bytes(address.checked_add(header)?, len_bytes)?,
            char_bytes: char_bytes.into(),
        })
    }

    /// Takes one text off the front of a spare name.
    fn take(words: &mut &[u64]) -> Option<Self> {
        let header = *words.split_off_first()?;
        let (len_bytes, char_bytes) = (header as u32 as usize, (header >> 32) as usize);
        let padded: &[u8] = bytemuck::cast_slice(words.split_off(..len_bytes.div_ceil(8))?);
        matches!(char_bytes, 1 | 2 | 4).then(|| Self {
            bytes: padded[..len_bytes].to_vec(),
            char_bytes,
        })
    }

    fn mix_into(&self, hash: u64) -> u64 {
        mix_tail::<TAIL_BYTES>(hash, &self.bytes)
    }

    fn decode(&self) -> String {
        let number = |unit: &[u8]| unit.iter().rfold(0, |n, &byte| n << 8 | u32::from(byte));
        let units = self.bytes.chunks(self.char_bytes).map(number);
        units.map(|n| char::from_u32(n).unwrap_or('?')).collect()
    }
}

fn word(object: &[u8], offset: u8) -> Option<u64> {
    let bytes = object.get(offset.into()..)?.first_chunk()?;
    Some(u64::from_le_bytes(*bytes))
}

#[cfg(test)]
mod tests {
    use super::super::offsets::Offsets;
    use super::*;

    const CODE: u64 = 0;
    const NAME: u64 = 256;
    const FILE: u64 = 384;

    /// A 3.12 process whose memory is a code object and two ASCII strings.
    fn image() -> (Layout, Vec<u8>) {
        let offsets = Offsets::of(12, &[]).unwrap();
        let mut bytes = vec![0; 512];
        let mut put = |object: u64, offset: u8, word: u64| {
            let at = object as usize + usize::from(offset);
            bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
        };
        put(CODE, offsets.object_type, 77);
        put(CODE, offsets.code_name, NAME);
        put(CODE, offsets.code_file, FILE);
        for (text, letter) in [(NAME, b'f'), (FILE, b'x')] {
            put(text, offsets.text_length, 1);
            put(text, offsets.text_state, 0b110_0100);
            put(text, offsets.text_data, letter.into());
        }
        let (runtime, code_type) = (0, 77);
        (
            Layout {
                runtime,
                code_type,
                code: bytemuck::Zeroable::zeroed(),
                offsets,
            },
            bytes,
        )
    }

    #[test]
    fn a_spare_name_is_decoded_whole_or_not_at_all() {
        let of = image().0;
        let words = [1 << 32 | 3, 0x6e_75_72, 2 << 32 | 4, 0x03b2_03b1];
        assert_eq!(&*Code::decode(&words, &of).unwrap().name, "run (αβ)");
        let mut random = fastrand::Rng::with_seed(2);
        for len in 0..words.len() {
            assert!(Code::decode(&words[..len], &of).is_none());
            let header = random.u64(5 << 32..);
            assert!(Code::decode(&[&[header], &words[len..]].concat(), &of).is_none());
        }
    }

    #[test]
    fn an_object_that_changed_since_its_mark_has_its_old_name_or_none() {
        let ((of, bytes), memory) = (image(), tempfile::tempfile().unwrap());
        memory.write_all_at(&bytes, 0).unwrap();
        let texts = [NAME, FILE].map(|text| Text::read(&memory, &of, text).unwrap());
        let names = texts.iter().fold(1, |hash, text| text.mix_into(hash));
        let mark = mark_of(parts(&bytes, &of).unwrap()) | names >> 32;
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut damaged = bytes.clone();
            for _ in 0..4 {
                damaged[random.usize(..bytes.len())] = random.u8(..);
            }
            memory.write_all_at(&damaged, 0).unwrap();
            match Code::read(&memory, &of, CODE, mark, true) {
                Some(code) => assert_eq!(&*code.name, "f (x)"),
                None => refused += 1,
            }
        }
        assert!((1..2000).contains(&refused), "{refused}");
    }
}
