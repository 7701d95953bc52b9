//! Compares the reader with Go's own tools, and damages what it reads.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::elf::{Binary, ElfAddr};

fn open(path: &Path) -> Binary {
    Binary::new(File::open(path).unwrap(), path.to_owned(), None)
}

fn build(dir: &Path) -> PathBuf {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/workloads/go_work.go");
    let mut go = Command::new("go");
    let status = go.args(["build", "-o", "program", source]).current_dir(dir);
    assert!(status.status().expect("go").success());
    dir.join("program")
}

/// `EBPROF_GO_PROGRAM` names another program to compare.
#[test]
fn files_and_lines_are_those_of_go_tool_addr2line() {
    let dir = tempfile::tempdir().unwrap();
    let path = std::env::var_os("EBPROF_GO_PROGRAM").map_or_else(|| build(dir.path()), Into::into);
    let binary = open(&path);
    let table = binary.pclntab().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let places: Vec<_> = (table.functions(0..u64::MAX))
        .map(|function| random.u64(function.range))
        .filter_map(|address| Some((address, table.function(address)?)))
        .collect();
    assert!(places.len() > 500);

    let input = dir.path().join("addresses");
    let addresses = places.iter().map(|(address, _)| format!("{address:#x}\n"));
    fs::write(&input, addresses.collect::<String>()).unwrap();
    let mut go = Command::new("go");
    go.args(["tool", "addr2line"]).arg(&path);
    let output = go
        .stdin(File::open(input).unwrap())
        .stderr(Stdio::inherit())
        .output();
    let output = String::from_utf8(output.unwrap().stdout).unwrap();
    let expected: Vec<_> = output.lines().collect();
    assert_eq!(expected.len(), 2 * places.len());

    let mut inlined = 0;
    for ((address, function), expected) in places.iter().zip(expected.chunks(2)) {
        assert_eq!(function.name(), expected[0].as_bytes());
        if let Some((file, line)) = function.file(*address).zip(function.line(*address)) {
            assert_eq!(
                format!("{}:{line}", String::from_utf8_lossy(file)),
                expected[1]
            );
        } else {
            assert!(expected[1].ends_with(":-1"), "{expected:?}");
        }
        inlined += usize::from(function.positions(*address).unwrap().len() > 1);
    }
    println!("{} addresses, {inlined} in inlined calls", places.len());
    assert!(inlined > 50);
}

#[test]
fn section_headers_are_not_needed() {
    let dir = tempfile::tempdir().unwrap();
    let path = build(dir.path());
    let count = || {
        open(&path)
            .pclntab()
            .unwrap()
            .functions(0..u64::MAX)
            .count()
    };
    let before = count();
    // e_shoff
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[0; 8], 40).unwrap();
    assert!(open(&path).section(".text").is_none());
    assert_eq!(count(), before);
}

#[test]
fn damage_costs_names_but_never_panics() {
    let dir = tempfile::tempdir().unwrap();
    let path = build(dir.path());
    let (clean, binary) = (fs::read(&path).unwrap(), open(&path));
    let (layout, table) = (binary.layout().unwrap(), binary.pclntab().unwrap());
    let span = |name| {
        let section = binary.section(name)?;
        let (offset, _) = layout.rest_of_segment(section.address)?;
        Some(offset..offset + section.bytes.len() as u64)
    };
    let whole = span(".gopclntab").unwrap();
    let module = span(".go.module").or(span(".noptrdata")).unwrap();
    let code = table.text..table.entry(table.index().last().unwrap());
    let file = File::options().write(true).open(&path).unwrap();

    let (mut named, mut unnamed) = (0, 0);
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (range, count) = match seed % 4 {
            0 => (whole.start..whole.start + 72, 1),
            1 => (module.clone(), 8),
            _ => (whole.clone(), 4000),
        };
        let places: Vec<_> = (0..count).map(|_| random.u64(range.clone()) & !3).collect();
        for &at in &places {
            let word = [0, u32::MAX, 1 << 31, random.u32(..64), random.u32(..)][random.usize(..5)];
            file.write_all_at(&word.to_le_bytes(), at).unwrap();
        }
        let damaged = open(&path);
        for _ in 0..200 {
            let address = random.u64(code.clone());
            let Some(function) = damaged.pclntab().and_then(|table| table.function(address)) else {
                unnamed += 1;
                continue;
            };
            assert!(function.range.contains(&address));
            for position in function.positions(address).into_iter().flatten() {
                assert!(function.range.contains(&position.address));
                let _ = (
                    function.file(position.address),
                    function.line(position.address),
                );
            }
            named += 1;
        }
        let (offset, _) = layout
            .rest_of_segment(ElfAddr(random.u64(code.clone())))
            .unwrap();
        let chunk = offset >> crate::unwind::CHUNK_BITS;
        let rows = crate::unwind::chunk_rows(&damaged, chunk, &mut Default::default());
        assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
        for &at in &places {
            file.write_all_at(&clean[at as usize..][..4], at).unwrap();
        }
    }
    assert!(named > 1000 && unnamed > 1000, "{named} and {unnamed}");
}
