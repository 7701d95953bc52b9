//! Tells the text formats apart by their first lines.

use crate::format::{bpftrace, folded, perf_script};

/// Enough to see past perf's header, or what a bpftrace program prints before its maps.
pub const HEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Folded,
    Bpftrace,
    PerfScript,
}

/// The first line that only one format has decides. Folded text is what remains.
pub fn kind(head: &[u8]) -> Kind {
    let lines = head.split(|&byte| byte == b'\n' || byte == b'\r');
    let mut kinds = lines.filter_map(|bytes| {
        let text = super::decode(bytes);
        let line = text.trim_start_matches('\u{feff}').trim_end();
        if line.starts_with('#') {
            None
        } else if bpftrace::looks_like(line) {
            Some(Kind::Bpftrace)
        } else if perf_script::looks_like(line) {
            Some(Kind::PerfScript)
        } else {
            folded::looks_like(line).then_some(Kind::Folded)
        }
    });
    kinds.next().unwrap_or(Kind::Folded)
}
