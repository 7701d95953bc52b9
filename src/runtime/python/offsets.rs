//! Where CPython keeps what we read.
//!
//! `offsets.txt` has a line for each version, which `scripts/python-offsets` derives from its
//! headers. Since 3.13 a line only says where the interpreter's own debug offsets give each one.

use bytemuck::{Pod, Zeroable};

use crate::runtime::offset_table::OffsetLine;

const TABLE: &str = include_str!("offsets.txt");
const COOKIE: &[u8] = b"xdebugpy";

/// The end of `struct python_offsets`. What a version lacks is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub first_interpreter: u16,
    pub next_interpreter: u16,
    pub first_thread: u16,
    pub next_thread: u16,
    pub thread_id: u16,
    pub thread_frame: u16,
    pub cframe_frame: u8,
    pub cframe_previous: u8,
    pub frame_previous: u8,
    pub frame_code: u8,
    pub frame_instruction: u8,
    pub frame_owner: u8,
    pub frame_is_entry: u8,
    pub frame_bytes: u8,
    pub object_type: u8,
    pub code_file: u8,
    pub code_name: u8,
    pub code_lines: u8,
    pub code_first_line: u8,
    pub code_instructions: u8,
    pub text_length: u8,
    pub text_state: u8,
    pub text_data: u8,
    pub text_wide_extra: u8,
    pub bytes_length: u8,
    pub bytes_data: u8,
}
const _: () = assert!(size_of::<Offsets>() == 32);

impl Offsets {
    /// `runtime` is the initial value of `_PyRuntime`. An error completes "Python 3.N ...".
    pub fn of(minor: u8, runtime: &[u8]) -> Result<Self, &'static str> {
        let line = OffsetLine::find(TABLE, &format!("3.{minor}")).ok_or("is not supported")?;
        let value = |name: &str| {
            let Some(position) = line.text(name).strip_prefix('@') else {
                return line.number(name);
            };
            let told = runtime.get(position.parse().ok()?..)?.first_chunk()?;
            runtime
                .starts_with(COOKIE)
                .then_some(u64::from_le_bytes(*told))
        };
        if value("free_threaded") == Some(1) {
            return Err("is a free-threaded build");
        }
        Self::gather(value).ok_or("has debug offsets that make no sense")
    }

    fn gather(value: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let far = |name| u16::try_from(value(name)?).ok();
        let near = |name| u8::try_from(value(name)?).ok();
        Some(Self {
            first_interpreter: far("first_interpreter")?,
            next_interpreter: far("next_interpreter")?,
            first_thread: far("first_thread")?,
            next_thread: far("next_thread")?,
            thread_id: far("thread_id")?,
            thread_frame: far("thread_frame")?,
            cframe_frame: near("cframe_frame")?,
            cframe_previous: near("cframe_previous")?,
            frame_previous: near("frame_previous")?,
            frame_code: near("frame_code")?,
            frame_instruction: near("frame_instruction")?,
            frame_owner: near("frame_owner")?,
            frame_is_entry: near("frame_is_entry")?,
            // The owner is the last of a frame's fields that we read.
            frame_bytes: near("frame_owner")?.checked_add(1)?,
            object_type: near("object_type")?,
            code_file: near("code_file")?,
            code_name: near("code_name")?,
            code_lines: near("code_lines")?,
            code_first_line: near("code_first_line")?,
            code_instructions: near("code_instructions")?,
            text_length: near("text_length")?,
            text_state: near("text_state")?,
            text_data: near("text_data")?,
            text_wide_extra: near("text_wide_extra")?,
            bytes_length: near("bytes_length")?,
            bytes_data: near("bytes_data")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_offsets_are_used_only_if_sound() {
        let with = |word: u64| [COOKIE, &word.to_le_bytes().repeat(100)].concat();
        assert_eq!(Offsets::of(13, &with(40)).unwrap().code_name, 40);
        let refusal = |minor, runtime: &[u8]| Offsets::of(minor, runtime).unwrap_err();
        assert!(refusal(14, &with(1)).contains("free-threaded"));
        assert!(refusal(15, &with(40)).contains("not supported"));
        for runtime in [&with(1 << 20)[..], &with(40)[8..], COOKIE] {
            assert!(refusal(13, runtime).contains("no sense"));
        }
    }
}
