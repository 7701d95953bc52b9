//! Names kernel addresses: by BPF where that is allowed, else from `/proc/kallsyms`.
//!
//! The core kernel never changes. A module or a BPF program can give its address to another at any
//! time, so such a name is soon asked for again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cache::SymbolCache;
use super::kallsyms::{Kallsyms, Lookup};
use super::{Symbol, names};
use crate::sampler::{KernelNames, modules_start};

/// Every kernel frame, without BPF, when `/proc/kallsyms` gives no addresses.
const HIDDEN: &str = "[kallsyms hidden]";
/// Kernel code that has no symbol.
const UNKNOWN: &str = "[unknown]";
const MAX_CORE_BYTES: usize = 4 << 20;
/// With this many addresses in loaded code, all are forgotten.
const MAX_LOADED: usize = 1 << 13;
/// How long the name of a BPF program is trusted.
const TRUST_PROGRAM: Duration = Duration::from_millis(20);
/// The kernel searches a module's symbols one by one, and modules seldom change.
const TRUST_MODULE: Duration = Duration::from_secs(1);
/// How long a name outlives its code, for the samples that still wait.
const LINGER: Duration = Duration::from_secs(2);

/// Does nothing until it is asked.
pub struct Kernel {
    source: Source,
    /// The lowest address that has been asked for.
    lowest: u64,
    core: SymbolCache<u64>,
    /// With the time at which the kernel last gave each name.
    loaded: HashMap<u64, (Arc<Symbol>, Instant)>,
}

impl Default for Kernel {
    fn default() -> Self {
        Self {
            source: Source::Unasked,
            lowest: u64::MAX,
            core: SymbolCache::new(MAX_CORE_BYTES),
            loaded: HashMap::default(),
        }
    }
}

impl Kernel {
    /// Whether `address` is outside the core kernel.
    pub fn is_loaded(&self, address: u64) -> bool {
        address >= modules_start(self.lowest)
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
                    TRUST_MODULE
                } else {
                    TRUST_PROGRAM
                }
            {
                return symbol.clone();
            }
        }
        let symbol = self.source.symbol(address);
        match known {
            Some((last, age)) if last.named && !symbol.named && age < LINGER => return last,
            _ if self.loaded.len() >= MAX_LOADED => self.loaded.clear(),
            _ => {}
        }
        self.loaded
            .insert(address, (symbol.clone(), Instant::now()));
        symbol
    }
}

enum Source {
    Unasked,
    Bpf(Box<KernelNames>),
    Listed(Box<Kallsyms>),
}

impl Source {
    fn symbol(&mut self, address: u64) -> Arc<Symbol> {
        Arc::new(match self.lookup(address) {
            Lookup::Function { name, offset_bytes } => Symbol::function(&name, offset_bytes),
            Lookup::Unknown => Symbol::stand_in(UNKNOWN, 0),
            Lookup::Hidden => Symbol::stand_in(HIDDEN, 0),
        })
    }

    fn lookup(&mut self, address: u64) -> Lookup {
        let listed = || Self::Listed(Kallsyms::new("/proc".into()).into());
        *self = match self {
            Self::Unasked => KernelNames::load().map_or_else(|_| listed(), |n| Self::Bpf(n.into())),
            Self::Bpf(kernel) => match kernel.function(address) {
                Ok(Some((name, offset_bytes))) => {
                    let name = names::readable(name.as_bytes());
                    return Lookup::Function { name, offset_bytes };
                }
                Ok(None) => return Lookup::Unknown,
                Err(_) => listed(),
            },
            Self::Listed(kallsyms) => return kallsyms.lookup(address),
        };
        self.lookup(address)
    }
}
