//! Reads the text of a bpftrace program into a tree.
//!
//! Any bytes give a tree or a fault, in linear time. Neither blocks nor expressions go deeper
//! than [`cursor::MAX_DEPTH`], so a tree can be walked, and dropped, by recursion.

pub mod ast;
mod attach_point;
mod cursor;
mod expression;
mod lexer;
mod parser;

use std::io::Read;

pub use attach_point::{parse_attach_points, provider_named};
#[cfg(test)]
pub use cursor::MAX_DEPTH;
pub use lexer::integer;
pub use parser::parse;

/// Takes UTF-8, or UTF-16 with a byte order mark, and any kind of line break.
pub fn decode(source: &[u8]) -> String {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut bytes = Vec::new();
    let mut reader = decoder.utf8_passthru(true).strip_bom(true).build(source);
    reader
        .read_to_end(&mut bytes)
        .expect("reading from a slice cannot fail");
    let text = String::from_utf8_lossy(&bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
