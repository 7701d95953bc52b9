//! Turns a PHP function's name, as the lister copies it, into a frame.
//!
//! ebpf/runtimes/php/function.h describes the words. They usually come with the sample. If not, the
//! same words are read from the process, and must then give the frame's mark.

use std::sync::Arc;

use super::interpreter::Layout;
use crate::profile::FrameKind;
use crate::runtime::memory::Memory;
use crate::runtime::{Frame, Function, mix};

const TEXT_BYTES: u64 = 256;
pub const TEXT_AT: u64 = 1 << 63;
pub const TEXT_BEHIND: u64 = 1 << 62;

const INTERNAL_FUNCTION: u64 = 1;
// These describe a zend_string, and scripts/php-offsets checks them.
const STRING_TYPE: u8 = 4;
const STRING_LENGTH: u8 = 16;
const STRING_DATA: u64 = 24;
const TYPE_MASK: u64 = 15;
const IS_STRING: u64 = 6;
const IS_PERMANENT: u64 = 1 << 8;

#[derive(Debug)]
pub struct PhpFunction {
    /// `Class::method (file)`.
    pub name: Arc<str>,
    /// An internal function has none.
    file: Option<Arc<str>>,
}

impl PhpFunction {
    /// Reads the function at `address`, if it is still the one that gave `mark`.
    pub fn read(memory: Memory<'_>, of: &Layout, address: u64, mark: u64) -> Option<Self> {
        let words = copy_name(memory, of, address)?;
        let is_same = words.iter().copied().fold(of.seed, mix) == mark;
        is_same.then(|| Self::decode(&words, None))?
    }

    /// `memory` is needed only for a string that BPF could not read.
    pub fn decode(words: &[u64], memory: Option<Memory<'_>>) -> Option<Self> {
        let (&first_line, mut rest) = words.split_first()?;
        let mut next = |is_path| take_text(&mut rest, memory, is_path);
        let (name, class, file) = (next(false)?, next(false)?, next(true)?);
        let name = match &*name {
            "" => "{main}".into(),
            // Before 8.4 all of a namespace's closures have one name. Since then it repeats the file.
            name if name.contains("{closure") => format!("{{closure:{first_line}}}"),
            _ => name,
        };
        let separator = if class.is_empty() { "" } else { "::" };
        let place = if file.is_empty() { "internal" } else { &file };
        Some(Self {
            name: format!("{class}{separator}{name} ({place})").into(),
            file: (!file.is_empty()).then(|| file.into()),
        })
    }
}

impl Function for PhpFunction {
    fn frames(&self, line: u32, out: &mut Vec<Frame>) {
        out.push(Frame {
            file: self.file.clone(),
            line,
            ..Frame::named(self.name.clone(), FrameKind::User)
        });
    }

    fn len_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.as_ref().map_or(0, |file| file.len())
    }
}

/// Does what `php_add_call` does.
pub fn copy_name(memory: Memory<'_>, of: &Layout, function: u64) -> Option<Vec<u64>> {
    let at = &of.offsets;
    let (first_line, file) = match memory.u8(function, 0_u8)? {
        INTERNAL_FUNCTION => (0, 0),
        _ => (
            memory.u32(function, at.function_line)?,
            memory.pointer(function, at.function_file)?,
        ),
    };
    let name = memory.word(function, at.function_name)?;
    let class = match memory.word(function, at.function_class)? {
        class if class != 0 && name != 0 => memory.pointer(class, at.class_name)?,
        _ => 0,
    };
    let mut words = vec![first_line];
    for (string, is_path) in [(name, false), (class, false), (file, true)] {
        words.extend(copy_text(memory, string, is_path)?);
    }
    Some(words)
}

/// Does what `php_copy_text` does.
fn copy_text(memory: Memory<'_>, string: u64, is_path: bool) -> Option<Vec<u64>> {
    if string == 0 {
        return Some(vec![0]);
    }
    let len_bytes = memory.word(string, STRING_LENGTH)?;
    if memory.u32(string, STRING_TYPE)? & TYPE_MASK != IS_STRING || len_bytes >> 32 != 0 {
        return None;
    }
    let kept = len_bytes.min(TEXT_BYTES);
    let skipped = if is_path { len_bytes - kept } else { 0 };
    let mut bytes = memory.bytes(string.checked_add(STRING_DATA + skipped)?, kept)?;
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    Some([len_bytes].into_iter().chain(words).collect())
}

/// Decodes the text at the start of `words`, and moves past it.
fn take_text(words: &mut &[u64], memory: Option<Memory<'_>>, is_path: bool) -> Option<String> {
    let first = *words.split_off_first()?;
    if first & TEXT_AT != 0 {
        let (memory, mut string) = (memory?, first & !(TEXT_AT | TEXT_BEHIND));
        if first & TEXT_BEHIND != 0 {
            string = memory.pointer(string, 0_u8)?;
        }
        // Any other string may have been freed since the sample.
        (memory.u32(string, STRING_TYPE)? & IS_PERMANENT != 0).then_some(())?;
        return take_text(&mut &*copy_text(memory, string, is_path)?, None, is_path);
    }
    let kept = first.min(TEXT_BYTES) as usize;
    let bytes = &bytemuck::cast_slice::<_, u8>(words.split_off(..kept.div_ceil(8))?)[..kept];
    // The name of an anonymous class goes on after a NUL, with its file and a counter.
    let shown = bytes.split(|&byte| byte == 0).next()?;
    let text = String::from_utf8_lossy(shown);
    Some(match first > TEXT_BYTES && shown.len() == kept {
        true if is_path => format!("...{text}"),
        true => format!("{text}..."),
        false => text.into_owned(),
    })
}
