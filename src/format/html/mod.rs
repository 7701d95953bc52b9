//! Writes a profile as one HTML page, and reads it back.
//!
//! `page.html` is the viewer, which `web/build` makes from `web/src`. The profile goes into it as
//! gzipped JSON in Base64, so no name ever appears in the markup.

mod data;
mod stacks;
#[cfg(test)]
mod tests;

use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use memchr::memmem;
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::error::{Help, with_help};
use crate::profile::Profile;
use data::{LegendEntry, StoredProfile};

const VIEWER: &str = include_str!("page.html");
/// The place in the viewer at which the data goes.
const PLACEHOLDER: &str = "<!--profile-->";
/// The data's version follows this. All versions must keep it, so that any release can tell them.
const OPENING: &str = "<script id=\"ebprof-profile\" type=\"text/plain\" data-version=\"";
/// A new key needs no new version, since readers skip the keys that they do not know.
const VERSION: u32 = 1;
/// Mail allows lines of up to 998 characters.
const LINE_CHARS: usize = 960;
/// A browser holds no longer string than this, so no page that opens has more JSON.
const MAX_JSON_BYTES: u64 = 512 << 20;

/// Two profiles of one type, whose functions the page matches by name.
pub struct Diff<'a, F> {
    /// The base and the new profile.
    pub sides: [&'a Profile; 2],
    /// How many runs were added up in each side.
    pub runs: [usize; 2],
    /// Whether the page starts by comparing amounts instead of shares.
    pub absolute: bool,
    /// The object that `diff --format json` prints.
    pub findings: &'a F,
}

#[derive(Serialize)]
struct Page<'a, F> {
    title: &'a str,
    generator: &'static str,
    legend: Vec<LegendEntry>,
    profiles: Vec<StoredProfile>,
    diff: Option<StoredDiff<'a, F>>,
}

#[derive(Serialize)]
struct StoredDiff<'a, F> {
    runs: [usize; 2],
    absolute: bool,
    findings: &'a F,
}

/// The part of a [`Page`] that is read back.
#[derive(serde::Deserialize)]
struct ReadPage {
    profiles: Vec<StoredProfile>,
    diff: Option<IgnoredAny>,
}

pub fn write(profile: &Profile, title: &str, out: &mut dyn Write) -> anyhow::Result<()> {
    write_page::<()>(title, &[profile], None, out)
}

pub fn write_diff<F: Serialize>(
    diff: &Diff<F>,
    title: &str,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let stored = StoredDiff {
        runs: diff.runs,
        absolute: diff.absolute,
        findings: diff.findings,
    };
    write_page(title, &diff.sides, Some(stored), out)
}

fn write_page<F: Serialize>(
    title: &str,
    profiles: &[&Profile],
    diff: Option<StoredDiff<F>>,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    let page = Page {
        title,
        generator: concat!("ebprof ", env!("CARGO_PKG_VERSION")),
        legend: data::legend(&profiles[0].meta.sample_type),
        profiles: (profiles.iter())
            .map(|profile| StoredProfile::new(&profile.plain()))
            .collect(),
        diff,
    };
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut json, &page)?;
    let text = BASE64_STANDARD.encode(json.into_inner()?.finish()?);
    let (before, after) = (VIEWER.split_once(PLACEHOLDER)).context("the viewer is damaged")?;
    writeln!(out, "{before}{OPENING}{VERSION}\">")?;
    for line in text.as_bytes().chunks(LINE_CHARS) {
        out.write_all(line)?;
        out.write_all(b"\n")?;
    }
    Ok(write!(out, "</script>{after}")?)
}

/// Whether a text that starts with `head` is one of ebprof's pages.
pub fn looks_like(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"<!") && memmem::find(head, OPENING.as_bytes()).is_some()
}

pub fn read(text: &mut dyn BufRead) -> anyhow::Result<Profile> {
    read_within(text, MAX_JSON_BYTES)
}

fn read_within(text: &mut dyn BufRead, max_json_bytes: u64) -> anyhow::Result<Profile> {
    let mut page = Vec::new();
    text.take(MAX_JSON_BYTES).read_to_end(&mut page)?;
    let (version, base64) = damaged(find_data(&page).context("its data has no end"))?;
    if version != VERSION {
        return Err(with_help(
            format!(
                "the page's data has version {version}, and this ebprof reads version {VERSION}"
            ),
            "upgrade ebprof; the page still opens in a browser",
        ));
    }
    let base64 = Vec::from_iter(base64.iter().copied().filter(|c| !c.is_ascii_whitespace()));
    let gzip = damaged(BASE64_STANDARD.decode(base64))?;
    let mut json = GzDecoder::new(&gzip[..]).take(max_json_bytes);
    let parsed = serde_json::from_reader::<_, ReadPage>(BufReader::new(&mut json));
    if json.limit() == 0 {
        return Err(with_help(
            format!(
                "the page's data unpacks to more than {} MiB",
                max_json_bytes >> 20
            ),
            "no browser could open it either; keep a profile of this size as pprof",
        ));
    }
    let ReadPage { mut profiles, diff } = damaged(parsed)?;
    if diff.is_some() || profiles.len() > 1 {
        return Err(with_help(
            "it is a page from `ebprof diff`, which holds a comparison and not one profile",
            "give one of the profiles that were compared",
        ));
    }
    let stored = profiles.pop().context("it holds no profile");
    damaged(stored.and_then(StoredProfile::into_profile))
}

/// Returns the data's version and its text.
fn find_data(page: &[u8]) -> Option<(u32, &[u8])> {
    let rest = &page[memmem::find(page, OPENING.as_bytes())? + OPENING.len()..];
    let version = str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?;
    let rest = &rest[memchr::memchr(b'>', rest)? + 1..];
    Some((version.parse().ok()?, &rest[..memchr::memchr(b'<', rest)?]))
}

fn damaged<T>(result: Result<T, impl Into<anyhow::Error>>) -> anyhow::Result<T> {
    (result.map_err(Into::into))
        .context("the page is damaged or cut short")
        .help("copy it again from where it was written")
}
