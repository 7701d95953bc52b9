//! Reads and writes profiles, with one module for each format.
//!
//! The format of an input is detected from its content, and only in this module.

mod bpftrace;
pub mod differential;
pub mod folded;
pub mod html;
pub mod labels;
mod options;
mod perf_script;
pub mod pprof;
pub mod short_name;
pub mod speedscope;
pub mod svg;
mod text;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::error::with_help;
use crate::profile::Profile;
pub use options::{KernelStack, Options, Prints};
use text::detect::{self, TextFormat};

/// The name of a frame that has none, and the only frame of a stack that has none.
pub const UNKNOWN: &str = "[unknown]";

/// The number of bytes that are examined to detect a binary format.
const HEAD_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// The format of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Folded stacks without a header line.
    Folded,
    FoldedWithHeader,
    Bpftrace,
    PerfScript,
    Pprof,
    Html,
}

impl Source {
    /// Whether such an input says what its weights are.
    pub fn states_type(self) -> bool {
        !matches!(self, Self::Folded | Self::Bpftrace)
    }
}

/// A profile, with warnings about what its reader skipped or had to assume.
#[derive(Debug)]
pub struct ParsedProfile {
    pub profile: Profile,
    pub source: Source,
    /// A warning may end in a `help:` line.
    pub warnings: Vec<String>,
}

/// Reads a profile, which may be gzipped. Errors refer to the input as `name`.
pub fn read_with(
    reader: &mut dyn BufRead,
    name: &str,
    options: &Options,
) -> anyhow::Result<ParsedProfile> {
    let mut reading = read_any(reader, options).with_context(|| format!("cannot read {name}"))?;
    let (profile, source) = (&reading.profile, reading.source);
    let (stacks, sample_type) = (profile.stacks().len(), &profile.meta.sample_type);
    log::debug!("read {name}: format {source:?}, type {sample_type}, {stacks} stacks");
    reading.warnings.extend(options.unused_by(reading.source));
    Ok(reading)
}

#[cfg(test)]
pub fn read(reader: &mut dyn BufRead, name: &str) -> anyhow::Result<Profile> {
    Ok(read_with(reader, name, &Options::default())?.profile)
}

fn read_any(reader: &mut dyn BufRead, options: &Options) -> anyhow::Result<ParsedProfile> {
    let head = read_head(reader)?;
    if !head.starts_with(GZIP_MAGIC) {
        return read_plain(&head, reader, options);
    }
    let mut plain = BufReader::new(MultiGzDecoder::new(Cursor::new(head).chain(reader)));
    read_head(&mut plain)
        .map_err(anyhow::Error::from)
        .and_then(|head| read_plain(&head, &mut plain, options))
        .map_err(|error| match error.downcast_ref::<io::Error>() {
            // An error from the operating system has an error number, and one from the gzip decoder
            // has none.
            Some(cause) if cause.raw_os_error().is_none() => with_help(
                format!("its gzip data is damaged or cut short: {cause}"),
                "check it with `gzip -t`, and copy it again",
            ),
            _ => error,
        })
}

fn read_head(reader: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn read_plain(
    head: &[u8],
    rest: &mut dyn BufRead,
    options: &Options,
) -> anyhow::Result<ParsedProfile> {
    let (mut whole, mut warnings) = (head.chain(rest), Vec::new());
    let (profile, source) = if pprof::looks_like(head) {
        let wanted = options.sample_type.as_deref();
        (
            pprof::read(&mut whole, wanted, &mut warnings)?,
            Source::Pprof,
        )
    } else {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.utf8_passthru(true).strip_bom(true).build(whole);
        let text = &mut BufReader::with_capacity(1 << 16, text);
        read_text(text, options, &mut warnings)?
    };
    Ok(ParsedProfile {
        profile,
        source,
        warnings,
    })
}

fn read_text(
    rest: &mut dyn BufRead,
    options: &Options,
    warnings: &mut Vec<String>,
) -> anyhow::Result<(Profile, Source)> {
    let mut head = Vec::new();
    rest.take(detect::HEAD_BYTES).read_to_end(&mut head)?;
    if head.starts_with(b"PERFILE2") {
        return Err(with_help(
            "it is perf's binary data",
            "give the text that `perf script -i FILE` prints",
        ));
    } else if head.iter().take(HEAD_BYTES as usize).any(|&byte| byte == 0) {
        return Err(with_help(
            "it is binary data, or UTF-16 without a byte order mark",
            "give pprof, or UTF-8 text with lines like `app;main;work 12`; \
             `iconv -f UTF-16LE -t UTF-8` converts UTF-16",
        ));
    }
    let text = &mut head.as_slice().chain(rest);
    if html::looks_like(&head) {
        return Ok((html::read(text)?, Source::Html));
    }
    Ok(match detect::format(&head) {
        TextFormat::Folded => folded::read(text, warnings)?,
        TextFormat::Bpftrace => (bpftrace::read(text, options, warnings)?, Source::Bpftrace),
        TextFormat::PerfScript => (
            perf_script::read(text, options, warnings)?,
            Source::PerfScript,
        ),
        TextFormat::Foreign(format) => return Err(format.refusal()),
    })
}

#[cfg(test)]
pub mod testing {
    //! Profiles for the tests of everything that encodes one.

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use crate::profile::{FrameKind, Meta, Profile};

    pub fn seeded() -> Config {
        Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }

    pub fn parse(text: &str) -> Profile {
        super::read(&mut text.as_bytes(), "test").unwrap()
    }

    /// Converts `text`, and returns the folded lines and the warnings.
    pub fn convert(text: &str, options: &super::Options) -> (String, String) {
        let reading = super::read_with(&mut text.as_bytes(), "test", options).unwrap();
        (folded(&reading.profile), reading.warnings.join("\n"))
    }

    pub fn refusal(text: &str) -> String {
        format!(
            "{:#}",
            super::read(&mut text.as_bytes(), "test").unwrap_err()
        )
    }

    pub fn folded(profile: &Profile) -> String {
        let mut text = Vec::new();
        super::folded::write(profile, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    /// Small profiles whose names are made of the characters that formats trip over.
    pub fn awkward_profile() -> impl Strategy<Value = Profile> {
        let letters = "ab1. #;\n\r\t\0<&é\u{a0}\u{feff}\u{ffff}".chars();
        let letter = prop::sample::select(letters.collect::<Vec<_>>());
        let name = prop::collection::vec(letter, 0..5).prop_map(String::from_iter);
        let kinds = [FrameKind::User, FrameKind::Kernel, FrameKind::Jit];
        let frames = prop::collection::vec((name, prop::sample::select(kinds.to_vec())), 0..4);
        prop::collection::vec((frames, 0..1000u64), 0..12).prop_map(|stacks| {
            let mut profile = Profile::new(Meta::default());
            for (frames, weight) in stacks {
                let frames: Vec<_> = frames
                    .iter()
                    .map(|(name, kind)| profile.named_frame(name, *kind))
                    .collect();
                profile.add(&frames, weight);
            }
            profile
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    fn failure(mut bytes: &[u8]) -> String {
        crate::error::render(&read(&mut bytes, "in").unwrap_err())
    }

    #[test]
    fn joined_gzip_files_are_read_whole_even_a_byte_at_a_time() {
        let bytes = [gzip("a;b 1\n"), gzip("a;b 2\nc 4\n")].concat();
        let profile = read(&mut BufReader::with_capacity(1, &bytes[..]), "in").unwrap();
        assert_eq!(testing::folded(&profile), "a;b 3\nc 4\n");
    }

    #[test]
    fn what_is_not_folded_text_is_called_what_it_is() {
        let bytes = gzip("a;b 1\n");
        assert!(failure(&bytes[..bytes.len() - 3]).contains("cut short"));
        assert!(failure(b"PERFILE2h\0\0").contains("perf script -i"));
        assert!(failure(b"\x7fELF\x02\0\0 1").contains("cannot read in: it is binary"));
        assert!(failure(&gzip("a 1\nb\n")).contains("line 2"));
    }
}
