//! A damaged pclntab may cost names and rules, but never a panic.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSection};

use super::open;
use crate::elf::pclntab::tests::build;
use crate::shared::CHUNK_BITS;

#[test]
fn damage_costs_names_but_never_panics() {
    let dir = tempfile::tempdir().unwrap();
    let path = build(dir.path());
    let (clean, binary) = (fs::read(&path).unwrap(), open(&path));
    let (elf, table) = (
        object::File::parse(&*clean).unwrap(),
        binary.pclntab().unwrap(),
    );
    let span = |name| {
        let (offset, len) = elf.section_by_name(name)?.file_range()?;
        Some(offset..offset + len)
    };
    let text = span(".text").unwrap();
    let whole = span(".gopclntab").unwrap();
    let module = span(".go.module").or(span(".noptrdata")).unwrap();
    let functions = || table.functions(0..u64::MAX);
    let code = functions().next().unwrap().range.start..functions().last().unwrap().range.end;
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
        let chunk = random.u64(text.clone()) >> CHUNK_BITS;
        let rows = super::new_unwinder().chunk_rows(&damaged, chunk);
        assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
        for &at in &places {
            file.write_all_at(&clean[at as usize..][..4], at).unwrap();
        }
    }
    assert!(named > 1000 && unnamed > 1000, "{named} and {unnamed}");
}
