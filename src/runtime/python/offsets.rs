//! Where CPython keeps what we read.
//!
//! `offsets.txt` has a line for each version and each free-threaded build, which
//! `scripts/python-offsets` derives from the headers. Since 3.13 a line mostly says where the
//! interpreter's own debug offsets give each one.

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
    pub thread_base_frame: u16,
    pub cframe_frame: u8,
    pub cframe_previous: u8,
    pub frame_previous: u8,
    pub frame_code: u8,
    pub frame_instruction: u8,
    pub frame_owner: u8,
    pub frame_is_entry: u8,
    pub frame_bytes: u8,
    /// Which of a code object's copies of its instructions the frame runs, and where those are listed.
    pub frame_copy: u8,
    pub code_copies: u8,
    pub first_copy: u8,
    pub object_type: u8,
    pub code_file: u8,
    pub code_name: u8,
    pub code_lines: u8,
    pub code_first_line: u8,
    /// The end of a code object's fields. Since 3.11 its instructions start there.
    pub code_bytes: u8,
    pub text_length: u8,
    pub text_state: u8,
    pub text_kind_bit: u8,
    pub text_data: u8,
    pub text_wide_extra: u8,
    pub bytes_length: u8,
    pub bytes_data: u8,
    pub minor_version: u8,
    padding: u8,
}
const _: () = assert!(size_of::<Offsets>() == 40);

impl Offsets {
    /// `runtime` is the initial value of `_PyRuntime`. An error completes "Python 3.N ...".
    pub fn of(minor: u8, runtime: &[u8]) -> Result<Self, &'static str> {
        let line = |build| OffsetLine::find(TABLE, &format!("3.{minor}{build}"));
        let value = |line: OffsetLine, name: &str| {
            let Some(position) = line.text(name).strip_prefix('@') else {
                return line.number(name);
            };
            let told = runtime.get(position.parse().ok()?..)?.first_chunk()?;
            runtime
                .starts_with(COOKIE)
                .then_some(u64::from_le_bytes(*told))
        };
        let line = line("").and_then(|usual| match value(usual, "free_threaded") {
            Some(1) => line("t"),
            _ => Some(usual),
        });
        let line = line.ok_or("is not supported")?;
        Self::gather(minor, |name| value(line, name)).ok_or("has debug offsets that make no sense")
    }

    /// Whether one call of the evaluation loop can run several frames, as it does since 3.11.
    pub fn has_inlined_frames(&self) -> bool {
        self.frame_owner != 0
    }

    fn gather(minor_version: u8, value: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let far = |name| u16::try_from(value(name)?).ok();
        let near = |name| u8::try_from(value(name)?).ok();
        Some(Self {
            first_interpreter: far("first_interpreter")?,
            next_interpreter: far("next_interpreter")?,
            first_thread: far("first_thread")?,
            next_thread: far("next_thread")?,
            thread_id: far("thread_id")?,
            thread_frame: far("thread_frame")?,
            thread_base_frame: far("thread_base_frame")?,
            cframe_frame: near("cframe_frame")?,
            cframe_previous: near("cframe_previous")?,
            frame_previous: near("frame_previous")?,
            frame_code: near("frame_code")?,
            frame_instruction: near("frame_instruction")?,
            frame_owner: near("frame_owner")?,
            frame_is_entry: near("frame_is_entry")?,
            // One of these is the last of a frame's fields that we read.
            frame_bytes: (near("frame_owner")?.checked_add(1)?)
                .max(near("frame_instruction")?.checked_add(8)?),
            frame_copy: near("frame_copy")?,
            code_copies: near("code_copies")?,
            first_copy: near("first_copy")?,
            object_type: near("object_type")?,
            code_file: near("code_file")?,
            code_name: near("code_name")?,
            code_lines: near("code_lines")?,
            code_first_line: near("code_first_line")?,
            code_bytes: near("code_bytes")?,
            text_length: near("text_length")?,
            text_state: near("text_state")?,
            text_kind_bit: near("text_kind_bit")?,
            text_data: near("text_data")?,
            text_wide_extra: near("text_wide_extra")?,
            bytes_length: near("bytes_length")?,
            bytes_data: near("bytes_data")?,
            minor_version,
            padding: 0,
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
        let copies = |word| Offsets::of(14, &with(word)).unwrap().code_copies;
        assert_eq!(
            (copies(1), copies(40)),
            (1, 0),
            "only 1 means free-threaded"
        );
        assert!(refusal(7, &[]).contains("not supported"));
        assert!(refusal(16, &with(40)).contains("not supported"));
        for runtime in [&with(1 << 20)[..], &with(40)[8..], COOKIE] {
            assert!(refusal(13, runtime).contains("no sense"));
        }
    }
}
