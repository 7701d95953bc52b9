//! Reads folded stacks in one pass. A line is counted or refused, never passed over, unless it is
//! blank or a comment.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::Context;

use super::{split_kind, split_number, suffix};
use crate::error::with_help;
use crate::profile::{FrameId, Meta, Profile};

const MAX_LINE_BYTES: u64 = 16 << 20;
/// Counted after decompression. It also keeps the profile's 32-bit ids from overflowing.
const MAX_INPUT_BYTES: u64 = 2 << 30;

pub fn read(reader: &mut dyn BufRead) -> anyhow::Result<Profile> {
    read_at_most(reader, MAX_INPUT_BYTES)
}

fn read_at_most(reader: &mut dyn BufRead, max_bytes: u64) -> anyhow::Result<Profile> {
    let mut parser = Parser::new();
    let (mut bytes, mut read_bytes, mut number) = (Vec::new(), 0, 0u64);
    loop {
        bytes.clear();
        let mut limited = (&mut *reader).take(MAX_LINE_BYTES + 1);
        let len = limited.read_until(b'\n', &mut bytes)? as u64;
        read_bytes += len;
        if len == 0 {
            return Ok(parser.finish());
        } else if len > MAX_LINE_BYTES {
            return Err(with_help(
                format!("line {} is over {} MiB", number + 1, MAX_LINE_BYTES >> 20),
                "check that this is a folded file, with one stack a line",
            ));
        } else if read_bytes > max_bytes {
            return Err(with_help(
                format!("it holds over {} GiB of text", MAX_INPUT_BYTES >> 30),
                "cut it into smaller files with `split -C 1G`",
            ));
        }
        // A lone CR ends a line too.
        for line in decode(&bytes).trim_end().split('\r') {
            number += 1;
            parser
                .line(line)
                .with_context(|| format!("line {number}"))?;
        }
    }
}

fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => String::from_utf8_lossy(bytes)
            .replace('\u{fffd}', "?")
            .into(),
    }
}

struct Parser {
    profile: Profile,
    /// The last stack and its text. In a sorted file the next one shares most of it.
    stack: Vec<FrameId>,
    stack_text: String,
    total: u64,
    /// What rounding has left over so far, from -0.5 to 0.5.
    carry: f64,
    /// Whether every line so far ended in two numbers.
    differential: bool,
}

impl Parser {
    fn new() -> Self {
        Self {
            profile: Profile::new(Meta::default()),
            stack: Vec::new(),
            stack_text: String::new(),
            total: 0,
            carry: 0.0,
            differential: true,
        }
    }

    fn line(&mut self, line: &str) -> anyhow::Result<()> {
        // Files joined by `cat` have their byte order marks in the middle.
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let (frames, count) = match split_number(line) {
            Some((frames, _)) if line.starts_with("# ") && !frames.contains(';') => return Ok(()),
            Some((frames, count)) => (frames.trim(), count),
            None if line.is_empty() || line == "#" || line.starts_with("# ") => return Ok(()),
            None => {
                return Err(with_help(
                    format!("`{}` does not end in a count", excerpt(line)),
                    "a line is frames joined by `;`, a space and a count: `app;main;work 12`",
                ));
            }
        };
        let weight = self.weight(count).ok_or_else(|| {
            with_help(
                "the counts add up to more than 64 bits hold",
                "give the counts in a coarser unit",
            )
        })?;
        self.differential = self.differential && split_number(frames).is_some();
        self.set_stack(frames.strip_suffix(';').unwrap_or(frames));
        if weight > 0 {
            self.profile.add(&self.stack, weight);
        }
        Ok(())
    }

    /// Rounds a fraction and carries the difference on, so that the total stays right.
    fn weight(&mut self, count: &str) -> Option<u64> {
        let (whole, fraction) = count.split_at(count.find('.').unwrap_or(count.len()));
        self.carry += fraction.parse().unwrap_or(0.0);
        let round_up = self.carry >= 0.5;
        self.carry -= f64::from(round_up);
        let weight = whole.parse::<u64>().ok()?.checked_add(round_up.into())?;
        self.total = self.total.checked_add(weight)?;
        Some(weight)
    }

    fn set_stack(&mut self, text: &str) {
        let mut previous = self.stack_text.split(';').take(self.stack.len());
        let mut frames = text.split(';').peekable();
        let mut shared = 0;
        while frames.next_if(|&f| Some(f) == previous.next()).is_some() {
            shared += 1;
        }
        self.stack.truncate(shared);
        for (name, kind) in frames.map(split_kind) {
            self.stack.push(self.profile.named_frame(name, kind));
        }
        text.clone_into(&mut self.stack_text);
    }

    /// A differential file gives its second counts, which are the widths in its flame graph.
    fn finish(self) -> Profile {
        if !self.differential {
            return self.profile;
        }
        let mut second = Self::new();
        for (frames, weight) in self.profile.stacks() {
            let labels = frames.iter().map(|&id| {
                let frame = self.profile.frame(id);
                [self.profile.string(frame.name), suffix(frame.kind)].concat()
            });
            let text = labels.collect::<Vec<_>>().join(";");
            second.set_stack(split_number(&text).map_or(&*text, |(text, _)| text.trim_end()));
            second.profile.add(&second.stack, weight);
        }
        second.profile
    }
}

/// The end of a line, where its count belongs.
fn excerpt(line: &str) -> String {
    match line.char_indices().nth_back(59) {
        Some((start, _)) if start > 0 => format!("…{}", &line[start..]),
        _ => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufReader};

    use proptest::prelude::*;

    use super::*;
    use crate::format::testing::{folded, parse, seeded};
    use crate::profile::FrameKind;

    fn failure(text: &str) -> String {
        format!("{:#}", read(&mut text.as_bytes()).unwrap_err())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        for text in [
            "a;b c 3\nd 4",
            "\u{feff}a;b c 1\r\n\r\n\u{feff}d 4\r\na;b c 2\r\n",
            "a;b c\t3 \n \t\n  d   4\n",
            "a;b c 3\rd 4\r",
            "# taken on day 5\n#\n# by hand\na;b c; 3\nd 4.0\ne 0\n",
        ] {
            assert_eq!(folded(&parse(text)), "a;b c 3\nd 4\n", "{text:?}");
        }
    }

    #[test]
    fn odd_stacks_keep_their_counts() {
        let profile = read(&mut &b" 4\na;;b 2\n# x;y 1\nb\xffd 3\n"[..]).unwrap();
        assert_eq!(
            folded(&profile),
            "#_x;y 1\n[unknown] 4\na;[unknown];b 2\nb?d 3\n"
        );
    }

    #[test]
    fn suffixes_become_kinds() {
        let profile = parse("f;f_[j];f_[k] 1");
        let kinds: Vec<_> = profile.frames().map(|frame| frame.kind).collect();
        assert_eq!(kinds, [FrameKind::User, FrameKind::Jit, FrameKind::Kernel]);
        assert!(profile.frames().all(|f| profile.string(f.name) == "f"));
    }

    #[test]
    fn fractions_keep_the_total() {
        assert_eq!(parse(&"a 0.25\nb 1.5\n".repeat(100)).total(), 175);
    }

    #[test]
    fn a_file_is_differential_only_if_every_line_is() {
        assert_eq!(folded(&parse("a;b_[k] 10 5\nc 0 2")), "a;b_[k] 5\nc 2\n");
        assert_eq!(folded(&parse("Worker 1 5\nc 2")), "Worker_1 5\nc 2\n");
    }

    #[test]
    fn a_malformed_line_is_refused_by_number() {
        for line in ["a;b", "a;b -3", "a;b 1e3", "a;b 1.2.3", "12"] {
            assert_eq!(
                failure(&format!("a 1\r\n\r\n{line}\r\nb 1\r\n")),
                format!("line 3: `{line}` does not end in a count")
            );
        }
        assert!(failure(&"é".repeat(10_000)).len() < 200);
        assert!(failure("a 18446744073709551615\nb 1").starts_with("line 2: the counts add up"));
    }

    #[test]
    fn endless_input_is_refused() {
        let error = read(&mut BufReader::new(io::repeat(b'a'))).unwrap_err();
        assert_eq!(error.to_string(), "line 1 is over 16 MiB");
        let error = read_at_most(&mut BufReader::new(io::repeat(b'\n')), 1000).unwrap_err();
        assert!(error.to_string().contains("GiB of text"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn whatever_is_accepted_is_written_with_its_total(
            text in "([a1 ;#.\t\r_\\[k\\]é]{0,8} [0-9]{1,2}(\\.[0-9]?)?\n){0,4}"
        ) {
            match read(&mut text.as_bytes()) {
                Ok(profile) => prop_assert_eq!(parse(&folded(&profile)).total(), profile.total()),
                Err(error) => prop_assert!(error.to_string().starts_with("line ")),
            }
        }
    }
}
