//! CPython's frames. `EBPROF_TEST_PYTHON` names another interpreter than Debian's, and
//! `EBPROF_TEST_OLD_PYTHON` one that is to be refused.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use object::{Object, ObjectSection, ObjectSymbol};
use rustix::process::Signal;

use crate::agent::node::Node;
use crate::support::folded::Folded;
use crate::support::interpreter::{self, watch};
use crate::support::recording::{Recording, assert_near, record};
use crate::support::scene::{Scene, eventually};
use crate::support::workload::{self, Built, Running};
use crate::support::{ebprof, succeed, text};

const DEBIAN: &str = "/usr/bin/python3";

fn python() -> String {
    std::env::var("EBPROF_TEST_PYTHON").unwrap_or(DEBIAN.into())
}

fn script() -> String {
    workload::source("python_work.py").display().to_string()
}

fn work(arguments: &[&str]) -> Command {
    let mut command = Command::new(python());
    command.arg(script()).args(arguments);
    command
}

/// Only the frames of the workload, without their file, and ebprof's own marks.
fn own(folded: &Folded) -> Folded {
    let others = ["call_back", "native_spin", "[truncated]", "[python]"];
    interpreter::frames_of(folded, &script(), &others)
}

#[track_caller]
fn assert_whole(folded: &Folded) {
    interpreter::assert_whole(folded, "[python]", 95.0);
}

#[test]
fn a_running_program_has_its_true_shares_counted_in_the_kernel() {
    let recorded = watch(&mut work(&["shares"]), &[], 2.02);
    let own = own(&recorded.folded);
    interpreter::assert_whole(&own, "[python]", 99.0);
    interpreter::assert_shares(&own, |name| format!("<module>;shares;{name};spin"));
    let counted = recorded.stat("collapsed_in_kernel");
    assert!(counted > recorded.stat("samples") / 2, "{recorded}");
    assert_eq!(recorded.folded.under("_PyEval_EvalFrameDefault"), 0);
}

#[test]
fn native_keeps_the_interpreters_frames_around_the_calls() {
    let folded = watch(&mut work(&["shares"]), &["--native"], 0.3).folded;
    let module = format!("_PyEval_EvalFrameDefault;<module> ({})", script());
    assert!(folded.percent(&module) > 95.0, "{folded}");
    assert!(folded.percent("PyEval_EvalCode") > 95.0, "{folded}");
    assert!(own(&folded).percent("spin") > 95.0, "{folded}");
}

#[test]
fn native_code_threads_generators_and_coroutines_read_in_order() {
    let bridge = Built::new(
        "python_bridge.c",
        &["-O2", "-shared", "-fPIC", "-fno-optimize-sibling-calls"],
    );
    let recorded = watch(&mut work(&["kinds", bridge.path()]), &[], 1.2);
    let own = own(&recorded.folded);
    assert_whole(&own);
    let paths = [
        "<module>;kinds;call_back;kinds.<locals>.middle;call_back;inner;spin",
        "<module>;kinds;kinds.<locals>.<genexpr>;delegate;generator;spin",
        "<module>;kinds;coroutine;awaited;spin",
        "<module>;kinds;Größe.__init__;Größe.計算;spin",
        "in_thread;spin",
        "without_gil;native_spin",
    ];
    let counts = paths.map(|path| own.count(|frames| frames.join(";") == path));
    assert!(!counts.contains(&0), "{counts:?}\n{own}");
    let is_whole = |frames: &[String]| !frames.iter().any(|frame| frame.starts_with('['));
    let spins = |frames: &[String]| frames.iter().any(|frame| frame.ends_with("spin"));
    let spinning = own.count(|frames| is_whole(frames) && spins(frames));
    assert_eq!(counts.iter().sum::<u64>(), spinning, "{own}");
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_leaf_and_says_so() {
    let recorded = watch(&mut work(&["deep"]), &[], 0.3);
    let own = own(&recorded.folded);
    let spinning = own.stacks.iter().map(|(frames, _)| frames);
    let mut shapes: Vec<_> = spinning
        .filter(|frames| frames.last().is_some_and(|leaf| leaf == "spin"))
        .map(|frames| (frames[0].as_str(), frames.len()))
        .collect();
    shapes.sort_unstable();
    shapes.dedup();
    assert_eq!(shapes, [("<module>", 504), ("[truncated]", 1024)]);
}

#[test]
fn code_that_was_freed_never_gets_the_name_of_its_successor() {
    let recorded = watch(&mut work(&["churn"]), &[], 0.5);
    let folded = &recorded.folded;
    let calls = |made: &str, only: &str| {
        folded.under(&format!(
            "made_{made} (<string>);only_{only} ({})",
            script()
        ))
    };
    assert!(own(folded).under("only_a") > 50, "{recorded}");
    assert_eq!(calls("a", "b") + calls("b", "a"), 0, "{recorded}");
    let warns = recorded.stderr.contains("could not be read");
    assert_eq!(warns, folded.under("[python]") > 0, "{recorded}");
}

#[test]
fn a_command_and_its_forked_child_are_named_with_lines() {
    let arguments = ["-F", "999", "--lines", "--", &python(), &script(), "forks"];
    let recorded = record(&arguments);
    let source = fs::read_to_string(script()).unwrap();
    let line = |code| 1 + source.lines().position(|l| l.trim() == code).unwrap();
    let is_at =
        |frame: &String, name, code| *frame == format!("{name} ({}:{})", script(), line(code));
    let in_child = recorded.folded.count(|frames| {
        frames.windows(2).any(|pair| {
            is_at(&pair[0], "forks", "in_child()") && is_at(&pair[1], "in_child", "spin(0.3)")
        })
    });
    assert!(in_child > 200, "{recorded}");
}

#[test]
fn a_renamed_interpreter_that_only_a_container_has_is_read() {
    let (scene, python) = (Scene::new(), python());
    let home = succeed(Command::new(&python).args(["-c", "import sys; print(sys.base_prefix)"]));
    let enter = format!(
        "mount -t tmpfs none {0}; cp {python} {0}/app; exec {0}/app {1} shares",
        scene.path("").display(),
        script()
    );
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-ec",
        &enter,
    ]);
    let container = Running::start(unshare.env("PYTHONHOME", text(&home.stdout).trim()));
    let children = format!("/proc/{0}/task/{0}/children", container.pid());
    let pid = fs::read_to_string(children).unwrap().trim().to_owned();
    let mut recording = Recording::start(&["-F", "199", "-p", &pid]);
    recording.await_sampling();
    let process = procfs::process::Process::new(pid.parse().unwrap()).unwrap();
    let used_ns = || process.schedstat().unwrap().sum_exec_runtime;
    let goal = used_ns() + 1_000_000_000;
    eventually("it runs", || used_ns() >= goal);
    recording.signal(Signal::TERM);
    let own = own(&recording.finish().folded);
    assert!(own.percent("<module>;shares;sixty;spin") > 30.0, "{own}");
}

#[test]
fn waits_have_python_frames_even_if_they_began_earlier() {
    let mut target = Running::start(work(&["naps"]).stdin(Stdio::piped()));
    let sleep = format!("{} ", libc::SYS_clock_nanosleep);
    eventually("a thread is parked", || {
        let tasks = fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap();
        let mut calls = tasks.map(|task| fs::read_to_string(task.unwrap().path().join("syscall")));
        calls.any(|call| call.unwrap().starts_with(&sleep))
    });
    let mut recording = Recording::start(&["--off-cpu", "-p", &target.pid()]);
    recording.await_sampling();
    writeln!(target.0.stdin.as_mut().unwrap()).unwrap();
    let mut lines = BufReader::new(target.0.stdout.as_mut().unwrap()).lines();
    let spent = lines.next().unwrap().unwrap();
    recording.signal(Signal::TERM);
    let recorded = recording.finish();

    let own = own(&recorded.folded);
    assert_whole(&own);
    let parked = own.under("parked;parked.<locals>.<lambda>") as f64;
    let wall_us = 1e6 * recorded.stats["duration_seconds"].as_f64().unwrap();
    assert_near(parked, wall_us, 0.03 * wall_us, &recorded);
    // A nap blocks for at least the time that it asks for, and at most the time that it takes,
    // which includes being preempted. On an idle machine the two meet.
    let (long, short) = spent.split_once(' ').unwrap();
    for (name, asked_us, spent_us) in [("long", 1.8e6, long), ("short", 0.2e6, short)] {
        let bounds = 0.97 * asked_us..1.001 * spent_us.parse::<f64>().unwrap();
        let blocked_us = own.under(&format!("<module>;naps;{name}_nap")) as f64;
        println!("{name}: {blocked_us} in {bounds:?}");
        assert!(bounds.contains(&blocked_us), "{bounds:?}: {recorded}");
    }
}

#[test]
fn a_bpftrace_program_counts_python_frames_towards_its_limit() {
    let target = Running::start(&mut work(&["shares"]));
    let program = format!(
        "profile:hz:499 /pid == {}/ {{ @[ustack(folded, 2)] = count(); @n++; if (@n > 200) {{ exit(); }} }} \
         END {{ clear(@n); }}",
        target.pid()
    );
    let output = succeed(ebprof().args(["-p", &target.pid(), "-e", &program]));
    let folded = Folded::parse(&output.stdout);
    assert_eq!(folded.count(|frames| frames.len() > 2), 0, "{folded}");
    assert!(own(&folded).percent("sixty;spin") > 25.0, "{folded}");
}

#[test]
fn the_agent_names_a_process_that_is_older_than_itself() {
    let (node, dir) = (Node::new(), tempfile::tempdir().unwrap());
    let _running = Running::start(&mut node.inside(&work(&["shares"])));
    let agent = node.agent_with(&format!(
        "output_dir = '{}'\ninterval = '1s'\n[[target]]\nservice = 'py'\ncmdline = '.*work.py shares'",
        dir.path().display()
    ));
    eventually("a profile has Python frames", || {
        fs::read_dir(dir.path()).unwrap().any(|entry| {
            let output = ebprof().arg("convert").arg(entry.unwrap().path()).output();
            own(&Folded::parse(&output.unwrap().stdout)).under("<module>;shares;sixty;spin") > 0
        })
    });
    agent.stop();
}

/// A copy of Debian's interpreter whose `Py_Version` says 3.99.
fn future_python(scene: &Scene) -> String {
    let bytes = fs::read(DEBIAN).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let mut symbols = elf.dynamic_symbols();
    let version = symbols.find(|s| s.name() == Ok("Py_Version")).unwrap();
    let section = elf
        .section_by_index(version.section_index().unwrap())
        .unwrap();
    let minor = section.file_range().unwrap().0 + version.address() - section.address() + 2;
    // Written by a child, as a descriptor of ours could leak to another and make the file "busy".
    let path = scene.path("python3").display().to_string();
    let edit =
        format!("cp {DEBIAN} {path}; printf c | dd of={path} bs=1 seek={minor} conv=notrunc");
    succeed(Command::new("sh").args(["-ec", &edit]));
    path
}

#[test]
fn another_version_gets_native_frames_and_one_line() {
    let scene = Scene::new();
    let (python, why) = match std::env::var("EBPROF_TEST_OLD_PYTHON") {
        Ok(python) => (python, "is older than Python 3.11"),
        Err(_) => (future_python(&scene), "Python 3.99 is not supported"),
    };
    let recorded = watch(Command::new(python).args([&script(), "shares"]), &[], 0.2);
    assert_eq!(recorded.stderr.matches(why).count(), 1, "{recorded}");
    assert!(
        recorded.folded.percent("_PyEval_EvalFrameDefault") > 90.0,
        "{recorded}"
    );
    assert_eq!(own(&recorded.folded).under("spin"), 0, "{recorded}");
}
