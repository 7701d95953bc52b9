//! Turns addresses into function names.
//!
//! Every address gets a name. Where the true one cannot be proved, it is a stand-in that says so,
//! never that of a neighbour.

mod cache;
mod debuginfod;
mod dwarf;
mod kallsyms;
mod kernel;
mod names;
mod native;
mod sources;
#[cfg(test)]
mod tests;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::elf::{Binary, BinaryId, FileOffset};
use crate::sys::deadline;
use cache::SymbolCache;
pub use debuginfod::Debuginfod;
use kernel::Kernel;
use native::Native;
pub use sources::Sources;

/// For the addresses of all binaries together. That is about 40,000 of them.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// File pages count as resident once read. They are given back after this many new addresses.
const LOOKUPS_PER_RELEASE: usize = 16;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Give inlined functions frames of their own.
    pub inline: bool,
    /// Look up files and lines.
    pub lines: bool,
    /// Leave the names from symbol tables as they are.
    pub mangled: bool,
    pub sources: Sources,
}

impl Options {
    fn name(&self, raw: &[u8]) -> String {
        match self.mangled {
            true => String::from_utf8_lossy(raw).into_owned(),
            false => names::readable(raw),
        }
    }
}

/// One function at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Demangled, without hash, version, parameter list or offset.
    pub name: Arc<str>,
    pub file: Option<Arc<str>>,
    /// 0 if unknown.
    pub line: u32,
}

/// What is at an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The physical function, then what was inlined into it, outermost first. Never empty.
    pub functions: Vec<Function>,
    /// Where the physical function starts: this many bytes before the address.
    pub offset_bytes: u64,
    /// False if the physical function's name is a stand-in such as `libz.so.1+0x1a2b0`.
    pub named: bool,
}

impl Symbol {
    fn function(name: &str, offset_bytes: u64) -> Self {
        let function = Function {
            name: name.into(),
            file: None,
            line: 0,
        };
        Self {
            functions: vec![function],
            offset_bytes,
            named: true,
        }
    }

    fn stand_in(name: &str, offset_bytes: u64) -> Self {
        Self {
            named: false,
            ..Self::function(name, offset_bytes)
        }
    }

    /// A stand-in for the function at `start` in `binary`.
    fn in_file(binary: &Binary, start: u64, offset_bytes: u64) -> Self {
        let name = binary
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        Self::stand_in(&format!("{name}+{start:#x}"), offset_bytes)
    }
}

/// What has been learned about one binary.
struct Known {
    binary: Weak<Binary>,
    /// Absent if a parser has panicked on the file.
    native: Option<Native>,
    /// Whether a read for it, as of its debug file, was given up on.
    has_stalled: bool,
}

/// Resolves addresses, and remembers the results that were used most recently.
pub struct Symbolizer {
    options: Options,
    binaries: HashMap<BinaryId, Known>,
    /// Dropped binaries are swept out when there are this many entries, and on a timer.
    sweep_at: usize,
    swept: Instant,
    /// How many stalls had ended at the last sweep.
    recoveries: u64,
    /// The binary of each look-up since pages were last released.
    recently_read: Vec<BinaryId>,
    symbols: SymbolCache<(BinaryId, FileOffset)>,
    kernel: Kernel,
}

impl Symbolizer {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            binaries: HashMap::default(),
            sweep_at: 0,
            swept: Instant::now(),
            recoveries: deadline::recoveries(),
            recently_read: Vec::new(),
            symbols: SymbolCache::new(MAX_CACHED_BYTES),
            kernel: Kernel::default(),
        }
    }

    /// To be called now and then, because what is known of a binary keeps its file mapped.
    pub fn sweep(&mut self) {
        if self.swept.elapsed() < SWEEP_EVERY {
            return;
        }
        self.forget_dropped();
        let has_recovered =
            std::mem::replace(&mut self.recoveries, deadline::recoveries()) != self.recoveries;
        if has_recovered
            && self
                .binaries
                .extract_if(|_, known| known.has_stalled)
                .count()
                > 0
        {
            self.symbols = SymbolCache::new(MAX_CACHED_BYTES);
        }
    }

    fn forget_dropped(&mut self) {
        self.binaries
            .retain(|_, known| known.binary.strong_count() > 0);
        (self.sweep_at, self.swept) = (2 * self.binaries.len() + 16, Instant::now());
    }

    /// The caller has already stepped a return address back into its call.
    pub fn user(&mut self, binary: &Arc<Binary>, offset: FileOffset) -> Arc<Symbol> {
        if let Some(symbol) = self.symbols.get((binary.id(), offset)) {
            return symbol;
        }
        if self.binaries.len() >= self.sweep_at {
            self.forget_dropped();
        }
        let (options, failures) = (&self.options, deadline::failures());
        let known = self.binaries.entry(binary.id()).or_insert_with(|| Known {
            binary: Arc::downgrade(binary),
            native: contain(|| Native::load(binary, options)),
            has_stalled: false,
        });
        let resolved = contain(|| known.native.as_mut()?.resolve(binary, offset, options));
        known.has_stalled |= deadline::failures() != failures;
        if resolved.is_none() {
            known.native = None;
        }
        let symbol = Arc::new(resolved.flatten().unwrap_or_else(|| {
            let address = binary
                .elf_addr(offset)
                .map_or(offset.0, |address| address.0);
            Symbol::in_file(binary, address, 0)
        }));
        self.symbols.insert((binary.id(), offset), symbol.clone());
        self.recently_read.push(binary.id());
        if self.recently_read.len() == LOOKUPS_PER_RELEASE {
            self.release_pages();
        }
        symbol
    }

    pub fn kernel(&mut self, address: u64) -> Arc<Symbol> {
        self.kernel.symbol(address)
    }

    /// Whether a kernel address is in a module or a BPF program, and so may get another name.
    pub fn is_replaceable(&self, address: u64) -> bool {
        self.kernel.is_loaded(address)
    }

    fn release_pages(&mut self) {
        self.recently_read.dedup();
        for id in self.recently_read.drain(..) {
            let Some(known) = self.binaries.get(&id) else {
                continue;
            };
            if let (Some(binary), Some(native)) = (known.binary.upgrade(), &known.native) {
                binary.release_pages();
                native.release_pages();
            }
        }
    }
}

impl fmt::Debug for Symbolizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbolizer")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// A bug that some user's file triggers in a parser costs that file's names, not the recording.
fn contain<T>(parse: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(parse)).ok()
}
