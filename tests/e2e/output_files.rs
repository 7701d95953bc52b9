//! Where the data goes, and what happens when it cannot.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::process::Command;

use crate::support::scene::{NOBODY, Scene, assert_fails};
use crate::support::{succeed, text};

fn scene_with_input() -> Scene {
    let scene = Scene::new();
    fs::write(scene.path("in.txt"), "app;main;work 12\n").unwrap();
    scene
}

#[test]
fn a_bad_output_is_found_before_the_command_runs() {
    let scene = Scene::new();
    symlink("loop", scene.path("loop")).unwrap();
    for (options, cause) in [
        ("-o absent/out", "cannot write absent/out: No such file"),
        ("-o absent/", "cannot write absent/: No such file"),
        ("-o .", "Is a directory"),
        ("-o loop", "Too many levels"),
        ("--stats absent/out", "cannot write absent/out"),
        ("-o out --stats ./out", "the same place"),
        ("--stats -", "the same place"),
    ] {
        let mut command = scene.ebprof(&format!("record {options} -- touch ran"));
        assert_fails(&mut command, 125, cause);
        assert_eq!(scene.names(), ["loop"]);
    }
}

#[test]
fn a_full_disk_keeps_the_old_file_and_leaves_no_other() {
    let scene = scene_with_input();
    // The graph's script alone is more than the two pages that are left.
    let script = r#"mkdir small && mount -t tmpfs -o size=12k none small && echo old > small/out
        "$0" svg in.txt -o small/out; status=$?; ls -A small; cat small/out; exit $status"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_ebprof")]);
    let output = assert_fails(command.current_dir(scene.path("")), 2, "No space left");
    assert!(text(&output.stderr).contains("help: free some space"));
    assert_eq!(text(&output.stdout), "out\nold\n");
}

#[test]
fn a_recording_that_cannot_be_written_is_saved_elsewhere() {
    let scene = Scene::new();
    scene.shares();
    let mut command = scene.ebprof("record -- ./shares 0.2");
    command.stdout(File::create("/dev/full").unwrap());
    let output = assert_fails(&mut command, 125, "No space left");
    scene.assert_rescued(&text(&output.stderr));
}

#[test]
fn another_users_link_is_never_followed() {
    let scene = scene_with_input();
    fs::write(scene.path("precious"), "kept").unwrap();
    for (link, target) in [("file", "precious"), ("directory", "."), ("new", "absent")] {
        symlink(target, scene.path(link)).unwrap();
        lchown(scene.path(link), Some(NOBODY), None).unwrap();
    }
    symlink("file", scene.path("ours")).unwrap();
    let before = scene.names();
    for path in ["file", "directory/precious", "new", "ours"] {
        let mut command = scene.ebprof(&format!("svg in.txt -o {path}"));
        assert_fails(&mut command, 2, "symbolic link that belongs to user 65534");
    }
    let mut command = scene.ebprof_under_sudo("svg in.txt -o file");
    assert_fails(&mut command, 2, "symbolic link");
    assert_eq!(scene.read("precious"), "kept");
    assert_eq!(scene.names(), before);
}

#[test]
fn another_users_file_in_a_shared_directory_is_refused() {
    let scene = scene_with_input();
    fs::set_permissions(scene.path(""), fs::Permissions::from_mode(0o1777)).unwrap();
    fs::write(scene.path("out"), "theirs").unwrap();
    lchown(scene.path("out"), Some(NOBODY), None).unwrap();
    assert_fails(
        &mut scene.ebprof("svg in.txt -o out"),
        2,
        "shared directory",
    );
    assert_eq!(scene.read("out"), "theirs");
    succeed(&mut scene.ebprof_under_sudo("svg in.txt -o out"));
}

#[test]
fn a_replaced_file_keeps_its_mode_and_ones_own_link_to_it() {
    let scene = scene_with_input();
    fs::write(scene.path("out"), "old").unwrap();
    fs::set_permissions(scene.path("out"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink(scene.path("out"), scene.path("latest")).unwrap();
    succeed(&mut scene.ebprof("svg in.txt -o latest"));
    assert!(scene.read("out").contains("work (12 samples"));
    assert!(scene.path("latest").is_symlink());
    assert_eq!(scene.path("out").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn fifos_and_descriptors_are_written_in_place() {
    let scene = scene_with_input();
    let fifo = scene.path("fifo");
    succeed(Command::new("mkfifo").arg(&fifo));
    let writer = scene.ebprof("svg in.txt -o fifo").spawn().unwrap();
    let graph = scene.read("fifo");
    assert!(writer.wait_with_output().unwrap().status.success());
    assert!(graph.contains("work (12 samples"));
    assert!(fifo.metadata().unwrap().file_type().is_fifo());
    for path in ["-", "/dev/stdout", "/dev/fd/1"] {
        let output = succeed(&mut scene.ebprof(&format!("svg in.txt -o {path}")));
        assert_eq!(text(&output.stdout), graph, "{path}");
    }
}

#[test]
fn head_ends_it_quietly() {
    let scene = Scene::new();
    scene.shares();
    let lines: String = (0..900).map(|n| format!("app;f{n} 1\n")).collect();
    fs::write(scene.path("in.txt"), lines).unwrap();
    // The first is more than a pipe holds, and the second less.
    for arguments in ["svg in.txt", "record -q -- sh -c './shares 0.2 >/dev/null'"] {
        let script = format!("set -o pipefail; \"$0\" {arguments} | head -c 5");
        let mut shell = Command::new("bash");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_ebprof")]);
        let output = succeed(shell.current_dir(scene.path("")));
        assert_eq!((output.stdout.len(), &*text(&output.stderr)), (5, ""));
        assert_eq!(scene.names(), ["in.txt", "shares"]);
    }
}
