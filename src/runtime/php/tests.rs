use std::fs::File;

use bytemuck::Zeroable;

use super::interpreter::Layout;
use super::offsets::Offsets;
use super::*;
use crate::runtime::mix;

const FUNCTION: u64 = 8;
const CLASS: u64 = 256;
const TEXTS: [u64; 3] = [320, 704, 1088];
const STRING: u64 = 6;
const PERMANENT: u64 = 1 << 8;

/// A process whose memory is one method, with these texts as its name, class and file.
fn image(version: &str, texts: [&[u8]; 3], string_type: u64) -> (Layout, Vec<u8>) {
    let offsets = Offsets::of(version).unwrap().0;
    let mut bytes = vec![0; 1472];
    let mut put = |object: u64, offset: u8, value: &[u8]| {
        bytes[object as usize + usize::from(offset)..][..value.len()].copy_from_slice(value);
    };
    for (object, offset, word) in [
        (FUNCTION, 0, 2),
        (FUNCTION, offsets.function_name, TEXTS[0]),
        (FUNCTION, offsets.function_class, CLASS),
        (FUNCTION, offsets.function_file, TEXTS[2]),
        (FUNCTION, offsets.function_line, 12),
        (CLASS, offsets.class_name, TEXTS[1]),
    ] {
        put(object, offset, &word.to_le_bytes());
    }
    for (address, text) in TEXTS.into_iter().zip(texts) {
        put(address, 4, &string_type.to_le_bytes());
        put(address, 16, &text.len().to_le_bytes());
        put(address, 24, text);
    }
    let layout = Layout {
        seed: 7,
        offsets,
        ..Layout::zeroed()
    };
    (layout, bytes)
}

fn memory_of(bytes: &[u8]) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file
}

fn mark_in(memory: &File, of: &Layout) -> u64 {
    let words = function::copy_name(Memory(memory), of, FUNCTION).unwrap();
    words.into_iter().fold(of.seed, mix)
}

#[test]
fn names_read_alike_in_every_version() {
    let long = "x".repeat(300) + "y";
    let cut = format!("{0}...::f (...{1})", &long[..256], &long[45..]);
    for version in ["7.4", "8.0", "8.1", "8.2", "8.3", "8.4", "8.5"] {
        for (texts, expected) in [
            (["run", "App\\Job", "/a.php"], "App\\Job::run (/a.php)"),
            (["App\\{closure}", "", "/a"], "{closure:12} (/a)"),
            (["{closure:f():12}", "A", "/a"], "A::{closure:12} (/a)"),
            (["f", "A@anonymous\0/a:3$0", "/a"], "A@anonymous::f (/a)"),
            (["f", &long, &long], &cut),
        ] {
            let (of, bytes) = image(version, texts.map(str::as_bytes), STRING);
            let memory = memory_of(&bytes);
            let function = PhpFunction::read(Memory(&memory), &of, FUNCTION, mark_in(&memory, &of));
            assert_eq!(&*function.unwrap().name, expected);
        }
    }
}

#[test]
fn a_string_that_bpf_could_not_read_is_taken_only_if_it_is_permanent() {
    let (at, behind) = (function::TEXT_AT, function::TEXT_BEHIND);
    for (string_type, expected) in [(STRING | PERMANENT, Some("A::f (/a)")), (STRING, None)] {
        let (of, bytes) = image("8.2", [b"f", b"A", b"/a"], string_type);
        let class_name = CLASS + u64::from(of.offsets.class_name);
        let words = [12, at | TEXTS[0], at | behind | class_name, at | TEXTS[2]];
        let function = PhpFunction::decode(&words, Some(Memory(&memory_of(&bytes))));
        assert_eq!(function.as_ref().map(|it| &*it.name), expected);
        assert!(PhpFunction::decode(&words, None).is_none());
    }
}

#[test]
fn a_function_that_changed_since_its_mark_has_its_old_name_or_none() {
    let (of, bytes) = image("8.2", [b"f", b"A", b"/a"], STRING);
    let memory = memory_of(&bytes);
    let mark = mark_in(&memory, &of);
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut damaged = bytes.clone();
        (0..8).for_each(|_| damaged[random.usize(..bytes.len())] = random.u8(..));
        memory.write_all_at(&damaged, 0).unwrap();
        match PhpFunction::read(Memory(&memory), &of, FUNCTION, mark) {
            Some(function) => assert_eq!(&*function.name, "A::f (/a)"),
            None => refused += 1,
        }
    }
    assert!((1..2000).contains(&refused), "{refused}");
}

#[test]
fn any_words_decode_to_a_bounded_name_or_none() {
    let memory = memory_of(&image("8.2", [b"f", b"A", b"/a"], STRING | PERMANENT).1);
    let (mut random, mut decoded) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..5000 {
        let len = random.usize(..128);
        let mut word = || match random.u8(..4) {
            0 => random.u64(..),
            1 => (random.u64(..4) << 62) | (8 * random.u64(..190)),
            _ => random.u64(..400),
        };
        let words = Vec::from_iter((0..len).map(|_| word()));
        if let Some(function) = PhpFunction::decode(&words, Some(Memory(&memory))) {
            assert!(function.name.len() < 2400, "{words:x?}");
            decoded += 1;
        }
    }
    assert!((1..5000).contains(&decoded), "{decoded}");
}
