//! Tests with the output of different compilers, linkers and options.

use super::*;
use crate::elf::ElfAddr;

#[test]
fn inlined_functions_are_found_however_the_program_was_built() {
    for flags in [
        "",
        "-gdwarf-4 -no-pie",
        "-gdwarf64",
        "-static",
        "-flto",
        "-gz=zlib",
        "-gz=zlib-gnu",
        "-Wl,--compress-debug-sections=zstd",
    ] {
        // With another unit in front, offsets within a unit and within the section differ.
        let (dir, outer) = BuildDir::inlined(&format!("{flags} $SOURCES/named_library.c"));
        let chains = outer.chains(&dir.open("app"));
        assert!(chains.contains(INLINE_CHAIN), "{flags}: {chains:?}");
        assert!(
            chains.iter().all(|c| INLINE_CHAIN.starts_with(c)),
            "{flags}: {chains:?}"
        );
    }
}

#[test]
fn units_are_found_without_debug_aranges() {
    let (dir, outer) = BuildDir::inlined("$SOURCES/named_library.c");
    dir.sh("objcopy -R .debug_aranges app");
    outer.assert_has(&dir.open("app"), INLINE_CHAIN);
}

#[test]
fn each_function_gets_the_line_that_it_is_executing() {
    let (dir, outer) = BuildDir::inlined("");
    let line_of = |callee| {
        let script = format!("grep -n 'call of {callee}' $SOURCES/inlined.c | cut -d: -f1");
        dir.sh(&script).trim().parse::<u32>().unwrap()
    };
    let app = dir.open("app");
    let symbols = |inline, lines| {
        outer.symbols(
            &app,
            Options {
                inline,
                lines,
                ..INLINE
            },
        )
    };
    let full = symbols(true, true);
    let deepest = full.iter().position(|s| chain(s) == INLINE_CHAIN).unwrap();
    let functions = &full[deepest].functions;
    let lines: Vec<u32> = functions[..3].iter().map(|f| f.line).collect();
    assert_eq!(lines, ["middle", "inner", "burn"].map(line_of));
    assert!(functions[0].file.as_ref().unwrap().ends_with("/inlined.c"));
    assert!(functions[3].file.as_ref().unwrap().ends_with("/work.h"));

    assert_eq!(symbols(false, true)[deepest].functions, functions[..1]);
    assert_eq!(
        *symbols(false, false)[deepest],
        Symbol::function("outer", deepest as u64)
    );
    assert_eq!(symbols(true, false)[deepest].functions[3].file, None);
}

#[test]
fn the_dwarf_of_a_discarded_function_is_not_applied_to_live_code() {
    let dir = BuildDir::new();
    dir.sh("gcc -O2 -g -ffunction-sections -Wl,--gc-sections $SOURCES/discarded.c -o app");
    dir.code("app", "main")
        .assert_only(&dir.open("app"), "main");
    dir.code("app", "_start")
        .assert_only(&dir.open("app"), "_start");
}

#[test]
fn a_stripped_function_is_one_stand_in() {
    // Zeroing e_shoff leaves no section headers; a static program has no `.eh_frame_hdr`.
    let drop_sections = "dd if=/dev/zero of=app bs=1 seek=40 count=8 conv=notrunc";
    for (flags, then) in [
        ("-rdynamic", ""),
        ("-no-pie", drop_sections),
        ("-static", ""),
    ] {
        let (dir, outer) = BuildDir::inlined(flags);
        dir.sh(&format!("strip app; {then}"));
        for (index, symbol) in outer.symbols(&dir.open("app"), INLINE).iter().enumerate() {
            assert_eq!(
                **symbol,
                Symbol::placeholder(&outer.placeholder(), index as u64),
                "{flags}"
            );
        }
    }
}

#[test]
fn a_symbol_names_nothing_past_its_size() {
    let (dir, outer) = BuildDir::inlined("-rdynamic");
    let main = dir.code("app", "main");
    dir.sh("strip app");
    main.assert_only(&dir.open("app"), "main");
    assert!(main.address < outer.address);
    outer.assert_only(&dir.open("app"), &outer.placeholder());
}

#[test]
fn plt_stubs_are_named_as_objdump_names_them() {
    for flags in ["", "-no-pie -Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        let (dir, _) = BuildDir::inlined(flags);
        let stubs = dir.sh("objdump -d app | grep -E '^[0-9a-f]+ <[a-z_]+@plt>:'");
        for line in stubs.lines() {
            let (address, name) = line.trim_end_matches(">:").split_once(" <").unwrap();
            let len_bytes = if name.starts_with("__cxa") { 8 } else { 16 };
            let stub = dir.code_at("app", hex(address), len_bytes);
            stub.assert_only(&dir.open("app"), name);
        }
    }
}

#[test]
fn a_stub_in_a_static_program_takes_the_name_of_its_ifunc() {
    let (dir, _) = BuildDir::inlined("-static");
    let header = dir.sh("objdump -h app | grep ' .plt '");
    let fields: Vec<_> = header.split_whitespace().collect();
    let chains = dir
        .code_at("app", hex(fields[3]), hex(fields[2]))
        .chains(&dir.open("app"));
    assert!(chains.contains("strlen@plt"), "{chains:?}");
    assert!(
        chains.iter().all(|name| name.ends_with("@plt")),
        "{chains:?}"
    );
}

#[test]
fn cpp_names_are_qualified_and_have_no_parameters() {
    let dir = BuildDir::new();
    dir.sh("g++ -O2 -g $SOURCES/templates.cpp -o app");
    let expected = "geometry::Grid<int>::relax;geometry::Grid<int>::step;burn";
    dir.code("app", "_Z.*relax.*")
        .assert_has(&dir.open("app"), expected);
}

#[test]
fn rust_names_have_no_hash_in_either_mangling() {
    for flags in ["", "-C symbol-mangling-version=v0"] {
        let dir = BuildDir::new();
        dir.sh(&format!(
            "rustc -O -g {flags} $SOURCES/trait_method.rs -o app"
        ));
        let expected = "<[u8; 4] as trait_method::Digest>::digest;trait_method::mixing::round";
        dir.code("app", "_.*Digest.*digest.*")
            .assert_has(&dir.open("app"), expected);
    }
}

#[test]
fn libc_aliases_read_the_same_with_and_without_its_full_symbol_table() {
    let (dir, _) = BuildDir::inlined("-static");
    dir.sh("cp $(gcc -print-file-name=libc.so.6) libc.so");
    dir.sh("objcopy -R .note.gnu.build-id -R .gnu_debuglink libc.so bare.so");
    for name in ["read", "write", "malloc", "free"] {
        let line = dir.sh(&format!("nm -D libc.so | grep ' {name}@@' | cut -d' ' -f1"));
        let shared = dir.code_at("libc.so", hex(&line), 1);
        let linked_in = dir.code("app", name);
        for (code, file) in [
            (&shared, "libc.so"),
            (&shared, "bare.so"),
            (&linked_in, "app"),
        ] {
            let symbols = code.symbols(&dir.open(file), Options::default());
            assert_eq!(chain(&symbols[0]), name, "{file}");
        }
    }
}

#[test]
fn a_body_that_is_inlined_back_into_its_head_is_one_frame() {
    let dir = BuildDir::new();
    dir.sh("cp $(gcc -print-file-name=libc.so.6) libc.so");
    for name in ["read", "write"] {
        let line = dir.sh(&format!("nm -DS libc.so | grep ' {name}@@'"));
        let fields: Vec<_> = line.split(' ').collect();
        let code = dir.code_at("libc.so", hex(fields[0]), hex(fields[1]));
        let with_lines = Options {
            lines: true,
            ..INLINE
        };
        let symbols = code.symbols(&dir.open("libc.so"), with_lines);
        assert!(symbols[0].functions[0].line > 0, "libc has no debug file");
        assert!(symbols.iter().all(|symbol| chain(symbol) == name));
    }
}

#[test]
fn a_recursive_call_that_is_inlined_keeps_its_frame() {
    let dir = BuildDir::new();
    dir.sh("echo 'int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); } int main() {}' >f.c");
    dir.sh("gcc -O3 -g f.c -o app");
    dir.code("app", "f").assert_has(&dir.open("app"), "f;f");
}

#[test]
fn symbols_that_are_no_longer_used_are_freed() {
    let (dir, outer) = BuildDir::inlined("");
    let (binary, mut symbolizer) = (dir.open("app"), Symbolizer::new(INLINE));
    let hot = FileOffset(outer.offsets.start);
    let first = symbolizer.user(&binary, hot);
    let symbols = (1..400_000).map(|offset| {
        assert!(Arc::ptr_eq(&first, &symbolizer.user(&binary, hot)));
        Arc::downgrade(&symbolizer.user(&binary, FileOffset(offset << 20)))
    });
    let symbols = Vec::from_iter(symbols);
    let kept = symbols.iter().filter(|symbol| symbol.strong_count() > 0);
    assert!((10_000..100_000).contains(&kept.count()));
}

#[test]
fn the_entry_stub_of_the_dynamic_linker_is_named() {
    let dir = BuildDir::new();
    dir.sh("cp /lib64/ld-linux-x86-64.so.2 ld.so");
    let entry = dir.sh("readelf -h ld.so | sed -n 's/.*Entry point address://p'");
    dir.code_at("ld.so", hex(&entry), 48)
        .assert_only(&dir.open("ld.so"), "_start");
}

#[test]
fn the_vdso_is_named() {
    let vdso = Arc::new(Binary::vdso().unwrap());
    let whole = Code {
        address: 0,
        offsets: 0..vdso.bytes_at(ElfAddr(0)).unwrap().len() as u64,
    };
    whole.assert_has(&vdso, "__vdso_clock_gettime");
}

#[test]
fn the_body_behind_a_vdso_entry_that_only_jumps_takes_its_name() {
    let dir = BuildDir::new();
    dir.sh("gcc -O2 -shared -fPIC $SOURCES/jump_entry.c -o app");
    let body = dir.code("app", "body");
    dir.sh("strip app");
    body.assert_only(&dir.open("app"), &body.placeholder());
    let as_vdso = Binary::new(File::open(dir.path("app")).unwrap(), "[vdso]".into(), None);
    body.assert_only(&Arc::new(as_vdso), "__vdso_time");
}

#[test]
fn a_binary_gives_its_entry_build_id_and_code() {
    let (dir, _) = BuildDir::inlined("-no-pie -Wl,--build-id=0xc0ffee01");
    let (app, start) = (dir.open("app"), dir.code("app", "_start"));
    assert_eq!(app.build_id(), Some(&[0xc0, 0xff, 0xee, 1][..]));
    assert_eq!(app.entry(), Some(ElfAddr(start.address)));
    assert_eq!(app.elf_addr(FileOffset(start.offsets.start)), app.entry());
    assert_eq!(app.elf_addr(FileOffset(0)), None);
    dir.sh("objcopy -O binary -j .text app text");
    let text = app.section(".text").unwrap();
    assert_eq!(*text.bytes, std::fs::read(dir.path("text")).unwrap());
    assert!(app.bytes_at(text.address).unwrap().starts_with(&text.bytes));
}

#[test]
fn results_are_kept_while_a_binary_lives_and_no_longer() {
    let (dir, outer) = BuildDir::inlined("");
    let (kept, offset) = (dir.open("app"), FileOffset(outer.offsets.start));
    let mut symbolizer = Symbolizer::new(INLINE);
    let first = symbolizer.user(&kept, offset);
    for _ in 0..200 {
        symbolizer.user(&dir.open("app"), offset);
    }
    assert!(symbolizer.binaries.len() < 40);
    assert!(Arc::ptr_eq(&first, &symbolizer.user(&kept, offset)));
}
