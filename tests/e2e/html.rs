//! The HTML page: in a browser, and as a profile that ebprof reads.

use std::process::Command;

use crate::support::folded::Folded;
use crate::support::scene::{Scene, assert_fails};
use crate::support::{ebprof, succeed, text};

const TOP: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_page_works_in_chromium() {
    let mut node = Command::new("node");
    node.arg(format!("{TOP}/web/test/page.js"));
    let output = node.env("EBPROF", ebprof().get_program()).output().unwrap();
    let (report, errors) = (text(&output.stdout), text(&output.stderr));
    assert!(output.status.success(), "{report}{errors}");
}

#[test]
fn a_recorded_page_is_a_profile_with_lines_threads_and_a_time_axis() {
    let scene = Scene::new();
    scene.shares();
    succeed(&mut scene.ebprof("record -F 999 --threads --stats s -o p.html -- ./shares 0.5"));
    let stats: serde_json::Value = serde_json::from_str(&scene.read("s")).unwrap();
    let read = |options| succeed(&mut scene.ebprof(&format!("convert p.html {options}"))).stdout;
    let whole = Folded::parse(&read(""));
    assert_eq!(whole.total(), stats["samples"]);
    assert!(whole.count(|stack| stack[..2] == ["shares", "shares"]) > whole.total() / 2);
    assert!(text(&read("--lines")).contains("shares.c:"));
    let [early, late] =
        ["--until 300ms", "--from 300ms"].map(|it| Folded::parse(&read(it)).total());
    assert!(early > 0 && late > 0, "{early} and {late}");
    assert_eq!(early + late, whole.total());

    succeed(&mut scene.ebprof("diff p.html p.html -o d.html"));
    assert_fails(&mut scene.ebprof("report d.html"), 2, "holds a comparison");
}

#[test]
fn a_stored_page_of_version_1_opens() {
    let read = |options: &[&str]| {
        let page = format!("{TOP}/fixtures/html/version-1.html");
        text(&succeed(ebprof().args(["convert", &page]).args(options)).stdout)
    };
    let expected = std::fs::read_to_string(format!("{TOP}/fixtures/html/version-1.folded"));
    assert_eq!(read(&["--lines", "--from", "200ms"]), expected.unwrap());
}
