//! Symbols that are kept apart from their program.

use super::*;

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections app app.debug; strip app";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

/// A stripped `app` with a link to `app.debug` beside it.
pub fn linked(flags: &str) -> (Workshop, Code) {
    let (shop, outer) = Workshop::inlined(flags);
    shop.sh(&format!("{SPLIT}; {LINK}"));
    (shop, outer)
}

/// Opens `app` as `/opt/app` of a process whose root directory is `root`.
pub fn contained(shop: &Workshop) -> Arc<Binary> {
    let root = Arc::new(File::open(shop.path("root")).unwrap().into());
    let file = File::open(shop.path("app")).unwrap();
    Arc::new(Binary::new(file, "/opt/app".into(), Some(root)))
}

#[test]
fn a_debug_link_is_followed_only_to_the_matching_file() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let (shop, outer) = linked(flags);
        outer.assert_has(&shop.open("app"), INLINE_CHAIN);
        shop.sh("mkdir .debug; mv app.debug .debug");
        outer.assert_has(&shop.open("app"), INLINE_CHAIN);
        shop.sh(&format!(
            "gcc -O2 -g {flags} -Douter=stale $SOURCES/inlined.c -o app.debug"
        ));
        outer.assert_has(&shop.open("app"), INLINE_CHAIN);
        shop.sh("rm -r .debug");
        outer.assert_only(&shop.open("app"), &outer.stand_in());
    }
}

#[test]
fn a_debug_link_is_looked_up_under_the_root_of_the_process() {
    for directory in ["root/opt", "root/usr/lib/debug/opt"] {
        let (shop, outer) = linked("");
        shop.sh(&format!("mkdir -p {directory}; mv app.debug {directory}"));
        outer.assert_has(&contained(&shop), INLINE_CHAIN);
    }
}

#[test]
fn a_build_id_is_looked_up_within_the_root_of_the_process() {
    let (shop, outer) = Workshop::inlined("-Wl,--build-id=0xabcdef0123");
    let place = "root/usr/lib/debug/.build-id/ab/cdef0123.debug";
    shop.sh(&format!(
        "{SPLIT}; mkdir -p $(dirname {place}); cp app.debug root"
    ));
    shop.sh(&format!("ln -s /app.debug {place}"));
    outer.assert_has(&contained(&shop), INLINE_CHAIN);

    shop.sh(&format!("ln -sf $PWD/app.debug {place}"));
    outer.assert_only(&contained(&shop), &outer.stand_in());

    shop.sh(&format!(
        "rm {place}; gcc -O2 -g $SOURCES/inlined.c -o {place}"
    ));
    outer.assert_only(&contained(&shop), &outer.stand_in());
}

#[test]
fn a_link_out_of_the_directory_or_a_fifo_is_not_opened() {
    let (shop, outer) = linked("");
    shop.sh("mkdir bin private; mv app bin; mv app.debug private");
    for plant in [
        "ln -s ../private/app.debug bin/app.debug",
        "ln -s $PWD/private/app.debug bin/app.debug",
        "ln -s ../private bin/.debug",
        "mkfifo bin/app.debug",
    ] {
        shop.sh(&format!("rm -f bin/app.debug bin/.debug; {plant}"));
        outer.assert_only(&shop.open("bin/app"), &outer.stand_in());
    }
    let app = shop.open("bin/app");
    shop.sh("rm -r bin; ln -s private bin");
    outer.assert_only(&app, &outer.stand_in());
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let (shop, outer) = Workshop::inlined("-rdynamic");
    let main = shop.code("app", "main");
    shop.sh(
        "objcopy --only-keep-debug app mini; objcopy -S --keep-symbol=outer mini; xz mini
             strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    outer.assert_only(&shop.open("app"), "outer");
    main.assert_only(&shop.open("app"), "main");
}

#[test]
fn a_debug_file_that_is_overwritten_is_given_up() {
    let (shop, outer) = linked("-rdynamic");
    let main = shop.code("app.debug", "main").address;
    let main = shop.code_at("app", main, 1).offsets.start;
    let (app, mut symbolizer) = (shop.open("app"), Symbolizer::new(INLINE));
    let mut name = |offset| chain(&symbolizer.user(&app, FileOffset(offset)));
    assert!(name(outer.offsets.start).starts_with("outer"));
    shop.sh(": > app.debug");
    assert_eq!(name(outer.offsets.start + 1), outer.stand_in());
    assert_eq!(name(main), "main");
}
