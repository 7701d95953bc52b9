//! Reads the text of a bpftrace program into a tree.
//!
//! Any bytes give a tree or a fault, in linear time. Neither blocks nor expressions go deeper
//! than [`cursor::MAX_DEPTH`], so a tree can be walked, and dropped, by recursion.

pub mod ast;
mod cursor;
mod expression;
mod lexer;
mod parser;

#[cfg(test)]
pub use cursor::MAX_DEPTH;
pub use lexer::integer;
pub use parser::parse;

/// Takes UTF-8, or UTF-16 with a byte order mark, and any kind of line break.
pub fn decode(source: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match source {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}
