//! Reads and writes profiles, one module a format.
//!
//! The format of an input is told from its content, here and nowhere else.

pub mod differential;
pub mod folded;
pub mod labels;
pub mod pprof;
pub mod speedscope;
pub mod svg;

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::Context;
use flate2::bufread::MultiGzDecoder;

use crate::error::with_help;
use crate::profile::Profile;

/// The name of a frame that has none, and the only frame of a stack that has none.
pub const UNKNOWN: &str = "[unknown]";

/// How much of an input its format is told from.
const HEAD_BYTES: u64 = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// Reads a profile, plain or gzip. `name` is what errors call the input.
pub fn read(reader: &mut dyn BufRead, name: &str) -> anyhow::Result<Profile> {
    read_any(reader).with_context(|| format!("cannot read {name}"))
}

fn read_any(reader: &mut dyn BufRead) -> anyhow::Result<Profile> {
    let head = read_head(reader)?;
    if !head.starts_with(GZIP_MAGIC) {
        return read_plain(&head, reader);
    }
    let mut plain = BufReader::new(MultiGzDecoder::new(Cursor::new(head).chain(reader)));
    read_head(&mut plain)
        .map_err(anyhow::Error::from)
        .and_then(|head| read_plain(&head, &mut plain))
        .map_err(|error| match error.downcast_ref::<io::Error>() {
            Some(cause) => with_help(
                format!("its gzip data is damaged or cut short: {cause}"),
                "check it with `gzip -t`, and copy it again",
            ),
            None => error,
        })
}

fn read_head(reader: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn read_plain(head: &[u8], rest: &mut dyn BufRead) -> anyhow::Result<Profile> {
    if pprof::looks_like(head) {
        return pprof::read(&mut head.chain(rest));
    }
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        return Err(with_help(
            "it is UTF-16 text",
            "convert it with `iconv -f UTF-16 -t UTF-8`",
        ));
    }
    if head.contains(&0) {
        return Err(with_help(
            "it is binary data, not folded stacks",
            "give a file such as `ebprof record` writes, with lines like `app;main;work 12`",
        ));
    }
    folded::read(&mut head.chain(rest))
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
        assert!(failure(b"\xff\xfea\0 \x001\0").contains("UTF-16"));
        assert!(failure(b"\x7fELF\x02\0\0 1").contains("cannot read in: it is binary"));
        assert!(failure(&gzip("a 1\nb\n")).contains("line 2"));
    }
}
