//! Names the addresses of one ELF file.
//!
//! The physical function comes from symbol tables alone, so it reads the same with and without
//! DWARF. Nothing that was read from a file is used unless the file was still intact afterwards.

use super::dwarf::Dwarf;
use super::{Function, Options, Symbol, names};
use crate::arch::plt::{self, Target};
use crate::elf::symbols::{ElfSymbol, SymbolTable};
use crate::elf::{Binary, ElfAddr, FileOffset};
use crate::runtime;

/// The assumed length of an entry stub. It reaches past the last call in that of glibc's ld.so.
const ENTRY_STUB_BYTES: u64 = 64;

/// The symbol tables and the DWARF of one binary.
pub struct ElfSymbolizer {
    debug_file: Option<Binary>,
    /// The most complete symbol table, followed by `.dynsym`, whose symbols MiniDebugInfo leaves
    /// out.
    tables: Vec<SymbolTable>,
    dwarf: Option<Dwarf>,
}

impl ElfSymbolizer {
    pub fn load(binary: &Binary, options: &Options) -> Self {
        let has_dwarf = |binary: &Binary| binary.lazy_section(".debug_info").is_some();
        let symtab = |binary: &Binary| SymbolTable::new(binary, ".symtab");
        let wants_dwarf = options.inline || options.lines;
        let own = symtab(binary);
        let is_complete = own.is_some() && has_dwarf(binary);
        let debug_file = if is_complete {
            None
        } else {
            options
                .sources
                .debug_file(binary, own.is_none() || wants_dwarf)
        };
        let full = debug_file.as_ref().and_then(symtab).or(own);
        let full = full.or_else(|| symtab(&binary.mini_debug_info()?));
        let with_dwarf = debug_file.iter().chain([binary]).find(|b| has_dwarf(b));
        log::debug!(
            "symbolizing {} with {} and {} DWARF",
            binary.path().display(),
            if full.is_some() {
                "a full symbol table"
            } else {
                "only dynamic symbols"
            },
            if with_dwarf.is_some() && wants_dwarf {
                "with"
            } else {
                "without"
            },
        );
        Self {
            tables: full
                .into_iter()
                .chain(SymbolTable::new(binary, ".dynsym"))
                .collect(),
            dwarf: with_dwarf
                .filter(|_| wants_dwarf)
                .map(|holder| Dwarf::load(holder, options)),
            debug_file,
        }
    }

    /// Returns `None` where not even the function's start is known.
    pub fn resolve(
        &mut self,
        binary: &Binary,
        offset: FileOffset,
        options: &Options,
    ) -> Option<Symbol> {
        let address = binary.elf_addr(offset)?;
        let symbol =
            by_runtime(binary, address, options).or_else(|| self.read(binary, address, options));
        if self
            .debug_file
            .as_ref()
            .is_some_and(|file| !file.is_intact())
        {
            // The debug file has changed, so only the binary's own symbols are used from now on.
            let tables = [".symtab", ".dynsym"].map(|name| SymbolTable::new(binary, name));
            *self = Self {
                debug_file: None,
                tables: tables.into_iter().flatten().collect(),
                dwarf: None,
            };
            return self.resolve(binary, offset, options);
        }
        symbol.filter(|_| binary.is_intact())
    }

    pub fn release_pages(&self) {
        if let Some(file) = &self.debug_file {
            file.release_pages();
        }
        if let Some(dwarf) = &self.dwarf {
            dwarf.release_pages();
        }
    }

    fn read(&mut self, binary: &Binary, address: ElfAddr, options: &Options) -> Option<Symbol> {
        let named = |name: &str, start: ElfAddr| {
            Some(Symbol::function(name, address.0.checked_sub(start.0)?))
        };
        let mut symbol = if let Some(found) = self.covering(address) {
            named(&options.name(found.name), found.start)?
        } else if let Some((start, name)) = self.plt_stub(binary, address, options) {
            return named(&name, start);
        } else {
            let fde = binary.eh_frame().and_then(|frames| frames.fde(address));
            // glibc's symbol for the signal trampoline has no size, and a stripped library lacks
            // it.
            if let Some(fde) = fde.as_ref().filter(|fde| fde.entry.is_signal_trampoline()) {
                return named("__restore_rt", fde.range().start);
            }
            let start = fde.map(|fde| ElfAddr(fde.range().start.0));
            let start = start
                .or_else(|| self.entry_stub(binary, address))
                .unwrap_or(address);
            match self
                .sizeless_at(start)
                .or_else(|| self.vdso_entry(binary, start))
            {
                Some(found) => named(&options.name(found.name), start)?,
                None => return Some(Symbol::in_file(binary, start.0, address.0 - start.0)),
            }
        };
        if let Some(described) = self
            .dwarf
            .as_mut()
            .and_then(|d| d.functions(binary, address, options))
        {
            add_dwarf(&mut symbol.functions, described, options);
        }
        Some(symbol)
    }

    fn covering(&self, address: ElfAddr) -> Option<ElfSymbol<'_>> {
        preferred(self.tables.iter().flat_map(|table| table.covering(address)))
    }

    fn sizeless_at(&self, start: ElfAddr) -> Option<ElfSymbol<'_>> {
        preferred(
            self.tables
                .iter()
                .flat_map(|table| table.sizeless_at(start)),
        )
    }

    /// Returns the start of the entry stub if `address` is in it. The stub of ld.so has neither a
    /// size nor an FDE, and is the root of every stack before `main`.
    fn entry_stub(&self, binary: &Binary, address: ElfAddr) -> Option<ElfAddr> {
        let entry = binary.entry()?;
        let is_near = address.0.checked_sub(entry.0)? < ENTRY_STUB_BYTES;
        (is_near && self.sizeless_at(entry).is_some()).then_some(entry)
    }

    /// Finds the vDSO entry point that jumps to `body`. In many kernels an entry point is only a
    /// jump, and its body has no symbol.
    fn vdso_entry(&self, binary: &Binary, body: ElfAddr) -> Option<ElfSymbol<'_>> {
        let tables = self.tables.iter().filter(|_| binary.is_vdso());
        let entries = tables.flat_map(SymbolTable::functions);
        preferred(entries.filter(|entry| plt::jump_target(binary, entry.start) == Some(body)))
    }

    fn plt_stub(
        &self,
        binary: &Binary,
        address: ElfAddr,
        options: &Options,
    ) -> Option<(ElfAddr, String)> {
        let (start, target) = plt::stub_at(binary, address)?;
        let name = match target {
            Target::Named(name) => options.name(&name),
            Target::Resolver(resolver) => options.name(self.covering(resolver)?.name),
        };
        Some((start, name + "@plt"))
    }
}

fn by_runtime(binary: &Binary, address: ElfAddr, options: &Options) -> Option<Symbol> {
    let detail = runtime::Detail {
        inline: options.inline,
        lines: options.lines,
        mangled: options.mangled,
    };
    let (start, functions) = runtime::symbolize(binary, address, detail)?;
    Some(Symbol {
        functions,
        offset_bytes: address.0.checked_sub(start.0)?,
        named: true,
    })
}

/// The innermost function, under the best of its names.
fn preferred<'a>(symbols: impl Iterator<Item = ElfSymbol<'a>>) -> Option<ElfSymbol<'a>> {
    symbols.min_by_key(|s| {
        (
            std::cmp::Reverse(s.start),
            names::preference(s.name, s.is_local),
        )
    })
}

/// Adds what the options ask for to `functions`, which holds the physical function.
fn add_dwarf(functions: &mut Vec<Function>, mut described: Vec<Function>, options: &Options) {
    let Some(outermost) = described.first_mut() else {
        return;
    };
    outermost.name = functions[0].name.clone();
    if !options.inline {
        described.truncate(1);
    }
    described.retain(|function| !function.name.is_empty());
    *functions = described;
}
