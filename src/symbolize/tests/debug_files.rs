//! Tests with separate debug files.

use super::*;

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections app app.debug; strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

/// A stripped `app` with a link to `app.debug` beside it.
pub fn linked(flags: &str) -> (BuildDir, Code) {
    let (dir, outer) = BuildDir::inlined(flags);
    dir.sh(&format!("{SPLIT}; {LINK}"));
    (dir, outer)
}

/// Opens `app` as `/opt/app` of a process whose root directory is `root`.
pub fn contained(dir: &BuildDir) -> Arc<Binary> {
    let root = Arc::new(File::open(dir.path("root")).unwrap().into());
    let file = File::open(dir.path("app")).unwrap();
    Arc::new(Binary::new(file, "/opt/app".into(), Some(root)))
}

#[test]
fn a_debug_link_is_followed_only_to_the_matching_file() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let (dir, outer) = linked(flags);
        outer.assert_has(&dir.open("app"), INLINE_CHAIN);
        dir.sh("mkdir .debug; mv app.debug .debug");
        outer.assert_has(&dir.open("app"), INLINE_CHAIN);
        dir.sh(&format!(
            "gcc -O2 -g {flags} -Douter=stale $SOURCES/inlined.c -o app.debug"
        ));
        outer.assert_has(&dir.open("app"), INLINE_CHAIN);
        dir.sh("rm -r .debug");
        outer.assert_only(&dir.open("app"), &outer.placeholder());
    }
}

#[test]
fn a_debug_link_is_looked_up_under_the_root_of_the_process() {
    for directory in ["root/opt", "root/usr/lib/debug/opt"] {
        let (dir, outer) = linked("");
        dir.sh(&format!("mkdir -p {directory}; mv app.debug {directory}"));
        outer.assert_has(&contained(&dir), INLINE_CHAIN);
    }
}

#[test]
fn a_build_id_is_looked_up_within_the_root_of_the_process() {
    let (dir, outer) = BuildDir::inlined("-Wl,--build-id=0xabcdef0123");
    let place = "root/usr/lib/debug/.build-id/ab/cdef0123.debug";
    dir.sh(&format!(
        "{SPLIT}; mkdir -p $(dirname {place}); cp app.debug root"
    ));
    dir.sh(&format!("ln -s /app.debug {place}"));
    outer.assert_has(&contained(&dir), INLINE_CHAIN);

    dir.sh(&format!("ln -sf $PWD/app.debug {place}"));
    outer.assert_only(&contained(&dir), &outer.placeholder());

    dir.sh(&format!(
        "rm {place}; gcc -O2 -g $SOURCES/inlined.c -o {place}"
    ));
    outer.assert_only(&contained(&dir), &outer.placeholder());
}

#[test]
fn a_link_out_of_the_directory_or_a_fifo_is_not_opened() {
    let (dir, outer) = linked("");
    dir.sh("mkdir bin private; mv app bin; mv app.debug private");
    for plant in [
        "ln -s ../private/app.debug bin/app.debug",
        "ln -s $PWD/private/app.debug bin/app.debug",
        "ln -s ../private bin/.debug",
        "mkfifo bin/app.debug",
    ] {
        dir.sh(&format!("rm -f bin/app.debug bin/.debug; {plant}"));
        outer.assert_only(&dir.open("bin/app"), &outer.placeholder());
    }
    let app = dir.open("bin/app");
    dir.sh("rm -r bin; ln -s private bin");
    outer.assert_only(&app, &outer.placeholder());
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let (dir, outer) = BuildDir::inlined("-rdynamic");
    let main = dir.code("app", "main");
    dir.sh(
        "objcopy --only-keep-debug app mini; objcopy -S --keep-symbol=outer mini; xz mini
             strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    outer.assert_only(&dir.open("app"), "outer");
    main.assert_only(&dir.open("app"), "main");
}

#[test]
fn a_debug_file_that_is_overwritten_is_given_up() {
    let (dir, outer) = linked("-rdynamic");
    let main = dir.code("app.debug", "main").address;
    let main = dir.code_at("app", main, 1).offsets.start;
    let (app, mut symbolizer) = (dir.open("app"), Symbolizer::new(INLINE));
    let mut name = |offset| chain(&symbolizer.user(&app, FileOffset(offset)));
    assert!(name(outer.offsets.start).starts_with("outer"));
    dir.sh(": > app.debug");
    assert_eq!(name(outer.offsets.start + 1), outer.placeholder());
    assert_eq!(name(main), "main");
}
