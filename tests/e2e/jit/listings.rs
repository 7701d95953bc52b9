//! The files in which any runtime can list its code.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{chown, lchown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use rustix::process::Signal;

use super::Target;
use crate::agent::node::Node;
use crate::support::ebprof;
use crate::support::folded::Folded;
use crate::support::scene::{NOBODY, Scene, eventually};
use crate::support::workload::{self, Running};

fn generator(scene: &Scene, format: &str) -> Target {
    workload::build("generator.c", &scene.path("generator"), &["-O2"]);
    Target::contained(scene, &format!("./generator {format}"))
}

fn follows_growth_and_reuse(format: &str) {
    let scene = Scene::new();
    let target = generator(&scene, format);
    let recording = target.start_recording(&[]);
    for seconds in [0.4, 0.2] {
        target.await_cpu(seconds);
        target.signal(Signal::USR1);
    }
    target.await_cpu(0.4);
    let recorded = target.finish(recording);
    for name in ["first", "second", "third"] {
        let all = recorded.folded.under(&format!("main;call_{name}"));
        let right = recorded
            .folded
            .under(&format!("main;call_{name};{name}_[j]"));
        // Samples from just after a reuse can have the old name.
        assert!(right > 100 && right > all * 3 / 4, "{name}: {recorded}");
    }
    assert_eq!(recorded.folded.under("[jit]_[j]"), 0, "{recorded}");
}

#[test]
fn a_map_in_a_container_is_followed_as_it_grows_and_reuses_an_address() {
    follows_growth_and_reuse("map");
}

#[test]
fn so_is_a_jitdump_file() {
    follows_growth_and_reuse("dump");
}

#[test]
fn a_map_that_may_not_be_the_processs_own_is_refused() {
    let scene = Scene::new();
    let target = generator(&scene, "map");
    let (map, real) = (scene.path("perf-1.map"), scene.path("real"));
    fs::rename(&map, &real).unwrap();
    let assert_refused = |cause: &str, plant: &dyn Fn(&Path)| {
        plant(&map);
        let recorded = target.record(0.05, &[]);
        assert!(
            recorded.folded.under("call_first;[jit]_[j]") > 0,
            "{recorded}"
        );
        assert_eq!(recorded.folded.under("first_[j]"), 0, "{recorded}");
        assert!(recorded.stderr.contains(cause), "{recorded}");
        fs::remove_file(&map).unwrap();
    };
    let copy = |path: &Path, owner| {
        fs::copy(&real, path).unwrap();
        chown(path, Some(owner), None).unwrap();
    };
    assert_refused("owner does not own it", &|path| copy(path, NOBODY - 1));
    assert_refused("it is a link", &|path| {
        symlink("real", path).unwrap();
        lchown(path, Some(NOBODY), None).unwrap();
    });
    assert_refused("older than the process", &|path| {
        copy(path, NOBODY);
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    });
    copy(&map, NOBODY);
    let printed = target.count_by("func");
    assert!(printed.contains("@[first]"), "{printed}");
}

#[test]
fn five_hundred_processes_keep_their_names_under_an_agent_with_few_descriptors() {
    const COUNT: usize = 500;
    let machine = Node::new();
    let [program, windows] = ["generators", "windows"].map(|it| machine.scene.path(it));
    workload::build("generators.c", &program, &["-O2"]);
    // Other PID namespaces have the same PIDs, so the maps need a /tmp of their own.
    let mut private = Command::new("unshare");
    let script = format!("mount -t tmpfs none /tmp; exec ./generators /tmp {COUNT} both 20");
    private.args(["--mount", "sh", "-ec", &script]);
    let mut running = Running::start(machine.inside(&private).stdin(Stdio::piped()));

    machine.write(
        "agent.toml",
        &format!(
            "output_dir = '{}'\ninterval = '1s'\nfrequency = 999\n\
         [[target]]\nservice = 'jit'\ncmdline = '.*generators.*'",
            windows.display()
        ),
    );
    fs::create_dir(&windows).unwrap();
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=640").arg(ebprof().get_program());
    let agent = machine.agent_from(limited, "--config agent.toml");
    let named = |folded: &Folded| {
        let has_name = |n: &usize| {
            folded.count(|it| it[0] == format!("jit-{n}") && it.contains(&format!("code-{n}_[j]")))
                > 0
        };
        (0..COUNT).filter(has_name).count()
    };
    let read = || {
        let output = ebprof().arg("convert").arg(&windows).output().unwrap();
        Folded::parse(&output.stdout)
    };
    eventually("each process has been sampled", || {
        writeln!(running.0.stdin.as_ref().unwrap()).unwrap();
        running
            .0
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0; "ready\n".len()])
            .unwrap();
        let folded = read();
        assert_eq!(folded.under("[jit]_[j]"), 0, "{}", agent.log());
        named(&folded) == COUNT
    });
    let log = agent.stop();
    assert_eq!(read().under("[jit]_[j]"), 0, "{log}");
}
