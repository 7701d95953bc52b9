//! Names kernel addresses, through BPF where that is allowed and otherwise from `/proc/kallsyms`.
//!
//! Names in the core kernel never change. The address of a module or a BPF program can be reused at
//! any time, so those names are cached only briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cache::SymbolCache;
use super::kallsyms::{Kallsyms, Lookup};
use super::{Symbol, names};
use crate::arch::is_loaded_kernel_code;
use crate::sampler::KernelNames;

/// The name of every kernel frame when BPF is not allowed and `/proc/kallsyms` hides its addresses.
const HIDDEN: &str = "[kallsyms hidden]";
/// The name of kernel code that has no symbol.
const UNKNOWN: &str = "[unknown]";
const MAX_CORE_BYTES: usize = 4 << 20;
/// The cache for modules and BPF programs is cleared when it holds this many addresses.
const MAX_LOADED: usize = 1 << 13;
/// How long the name of a BPF program is cached.
const PROGRAM_NAME_TTL: Duration = Duration::from_millis(20);
/// How long a name in a module is cached. It is longer because modules seldom change, and the
/// kernel searches their symbols linearly.
const MODULE_NAME_TTL: Duration = Duration::from_secs(1);
/// How long a name is still used after its code was unloaded, for samples that have not been
/// symbolized yet.
const UNLOADED_NAME_TTL: Duration = Duration::from_secs(2);

/// Symbolizes kernel addresses. It loads nothing until the first lookup.
pub struct KernelSymbolizer {
    source: Source,
    /// The lowest address that has been asked for.
    lowest: u64,
    core: SymbolCache<u64>,
    /// The symbols outside the core kernel, each with the time when it was looked up.
    loaded: HashMap<u64, (Arc<Symbol>, Instant)>,
}

impl Default for KernelSymbolizer {
    fn default() -> Self {
        Self {
            source: Source::NotLoaded,
            lowest: u64::MAX,
            core: SymbolCache::new(MAX_CORE_BYTES),
            loaded: HashMap::default(),
        }
    }
}

impl KernelSymbolizer {
    /// Whether `address` is outside the core kernel.
    pub fn is_loaded(&self, address: u64) -> bool {
        is_loaded_kernel_code(address, self.lowest)
    }

    pub fn symbol(&mut self, address: u64) -> Arc<Symbol> {
        self.lowest = self.lowest.min(address);
        if self.is_loaded(address) {
            return self.in_loaded_code(address);
        }
        self.core.get(address).unwrap_or_else(|| {
            let symbol = self.source.symbol(address);
            self.core.insert(address, symbol.clone());
            symbol
        })
    }

    fn in_loaded_code(&mut self, address: u64) -> Arc<Symbol> {
        let known = self.loaded.get(&address);
        let known = known.map(|(symbol, asked)| (symbol.clone(), asked.elapsed()));
        if let Some((symbol, age)) = &known {
            let is_module = symbol.named && !symbol.functions[0].name.starts_with("bpf_");
            if *age
                < if is_module {
                    MODULE_NAME_TTL
                } else {
                    PROGRAM_NAME_TTL
                }
            {
                return symbol.clone();
            }
        }
        let symbol = self.source.symbol(address);
        match known {
            Some((last, age)) if last.named && !symbol.named && age < UNLOADED_NAME_TTL => {
                return last;
            }
            _ if self.loaded.len() >= MAX_LOADED => self.loaded.clear(),
            _ => {}
        }
        self.loaded
            .insert(address, (symbol.clone(), Instant::now()));
        symbol
    }
}

enum Source {
    NotLoaded,
    Bpf(Box<KernelNames>),
    Kallsyms(Box<Kallsyms>),
}

impl Source {
    fn symbol(&mut self, address: u64) -> Arc<Symbol> {
        Arc::new(match self.lookup(address) {
            Lookup::Function { name, offset_bytes } => Symbol::function(&name, offset_bytes),
            Lookup::Unknown => Symbol::placeholder(UNKNOWN, 0),
            Lookup::Hidden => Symbol::placeholder(HIDDEN, 0),
        })
    }

    fn lookup(&mut self, address: u64) -> Lookup {
        let listed = || {
            log::debug!("BPF cannot name kernel addresses, so /proc/kallsyms is read");
            Self::Kallsyms(Kallsyms::new("/proc".into()).into())
        };
        *self = match self {
            Self::NotLoaded => {
                KernelNames::load().map_or_else(|_| listed(), |n| Self::Bpf(n.into()))
            }
            Self::Bpf(kernel) => match kernel.function(address) {
                Ok(Some((name, offset_bytes))) => {
                    let name = names::readable(name.as_bytes());
                    return Lookup::Function { name, offset_bytes };
                }
                Ok(None) => return Lookup::Unknown,
                Err(_) => listed(),
            },
            Self::Kallsyms(kallsyms) => return kallsyms.lookup(address),
        };
        self.lookup(address)
    }
}
