//! The decoders on a small image of a JVM's memory, sound and damaged.

use std::os::unix::fs::FileExt;

use super::layout::{Bound, WalkerOffsets};
use super::numbers::tests::encode;
use super::tables::Field;
use super::*;

const NMETHOD: u64 = 16;
const COMPILE_ID: u64 = 7;
const CODE: u64 = 64;
const PLACES: u64 = 96;
const SCOPES: u64 = 160;
const METADATA: u64 = 192;
const POOL: u64 = 256;
const CLASS: u64 = 320;
const TAGS: u64 = 336;
/// Each of these is followed by its ConstMethod and its name.
const METHODS: [(u64, &str); 2] = [(384, "outer"), (448, "inner")];

fn layout() -> Layout {
    let bound = |place| Bound {
        pointer: None,
        offsets: vec![Field {
            place,
            is_16_bit: true,
        }],
    };
    Layout {
        walker: WalkerOffsets {
            compile_id: 8,
            block_header_bytes: 16,
            const_name: 8,
            const_bytes: 16,
            pool_bytes: 24,
            symbol_text: 2,
            ..WalkerOffsets::default()
        },
        code: bound(12),
        pcs: [bound(14), bound(16)],
        scopes: bound(18),
        metadata: bound(20),
        pc_bytes: 8,
        pc_scope: 4,
        const_flags: 10,
        const_code_bytes: 12,
        pool_tags: 8,
        pool_length: 16,
        number_bias: 1,
        ..Layout::default()
    }
}

/// `outer` is compiled, with `inner` inlined before the offset 10. Their lines are 2 and 3.
fn image() -> Vec<u8> {
    let mut bytes = vec![0; 512];
    let mut put = |at: u64, part: &[u8]| bytes[at as usize..][..part.len()].copy_from_slice(part);
    let symbol = |text: &str| [&[text.len() as u8, 0], text.as_bytes()].concat();
    put(0, &[1]);
    put(NMETHOD, bytemuck::bytes_of(&[METHODS[0].0, COMPILE_ID]));
    let parts = [CODE, PLACES, PLACES + 24, SCOPES, METADATA].map(|at| (at - NMETHOD) as u16);
    put(NMETHOD + 12, bytemuck::bytes_of(&parts));
    put(CODE, &[0x90; 32]);
    put(PLACES, bytemuck::bytes_of(&[-1, 0, 10, 4, 20, 1]));
    let mut scopes = vec![0];
    (([0, 1, 1].into_iter()).chain([1, 2, 1])).for_each(|number| encode(number, 1, &mut scopes));
    put(SCOPES, &scopes);
    put(POOL, bytemuck::bytes_of(&[CLASS, TAGS, 3]));
    put(CLASS, &(CLASS + 8).to_le_bytes());
    put(CLASS + 8, &symbol("a/B"));
    put(TAGS + 5, &[1, 1]);
    for (index, (method, name)) in (1..).zip(METHODS) {
        put(METADATA + 8 * (index - 1), &method.to_le_bytes());
        put(
            method,
            bytemuck::bytes_of(&[method + 8, POOL, index | 1 << 16]),
        );
        put(method + 24, &[index as u8 + 1]);
        put(POOL + 24 + 8 * index, &(method + 32).to_le_bytes());
        put(method + 32, &symbol(name));
    }
    bytes
}

fn names(bytes: &[u8], kind: u8, identity: u64, mark: u64) -> Option<String> {
    let memory = tempfile::tempfile().unwrap();
    memory.write_all_at(bytes, 0).unwrap();
    let jvm = Jvm {
        layout: layout(),
        methods: Mutex::default(),
        sightings: Mutex::default(),
    };
    let frame = RuntimeFrame {
        identity,
        mark,
        kind,
        ..bytemuck::Zeroable::zeroed()
    };
    let mut frames = Vec::new();
    jvm.name(&memory, &frame, true)?.frames(0, &mut frames);
    let names = frames.iter().map(|it| format!("{}:{}", it.name, it.line));
    Some(Vec::from_iter(names).join(" "))
}

fn compiled_at(bytes: &[u8], offset: u64) -> Option<String> {
    names(
        bytes,
        COMPILED,
        NMETHOD,
        COMPILE_ID << 32 | (CODE - NMETHOD + offset),
    )
}

#[test]
fn a_place_has_the_methods_of_the_next_that_is_described() {
    for (offset, expected) in [
        (0, "a.B.inner:3 a.B.outer:2"),
        (11, "a.B.outer:2"),
        (21, "a.B.outer:0"),
    ] {
        assert_eq!(compiled_at(&image(), offset).as_deref(), Some(expected));
    }
}

#[test]
fn the_next_place_is_the_one_that_the_code_runs_into() {
    let inner = "a.B.inner:3 a.B.outer:2";
    for (at, code, offset, expected) in [
        // The end of a loop that has a poll: jmp or jl to the offset 8.
        (12, &[0xeb, 0xfa][..], 11, inner),
        (12, &[0x7c, 0xfa], 11, inner),
        // A loop that has none, before a poll and before a call.
        (2, &[0x7c, 0xfc], 1, inner),
        (6, &[0x7c, 0xfc, 0xff, 0xd0], 5, "a.B.outer:0"),
        // A return, and a loop without end.
        (2, &[0xc3], 1, "a.B.outer:0"),
        (2, &[0xeb, 0xfe], 1, "a.B.outer:0"),
    ] {
        let mut bytes = image();
        bytes[CODE as usize + at..][..code.len()].copy_from_slice(code);
        assert_eq!(
            compiled_at(&bytes, offset).as_deref(),
            Some(expected),
            "{code:x?}"
        );
    }
}

#[test]
fn compiled_code_that_was_freed_or_replaced_has_no_name() {
    for changed in [0, NMETHOD + 8] {
        let mut bytes = image();
        bytes[changed as usize] ^= 1;
        assert_eq!(compiled_at(&bytes, 0), None);
    }
}

#[test]
fn damaged_memory_gives_a_marked_method_its_old_name_or_none() {
    use crate::runtime::{mix, mix_tail};
    let (method, text) = (
        METHODS[0].0,
        mix_tail::<32>(mix_tail::<32>(1, b"a/B"), b"outer"),
    );
    let mark = mix(mix(method + 8, POOL), 1) >> 32 << 32 | text >> 32;
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..1000 {
        let mut bytes = image();
        for _ in 0..4 {
            bytes[random.usize(..512)] = random.u8(..);
        }
        match names(&bytes, INTERPRETED, method, mark) {
            Some(name) => assert!(name.starts_with("a.B.outer:"), "{name}"),
            None => refused[0] += 1,
        }
        refused[1] += u32::from(compiled_at(&bytes, 0).is_none());
    }
    assert!(refused.iter().all(|n| (1..1000).contains(n)), "{refused:?}");
}

#[test]
fn a_scope_that_is_its_own_caller_ends() {
    let mut bytes = image();
    bytes[SCOPES as usize + 1] = 2;
    assert_eq!(compiled_at(&bytes, 0), None);
}

#[test]
fn a_jvm_that_lacks_a_field_is_refused_by_its_name() {
    assert_eq!(
        Layout::new(&Tables::default()).err(),
        Some("CodeBlob::_name")
    );
}
