//! Symbolizes programs compiled from `fixtures/workloads`. Addresses come from binutils.

mod damage;
mod debug_files;
mod dwarf_files;
mod programs;

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

const INLINE: Options = Options {
    mangled: false,
    inline: true,
    lines: false,
    sources: Sources {
        directories: Vec::new(),
        debuginfod: None,
    },
};
const INLINE_CHAIN: &str = "outer;middle;inner;burn";

/// A directory to build in.
struct BuildDir(tempfile::TempDir);

impl BuildDir {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Builds `inlined.c` as `app`, and locates its function `outer`.
    #[track_caller]
    fn inlined(flags: &str) -> (Self, Code) {
        let dir = Self::new();
        dir.sh(&format!("gcc -O2 -g {flags} $SOURCES/inlined.c -o app"));
        let outer = dir.code("app", "outer");
        (dir, outer)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/workloads");
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env("SOURCES", sources);
        let output = command.current_dir(self.0.path()).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn open(&self, name: &str) -> Arc<Binary> {
        let path = self.path(name);
        Arc::new(Binary::new(File::open(&path).unwrap(), path, None))
    }

    /// Locates the function whose raw symbol matches the regular expression `symbol`.
    #[track_caller]
    fn code(&self, file: &str, symbol: &str) -> Code {
        let line = self.sh(&format!("nm -S {file} | grep -E ' [tTW] {symbol}$'"));
        let fields: Vec<_> = line.split(' ').collect();
        self.code_at(file, hex(fields[0]), hex(fields[1]))
    }

    #[track_caller]
    fn code_at(&self, file: &str, address: u64, len_bytes: u64) -> Code {
        let line = self.sh(&format!("readelf -lW {file} | grep 'LOAD.* R E '"));
        let fields: Vec<_> = line.split_whitespace().collect();
        let start = address - hex(fields[2]) + hex(fields[1]);
        Code {
            address,
            offsets: start..start + len_bytes,
        }
    }
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
}

/// Where a function lies.
#[derive(Clone)]
struct Code {
    address: u64,
    offsets: Range<u64>,
}

impl Code {
    /// Symbolizes each byte of the function.
    fn symbols(&self, binary: &Arc<Binary>, options: Options) -> Vec<Arc<Symbol>> {
        let mut symbolizer = Symbolizer::new(options);
        let offsets = self.offsets.clone().map(FileOffset);
        offsets.map(|at| symbolizer.user(binary, at)).collect()
    }

    fn chains(&self, binary: &Arc<Binary>) -> BTreeSet<String> {
        let symbols = self.symbols(binary, INLINE);
        symbols.iter().map(|symbol| chain(symbol)).collect()
    }

    #[track_caller]
    fn assert_has(&self, binary: &Arc<Binary>, expected: &str) {
        let chains = self.chains(binary);
        assert!(chains.contains(expected), "no {expected} in {chains:?}");
    }

    #[track_caller]
    fn assert_only(&self, binary: &Arc<Binary>, expected: &str) {
        assert_eq!(self.chains(binary), [expected.to_owned()].into());
    }

    /// Returns the placeholder that names the function in a stripped `app`.
    fn placeholder(&self) -> String {
        format!("app+{:#x}", self.address)
    }
}

fn chain(symbol: &Symbol) -> String {
    let names: Vec<&str> = symbol.functions.iter().map(|f| &*f.name).collect();
    names.join(";")
}
