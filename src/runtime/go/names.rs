//! Names Go's functions, inlined calls, files and lines from the pclntab.
//!
//! That table is preferred to symbols and DWARF, so a program reads the same stripped or not. Go's
//! frames are native ones, so the symbolizer asks here, once for each address.

use std::sync::Arc;

use crate::elf::{Binary, ElfAddr};
use crate::profile::FrameKind;
use crate::runtime::{Detail, Frame};

/// The start of the Go function at `address`, and its frames, outermost first.
pub fn frames(binary: &Binary, address: ElfAddr, detail: Detail) -> Option<(ElfAddr, Vec<Frame>)> {
    let function = binary.pclntab()?.function(address.0)?;
    let name = Some(function.name()).filter(|name| !name.is_empty())?;
    let frame = |name: &[u8], address: Option<u64>| {
        let name = String::from_utf8_lossy(name);
        let address = address.filter(|_| detail.lines);
        let file = address.and_then(|address| function.file(address));
        Frame {
            name: match detail.mangled {
                true => name.into(),
                false => without_shapes(&name),
            },
            file: file.map(|file| String::from_utf8_lossy(file).into()),
            line: address.and_then(|at| function.line(at)).unwrap_or(0),
            kind: FrameKind::User,
            unread: None,
        }
    };
    let positions = (detail.inline || detail.lines).then(|| function.positions(address.0));
    let frames = match positions.flatten() {
        Some(positions) => positions
            .iter()
            .take(if detail.inline { usize::MAX } else { 1 })
            .map(|position| frame(position.function, Some(position.address)))
            .collect(),
        None => vec![frame(name, None)],
    };
    Some((ElfAddr(function.range.start), frames))
}

/// As Go's tracebacks print them: a shape can spell out a whole struct.
fn without_shapes(name: &str) -> Arc<str> {
    let outside = name.split_once('[').and_then(|(before, rest)| {
        // In `type:.eq.[2]string`, the brackets are an array's.
        let is_generic = !before.starts_with("type:") && !before.starts_with("type..");
        Some((before, rest.rsplit_once(']')?.1)).filter(|_| is_generic)
    });
    match outside {
        Some((before, after)) => format!("{before}[...]{after}").into(),
        None => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_left_out() {
        for (name, short) in [
            ("main.Map[go.shape.[]int,go.shape.int]", "main.Map[...]"),
            ("p.(*T[go.shape.struct { a int }]).Get", "p.(*T[...]).Get"),
            ("type:.eq.[2]string", "type:.eq.[2]string"),
            ("odd]name[", "odd]name["),
        ] {
            assert_eq!(&*without_shapes(name), short);
        }
    }
}
