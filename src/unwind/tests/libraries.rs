//! Compares the table's rows, and inferred rules, with the call frame information of real libraries.

use std::ops::ControlFlow;
use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::{build, open};
use crate::arch::{BP, Inference, Inferred};
use crate::elf::frames::{Fde, Row, RowContext};
use crate::elf::{Binary, ElfAddr, FileOffset};
use crate::shared::CHUNK_BITS;
use crate::unwind::{Cfa, CodeAddress, Registers, Rule, SavedBp, StackCopy, cfi};

/// All come with gcc and g++.
const LIBRARIES: [&str; 5] = [
    "libc.so.6",
    "libm.so.6",
    "libstdc++.so.6",
    "libmpfr.so.6",
    "libz.so.1",
];

fn library(name: &str) -> Binary {
    open(&Path::new("/usr/lib/x86_64-linux-gnu").join(name))
}

fn random_offset(binary: &Binary, random: &mut fastrand::Rng) -> u64 {
    let (code, _) = binary.code_segments().last().unwrap();
    random.u64(code.start.0..code.end.0)
}

fn at_row<T>(fde: &Fde<'_>, address: u64, read: impl Fn(&Row) -> T) -> Option<T> {
    fde.rows(&mut RowContext::new(), |row| match row.contains(address) {
        true => ControlFlow::Break(read(row)),
        false => ControlFlow::Continue(()),
    })
}

#[test]
fn rows_give_the_callers_that_full_evaluation_gives() {
    const BASE: u64 = 0x7000_0000;
    let mut random = fastrand::Rng::with_seed(1);
    // Every word points into the stack, so that rules which load their CFA lead somewhere.
    let mut stack = StackCopy::default();
    for at in (BASE..BASE + (1 << 18)).step_by(8) {
        stack.push(at, &(BASE + 8 * random.u64(1 << 13..1 << 14)).to_le_bytes());
    }
    let (mut compared, mut gaps, mut left_out) = (0, 0, 0);
    for binary in LIBRARIES.map(library) {
        for _ in 0..4 {
            let chunk = random_offset(&binary, &mut random) >> CHUNK_BITS;
            let rows = super::new_unwinder().chunk_rows(&binary, chunk);
            assert!(rows[0].0 == 0 && rows.is_sorted_by(|a, b| a.0 < b.0));
            // Mistakes gather where one row ends and the next begins.
            for _ in 0..500 {
                let edge = rows[random.usize(..rows.len())].0;
                let position = [edge, edge.wrapping_sub(1), random.u16(..)][random.usize(..3)];
                let rule = rows[rows.partition_point(|row| row.0 <= position) - 1].1;
                let address =
                    binary.elf_addr(FileOffset(chunk << CHUNK_BITS | u64::from(position)));
                let place = format!("{} {address:x?}", binary.path().display());
                let Some((ElfAddr(ip), fde)) =
                    address.and_then(|at| Some((at, binary.eh_frame()?.fde(at)?)))
                else {
                    assert_eq!(rule, None, "{place}");
                    gaps += 1;
                    continue;
                };
                let Some(rule) = rule else {
                    left_out += 1;
                    continue;
                };
                let registers =
                    Registers::minimal(ip, BASE + 1024, Some(BASE + 8 * random.u64(256..4096)));
                let frame = cfi::Frame {
                    fde: &fde,
                    registers: &registers,
                    stack: &stack,
                };
                let full = at_row(&fde, ip, |row| frame.caller(row)).unwrap();
                let essentials =
                    |caller: Option<Registers>| caller.map(|r| (r.ip(), r.sp(), r.get(BP)));
                assert_eq!(
                    rule.apply(&registers, &stack).map(essentials),
                    full.map(essentials),
                    "{place}"
                );
                compared += 1;
            }
        }
    }
    assert!(
        gaps > 100 && compared > 100 * left_out,
        "{compared} {gaps} {left_out}"
    );
}

#[test]
fn debug_frame_gives_rows_where_eh_frame_has_none() {
    let dir = tempfile::tempdir().unwrap();
    let binary = open(&build(
        dir.path(),
        "gcc -O2 -g -fno-asynchronous-unwind-tables",
    ));
    let all = ElfAddr(0)..ElfAddr(1 << CHUNK_BITS);
    let starts: Vec<_> = binary
        .debug_frame()
        .unwrap()
        .fdes(all)
        .map(|fde| fde.range().start)
        .collect();
    assert!(starts.len() >= 10, "{starts:?}");
    let rows = super::new_unwinder().chunk_rows(&binary, 0);
    for start in starts {
        assert!(binary.eh_frame().unwrap().fde(start).is_none() && binary.fde(start).is_some());
        let offset = |row: &(u16, _)| binary.elf_addr(FileOffset(row.0.into()));
        let rule = rows
            .iter()
            .rfind(|row| offset(row).is_some_and(|at| at <= start))
            .unwrap()
            .1;
        assert_eq!(rule, Some(Rule::Step(Cfa::Sp(8), SavedBp::Unchanged)));
    }
}

/// `None` where the rules are of different forms, and both may be true.
fn are_same(inferred: Rule, truth: Rule) -> Option<bool> {
    let (Rule::Step(cfa, bp), Rule::Step(true_cfa, true_bp)) = (inferred, truth) else {
        return Some(inferred == truth);
    };
    // bp is in two places between its push and its first use, and after its pop.
    let same_bp = bp == true_bp || bp == SavedBp::Unchanged || true_bp == SavedBp::Unchanged;
    match (cfa, true_cfa) {
        (Cfa::Sp(_), Cfa::Sp(_)) | (Cfa::Bp(_), Cfa::Bp(_)) => Some(cfa == true_cfa && same_bp),
        _ => None,
    }
}

/// Inference never reads call frame information, so that is a fair judge of it.
#[test]
fn inferred_rules_are_those_of_the_compiler() {
    let tries = std::env::var("EBPROF_INFER_TRIES").map_or(400, |n| n.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(2);
    let (mut right, mut unproved, mut unlike, mut wrong) = (0, 0, 0, Vec::new());
    for binary in LIBRARIES.map(library) {
        let mut inference = Inference::default();
        for _ in 0..tries {
            let near = binary
                .elf_addr(FileOffset(random_offset(&binary, &mut random)))
                .unwrap();
            let Some(fde) = binary.eh_frame().unwrap().fde(near) else {
                continue;
            };
            let start = fde.range().start;
            let mut code = Decoder::with_ip(
                64,
                binary.bytes_at(start).unwrap(),
                start.0,
                DecoderOptions::NONE,
            );
            let instruction = code.iter().find(|i| i.next_ip() > near.0).unwrap();
            let at = match instruction.mnemonic() {
                // Padding never runs.
                Mnemonic::Nop => continue,
                Mnemonic::Call => CodeAddress::Return(instruction.next_ip()),
                _ => CodeAddress::Interrupted(instruction.ip()),
            };
            let Some(Some(truth)) = at_row(&fde, at.lookup(), |row| {
                Rule::from_row(&fde, row, at.lookup())
            }) else {
                continue;
            };
            let Some(Inferred::Rule(rule)) = inference.at(&binary, at) else {
                unproved += 1;
                continue;
            };
            match are_same(rule, truth) {
                Some(true) => right += 1,
                Some(false) => wrong.push(format!(
                    "{} {at:x?}: {rule:?}, not {truth:?}",
                    binary.path().display()
                )),
                None => unlike += 1,
            }
        }
    }
    let report = format!(
        "{right} right, {unlike} unlike, {unproved} unproved, {} wrong: {wrong:#?}",
        wrong.len()
    );
    println!("{report}");
    // Some assembly has call frame information that is itself wrong.
    assert!(
        wrong.len() * 1000 <= right && unproved * 20 < right,
        "{report}"
    );
}
