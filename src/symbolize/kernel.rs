//! Names kernel addresses from `/proc/kallsyms`.
//!
//! The kernel formats that file line by line as it is read, which is most of the cost. The core
//! kernel comes first and in order, so reading stops at the highest address asked for so far.
//! Modules and BPF programs follow, unordered, and are read only when an address lies in one.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::names;

/// kallsyms has no sizes. Past this distance, code belongs to something that it does not list.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// Code is loaded while we record. The file is read again for it, but no more often than this.
const REREAD_INTERVAL: Duration = Duration::from_secs(2);
/// A few per-CPU symbols are at 0 anyway; this many in a row means that addresses are hidden.
const HIDDEN_AFTER_ZEROS: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup {
    Function {
        name: String,
        offset_bytes: u64,
    },
    Unknown,
    /// kallsyms is missing, or gives us no addresses.
    Hidden,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Global,
    Local,
    /// Data or an end marker: it only ends the function before it.
    Boundary,
}

struct Entry {
    address: u64,
    name_start: u32,
    name_len: u16,
    kind: Kind,
    /// In a module or made at run time, as against the core kernel.
    is_loaded: bool,
}

/// One pass over the file, as far as it has got.
struct Table {
    /// Absent at the end of the file.
    reader: Option<BufReader<File>>,
    entries: Vec<Entry>,
    names: Vec<u8>,
    modules: Vec<Range<u64>>,
    read_at: Instant,
}

pub struct Kallsyms {
    proc: PathBuf,
    table: Option<Table>,
}

impl Kallsyms {
    /// Reads nothing yet. `proc` is where procfs is mounted.
    pub fn new(proc: PathBuf) -> Self {
        Self { proc, table: None }
    }

    pub fn lookup(&mut self, address: u64) -> Lookup {
        self.lookup_at(address, Instant::now())
    }

    fn lookup_at(&mut self, address: u64, now: Instant) -> Lookup {
        self.table.take_if(|table| table.is_stale(address, now));
        let table = self.table.get_or_insert_with(|| Table {
            reader: File::open(self.proc.join("kallsyms"))
                .ok()
                .map(BufReader::new),
            entries: Vec::new(),
            names: Vec::new(),
            modules: Vec::new(),
            read_at: now,
        });
        if table.read_past(address) {
            let modules = std::fs::read_to_string(self.proc.join("modules")).unwrap_or_default();
            table.modules = modules.lines().filter_map(module_range).collect();
            table.read_at = now;
        }
        if table.entries.is_empty() {
            return Lookup::Hidden;
        }
        table.function(address).unwrap_or(Lookup::Unknown)
    }
}

impl Table {
    /// Whether `address` may be in code that was loaded after this table was read.
    fn is_stale(&self, address: u64, now: Instant) -> bool {
        let in_core = self
            .nearest(address)
            .last()
            .is_some_and(|entry| !entry.is_loaded && address - entry.address < MAX_FUNCTION_BYTES);
        self.reader.is_none()
            && !self.entries.is_empty()
            && !in_core
            && !self.modules.iter().any(|module| module.contains(&address))
            && now.duration_since(self.read_at) >= REREAD_INTERVAL
    }

    /// Reads on until the entries around `address` are known. True if that finished the file.
    fn read_past(&mut self, address: u64) -> bool {
        let Some(mut reader) = self.reader.take() else {
            return false;
        };
        let (mut line, mut zeros, mut in_order) = (Vec::new(), 0, true);
        while zeros < HIDDEN_AFTER_ZEROS {
            if let Some(last) = self.entries.last() {
                // Where modules lie below the core kernel, as on arm64, so does `address`.
                in_order &= !last.is_loaded && self.entries[0].address <= address;
                if in_order && last.address > address {
                    self.reader = Some(reader);
                    return false;
                }
            }
            line.clear();
            if reader.read_until(b'\n', &mut line).unwrap_or(0) == 0 {
                break;
            }
            zeros = if self.push(&line) == Some(0) {
                zeros + 1
            } else {
                0
            };
        }
        self.entries.sort_by_key(|entry| entry.address);
        true
    }

    /// Takes in a line, `ADDRESS TYPE NAME[\t[MODULE]]`, and returns its address.
    fn push(&mut self, line: &[u8]) -> Option<u64> {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let (letter, name) = (fields.next()?, fields.next()?);
        let is_loaded = fields.next().is_some();
        // Padding before each function, and the assembler's own labels.
        let is_noise = ["__pfx_", "__cfi_", "$", ".L"]
            .iter()
            .any(|p| name.starts_with(p));
        let kind = match letter {
            _ if address == 0 || is_noise => return Some(address),
            "A" | "a" => return Some(address),
            _ if matches!(name, "_etext" | "_einittext") => Kind::Boundary,
            "T" | "W" => Kind::Global,
            "t" | "w" => Kind::Local,
            _ => Kind::Boundary,
        };
        let name = if kind == Kind::Boundary { "" } else { name };
        self.entries.push(Entry {
            address,
            name_start: self.names.len().try_into().ok()?,
            name_len: name.len().try_into().ok()?,
            kind,
            is_loaded,
        });
        self.names.extend_from_slice(name.as_bytes());
        Some(address)
    }

    /// The entries that share the highest address up to `address`.
    fn nearest(&self, address: u64) -> &[Entry] {
        let before = &self.entries[..self.entries.partition_point(|e| e.address <= address)];
        let start = before.last().map_or(0, |entry| entry.address);
        &before[before.partition_point(|entry| entry.address < start)..]
    }

    fn function(&self, address: u64) -> Option<Lookup> {
        let name = |e: &Entry| &self.names[e.name_start as usize..][..e.name_len.into()];
        let aliases = self.nearest(address).iter();
        let entry = aliases
            .filter(|entry| entry.kind != Kind::Boundary)
            .min_by_key(|entry| names::preference(name(entry), entry.kind == Kind::Local))?;
        let module_of = |address| self.modules.iter().rfind(|m| m.contains(&address));
        let left_its_module = module_of(entry.address).is_some() && module_of(address).is_none();
        let offset_bytes = address - entry.address;
        (offset_bytes < MAX_FUNCTION_BYTES && !left_its_module).then(|| Lookup::Function {
            name: names::readable(name(entry)),
            offset_bytes,
        })
    }
}

/// Parses a line of `/proc/modules`: `NAME SIZE USERS DEPENDENTS STATE 0xADDRESS`.
fn module_range(line: &str) -> Option<Range<u64>> {
    let mut fields = line.split_ascii_whitespace();
    let len_bytes: u64 = fields.nth(1)?.parse().ok()?;
    let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
    Some(start..start.checked_add(len_bytes)?)
}
