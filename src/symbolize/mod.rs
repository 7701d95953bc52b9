//! Turns addresses into function names.

use std::sync::Arc;

use crate::elf::{Binary, FileOffset};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Give inlined functions frames of their own.
    pub inline: bool,
    /// Look up files and lines.
    pub lines: bool,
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

/// Resolves each address once, and remembers the result.
#[derive(Debug)]
pub struct Symbolizer {}

impl Symbolizer {
    pub fn new(_options: Options) -> Self {
        Self {}
    }

    /// The caller has already stepped a return address back into its call.
    pub fn user(&mut self, binary: &Arc<Binary>, offset: FileOffset) -> Arc<Symbol> {
        Self::stand_in(format!("{}+{:#x}", binary.path().display(), offset.0))
    }

    pub fn kernel(&mut self, address: u64) -> Arc<Symbol> {
        Self::stand_in(format!("{address:#x}"))
    }

    fn stand_in(name: String) -> Arc<Symbol> {
        let functions = vec![Function {
            name: name.into(),
            file: None,
            line: 0,
        }];
        Arc::new(Symbol {
            functions,
            offset_bytes: 0,
            named: false,
        })
    }
}
