//! The name `flamegraph`, the link that gives it, and the graph's script in a browser.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::scene::{Scene, assert_fails, await_end, eventually, let_it_sample, signal};
use crate::support::{succeed, text};

fn flamegraph(scene: &Scene, arguments: &str) -> Command {
    let mut command = scene.ebprof(arguments);
    command.arg0("/usr/local/bin/flamegraph");
    command
}

fn await_reading(reader: &Child) {
    eventually("it blocks SIGINT", || {
        let status = Process::new(reader.id() as i32).unwrap().status().unwrap();
        status.sigblk & 1 << (Signal::INT.as_raw() - 1) != 0
    });
}

/// Runs the link with the default action for SIGINT, which a background job would ignore.
fn interruptible(scene: &Scene, arguments: &[&str]) -> Command {
    let link = scene.path("flamegraph");
    symlink(env!("CARGO_BIN_EXE_ebprof"), &link).unwrap();
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(link).args(arguments);
    command.current_dir(scene.path(""));
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

#[test]
fn it_draws_a_file_and_never_records_unasked() {
    let scene = Scene::new();
    fs::write(scene.path("in"), "app;a;leaf 1\napp;b;leaf 3\n").unwrap();
    let draw = |command: &mut Command| text(&succeed(command).stdout);
    let svg = draw(&mut flamegraph(&scene, "in"));
    assert_eq!(svg, draw(&mut scene.ebprof("svg in")));
    assert!(svg.contains("<title>leaf (3 samples"));
    let reversed = draw(&mut flamegraph(&scene, "--reverse in"));
    assert!(reversed.contains("<title>leaf (4 samples") && reversed.contains("<title>app (3 "));
    assert!(draw(&mut flamegraph(&scene, "")).contains("has no samples"));
    assert_fails(&mut flamegraph(&scene, "missing"), 2, "cannot open missing");
}

#[test]
fn a_signal_to_the_whole_pipeline_yields_the_graph() {
    let scene = Scene::new();
    let busy = scene.busy();
    let mut record = scene.ebprof(&format!("record -F 99 -p {}", busy.pid()));
    let mut profiler = record.process_group(0).spawn().unwrap();
    let mut reader = interruptible(&scene, &["-o", "out.svg"]);
    reader.stdin(profiler.stdout.take().unwrap());
    let reader = reader.process_group(profiler.id() as i32).spawn().unwrap();
    let_it_sample(&profiler, &busy);
    await_reading(&reader);
    kill_process_group(Pid::from_child(&profiler), Signal::INT).unwrap();
    assert!(await_end(profiler).status.success());
    assert!(await_end(reader).status.success());
    assert!(scene.read("out.svg").contains("<title>main ("));
}

#[test]
fn another_interrupt_stops_it_without_a_graph() {
    let scene = Scene::new();
    let mut command = interruptible(&scene, &["-o", "out.svg"]);
    let mut reader = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = reader.stdin.take().unwrap();
    pipe.write_all(b"app;work 1\n").unwrap();
    await_reading(&reader);
    eventually("it ends", || {
        signal(&reader, Signal::INT);
        reader.try_wait().unwrap().is_some()
    });
    assert_eq!(reader.wait().unwrap().code(), Some(130));
    assert_eq!(scene.names(), ["flamegraph"]);
}

/// Runs the installer's step as if through sudo, with stand-ins for the look-ups of the user.
fn link(scene: &Scene) {
    for directory in ["bin", "tools"] {
        fs::create_dir_all(scene.path(directory)).unwrap();
    }
    for (tool, body) in [
        ("getent", "echo u:x:1:1::$SCENE/user:/bin/sh"),
        ("runuser", "echo Welcome; echo $SCENE/login"),
    ] {
        let path = scene.path("tools").join(tool);
        fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let script = r#"set -euo pipefail; . scripts/setup.sh
        for tool in cut ln readlink tail timeout; do ln -sf "$(type -P $tool)" "$SCENE/tools"; done
        PATH=$SCENE/tools:$SCENE/path HOME=$SCENE/root SUDO_USER=u link_flamegraph "$SCENE/bin""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).env("SCENE", scene.path(""));
    succeed(bash.current_dir(env!("CARGO_MANIFEST_DIR")));
}

#[test]
fn the_installer_links_the_name_only_if_it_is_free() {
    let scene = Scene::new();
    for _ in 0..2 {
        link(&scene);
        assert_eq!(
            fs::read_link(scene.path("bin/flamegraph")).unwrap(),
            *"ebprof"
        );
    }
    for directory in ["bin", "path", "login", "root/.cargo/bin", "user/.cargo/bin"] {
        for is_dangling in [false, true] {
            let scene = Scene::new();
            fs::create_dir_all(scene.path(directory)).unwrap();
            let other = scene.path(directory).join("flamegraph");
            match is_dangling {
                true => symlink("gone", &other).unwrap(),
                false => fs::write(&other, "theirs").unwrap(),
            }
            link(&scene);
            match is_dangling {
                true => assert_eq!(fs::read_link(&other).unwrap(), *"gone"),
                false => assert_eq!(fs::read_to_string(&other).unwrap(), "theirs"),
            }
            let made = fs::symlink_metadata(scene.path("bin/flamegraph")).is_ok();
            assert_eq!(made, directory == "bin", "{directory}");
        }
    }
}

#[test]
fn a_browser_fits_names_after_zooming_and_searches_whole_names() {
    let scene = Scene::new();
    let package = "example.com/a/long/import/path".repeat(3);
    let stacks = format!("app;{package}/db.(*Pool).Get;leaf 1\napp;other 9\n");
    fs::write(scene.path("in"), stacks).unwrap();
    let svg = text(&succeed(&mut scene.ebprof("svg in")).stdout);
    let actions = r#"<script>addEventListener("load", () => setTimeout(() => {
        const box = [...frames.children].find((box) => box.textContent.includes("Pool"));
        const seen = [box.lastChild.textContent];
        search("example.com");
        seen.push(matchedtxt.textContent);
        box.dispatchEvent(new MouseEvent("click", { bubbles: true }));
        seen.push(box.lastChild.textContent.trim());
        svg.setAttribute("seen", seen.join("|"));
    }, 100));</script></svg>"#;
    let page = svg.strip_suffix("</svg>").unwrap().to_owned() + actions;
    fs::write(scene.path("a.svg"), page).unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
    ]);
    browser.args([
        "--window-size=1200,400",
        "--virtual-time-budget=1000",
        "--dump-dom",
    ]);
    browser.arg(format!(
        "--user-data-dir={}",
        scene.path("browser").display()
    ));
    let dom = text(&succeed(browser.arg(scene.path("a.svg"))).stdout);
    let seen = dom
        .split("seen=\"")
        .nth(1)
        .and_then(|rest| rest.split('"').next());
    let expected = format!("db.(*Pool).Get|Matched: 10.0%|{package}/db.(*Pool).Get");
    assert_eq!(seen, Some(&*expected));
}
