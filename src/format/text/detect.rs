//! Tells the text formats apart by their first lines.

use super::foreign::{self, ForeignFormat};
use crate::format::{bpftrace, folded, perf_script};

/// The number of bytes to examine. It is enough to see past perf's header, or past what a bpftrace
/// program prints before its maps.
pub const HEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    Folded,
    Bpftrace,
    PerfScript,
    Foreign(ForeignFormat),
}

/// Detects the format from the first line that is specific to one format. The default is folded
/// text.
pub fn format(head: &[u8]) -> TextFormat {
    // A match for another tool is only tentative, because folded files and bpftrace programs can
    // have any title line.
    let mut foreign = None;
    let mut is_first = true;
    for bytes in head.split(|&byte| byte == b'\n' || byte == b'\r') {
        let text = super::decode(bytes);
        let line = text.trim_start_matches('\u{feff}').trim_end();
        if line.is_empty() {
            continue;
        } else if std::mem::take(&mut is_first)
            && let Some(format) = foreign::by_first_line(line)
        {
            return TextFormat::Foreign(format);
        }
        foreign = foreign.or_else(|| foreign::by_line(line));
        if folded::Header::looks_like(line) {
            return TextFormat::Folded;
        } else if line.starts_with('#') {
            continue;
        } else if bpftrace::looks_like(line) {
            return TextFormat::Bpftrace;
        } else if perf_script::looks_like(line) {
            return foreign.map_or(TextFormat::PerfScript, TextFormat::Foreign);
        } else if folded::looks_like(line) {
            return TextFormat::Folded;
        }
    }
    foreign.map_or(TextFormat::Folded, TextFormat::Foreign)
}
