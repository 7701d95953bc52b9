//! Go programs have whole, named stacks, however they were linked.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::recording::{Recorded, assert_near, record};
use crate::support::workload::{Running, source};
use crate::support::{ebprof, succeed, text};

const DEBIANS_GO: &str = "/usr/lib/go-1.19/bin/go";
const STRIPPED: &str = "-ldflags=-s -w";
const MAIN: &str = "runtime.goexit;runtime.main;main.main";
const ROOTS: [&str; 6] = [
    // A new thread, until it enters mstart.
    "runtime.clone",
    "runtime.goexit",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.mstart",
    "runtime.rt0_go",
];

/// The one in PATH, and Debian's if that is another.
fn toolchains() -> Vec<&'static str> {
    let version = |go| succeed(Command::new(go).env_remove("GOROOT").arg("version")).stdout;
    let is_other = Path::new(DEBIANS_GO).exists() && version(DEBIANS_GO) != version("go");
    ["go", DEBIANS_GO][..1 + usize::from(is_other)].to_vec()
}

struct Program {
    _dir: TempDir,
    path: PathBuf,
    label: String,
}

impl Program {
    fn new(go: &str, name: &str, flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("program");
        let mut build = Command::new(go);
        build.env_remove("GOROOT").current_dir(&dir).arg("build");
        succeed(build.args(flags).arg("-o").arg(&path).arg(source(name)));
        Self {
            _dir: dir,
            path,
            label: format!("{go} {flags:?}"),
        }
    }

    /// Checks that the stacks are whole, and that BPF walked most of them.
    fn record(&self, options: &[&str], arguments: &[&str]) -> Recorded {
        let command = ["-F", "999", "--", self.path.to_str().unwrap()];
        let recorded = record(&[options, &command, arguments].concat());
        let whole = 100.0 - recorded.folded.percent("[truncated]");
        let (copied, samples) = (recorded.stat("copied"), recorded.stat("samples"));
        let label = &self.label;
        println!("{label} {arguments:?}: {whole:.1}% whole, {copied} of {samples} copied");
        assert!(whole >= 95.0, "{label}: {recorded}");
        assert!(copied * 3 < samples, "{label}: {recorded}");
        recorded
    }
}

/// Every stack with `frame` goes through one of `paths`, unless it says that it is truncated.
#[track_caller]
fn assert_only_under(recorded: &Recorded, frame: &str, paths: &[&str]) {
    assert!(recorded.folded.under(frame) > 0, "{frame}: {recorded}");
    let astray = recorded.folded.count(|frames| {
        let stack = frames.join(";");
        frames.iter().any(|name| name == frame)
            && frames[1] != "[truncated]"
            && !paths.iter().any(|path| stack.contains(path))
    });
    assert_eq!(astray, 0, "{frame}: {recorded}");
}

#[test]
fn a_stripped_program_has_its_true_shares() {
    for go in toolchains() {
        let program = Program::new(go, "go_work.go", &[STRIPPED]);
        let recorded = program.record(&[], &["shares", "3"]);
        let paths = ["sixty", "thirty", "ten"]
            .map(|name| format!("{MAIN};main.shares;main.{name};main.spin"));
        let all = recorded.folded.under("main.spin") as f64;
        assert!(
            recorded.folded.percent("main.spin;main.mix") > 80.0,
            "{recorded}"
        );
        for (path, share) in paths.iter().zip([60.0, 30.0, 10.0]) {
            let measured = 100.0 * recorded.folded.under(path) as f64 / all;
            println!("{go}: {measured:.1}% for {share}%");
            assert_near(measured, share, 3.0, &recorded);
        }
    }
}

#[test]
fn the_collector_and_the_system_stack_lead_back_to_their_goroutines() {
    for go in toolchains() {
        let program = Program::new(go, "go_work.go", &[STRIPPED]);
        let recorded = program.record(&[], &["allocate", "1"]);
        assert_only_under(
            &recorded,
            "main.tree",
            &["runtime.goexit;main.allocate.func1;main.tree"],
        );
        let workers = "runtime.goexit;runtime.gcBgMarkWorker;runtime.systemstack";
        let started = "gowrap1;runtime.gcBgMarkWorker;runtime.systemstack";
        assert_only_under(&recorded, "runtime.gcDrain", &[workers, started]);

        let recorded = program.record(&[], &["switches", "1.5"]);
        let clock = format!("{MAIN};main.switches;main.clock;time.Now");
        assert!(recorded.folded.percent(&clock) > 5.0, "{recorded}");
        let panic = format!("{MAIN};main.switches;main.fault;main.load;runtime.sigpanic");
        assert_only_under(&recorded, "runtime.gopanic", &[&panic]);
        let growth = "main.grow;main.grow;runtime.morestack;runtime.newstack;runtime.copystack";
        assert!(recorded.folded.under(growth) > 0, "{recorded}");
        let handled = "runtime.sigtramp;runtime.sigtrampgo";
        assert!(recorded.folded.under(handled) > 0, "{recorded}");
        let rootless = recorded.folded.count(|frames| {
            let root = frames[1].as_str();
            frames.iter().any(|name| name.starts_with("runtime."))
                && root != "[truncated]"
                && !ROOTS.contains(&root)
        });
        assert_eq!(rootless, 0, "{recorded}");
    }
}

#[test]
fn c_and_go_call_each_other_in_order() {
    let builds = toolchains().into_iter().map(|go| (go, &[][..]));
    for (go, flags) in builds.chain([("go", &["-buildmode=pie"][..])]) {
        let recorded = Program::new(go, "go_cgo.go", flags).record(&[], &[]);
        let follows = |order: &[&str]| {
            recorded.folded.count(|frames| {
                let mut frames = frames.iter();
                order.iter().all(|name| frames.any(|frame| frame == name))
            })
        };
        let nested = [
            "runtime.goexit",
            "main.main",
            "c_outer",
            "main.goMiddle",
            "c_inner",
        ];
        let in_c = follows(&[&nested[..], &["c_spin"]].concat());
        let called_back = follows(&[&nested[..], &["main.goLeaf"]].concat());
        let in_thread = follows(&["start_thread", "c_thread", "main.goLeaf"]);
        assert!(in_c > 0 && called_back > 0 && in_thread > 0, "{recorded}");
        let cut = follows(&["[truncated]", "c_spin"]) + follows(&["[truncated]", "main.goLeaf"]);
        let all = follows(&["c_spin"]) + follows(&["main.goLeaf"]);
        assert_eq!(in_c + called_back + in_thread + cut, all, "{recorded}");
    }
}

#[test]
fn names_and_lines_do_not_depend_on_linking() {
    let source = std::fs::read_to_string(source("go_work.go")).unwrap();
    let line = |code| 1 + source.lines().position(|line| line.contains(code)).unwrap();
    let path = format!("{MAIN};main.shares;main.sixty;main.spin");
    let external = "-ldflags=-s -w -linkmode=external";
    for flags in [&[][..], &["-buildmode=pie", STRIPPED], &[external]] {
        let program = Program::new("go", "go_work.go", flags);
        let recorded = program.record(&["--no-inline"], &["shares", "0.3"]);
        assert!(recorded.folded.percent(&path) > 30.0, "{recorded}");
        assert_eq!(recorded.folded.under("main.mix"), 0, "{recorded}");

        let mut lines = ebprof();
        lines.args(["record", "--lines", "-F", "999", "--"]);
        let folded = text(&succeed(lines.arg(&program.path).args(["shares", "0.2"])).stdout);
        let call = format!("go_work.go:{}", line("sink = mix(sink)"));
        let is_call = |frame: &str| frame.starts_with("main.spin") && frame.contains(&call);
        let has_call = folded.lines().any(|stack| {
            let frames: Vec<_> = stack.split(';').collect();
            frames
                .windows(2)
                .any(|pair| is_call(pair[0]) && pair[1].starts_with("main.mix"))
        });
        assert!(has_call, "{flags:?}: {folded}");
    }
}

#[test]
fn a_thread_that_is_already_blocked_in_c_has_its_goroutine() {
    for go in toolchains() {
        let program = Program::new(go, "go_cgo.go", &[]);
        let running = Running::start(Command::new(&program.path).arg("block"));
        let recorded = record(&["--off-cpu", "-d", "0.3", "-p", &running.pid()]);
        let blocked = recorded.folded.under("c_block");
        let whole = recorded.folded.count(|frames| {
            frames.join(";").contains(MAIN) && frames.iter().any(|frame| frame == "c_block")
        });
        assert!(blocked > 200_000 && whole == blocked, "{go}: {recorded}");
    }
}
