//! Corrupt files and stacks may cost frames, but never a panic or an endless walk.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::{build, open};
use crate::elf::FileOffset;
use crate::unwind::{Code, Cursor, Cut, MAX_FRAMES, Registers, StackCopy};

const STACK: u64 = 0x7000_0000;
const CODE: std::ops::Range<u64> = 0x1000..0x1600;

/// Walks stacks of garbage through the file, mapped at 0. Gives the number of callers found.
fn walk_garbage(path: &Path, random: &mut fastrand::Rng) -> usize {
    let binary = Arc::new(open(path));
    let mut unwinder = super::new_unwinder();
    let rows = unwinder.chunk_rows(&binary, 0);
    assert!(rows[0].0 == 0 && rows.is_sorted_by(|a, b| a.0 < b.0));
    let mut word = || match random.u8(..8) {
        0 => random.u64(..),
        1 => u64::MAX - random.u64(..16),
        2 | 3 => STACK + 8 * random.u64(..256),
        _ => random.u64(CODE),
    };
    let mut stack = StackCopy::default();
    (0..256).for_each(|index| stack.push(STACK + 8 * index, &word().to_le_bytes()));
    let locate = |at| {
        Some(if at < 1 << 20 {
            Code::File(&binary, FileOffset(at))
        } else {
            Code::Generated
        })
    };
    let walk = |_| {
        let registers = Registers::from_pt_regs(&std::array::from_fn(|_| word()));
        let (cursor, mut frames) = (
            Cursor {
                registers,
                interrupted: true,
                code: None,
            },
            Vec::new(),
        );
        let cut = unwinder.walk(cursor, &stack, locate, &mut frames, |_| {});
        assert!(
            frames.len() < MAX_FRAMES || frames.len() == MAX_FRAMES && cut == Some(Cut::TooDeep)
        );
        frames.len() - 1
    };
    (0..40).map(walk).sum()
}

#[test]
fn corrupt_files_and_stacks_end_the_walk() {
    let dir = tempfile::tempdir().unwrap();
    let sound = fs::read(build(dir.path(), "gcc -O2 -s")).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let mut callers = 0;
    for round in 0..300 {
        let mut bytes = sound.clone();
        // Headers, code, call frame information, or anything.
        let part = [0..0x400, 0x1000..0x1600, 0x2000..0x2400, 0..bytes.len()][round % 4].clone();
        for _ in 0..random.usize(..60) {
            bytes[random.usize(part.clone())] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        let path = dir.path().join(round.to_string());
        fs::write(&path, &bytes).unwrap();
        let len = match round % 7 {
            0 => random.u64(..bytes.len() as u64),
            1 => 1 << 36,
            _ => bytes.len() as u64,
        };
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(len)
            .unwrap();
        callers += walk_garbage(&path, &mut random);
    }
    assert!(callers > 100, "only {callers} steps were taken");
}
