//! Names kernel addresses from `/proc/kallsyms`, for a user who may not use BPF.
//!
//! The kernel formats that file line by line as it is read, which is most of the cost. The core
//! kernel comes first and in order, so reading stops at the highest address asked for so far.
//! Modules and BPF programs follow, unordered, and are read only when an address lies in one.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::names;

/// kallsyms has no sizes. Past this distance, code belongs to something that it does not list.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// Kernel code can be loaded during a recording. The file is read again to find it, but at most
/// once in this interval.
const REREAD_INTERVAL: Duration = Duration::from_secs(2);
/// The interval for code that was already running at the last read. Without it, a BPF program that
/// is always hot would cause a read every few seconds. Until then, only a program that is loaded at
/// the same address is misnamed.
const RECHECK_INTERVAL: Duration = Duration::from_mins(1);
const MAX_LOOKED_UP: usize = 4096;
/// This many zero addresses in a row mean that the kernel hides its addresses. A few per-CPU
/// symbols are always at zero.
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
    /// A data symbol or an end marker, which only ends the function before it.
    Boundary,
}

struct KernelSymbol {
    address: u64,
    name_start: u32,
    name_len: u16,
    kind: Kind,
    /// Whether the symbol is in a module or in generated code, and not in the core kernel.
    is_loaded: bool,
}

#[derive(PartialEq, Eq)]
struct Module {
    name: String,
    range: Range<u64>,
}

/// The symbols from one pass over the file, which may not have reached the end yet.
struct KallsymsSnapshot {
    /// The open file, or `None` once it has been read to the end.
    reader: Option<BufReader<File>>,
    entries: Vec<KernelSymbol>,
    names: Vec<u8>,
    modules: Vec<Module>,
    read_at: Instant,
    modules_read_at: Instant,
    /// The addresses outside the core kernel that had been looked up before this pass ended.
    sampled_before: BTreeSet<u64>,
}

pub struct Kallsyms {
    proc: PathBuf,
    table: Option<KallsymsSnapshot>,
    /// The addresses outside the core kernel that have been looked up so far.
    looked_up: BTreeSet<u64>,
}

impl Kallsyms {
    /// `proc` is where procfs is mounted. Nothing is read until the first lookup.
    pub fn new(proc: PathBuf) -> Self {
        Self {
            proc,
            table: None,
            looked_up: BTreeSet::new(),
        }
    }

    pub fn lookup(&mut self, address: u64) -> Lookup {
        self.lookup_at(address, Instant::now())
    }

    fn lookup_at(&mut self, address: u64, now: Instant) -> Lookup {
        let list = || std::fs::read_to_string(self.proc.join("modules")).unwrap_or_default();
        let modules = || Vec::from_iter(list().lines().filter_map(parse_module));
        self.table.take_if(|table| {
            table.is_stale(address, now) || table.has_other_modules(address, now, modules)
        });
        let table = self.table.get_or_insert_with(|| KallsymsSnapshot {
            reader: File::open(self.proc.join("kallsyms"))
                .ok()
                .map(BufReader::new),
            entries: Vec::new(),
            names: Vec::new(),
            modules: Vec::new(),
            read_at: now,
            modules_read_at: now,
            sampled_before: BTreeSet::new(),
        });
        let is_finished = table.read_past(address);
        if !table.is_in_core(address) && self.looked_up.len() < MAX_LOOKED_UP {
            self.looked_up.insert(address);
        }
        if is_finished {
            table.sampled_before = self.looked_up.clone();
            if self.looked_up.len() == MAX_LOOKED_UP {
                self.looked_up.clear();
            }
            table.modules = modules();
            table.read_at = now;
        }
        if table.entries.is_empty() {
            return Lookup::Hidden;
        }
        table.function(address).unwrap_or(Lookup::Unknown)
    }
}

impl KallsymsSnapshot {
    fn is_in_core(&self, address: u64) -> bool {
        self.nearest(address)
            .last()
            .is_some_and(|entry| !entry.is_loaded && address - entry.address < MAX_FUNCTION_BYTES)
    }

    /// Whether an address that had been sampled before this pass lies in the same function, at or
    /// after `address`.
    fn was_running_before(&self, address: u64) -> bool {
        let start = |address| self.nearest(address).last().map(|entry| entry.address);
        let next = self.sampled_before.range(address..).next();
        next.is_some_and(|&next| start(next) == start(address))
    }

    /// Whether `address` may be in code that was loaded after this table was read.
    fn is_stale(&self, address: u64, now: Instant) -> bool {
        let interval = match self.was_running_before(address) {
            true => RECHECK_INTERVAL,
            false => REREAD_INTERVAL,
        };
        self.reader.is_none()
            && !self.entries.is_empty()
            && !self.is_in_core(address)
            && !self
                .modules
                .iter()
                .any(|module| module.range.contains(&address))
            && now.duration_since(self.read_at) >= interval
    }

    /// Whether `address` is in a module, and the list of modules has changed.
    fn has_other_modules(
        &mut self,
        address: u64,
        now: Instant,
        read: impl Fn() -> Vec<Module>,
    ) -> bool {
        if now.duration_since(self.modules_read_at) < REREAD_INTERVAL
            || !self
                .modules
                .iter()
                .any(|module| module.range.contains(&address))
        {
            return false;
        }
        self.modules_read_at = now;
        read() != self.modules
    }

    /// Reads until the symbols around `address` are known. Returns true if this call reached the
    /// end of the file.
    fn read_past(&mut self, address: u64) -> bool {
        let Some(mut reader) = self.reader.take() else {
            return false;
        };
        let (mut line, mut zeros, mut in_order) = (Vec::new(), 0, true);
        while zeros < HIDDEN_AFTER_ZEROS {
            if let Some(last) = self.entries.last() {
                // An address below the core kernel is in a module, as on arm64, so the whole file
                // must be read.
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

    /// Adds a line of the form `ADDRESS TYPE NAME[\t[MODULE]]`, and returns its address.
    fn push(&mut self, line: &[u8]) -> Option<u64> {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let (letter, name) = (fields.next()?, fields.next()?);
        let is_loaded = fields.next().is_some();
        // These symbols mark the padding before each function, or are the assembler's local labels.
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
        self.entries.push(KernelSymbol {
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
    fn nearest(&self, address: u64) -> &[KernelSymbol] {
        let before = &self.entries[..self.entries.partition_point(|e| e.address <= address)];
        let start = before.last().map_or(0, |entry| entry.address);
        &before[before.partition_point(|entry| entry.address < start)..]
    }

    fn function(&self, address: u64) -> Option<Lookup> {
        let name = |e: &KernelSymbol| &self.names[e.name_start as usize..][..e.name_len.into()];
        let aliases = self.nearest(address).iter();
        let entry = aliases
            .filter(|entry| entry.kind != Kind::Boundary)
            .min_by_key(|entry| names::preference(name(entry), entry.kind == Kind::Local))?;
        let module_of = |address| self.modules.iter().rfind(|m| m.range.contains(&address));
        let left_its_module = module_of(entry.address).is_some() && module_of(address).is_none();
        let offset_bytes = address - entry.address;
        (offset_bytes < MAX_FUNCTION_BYTES && !left_its_module).then(|| Lookup::Function {
            name: names::readable(name(entry)),
            offset_bytes,
        })
    }
}

/// Parses a line of `/proc/modules`: `NAME SIZE USERS DEPENDENTS STATE 0xADDRESS`.
fn parse_module(line: &str) -> Option<Module> {
    let mut fields = line.split_ascii_whitespace();
    let name = fields.next()?.to_owned();
    let len_bytes: u64 = fields.next()?.parse().ok()?;
    let start = u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?;
    let range = start..start.checked_add(len_bytes)?;
    Some(Module { name, range })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: &str = "\
0000000000001000 A cpu_number
ffffffff81000000 T _stext
ffffffff81000000 T startup
ffffffff810000f0 T __pfx_vfs_read
ffffffff81000100 T vfs_read
ffffffff81000200 t helper.llvm.123
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0001100 t ext4_write\t[ext4]
ffffffffc0001000 t ext4_read\t[ext4]
ffffffffc0100000 t bpf_prog_0123456789abcdef_first\t[bpf]
";

    fn fake_proc(symbols: &str) -> (tempfile::TempDir, Kallsyms) {
        let proc = tempfile::tempdir().unwrap();
        let modules = "ext4 4096 1 - Live 0xffffffffc0001000\n";
        std::fs::write(proc.path().join("kallsyms"), symbols).unwrap();
        std::fs::write(proc.path().join("modules"), modules).unwrap();
        let kallsyms = Kallsyms::new(proc.path().into());
        (proc, kallsyms)
    }

    fn function(name: &str, offset_bytes: u64) -> Lookup {
        let name = name.into();
        Lookup::Function { name, offset_bytes }
    }

    #[test]
    fn any_order_of_look_ups_gives_the_same_names() {
        let mut cases = [
            (0xffff_ffff_8100_0004, function("startup", 4)),
            (0xffff_ffff_8100_0100, function("vfs_read", 0)),
            (0xffff_ffff_8100_02ff, function("helper", 0xff)),
            (0xffff_ffff_8100_0300, Lookup::Unknown),
            (0xffff_ffff_8200_0008, Lookup::Unknown),
            (0xffff_ffff_c000_1010, function("ext4_read", 0x10)),
            (0xffff_ffff_c000_1110, function("ext4_write", 0x10)),
            (0xffff_ffff_c000_2000, Lookup::Unknown),
            (
                0xffff_ffff_c010_0020,
                function("bpf_prog_0123456789abcdef_first", 0x20),
            ),
            (0xffff_ffff_d000_0000, Lookup::Unknown),
            (0x1008, Lookup::Unknown),
        ];
        for seed in 0..30 {
            let (_proc, mut kallsyms) = fake_proc(SYMBOLS);
            for (address, expected) in &cases {
                assert_eq!(kallsyms.lookup(*address), *expected, "{address:#x}");
            }
            fastrand::Rng::with_seed(seed).shuffle(&mut cases);
        }
    }

    #[test]
    fn the_file_is_read_only_as_far_as_needed() {
        let (_proc, mut kallsyms) = fake_proc(SYMBOLS);
        kallsyms.lookup(0xffff_ffff_8100_0004);
        assert_eq!(kallsyms.table.unwrap().names, b"_stextstartupvfs_read");
    }

    #[test]
    fn code_that_was_loaded_later_is_found() {
        let (proc, mut kallsyms) = fake_proc(SYMBOLS);
        let start = Instant::now();
        kallsyms.lookup_at(0xffff_ffff_c010_0020, start);
        let more = format!("{SYMBOLS}ffffffffc0100400 t second\t[bpf]\n");
        std::fs::write(proc.path().join("kallsyms"), more).unwrap();
        let found = kallsyms.lookup_at(0xffff_ffff_c010_0408, start + REREAD_INTERVAL);
        assert_eq!(found, function("second", 8));
    }

    #[test]
    fn a_module_in_the_place_of_another_has_its_own_names() {
        let (proc, mut kallsyms) = fake_proc(SYMBOLS);
        let (start, address) = (Instant::now(), 0xffff_ffff_c000_1010);
        assert_eq!(
            kallsyms.lookup_at(address, start),
            function("ext4_read", 0x10)
        );
        for file in ["kallsyms", "modules"].map(|name| proc.path().join(name)) {
            let text = std::fs::read_to_string(&file).unwrap();
            std::fs::write(file, text.replace("ext4", "xfs")).unwrap();
        }
        let found = kallsyms.lookup_at(address, start + REREAD_INTERVAL);
        assert_eq!(found, function("xfs_read", 0x10));
    }

    #[test]
    fn a_hot_program_is_looked_up_again_only_seldom() {
        let (proc, mut kallsyms) = fake_proc(SYMBOLS);
        let start = Instant::now();
        kallsyms.lookup_at(0xffff_ffff_c010_0020, start);
        let replaced = SYMBOLS.replace("bpf_prog_0123456789abcdef_first", "other");
        std::fs::write(proc.path().join("kallsyms"), replaced).unwrap();
        let mut after = |time| kallsyms.lookup_at(0xffff_ffff_c010_0010, start + time);
        let first = function("bpf_prog_0123456789abcdef_first", 0x10);
        assert_eq!(after(RECHECK_INTERVAL / 2), first);
        assert_eq!(after(RECHECK_INTERVAL), function("other", 0x10));
    }

    #[test]
    fn zeroed_or_missing_addresses_are_hidden() {
        for symbols in ["0000000000000000 T vfs_read\n".repeat(100), String::new()] {
            let (_proc, mut kallsyms) = fake_proc(&symbols);
            assert_eq!(kallsyms.lookup(0xffff_ffff_8100_0100), Lookup::Hidden);
        }
    }
}
