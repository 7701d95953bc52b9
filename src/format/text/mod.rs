//! What the readers of text formats share: splitting lines, limits, and warnings.
//!
//! A reader counts a line, refuses it, or warns that it skipped it. Only blank lines, comments and
//! the fixed banners of profilers are skipped silently.

pub mod detect;
mod foreign;
pub mod symbol;

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::Context;

use crate::error::with_help;

const MAX_LINE_BYTES: u64 = 16 << 20;
/// The limit on the input's size after decompression. It also keeps the profile's 32-bit IDs from
/// overflowing.
const MAX_INPUT_BYTES: u64 = 2 << 30;
const MAX_DEPTH: usize = 100_000;

/// Calls `visit` with each line's number and its text, without white space at the end.
pub fn for_each_line(
    reader: &mut dyn BufRead,
    visit: impl FnMut(u64, &str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for_each_line_within(reader, MAX_INPUT_BYTES, visit)
}

fn for_each_line_within(
    reader: &mut dyn BufRead,
    max_bytes: u64,
    mut visit: impl FnMut(u64, &str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut reader = reader.take(max_bytes + 1);
    // `start` collects the beginning of a line that continues past the end of the reader's buffer.
    let (mut start, mut number, mut after_cr) = (Vec::new(), 0, false);
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            break;
        }
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let piece = &buffer[..end.unwrap_or(buffer.len())];
        if (start.len() + piece.len()) as u64 > MAX_LINE_BYTES {
            return Err(with_help(
                format!("line {} is over {} MiB", number + 1, MAX_LINE_BYTES >> 20),
                "check that this is a profile, and that it has not lost its line ends",
            ));
        }
        let ending = end.map(|end| buffer[end]);
        let completes_crlf = after_cr && piece.is_empty() && ending == Some(b'\n');
        if ending.is_none() || !start.is_empty() {
            start.extend_from_slice(piece);
        }
        if ending.is_some() && !completes_crlf {
            number += 1;
            let line = if start.is_empty() { piece } else { &start };
            deliver(number, line, &mut visit)?;
            start.clear();
        }
        after_cr = ending == Some(b'\r');
        let used = piece.len() + usize::from(ending.is_some());
        reader.consume(used);
    }
    if reader.limit() == 0 {
        return Err(with_help(
            format!("it holds over {} GiB of text", MAX_INPUT_BYTES >> 30),
            "cut it into smaller files with `split -C 1G`",
        ));
    } else if !start.is_empty() {
        deliver(number + 1, &start, &mut visit)?;
    }
    Ok(())
}

fn deliver(
    number: u64,
    bytes: &[u8],
    visit: &mut impl FnMut(u64, &str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let text = decode(bytes);
    // Files joined by `cat` have their byte order marks in the middle, and a terminal echoes the
    // Ctrl-C that ended a profiler just before its output.
    let line = text.trim_start_matches('\u{feff}').trim_end();
    visit(number, if line == "^C" { "" } else { line }).with_context(|| format!("line {number}"))
}

fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(bytes)
            .replace('\u{fffd}', "?")
            .into(),
    }
}

pub fn check_depth(frames: usize) -> anyhow::Result<()> {
    if frames > MAX_DEPTH {
        return Err(with_help(
            format!("the stack is over {MAX_DEPTH} frames deep"),
            "check that the file has not lost its line ends",
        ));
    }
    Ok(())
}

/// Adds to a profile's total, which must not overflow.
pub fn add_to_total(total: &mut u64, weight: u64) -> anyhow::Result<()> {
    *total = total.checked_add(weight).ok_or_else(too_heavy)?;
    Ok(())
}

pub fn too_heavy() -> anyhow::Error {
    with_help(
        "the counts add up to more than 64 bits hold",
        "give the counts in a coarser unit",
    )
}

pub fn is_decimal(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit())
}

pub fn is_hex(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|b| b.is_ascii_hexdigit())
}

/// Whether this is bpftrace's `Attaching 2 probes...`, in its old or its current wording.
pub fn is_attach_banner(line: &str) -> bool {
    let rest = line
        .strip_prefix("Attaching ")
        .or(line.strip_prefix("Attached "));
    let words = rest.and_then(|rest| rest.trim_end_matches(['.', 's']).split_once(' '));
    words.is_some_and(|(count, noun)| is_decimal(count) && noun == "probe")
}

/// Whether a profiler prints this line around its output.
pub fn is_banner(line: &str) -> bool {
    is_attach_banner(line)
        || line.starts_with("py-spy> ")
        || line.starts_with("[ perf record: ")
        || line.ends_with("Ctrl-C to end.")
}

/// Returns the end of a line, shortened for a message.
pub fn excerpt(line: &str) -> String {
    match line.char_indices().nth_back(59) {
        Some((start, _)) if start > 0 => format!("…{}", &line[start..]),
        _ => line.to_owned(),
    }
}

/// Joins names for a message. A long list is cut after the first few.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(8).map(excerpt).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}

/// Counts the lines that a reader skipped, so that one warning can cover them all.
#[derive(Default)]
pub struct Skipped {
    first: Option<(u64, String)>,
    count: u64,
}

impl Skipped {
    pub fn add(&mut self, number: u64, line: &str) {
        self.first.get_or_insert_with(|| (number, excerpt(line)));
        self.count += 1;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Returns the number and an excerpt of the first skipped line.
    pub fn first(&self) -> Option<&(u64, String)> {
        self.first.as_ref()
    }

    /// Builds the warning, in which `reason` completes the sentence "skipped the line, which …".
    pub fn warning(&self, reason: &str) -> Option<String> {
        let (number, line) = self.first()?;
        let others = match self.count - 1 {
            0 => String::new(),
            more => format!(", and {more} more like it"),
        };
        Some(format!(
            "line {number}: skipped `{line}`, which {reason}{others}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader};

    use super::*;

    #[test]
    fn lines_do_not_depend_on_where_the_buffer_ends() {
        for capacity in 1..20 {
            let text = "\u{feff}é 1\r\n\r\nb\rc \n\nd";
            let mut reader = BufReader::with_capacity(capacity, text.as_bytes());
            let mut seen = String::new();
            for_each_line(&mut reader, |number, line| {
                seen += &format!("{number}={line}|");
                Ok(())
            })
            .unwrap();
            assert_eq!(seen, "1=é 1|2=|3=b|4=c|5=|6=d|");
        }
    }

    #[test]
    fn endless_input_is_refused() {
        let failure = |byte, max_bytes| {
            let mut reader = BufReader::new(io::repeat(byte));
            let result = for_each_line_within(&mut reader, max_bytes, |_, _| Ok(()));
            result.unwrap_err().to_string()
        };
        assert_eq!(failure(b'a', MAX_INPUT_BYTES), "line 1 is over 16 MiB");
        assert!(failure(b'\n', 1000).contains("GiB of text"));
    }
}
