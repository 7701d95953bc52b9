//! DWARF that is spread over several files, and debug files in the user's own directories.

use super::*;

const TWO_UNITS: &str = "$SOURCES/named_library.c $SOURCES/inlined.c -o app";

fn with_lines() -> Options {
    Options {
        lines: true,
        ..INLINE
    }
}

fn looking_in(dir: &BuildDir, directory: &str) -> Options {
    let mut options = INLINE;
    options.sources.directories = vec![dir.path("elsewhere"), dir.path(directory)];
    options
}

fn has_chain(code: &Code, binary: &Arc<Binary>, options: Options) -> bool {
    let symbols = code.symbols(binary, options);
    symbols.iter().any(|symbol| chain(symbol) == INLINE_CHAIN)
}

#[test]
fn every_address_has_the_frames_and_lines_that_llvm_gives_it() {
    for build in ["gcc", "gcc -gdwarf-4", "clang-14", "clang-14 -gdwarf-4"] {
        let dir = BuildDir::new();
        dir.sh(&format!("{build} -O2 -g -w {TWO_UNITS}"));
        for function in ["outer", "main"] {
            let code = dir.code("app", function);
            let last = code.address + (code.offsets.end - code.offsets.start) - 1;
            let theirs = dir.sh(&format!(
                "seq {} {last} | llvm-symbolizer-14 -e app",
                code.address
            ));
            let theirs: Vec<_> = theirs.trim_end().split("\n\n").collect();
            let ours = code.symbols(&dir.open("app"), with_lines());
            assert_eq!(ours.len(), theirs.len());
            for (ours, theirs) in ours.iter().zip(theirs) {
                let lines: Vec<_> = theirs.lines().collect();
                let without_column = |place: &str| place.rsplit_once(':').unwrap().0.to_owned();
                let theirs = lines.chunks(2).map(|f| (f[0], without_column(f[1])));
                let ours = ours.functions.iter().rev().map(|f| {
                    let file = f.file.as_deref().unwrap_or("??");
                    (&*f.name, format!("{file}:{}", f.line))
                });
                assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs), "{build}");
            }
        }
    }
}

#[test]
fn split_dwarf_reads_like_plain_dwarf() {
    for (build, pack) in [
        ("gcc -gdwarf-4", Some("dwp")),
        // binutils cannot pack DWARF 5, and LLVM 14 never finishes on gcc's.
        ("gcc -gdwarf-5", None),
        ("clang-14 -gdwarf-4", Some("llvm-dwp-14")),
        ("clang-14 -gdwarf-5", Some("llvm-dwp-14")),
    ] {
        let dir = BuildDir::new();
        let read = || {
            let outer = dir.code("app", "outer");
            outer.symbols(&dir.open("app"), with_lines())
        };
        dir.sh(&format!("{build} -O2 -w {TWO_UNITS}"));
        let plain = read();
        assert!(plain.iter().any(|symbol| chain(symbol) == INLINE_CHAIN));
        dir.sh(&format!("{build} -O2 -w -gsplit-dwarf {TWO_UNITS}"));
        assert_eq!(read(), plain, "{build}, .dwo");
        let Some(pack) = pack else { continue };
        dir.sh(&format!("{pack} -o app.dwp *.dwo; rm *.dwo"));
        assert_eq!(read(), plain, "{build}, .dwp");
        dir.sh("rm app.dwp");
        assert!(read().iter().all(|symbol| chain(symbol) == "outer"));
    }
}

#[test]
fn rust_has_inlined_functions_in_both_kinds_of_split_dwarf() {
    for kind in ["packed", "unpacked -C dwarf-version=5"] {
        let dir = BuildDir::new();
        dir.sh(&format!(
            "rustc -O -g -C split-debuginfo={kind} $SOURCES/trait_method.rs -o app; ls *.dw[op]"
        ));
        let expected = "<[u8; 4] as trait_method::Digest>::digest;trait_method::mixing::round";
        let digest = dir.code("app", "_.*Digest.*digest.*");
        digest.assert_has(&dir.open("app"), expected);
    }
}

#[test]
fn a_dwo_file_must_be_the_right_one_and_no_link() {
    let (dir, outer) = BuildDir::inlined("-gsplit-dwarf");
    dir.sh("mkdir bin kept; mv app bin");
    outer.assert_has(&dir.open("bin/app"), INLINE_CHAIN);
    dir.sh("mv app-inlined.dwo kept");
    for plant in [
        "ln -s kept/app-inlined.dwo .",
        "mkfifo app-inlined.dwo",
        "gcc -O2 -g -gsplit-dwarf -Dmiddle=stale $SOURCES/inlined.c -o app",
    ] {
        dir.sh(&format!("rm -f app-inlined.dwo; {plant}"));
        outer.assert_only(&dir.open("bin/app"), "outer");
    }
    let app = dir.open("bin/app");
    assert!(has_chain(&outer, &app, looking_in(&dir, "kept")));
}

#[test]
fn a_dwo_path_is_resolved_under_the_root_of_the_process() {
    let (dir, outer) = BuildDir::inlined("-gsplit-dwarf");
    dir.sh("mkdir -p root$(pwd -P)");
    outer.assert_only(&debug_files::contained(&dir), "outer");
    dir.sh("mv *.dwo root$(pwd -P)");
    outer.assert_has(&debug_files::contained(&dir), INLINE_CHAIN);
}

#[test]
fn names_that_dwz_has_moved_are_found_in_the_matching_file_only() {
    for flags in [
        "-M $(pwd -P)/shared/common",
        "-r",
        "--dwarf-5 -M shared/common",
    ] {
        let (dir, outer) = BuildDir::inlined("$SOURCES/named_library.c");
        let plain = outer.symbols(&dir.open("app"), with_lines());
        let dwz = |a| format!("cp {a} twin; dwz -m shared/common {flags} {a} twin");
        dir.sh(&format!("mkdir shared; {}", dwz("app")));
        assert_eq!(outer.symbols(&dir.open("app"), with_lines()), plain);
        dir.sh(&format!(
            "mv shared kept; mkdir shared
             gcc -O2 -g -Dmiddle=muddle $SOURCES/named_library.c $SOURCES/inlined.c -o other; {}",
            dwz("other")
        ));
        let app = dir.open("app");
        outer.assert_only(&app, "outer");
        assert!(has_chain(&outer, &app, looking_in(&dir, "kept")));
    }
}

#[test]
fn a_debug_directory_is_searched_in_each_layout() {
    let (dir, outer) = debug_files::linked("-Wl,--build-id=0xabcdef0123");
    dir.sh("mv app.debug kept");
    for place in [
        ".build-id/ab/cdef0123.debug",
        "$(pwd -P)/app.debug",
        "app.debug",
    ] {
        dir.sh(&format!("rm -rf tree; install -D kept tree/{place}"));
        let app = dir.open("app");
        assert!(has_chain(&outer, &app, looking_in(&dir, "tree")));
        outer.assert_only(&app, &outer.placeholder());
    }
}

#[test]
fn a_file_without_section_headers_keeps_its_dynamic_symbols() {
    for style in ["gnu", "sysv"] {
        let (dir, _) = BuildDir::inlined(&format!("-rdynamic -Wl,--hash-style={style}"));
        let main = dir.code("app", "main");
        dir.sh("llvm-objcopy-14 --strip-sections app; readelf -S app | grep 'no sections'");
        main.assert_only(&dir.open("app"), "main");
    }
}
