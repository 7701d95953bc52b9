//! Cgroups and containers as targets, and files that only a container can see.

use std::fs;
use std::process::Command;

use crate::support::cgroup::{Group, new_id};
use crate::support::recording::{Recorded, Recording, assert_near, record};
use crate::support::scene::{Scene, assert_fails};
use crate::support::succeed;
use crate::support::workload::{self, Running};

#[track_caller]
fn assert_only(pid: &str, recorded: &Recorded) {
    let (folded, root) = (&recorded.folded, format!("shares-{pid}"));
    assert_eq!(folded.under(&root), folded.total(), "{recorded}");
    assert!(folded.under("main;sixty;spin") > 20, "{recorded}");
}

#[test]
fn a_cgroup_has_those_below_it_and_its_removal_ends_the_recording() {
    let scene = Scene::new();
    let _stranger = scene.busy();
    for group in Group::in_each_hierarchy() {
        let mut target = Running::start(group.shell().arg(scene.path("shares")));
        let pid = target.pid();
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        let line = listed
            .lines()
            .find(|line| line.contains("/ebprof-"))
            .unwrap();
        let path = line.rsplit(':').next().unwrap();
        let recordings = [group.path(), line, path].map(|name| {
            let mut recording = Recording::start(&["--cgroup", name, "-F", "499", "--show-pid"]);
            recording.await_sampling();
            recording
        });
        target.await_cpu(0.3);
        drop((target, group));
        for recording in recordings {
            assert_only(&pid, &recording.finish());
        }
    }
}

#[test]
fn a_container_is_found_by_the_start_of_its_id() {
    let scene = Scene::new();
    let _stranger = scene.busy();
    for slice in Group::in_each_hierarchy() {
        let start = &new_id()[..12];
        let id = |digit: &str| format!("{start}{}", digit.repeat(52));
        let group = |name: String| Group::new(slice.directory.clone(), &name);
        let container = group(format!("libpod-{}.scope", id("a")));
        let _others = [format!("libpod-conmon-{}.scope", id("a")), id("b")].map(group);
        let mut target = Running::start(container.shell().arg(scene.path("shares")));
        let mut recording =
            Recording::start(&["--container", &id("a")[..13], "-F", "499", "--show-pid"]);
        recording.await_sampling();
        target.await_cpu(0.3);
        recording.signal(rustix::process::Signal::TERM);
        assert_only(&target.pid(), &recording.finish());
        for (target, cause) in [
            (format!("--container {start}"), "2 containers have an ID"),
            (format!("--container {start}c"), "no running container"),
            ("--container web".into(), "not a container ID"),
            (format!("--cgroup /{start}"), "no such cgroup"),
            ("--cgroup /tmp".into(), "no such cgroup"),
        ] {
            assert_fails(&mut scene.ebprof(&format!("svg {target}")), 2, cause);
        }
    }
}

#[test]
fn ebprof_works_in_a_pid_and_cgroup_namespace() {
    let scene = Scene::new();
    let shares = scene.shares();
    for group in Group::in_each_hierarchy() {
        let kind = match group.directory.join("cgroup.type").exists() {
            true => "cgroup2",
            false => "cgroup -o pids",
        };
        let script = format!(
            r#"set -e; mount -t tmpfs none /sys/fs/cgroup; mount -t {kind} none /sys/fs/cgroup
            mkdir /sys/fs/cgroup/app; {} >/dev/null & echo $! >/sys/fs/cgroup/app/cgroup.procs
            echo "pid $!" >&2; "$@"; kill $!; wait; rmdir /sys/fs/cgroup/app"#,
            shares.display()
        );
        let mut shell = group.shell();
        shell.args("unshare --pid --cgroup --fork --kill-child --mount-proc sh -c".split(' '));
        shell.args([&script, "sh", env!("CARGO_BIN_EXE_ebprof")]);
        let arguments = ["--cgroup", "/app", "-F", "999", "-d", "1", "--show-pid"];
        let recorded = Recording::start_with(shell, &arguments).finish();
        assert_only(
            recorded.stderr.split_whitespace().nth(1).unwrap(),
            &recorded,
        );
    }
}

/// Ways to make `root` the root directory, from a copy of `image` that nobody else can see.
const ENTRIES: [&str; 3] = [
    "mount -t tmpfs none root; cp -a image/. root; cd root; pivot_root . old; exec",
    "mount -t tmpfs none root; cp -a image/. root; exec chroot root",
    "mount -t tmpfs none rw; mkdir rw/lower rw/upper rw/work; cp -a image/. rw/lower
     mount -t overlay -o lowerdir=rw/lower,upperdir=rw/upper,workdir=rw/work none root
     cd root; pivot_root . old; exec",
];

/// Has a stripped `/app/shares` in `image`, with its symbols in a file beside it.
fn image() -> Scene {
    let scene = Scene::new();
    for directory in ["image/app", "image/old", "root", "rw"] {
        fs::create_dir_all(scene.path(directory)).unwrap();
    }
    workload::build(
        "shares.c",
        &scene.path("image/app/shares"),
        &["-O1", "-g", "-static"],
    );
    let split = "objcopy --only-keep-debug shares shares.debug
                 objcopy --strip-all --add-gnu-debuglink=shares.debug shares";
    succeed(
        Command::new("sh")
            .args(["-ec", split])
            .current_dir(scene.path("image/app")),
    );
    scene
}

fn enter(scene: &Scene, entry: &str, seconds: &str) -> [String; 5] {
    let script = format!(
        "cd {}; {entry} /app/shares {seconds}",
        scene.path("").display()
    );
    ["unshare", "--mount", "sh", "-ec", &script].map(String::from)
}

#[test]
fn a_running_container_is_named_from_its_own_files() {
    let scene = image();
    for entry in ENTRIES {
        let [program, arguments @ ..] = enter(&scene, entry, "600");
        let mut target = Running::start(Command::new(program).args(arguments));
        let mut recording = Recording::start(&["-F", "999", "-p", &target.pid()]);
        recording.await_sampling();
        target.await_cpu(0.3);
        drop(target);
        let recorded = recording.finish();
        assert_near(
            recorded.folded.percent("main;sixty;spin"),
            60.0,
            15.0,
            format!("{entry}{recorded}"),
        );
    }
}

#[test]
fn a_brief_container_is_named_after_its_mounts_are_gone() {
    let scene = image();
    for entry in ENTRIES {
        let options = ["-F", "4999", "--"].map(String::from);
        // The time includes that of the shell before the exec.
        let recorded = record(&[&options[..], &enter(&scene, entry, "0.04")].concat());
        let samples = recorded.folded.under("shares");
        assert!(
            recorded.folded.under("spin") > samples / 2,
            "{entry}{recorded}"
        );
        assert!(
            recorded.folded.under("main;sixty;spin") > 20,
            "{entry}{recorded}"
        );
    }
}
