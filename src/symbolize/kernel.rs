//! Names kernel addresses: by BPF where that is allowed, else from `/proc/kallsyms`.

use super::kallsyms::{Kallsyms, Lookup};
use super::names;
use crate::sampler::KernelNames;

/// Does nothing until it is asked.
#[derive(Default)]
pub enum Kernel {
    #[default]
    Unasked,
    Bpf(Box<KernelNames>),
    Listed(Kallsyms),
}

impl Kernel {
    pub fn lookup(&mut self, address: u64) -> Lookup {
        let listed = || Self::Listed(Kallsyms::new("/proc".into()));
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
