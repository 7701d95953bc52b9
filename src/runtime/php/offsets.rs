//! Where PHP keeps what we read.
//!
//! `offsets.txt` has a line for each minor version, which `scripts/php-offsets` derives from its
//! headers. These structs are part of the ABI of extensions, so a patch release does not move them.

use bytemuck::{Pod, Zeroable};

use crate::runtime::offset_table::OffsetLine;

const TABLE: &str = include_str!("offsets.txt");

/// The end of `struct php_offsets` in ebpf/runtimes/php/function.h. What a version lacks is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub frame_opline: u8,
    pub frame_function: u8,
    pub frame_this: u8,
    pub frame_flags: u8,
    pub frame_previous: u8,
    pub function_name: u8,
    pub function_class: u8,
    pub function_handler: u8,
    pub function_opline_count: u8,
    pub function_oplines: u8,
    pub function_file: u8,
    pub function_line: u8,
    pub class_name: u8,
    pub opline_line: u8,
    pub opline_opcode: u8,
    pub opline_extended: u8,
    pub frameless_opcode: u8,
    pub generator_frame: u8,
    pub generator_parent: u8,
    pub generator_placeholder: u8,
    pub padding: [u8; 4],
}

impl Offsets {
    /// For a version such as `8.2`. The number is the offset of the innermost frame in
    /// `executor_globals`.
    pub fn of(version: &str) -> Option<(Self, u64)> {
        let line = OffsetLine::find(TABLE, version)?;
        let offsets = Self {
            frame_opline: line.number("frame_opline")?,
            frame_function: line.number("frame_function")?,
            frame_this: line.number("frame_this")?,
            frame_flags: line.number("frame_flags")?,
            frame_previous: line.number("frame_previous")?,
            function_name: line.number("function_name")?,
            function_class: line.number("function_class")?,
            function_handler: line.number("function_handler")?,
            function_opline_count: line.number("function_opline_count")?,
            function_oplines: line.number("function_oplines")?,
            function_file: line.number("function_file")?,
            function_line: line.number("function_line")?,
            class_name: line.number("class_name")?,
            opline_line: line.number("opline_line")?,
            opline_opcode: line.number("opline_opcode")?,
            opline_extended: line.number("opline_extended")?,
            frameless_opcode: line.number("frameless_opcode")?,
            generator_frame: line.number("generator_frame")?,
            generator_parent: line.number("generator_parent")?,
            generator_placeholder: line.number("generator_placeholder")?,
            padding: [0; 4],
        };
        Some((offsets, line.number("current_frame")?))
    }
}
