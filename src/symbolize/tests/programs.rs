//! Programs as compilers and linkers make them.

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
        let (shop, outer) = Workshop::inlined(&format!("{flags} $SOURCES/named_library.c"));
        let chains = outer.chains(&shop.open("app"));
        assert!(chains.contains(INLINE_CHAIN), "{flags}: {chains:?}");
        assert!(
            chains.iter().all(|c| INLINE_CHAIN.starts_with(c)),
            "{flags}: {chains:?}"
        );
    }
}

#[test]
fn units_are_found_without_debug_aranges() {
    let (shop, outer) = Workshop::inlined("$SOURCES/named_library.c");
    shop.sh("objcopy -R .debug_aranges app");
    outer.assert_has(&shop.open("app"), INLINE_CHAIN);
}

#[test]
fn each_function_gets_the_line_that_it_is_executing() {
    let (shop, outer) = Workshop::inlined("");
    let line_of = |callee| {
        let script = format!("grep -n 'call of {callee}' $SOURCES/inlined.c | cut -d: -f1");
        shop.sh(&script).trim().parse::<u32>().unwrap()
    };
    let app = shop.open("app");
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
    let shop = Workshop::new();
    shop.sh("gcc -O2 -g -ffunction-sections -Wl,--gc-sections $SOURCES/discarded.c -o app");
    shop.code("app", "main")
        .assert_only(&shop.open("app"), "main");
    shop.code("app", "_start")
        .assert_only(&shop.open("app"), "_start");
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
        let (shop, outer) = Workshop::inlined(flags);
        shop.sh(&format!("strip app; {then}"));
        for (index, symbol) in outer.symbols(&shop.open("app"), INLINE).iter().enumerate() {
            assert_eq!(
                **symbol,
                Symbol::stand_in(&outer.stand_in(), index as u64),
                "{flags}"
            );
        }
    }
}

#[test]
fn a_symbol_names_nothing_past_its_size() {
    let (shop, outer) = Workshop::inlined("-rdynamic");
    let main = shop.code("app", "main");
    shop.sh("strip app");
    main.assert_only(&shop.open("app"), "main");
    assert!(main.address < outer.address);
    outer.assert_only(&shop.open("app"), &outer.stand_in());
}

#[test]
fn plt_stubs_are_named_as_objdump_names_them() {
    for flags in ["", "-no-pie -Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        let (shop, _) = Workshop::inlined(flags);
        let stubs = shop.sh("objdump -d app | grep -E '^[0-9a-f]+ <[a-z_]+@plt>:'");
        for line in stubs.lines() {
            let (address, name) = line.trim_end_matches(">:").split_once(" <").unwrap();
            let len_bytes = if name.starts_with("__cxa") { 8 } else { 16 };
            let stub = shop.code_at("app", hex(address), len_bytes);
            stub.assert_only(&shop.open("app"), name);
        }
    }
}

#[test]
fn a_stub_in_a_static_program_takes_the_name_of_its_ifunc() {
    let (shop, _) = Workshop::inlined("-static");
    let header = shop.sh("objdump -h app | grep ' .plt '");
    let fields: Vec<_> = header.split_whitespace().collect();
    let chains = shop
        .code_at("app", hex(fields[3]), hex(fields[2]))
        .chains(&shop.open("app"));
    assert!(chains.contains("strlen@plt"), "{chains:?}");
    assert!(
        chains.iter().all(|name| name.ends_with("@plt")),
        "{chains:?}"
    );
}

#[test]
fn cpp_names_are_qualified_and_have_no_parameters() {
    let shop = Workshop::new();
    shop.sh("g++ -O2 -g $SOURCES/templates.cpp -o app");
    let expected = "geometry::Grid<int>::relax;geometry::Grid<int>::step;burn";
    shop.code("app", "_Z.*relax.*")
        .assert_has(&shop.open("app"), expected);
}

#[test]
fn rust_names_have_no_hash_in_either_mangling() {
    for flags in ["", "-C symbol-mangling-version=v0"] {
        let shop = Workshop::new();
        shop.sh(&format!(
            "rustc -O -g {flags} $SOURCES/trait_method.rs -o app"
        ));
        let expected = "<[u8; 4] as trait_method::Digest>::digest;trait_method::mixing::round";
        shop.code("app", "_.*Digest.*digest.*")
            .assert_has(&shop.open("app"), expected);
    }
}

#[test]
fn libc_aliases_read_the_same_with_and_without_its_full_symbol_table() {
    let (shop, _) = Workshop::inlined("-static");
    shop.sh("cp $(gcc -print-file-name=libc.so.6) libc.so");
    shop.sh("objcopy -R .note.gnu.build-id -R .gnu_debuglink libc.so bare.so");
    for name in ["read", "write", "malloc", "free"] {
        let line = shop.sh(&format!("nm -D libc.so | grep ' {name}@@' | cut -d' ' -f1"));
        let shared = shop.code_at("libc.so", hex(&line), 1);
        let linked_in = shop.code("app", name);
        for (code, file) in [
            (&shared, "libc.so"),
            (&shared, "bare.so"),
            (&linked_in, "app"),
        ] {
            let symbols = code.symbols(&shop.open(file), Options::default());
            assert_eq!(chain(&symbols[0]), name, "{file}");
        }
    }
}

#[test]
fn a_body_that_is_inlined_back_into_its_head_is_one_frame() {
    let shop = Workshop::new();
    shop.sh("cp $(gcc -print-file-name=libc.so.6) libc.so");
    for name in ["read", "write"] {
        let line = shop.sh(&format!("nm -DS libc.so | grep ' {name}@@'"));
        let fields: Vec<_> = line.split(' ').collect();
        let code = shop.code_at("libc.so", hex(fields[0]), hex(fields[1]));
        let with_lines = Options {
            lines: true,
            ..INLINE
        };
        let symbols = code.symbols(&shop.open("libc.so"), with_lines);
        assert!(symbols[0].functions[0].line > 0, "libc has no debug file");
        assert!(symbols.iter().all(|symbol| chain(symbol) == name));
    }
}

#[test]
fn a_recursive_call_that_is_inlined_keeps_its_frame() {
    let shop = Workshop::new();
    shop.sh("echo 'int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); } int main() {}' >f.c");
    shop.sh("gcc -O3 -g f.c -o app");
    shop.code("app", "f").assert_has(&shop.open("app"), "f;f");
}

#[test]
fn symbols_that_are_no_longer_used_are_freed() {
    let (shop, outer) = Workshop::inlined("");
    let (binary, mut symbolizer) = (shop.open("app"), Symbolizer::new(INLINE));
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
    let shop = Workshop::new();
    shop.sh("cp /lib64/ld-linux-x86-64.so.2 ld.so");
    let entry = shop.sh("readelf -h ld.so | sed -n 's/.*Entry point address://p'");
    shop.code_at("ld.so", hex(&entry), 48)
        .assert_only(&shop.open("ld.so"), "_start");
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
    let shop = Workshop::new();
    shop.sh("gcc -O2 -shared -fPIC $SOURCES/jump_entry.c -o app");
    let body = shop.code("app", "body");
    shop.sh("strip app");
    body.assert_only(&shop.open("app"), &body.stand_in());
    let as_vdso = Binary::new(File::open(shop.path("app")).unwrap(), "[vdso]".into(), None);
    body.assert_only(&Arc::new(as_vdso), "__vdso_time");
}

#[test]
fn a_binary_gives_its_entry_build_id_and_code() {
    let (shop, _) = Workshop::inlined("-no-pie -Wl,--build-id=0xc0ffee01");
    let (app, start) = (shop.open("app"), shop.code("app", "_start"));
    assert_eq!(app.build_id(), Some(&[0xc0, 0xff, 0xee, 1][..]));
    assert_eq!(app.entry(), Some(ElfAddr(start.address)));
    assert_eq!(app.elf_addr(FileOffset(start.offsets.start)), app.entry());
    assert_eq!(app.elf_addr(FileOffset(0)), None);
    shop.sh("objcopy -O binary -j .text app text");
    let text = app.section(".text").unwrap();
    assert_eq!(*text.bytes, std::fs::read(shop.path("text")).unwrap());
    assert!(app.bytes_at(text.address).unwrap().starts_with(&text.bytes));
}

#[test]
fn results_are_kept_while_a_binary_lives_and_no_longer() {
    let (shop, outer) = Workshop::inlined("");
    let (kept, offset) = (shop.open("app"), FileOffset(outer.offsets.start));
    let mut symbolizer = Symbolizer::new(INLINE);
    let first = symbolizer.user(&kept, offset);
    for _ in 0..200 {
        symbolizer.user(&shop.open("app"), offset);
    }
    assert!(symbolizer.binaries.len() < 40);
    assert!(Arc::ptr_eq(&first, &symbolizer.user(&kept, offset)));
}
