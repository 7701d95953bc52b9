//! Keeps `man/` and `completions/` equal to what the clap definition generates.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

fn contents(directory: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap()))
        .collect()
}

fn compare(name: &str, generate: impl Fn(&Path)) {
    let checked_in = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        let _ = fs::remove_dir_all(&checked_in);
        fs::create_dir(&checked_in).unwrap();
        generate(&checked_in);
    }
    let fresh = tempfile::tempdir().unwrap();
    generate(fresh.path());
    assert!(
        contents(fresh.path()) == contents(&checked_in),
        "{name}/ is out of date: run `UPDATE_GOLDEN=1 cargo test --bin ebprof generated`"
    );
}

#[test]
fn the_man_pages_are_current() {
    compare("man", |directory| {
        clap_mangen::generate_to(Cli::command(), directory).unwrap();
    });
}

#[test]
fn the_completions_are_current() {
    compare("completions", |directory| {
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut Cli::command(), "ebprof", directory).unwrap();
        }
    });
}
