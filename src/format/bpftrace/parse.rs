//! Splits bpftrace's text into maps, their prints, and the parts of each key.

use std::io::BufRead;

use indexmap::{IndexMap, IndexSet};

use crate::error::with_help;
use crate::format::text::{self, Skipped};

#[derive(PartialEq, Eq, Hash)]
pub enum Part {
    Text(String),
    /// The frames, one on each line, leaf first. An empty part of a key is treated as an empty
    /// stack.
    Stack(String),
}

pub type Key = Vec<Part>;

#[derive(Default)]
pub struct Map {
    /// The name, including its `@`.
    pub name: String,
    pub keys: IndexSet<Key, foldhash::fast::RandomState>,
    pub prints: Vec<Print>,
}

pub struct Print {
    pub line: u64,
    /// The number of the bpftrace run that printed it. A file that was concatenated from several
    /// has more than one.
    pub run: u64,
    /// Pairs of an index into [`Map::keys`] and a count. An index can repeat, because keys from
    /// different processes can print the same.
    pub entries: Vec<(usize, u64)>,
}

/// Whether `line` begins an entry of a map with keys.
pub fn looks_like(line: &str) -> bool {
    split_opening(line.trim_start()).is_some_and(|(_, rest)| {
        rest.is_empty() || rest.ends_with(',') || split_closing(rest).is_some()
    })
}

/// Splits `@name[rest`.
fn split_opening(line: &str) -> Option<(&str, &str)> {
    let line = line.strip_prefix("^C").unwrap_or(line);
    let (name, rest) = line.starts_with('@').then(|| line.split_once('['))??;
    let is_word = name[1..]
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b == b'_');
    is_word.then_some((name, rest))
}

/// Splits `key]: value`.
fn split_closing(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.rsplit_once("]:")?;
    let is_apart = value.is_empty() || value.starts_with([' ', '\t']);
    (is_apart && !value.ends_with(',')).then_some((key, value.trim()))
}

pub fn maps(reader: &mut dyn BufRead, warnings: &mut Vec<String>) -> anyhow::Result<Vec<Map>> {
    let mut parser = Parser::default();
    text::for_each_line(reader, |number, line| {
        parser.line(number, line.trim_start())
    })?;
    if let Some(entry) = parser.open {
        return Err(entry.unfinished());
    }
    warnings.extend(
        parser
            .other_text
            .warning("is not an entry of a map with keys"),
    );
    warnings.extend(
        parser
            .other_values
            .warning("ends an entry whose value is not a count"),
    );
    Ok(parser.maps.into_values().collect())
}

struct MapEntry {
    line: u64,
    map: String,
    key: Key,
    depth: usize,
}

impl MapEntry {
    fn unfinished(&self) -> anyhow::Error {
        with_help(
            format!(
                "the entry that begins on line {} has no `]: COUNT`",
                self.line
            ),
            "the text is cut short: let bpftrace finish printing, or delete that entry",
        )
    }

    fn add_parts(&mut self, text: &str) -> anyhow::Result<()> {
        // The space after a final comma was trimmed along with the line end.
        let (text, continues) = text.strip_suffix(',').map_or((text, false), |t| (t, true));
        for part in text.split(", ").chain(continues.then_some("")) {
            self.deepen()?;
            self.key.push(match part.trim() {
                "" => Part::Stack(String::new()),
                text => Part::Text(text.to_owned()),
            });
        }
        Ok(())
    }

    fn add_frame(&mut self, line: &str) -> anyhow::Result<()> {
        self.deepen()?;
        let Some(Part::Stack(lines)) = self.key.last_mut() else {
            return Err(self.unfinished());
        };
        lines.extend([line, "\n"]);
        Ok(())
    }

    fn deepen(&mut self) -> anyhow::Result<()> {
        self.depth += 1;
        text::check_depth(self.depth)
    }
}

#[derive(Default)]
struct Parser {
    maps: IndexMap<String, Map>,
    open: Option<MapEntry>,
    /// The map and the count of the entry that ended on the line before.
    previous: Option<(usize, u64)>,
    run: u64,
    other_text: Skipped,
    other_values: Skipped,
}

impl Parser {
    fn line(&mut self, number: u64, line: &str) -> anyhow::Result<()> {
        let (mut entry, rest) = match (self.open.take(), split_opening(line)) {
            (Some(entry), Some(_)) => return Err(entry.unfinished()),
            (Some(entry), None) if line.starts_with([',', ']']) => (entry, line),
            (Some(mut entry), None) => {
                if !line.is_empty() && !line.starts_with("# ") {
                    entry.add_frame(line)?;
                }
                self.open = Some(entry);
                return Ok(());
            }
            (None, Some((name, rest))) => {
                let entry = MapEntry {
                    line: number,
                    map: name.to_owned(),
                    key: Vec::new(),
                    depth: 0,
                };
                (entry, rest)
            }
            (None, None) => return self.between_entries(number, line),
        };
        let closing = split_closing(rest);
        let parts = closing.map_or(rest, |(key, _)| key);
        if entry.line == number {
            entry.add_parts(parts)?;
        } else if let Some(parts) = parts.strip_prefix(',') {
            entry.add_parts(parts)?;
        }
        match closing {
            Some((_, value)) if text::is_decimal(value) => {
                self.count(entry, value.parse().map_err(|_| text::too_heavy())?);
            }
            Some(_) => self.other_values.add(number, line),
            None if line.starts_with(']') => return Err(entry.unfinished()),
            None => self.open = Some(entry),
        }
        Ok(())
    }

    fn between_entries(&mut self, number: u64, line: &str) -> anyhow::Result<()> {
        self.previous = None;
        if line.starts_with([',', ']']) && split_closing(line).is_some() {
            return Err(with_help(
                format!(
                    "`{}` ends an entry that has no beginning",
                    text::excerpt(line)
                ),
                "the text is cut short: give all that bpftrace printed, or delete that entry",
            ));
        } else if text::is_attach_banner(line) {
            self.run += 1;
        } else if !line.is_empty() && !line.starts_with('#') && !text::is_banner(line) {
            self.other_text.add(number, line);
        }
        Ok(())
    }

    fn count(&mut self, entry: MapEntry, count: u64) {
        let slot = self.maps.entry(entry.map);
        let index = slot.index();
        let map = slot.or_insert_with_key(|name| Map {
            name: name.clone(),
            ..Map::default()
        });
        let key = map.keys.insert_full(entry.key).0;
        // The entries of one print follow each other, and their counts never fall.
        let continues = self
            .previous
            .is_some_and(|(map, last)| map == index && last <= count);
        match map.prints.last_mut().filter(|_| continues) {
            Some(print) => print.entries.push((key, count)),
            None => map.prints.push(Print {
                line: entry.line,
                run: self.run,
                entries: vec![(key, count)],
            }),
        }
        self.previous = Some((index, count));
    }
}
