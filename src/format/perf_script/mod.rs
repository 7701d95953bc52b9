//! Reads the text that `perf script` prints: a header line for each sample, and under it the call
//! chain, leaf first. A stack is the thread's name and then the chain from its root.

mod events;
mod line;
mod rate;
#[cfg(test)]
mod tests;

use std::io::BufRead;
use std::time::Duration;

use super::text::{self, Skipped, symbol};
use super::{Options, UNKNOWN};
use crate::error::with_help;
use crate::profile::{Frame, FrameKind, Profile};
use events::Events;
use line::{CallChainEntry, Header};

/// Whether `line` is a sample's header or a frame, and not a folded stack.
pub fn looks_like(line: &str) -> bool {
    let line = line::without_trailer(line);
    let has_count = line.ends_with(|c: char| c.is_ascii_digit());
    match line::header(line) {
        Some(header) if header.seconds.is_some() => !has_count || !header.event.is_empty(),
        Some(header) => {
            header.rest.is_empty()
                || is_hex_field(header.rest)
                || (!has_count && line::call(header.rest).is_some())
        }
        None if line.contains(';') => false,
        None => is_padded_call(line) || (!has_count && line::sampled_address(line).is_some()),
    }
}

/// Whether `text` begins with a field of 16 columns, such as a data address.
fn is_hex_field(text: &str) -> bool {
    text.starts_with("  ") && is_padded_call(text)
}

/// perf prints a tab, and an address in 16 columns.
fn is_padded_call(line: &str) -> bool {
    let indent = line.len() - line.trim_start().len();
    indent > 0 && line::call(line).is_some_and(|call| indent + call.address.len() > 16)
}

/// Whether `line` has one space and 16 columns of address, where a call chain has a tab.
fn is_chainless_frame(line: &str) -> bool {
    !line.starts_with('\t')
        && line
            .get(..17)
            .is_some_and(|start| text::is_hex(start.trim_start()))
        && matches!(line.as_bytes().get(17), None | Some(b' '))
}

pub fn read(
    reader: &mut dyn BufRead,
    options: &Options,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Profile> {
    let mut parser = Parser {
        options,
        events: Events::default(),
        open: None,
        unparsed_line: None,
        skipped: Skipped::default(),
    };
    text::for_each_line(reader, |number, line| parser.line(number, line))?;
    parser.close();
    warnings.extend(parser.skipped.warning("is not a sample"));
    parser.events.choose(options, warnings)
}

struct Sample {
    event: usize,
    weight: u64,
    elapsed: Duration,
    thread: String,
    /// The frames, leaf first.
    frames: Vec<Frame>,
    /// Whether `frames` came from the end of the header line. A call chain replaces such frames.
    from_header: bool,
    /// Whether the line was recognized as a sample only by the frame at its end.
    is_one_line: bool,
    /// Whether a blank line came before any frame. That ends the sample, unless frames follow.
    after_blank: bool,
}

struct Parser<'a> {
    options: &'a Options,
    events: Events,
    open: Option<Sample>,
    /// The previous line, if it could not be parsed. If frames follow, it was a header with few
    /// fields.
    unparsed_line: Option<(u64, String)>,
    skipped: Skipped,
}

impl Parser<'_> {
    fn line(&mut self, number: u64, line: &str) -> anyhow::Result<()> {
        let has_chain =
            (self.open.as_ref()).is_some_and(|s| !s.from_header && !s.frames.is_empty());
        let line = match line::without_trailer(line) {
            line if has_chain && line::is_physical_address(line) => "",
            line => line,
        };
        if line.is_empty() {
            match &mut self.open {
                Some(sample) if sample.frames.is_empty() => sample.after_blank = true,
                _ => self.close(),
            }
            return Ok(());
        } else if self.open.as_ref().is_some_and(|sample| sample.after_blank)
            && !is_padded_call(line)
        {
            self.close();
        }
        let call = line::call(line);
        let header = line::header(line).filter(|header| match header.seconds {
            Some(_) => true,
            None => !line.starts_with('#') && !is_padded_call(line),
        });
        if let Some(header) = header.filter(|_| !line.starts_with("# ") || !line.contains(" : ")) {
            self.close();
            if header.event.starts_with("PERF_RECORD_") {
                self.skipped.add(number, line);
                return Ok(());
            }
            return self.begin(&header);
        } else if line.starts_with('#') {
            self.events.comment(line);
            return Ok(());
        }
        // Without a time, an event and a call chain, a sample is its fields and then its frame.
        let starts_sample = self.open.as_ref().is_none_or(|sample| sample.is_one_line);
        let frame_start = starts_sample.then(|| {
            let alone = (self.unparsed_line.is_none() && is_chainless_frame(line)).then_some(0);
            line::sampled_address(line)
                .filter(|&start| start > 0)
                .or(alone)
        });
        if let Some(start) = frame_start.flatten() {
            self.close();
            self.begin(&Header {
                rest: &line[start..],
                ..line::bare_header(&line[..start])
            })?;
            self.open
                .iter_mut()
                .for_each(|sample| sample.is_one_line = true);
            return Ok(());
        }
        match (call, &mut self.open, line::source(line)) {
            (Some(call), Some(_), _) => self.push(&call),
            (Some(call), None, _) if is_padded_call(line) => {
                let unparsed_line = self.unparsed_line.take().unwrap_or_default().1;
                self.begin(&line::bare_header(&unparsed_line))?;
                self.push(&call)
            }
            (_, Some(sample), Some((file, line))) if !sample.frames.is_empty() => {
                let file = self.events.by_name[sample.event]
                    .profile
                    .intern_string(file);
                if let Some(frame) = sample.frames.last_mut() {
                    (frame.file, frame.line) = (file, line);
                }
                Ok(())
            }
            (_, Some(sample), _) if !sample.from_header => Err(with_help(
                format!("`{}` is not a frame", text::excerpt(line.trim_start())),
                "a frame is `ADDRESS SYMBOL (MODULE)`; keep stderr out of the text, and print it with plain `perf script`",
            )),
            _ => {
                self.close();
                self.unparsed_line = (!text::is_banner(line)).then(|| (number, line.to_owned()));
                Ok(())
            }
        }
    }

    fn begin(&mut self, header: &Header) -> anyhow::Result<()> {
        let (event, weight) = self.events.sample(header, self.options)?;
        let elapsed = self.events.by_name[event].elapsed(header);
        let profile = &mut self.events.by_name[event].profile;
        let rest = &header.rest[line::sampled_address(header.rest).unwrap_or(0)..];
        let call = line::call(rest).filter(|_| is_padded_call(rest) || rest.ends_with(')'));
        self.open = Some(Sample {
            event,
            weight,
            elapsed,
            thread: header.thread.to_owned(),
            frames: call.iter().flat_map(|call| frames(profile, call)).collect(),
            from_header: call.is_some(),
            is_one_line: false,
            after_blank: false,
        });
        Ok(())
    }

    fn push(&mut self, call: &CallChainEntry) -> anyhow::Result<()> {
        let Some(sample) = &mut self.open else {
            return Ok(());
        };
        sample.after_blank = false;
        if std::mem::take(&mut sample.from_header) {
            sample.frames.clear();
        }
        let profile = &mut self.events.by_name[sample.event].profile;
        sample.frames.extend(frames(profile, call));
        text::check_depth(sample.frames.len())
    }

    fn close(&mut self) {
        if let Some((number, line)) = self.unparsed_line.take() {
            self.skipped.add(number, &line);
        }
        let Some(sample) = self.open.take() else {
            return;
        };
        let profile = &mut self.events.by_name[sample.event].profile;
        let root = match &*sample.thread {
            "" => sample.frames.is_empty().then_some(UNKNOWN),
            thread => Some(thread),
        };
        let mut stack = Vec::from_iter(root.map(|name| profile.named_frame(name, FrameKind::User)));
        stack.extend(
            sample
                .frames
                .into_iter()
                .rev()
                .map(|frame| profile.intern_frame(frame)),
        );
        let stack = profile.intern_stack(&stack);
        profile.add_at(stack, sample.weight, sample.elapsed);
    }
}

/// The frames of one line of a call chain, leaf first.
fn frames(profile: &mut Profile, call: &CallChainEntry) -> Vec<Frame> {
    let names = symbol::inlined(&call.name);
    names.map(|name| frame(profile, call, name)).collect()
}

fn frame(profile: &mut Profile, call: &CallChainEntry, name: &str) -> Frame {
    let file = call.module.rsplit('/').next().unwrap_or_default();
    let name = match (name, file.trim_matches(['[', ']'])) {
        ("", "") => profile.intern_string(UNKNOWN),
        ("", file) => profile.intern_string(&format!("[{file}]")),
        (name, _) => profile.intern_string(name),
    };
    let binary = if call.kind == FrameKind::User {
        call.module
    } else {
        ""
    };
    Frame {
        name,
        kind: call.kind,
        binary: profile.intern_string(binary),
        ..Frame::default()
    }
}
