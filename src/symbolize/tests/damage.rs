//! Tests with files that are changed, deleted or corrupt.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

#[test]
fn a_deleted_or_replaced_file_keeps_its_names() {
    for change in ["rm app", "mv app old", "cp /bin/sh new; mv new app"] {
        let (dir, outer) = BuildDir::inlined("");
        let app = dir.open("app");
        dir.sh(change);
        outer.assert_has(&app, INLINE_CHAIN);
    }
}

#[test]
fn a_file_that_is_written_in_place_gives_no_more_names() {
    // The second change keeps the size, and puts another name where `outer` was.
    for change in [": > app", "sed s/outer/wrong/g app > new; cat new > app"] {
        let (dir, outer) = BuildDir::inlined("");
        dir.sh("touch -d '1 minute ago' app");
        let (read_before, unread) = (dir.open("app"), dir.open("app"));
        let mut symbolizer = Symbolizer::new(INLINE);
        let (first, second) = (outer.offsets.start, outer.offsets.start + 1);
        assert!(symbolizer.user(&read_before, FileOffset(first)).named);
        dir.sh(change);
        assert!(symbolizer.user(&read_before, FileOffset(first)).named);
        for binary in [&read_before, &unread] {
            let symbol = symbolizer.user(binary, FileOffset(second));
            assert_eq!(*symbol, Symbol::placeholder(&format!("app+{second:#x}"), 0));
        }
    }
}

#[test]
fn what_is_not_elf_is_named_by_its_offset() {
    let dir = BuildDir::new();
    dir.sh(": > empty; echo text > text; truncate -s 20G huge; mkdir directory");
    for name in ["empty", "text", "huge", "directory"] {
        let symbol = Symbolizer::new(INLINE).user(&dir.open(name), FileOffset(0x42));
        let expected = format!("{name}+0x42");
        assert_eq!(*symbol, Symbol::placeholder(&expected, 0));
    }
}

#[test]
fn sections_that_expand_without_measure_are_refused() {
    let (dir, outer) = BuildDir::inlined("");
    dir.sh("head -c 8M /dev/zero > zeros; xz -0k zeros
             objcopy --add-section .gnu_debugdata=zeros.xz --update-section .debug_info=zeros app
             objcopy --compress-debug-sections app");
    let app = dir.open("app");
    assert!(app.section(".debug_line").is_some() && app.section(".gnu_debugdata").is_some());
    assert!(app.section(".debug_info").is_none() && app.mini_debug_info().is_none());
    outer.assert_only(&app, "outer");
}

/// Symbolizes damaged copies of what `prepare` makes of `app`. It bypasses `Symbolizer`, which
/// would catch a panic.
fn survives_damage(prepare: &str, seed: u64) {
    let (dir, _) = BuildDir::inlined("-Wl,-z,noseparate-code $SOURCES/named_library.c");
    let outer = dir.code("app", "outer");
    dir.sh(prepare);
    let original = std::fs::read(dir.path("app")).unwrap();
    let options = Options {
        lines: true,
        ..INLINE
    };
    let word = prop_oneof![
        vec(any::<u8>(), 1..4),
        vec(Just(0xff), 1..9),
        vec(Just(0), 1..9)
    ];
    let damage = (
        vec((any::<Index>(), word), 1..24),
        proptest::option::weighted(0.1, any::<Index>()),
    );
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    });
    let named_cases = std::cell::Cell::new(0);
    let result = runner.run(&damage, |(writes, cut)| {
        let mut bytes = original.clone();
        for (at, word) in writes {
            let at = at.index(bytes.len() - word.len());
            bytes[at..at + word.len()].copy_from_slice(&word);
        }
        bytes.truncate(cut.map_or(bytes.len(), |cut| cut.index(bytes.len())));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let binary = Binary::new(file, dir.path("app"), None);
        let mut native = ElfSymbolizer::load(&binary, &options);
        let mut is_named = false;
        // The stubs and the start-up code lie before `outer`.
        for offset in (outer.offsets.start.saturating_sub(640)..outer.offsets.end).step_by(13) {
            if let Some(symbol) = native.resolve(&binary, FileOffset(offset), &options) {
                prop_assert!(!symbol.functions.is_empty());
                prop_assert!(symbol.functions.iter().all(|f| !f.name.is_empty()));
                is_named |= &*symbol.functions[0].name == "outer";
            }
        }
        named_cases.set(named_cases.get() + u32::from(is_named));
        Ok(())
    });
    result.unwrap();
    assert!(named_cases.get() > 0, "no case got as far as a name");
}

#[test]
fn damaged_programs_never_panic() {
    survives_damage("", 1);
}

#[test]
fn damaged_compressed_sections_never_panic() {
    survives_damage("objcopy --compress-debug-sections=zlib app", 2);
    survives_damage("objcopy --compress-debug-sections=zstd app", 3);
}

#[test]
fn damaged_mini_debug_info_never_panics() {
    let embed = "objcopy --only-keep-debug app mini; xz -0 mini; strip app
                 objcopy --add-section .gnu_debugdata=mini.xz app";
    survives_damage(embed, 4);
}

#[test]
fn damaged_references_to_other_files_never_panic() {
    survives_damage("cp app twin; dwz -m common app twin", 5);
    let split = "gcc -O2 -g -gsplit-dwarf -Wl,-z,noseparate-code $SOURCES/named_library.c \\
                 $SOURCES/inlined.c -o app";
    survives_damage(split, 6);
}

#[test]
fn calls_that_nest_past_the_limit_cost_only_the_inlined_frames() {
    for (depth, expected) in [(100, 102), (600, 1)] {
        let inline = "static inline __attribute__((always_inline)) void";
        let mut source = format!("volatile int sink; {inline} f0(void) {{ sink++; }}\n");
        for n in 1..=depth {
            source += &format!("{inline} f{n}(void) {{ f{}(); }}\n", n - 1);
        }
        source += &format!("int main(void) {{ f{depth}(); }}\n");
        let dir = BuildDir::new();
        std::fs::write(dir.path("deep.c"), source).unwrap();
        dir.sh("gcc -O1 -g deep.c -o app");
        let symbols = dir.code("app", "main").symbols(&dir.open("app"), INLINE);
        let deepest = symbols.iter().map(|symbol| symbol.functions.len()).max();
        assert_eq!(deepest, Some(expected));
    }
}
