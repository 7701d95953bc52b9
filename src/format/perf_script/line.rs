//! Takes apart the lines that `perf script` prints.

use crate::format::text::{is_decimal, is_hex, symbol};
use crate::profile::FrameKind;

/// `THREAD PID/TID [CPU] TIME: PERIOD EVENT: REST`, of which `-F` can leave out any part.
#[derive(Default)]
pub struct Header<'a> {
    pub thread: &'a str,
    pub seconds: Option<f64>,
    pub period: Option<u64>,
    pub event: &'a str,
    /// A tracepoint's fields, or the only frame of a sample without a call chain.
    pub rest: &'a str,
}

/// A thread's name may hold anything, so the line is read outwards from its time or its event.
pub fn header(line: &str) -> Option<Header<'_>> {
    // Only the first words can be the header's; a name has at most 15 bytes.
    let mut start = 0;
    let mut words = line.split([' ', '\t']).map(|word| {
        start += word.len() + 1;
        (&line[..start - word.len() - 1], word, &line[start - 1..])
    });
    let words: Vec<_> = words
        .by_ref()
        .filter(|(_, word, _)| word.ends_with(':'))
        .take(8)
        .collect();
    let timed = words.iter().find_map(|&(before, word, after)| {
        let time = word.strip_suffix(':')?;
        let (whole, fraction) = time.split_once('.')?;
        (is_decimal(whole) && is_decimal(fraction) && fraction.len() >= 3).then(|| {
            let mut header = Header {
                thread: thread(before),
                seconds: time.parse().ok(),
                rest: after,
                ..Header::default()
            };
            // An address can be all digits too, but is padded to 16 columns.
            let (word, rest) = first_word(after);
            if is_decimal(word)
                && (after.len() - rest.len() <= 15 || first_word(rest).0.ends_with(':'))
            {
                (header.period, header.rest) = (word.parse().ok(), rest);
            }
            let (word, rest) = first_word(header.rest);
            if word.ends_with(':') || word.starts_with("PERF_RECORD_") {
                (header.event, header.rest) = (word.trim_end_matches(':'), rest);
            }
            header
        })
    });
    timed.or_else(|| {
        words.iter().find_map(|&(before, word, rest)| {
            let before = before.trim_end();
            let (earlier, last) = last_word(before);
            // A period is padded to 10 columns, and a PID to fewer.
            let period = last
                .parse()
                .ok()
                .filter(|_| before.len() - earlier.len() > 10);
            let is_event = word.starts_with(|c: char| c.is_ascii_alphabetic());
            (is_event && (is_id(last) || is_cpu(last))).then(|| Header {
                thread: thread(if period.is_some() { earlier } else { before }),
                seconds: None,
                period,
                event: word.trim_end_matches(':'),
                rest,
            })
        })
    })
}

/// The name in `THREAD PID/TID [CPU]`.
pub fn thread(mut text: &str) -> &str {
    for is_field in [is_cpu, is_id] {
        let (before, word) = last_word(text.trim_end());
        if is_field(word) {
            text = before;
        }
    }
    text.trim()
}

fn is_id(word: &str) -> bool {
    word.split('/').all(|id| is_decimal(id) || id == "-1")
}

fn is_cpu(word: &str) -> bool {
    let number = word
        .strip_prefix('[')
        .and_then(|word| word.strip_suffix(']'));
    number.is_some_and(|number| is_id(number) || number == "-01")
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find([' ', '\t']).unwrap_or(text.len()))
}

fn last_word(text: &str) -> (&str, &str) {
    let (before, word) = text.rsplit_once([' ', '\t']).unwrap_or(("", text));
    (before.trim_end(), word)
}

/// `ADDRESS SYMBOL+OFFSET (MODULE)`.
pub struct Call<'a> {
    pub address: &'a str,
    /// Empty if perf found none.
    pub name: &'a str,
    /// Empty if unknown, as it is for an inlined function.
    pub module: &'a str,
    pub kind: FrameKind,
}

pub fn call(line: &str) -> Option<Call<'_>> {
    let (address, rest) = first_word(line);
    if !is_hex(address) || address.len() > 16 {
        return None;
    }
    let (name, module) = symbol::split_module(rest.trim());
    let module = module.trim_end_matches(" (deleted)");
    let file = module.rsplit('/').next().unwrap_or(module);
    let kind = if symbol::is_kernel_address(address)
        || file.starts_with("[kernel.")
        || file.starts_with("vmlinux")
        || file.split('.').skip(1).any(|extension| extension == "ko")
    {
        FrameKind::Kernel
    } else if (file.starts_with("perf-") && file.ends_with(".map"))
        || file.starts_with("jitted-")
        || module.starts_with("[JIT]")
    {
        FrameKind::Jit
    } else {
        FrameKind::User
    };
    let name = match symbol::without_offset(name) {
        "[unknown]" => "",
        name if kind == FrameKind::Jit => name,
        name => symbol::plain(name),
    };
    let module = if matches!(module, "inlined" | "unknown" | "[unknown]") {
        ""
    } else {
        module
    };
    Some(Call {
        address,
        name,
        module,
        kind,
    })
}

/// What `-F +srcline` prints under a frame: `  FILE:LINE`, or `  MODULE[ADDRESS]` for none.
pub fn source(line: &str) -> Option<(&str, u32)> {
    let text = line
        .strip_prefix("  ")
        .filter(|text| !text.starts_with([' ', '\t']))?;
    let text = text.trim_end_matches(" (inlined)");
    match symbol::split_line(text) {
        Some(("??", _)) => Some(("", 0)),
        None => (text.ends_with(']') || !text.contains(' ')).then_some(("", 0)),
        place => place,
    }
}
