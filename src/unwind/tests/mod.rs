//! Checks the unwinder against truths that it has no part in.

mod gdb;
mod hostile;
mod libraries;
mod memory;
mod pclntab;
mod single_step;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::elf::Binary;
use crate::unwind::Unwinder;

fn new_unwinder() -> Unwinder {
    Unwinder::new(crate::runtime::unwind_rules)
}

fn open(path: &Path) -> Binary {
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    Binary::new(file, path.to_owned(), None)
}

/// Compiles `every_frame.c` into `dir` with `command`, a compiler and its flags.
fn build(dir: &Path, command: &str) -> PathBuf {
    let program = dir.join("every_frame");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/workloads/every_frame.c"
    );
    let mut words = command.split(' ');
    let mut compiler = Command::new(words.next().unwrap());
    let status = compiler
        .args(words)
        .args(["-pthread", source, "-o"])
        .arg(&program)
        .status();
    assert!(status.expect(command).success(), "{command}");
    program
}
