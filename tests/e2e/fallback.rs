//! Recording without BPF.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::recording::{Recorded, Recording, assert_near};
use crate::support::scene::{NOBODY, Scene, assert_fails};
use crate::support::workload::{self, Running};
use crate::support::{succeed, text};

fn paranoia() -> i32 {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    level.unwrap().trim().parse().unwrap()
}

/// Runs ebprof with the kernel's BTF hidden, so that even root cannot use BPF.
pub fn without_btf() -> Command {
    let mut unshare = Command::new("unshare");
    let script = r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#;
    unshare.args([
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        env!("CARGO_BIN_EXE_ebprof"),
    ]);
    unshare
}

/// A user who cannot use BPF. The scene has a copy of ebprof, because the build directory may be
/// closed to other users.
struct User {
    scene: Scene,
    uid: u32,
}

impl User {
    fn new(uid: u32) -> Self {
        let scene = Scene::new();
        // cp keeps the descriptor that writes the copy away from this process's other children,
        // which would make it "busy".
        succeed(
            Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_ebprof"))
                .arg(scene.path("ebprof")),
        );
        Self { scene, uid }
    }

    /// Returns root, who may use perf events on every kernel, and `nobody` if that is allowed too.
    fn all() -> impl Iterator<Item = Self> {
        [Self::new(0)].into_iter().chain(Self::nobody_if_allowed())
    }

    /// Returns `None` if the kernel forbids perf events to `nobody`, after checking ebprof's error.
    fn nobody_if_allowed() -> Option<Self> {
        let user = Self::new(NOBODY);
        // Only Debian's and Ubuntu's kernels give a meaning to levels above 2.
        let mut trial = user.run("ebprof");
        let output = trial.args(["record", "--", "true"]).output().unwrap();
        if paranoia() <= 2 || output.status.success() {
            return Some(user);
        }
        let output = assert_fails(&mut trial, 125, "kernel.perf_event_paranoid=2");
        assert!(text(&output.stderr).contains("ebprof …"));
        None
    }

    fn run(&self, program: &str) -> Command {
        let mut command = Command::new(self.scene.path(program));
        command
            .uid(self.uid)
            .gid(self.uid)
            .current_dir(self.scene.path(""));
        command
    }

    fn build(&self, name: &str) {
        let flags = ["-O2", "-fomit-frame-pointer"];
        workload::build(&format!("{name}.c"), &self.scene.path(name), &flags);
    }

    fn start(&self, arguments: &[&str]) -> Recording {
        let mut ebprof = match self.uid {
            0 => without_btf(),
            _ => self.run("ebprof"),
        };
        ebprof.current_dir(self.scene.path(""));
        Recording::start_fallback(self.uid, ebprof, arguments)
    }

    /// Starts a workload and a recording of it, and suspends ebprof until its buffer has overflowed.
    fn overflow(&self) -> (Running, Recording) {
        self.build("shares");
        let mut target = Running::start(&mut self.run("shares"));
        let mut recording = self.start(&["-F", "499", "-p", &target.pid()]);
        recording.await_sampling();
        recording.signal(rustix::process::Signal::STOP);
        target.await_cpu(0.8);
        (target, recording)
    }
}

/// The CPU time that a recording at 499 Hz accounts for.
fn accounted_seconds(recorded: &Recorded) -> f64 {
    (recorded.stat("samples") + recorded.stat("unseen")) as f64 / 499.0
}

#[test]
fn a_command_has_whole_stacks_and_true_shares() {
    for user in User::all() {
        user.build("shares");
        let recorded = user
            .start(&["-F", "499", "--", "sh", "-c", "./shares 1; true"])
            .finish();
        assert!(
            recorded
                .stderr
                .contains("sampled with perf events, which miss")
        );
        assert_near(accounted_seconds(&recorded), 1.0, 0.25, &recorded);
        let whole = recorded.folded.under("shares;_start") as f64;
        let arrived = recorded.stat("samples") - recorded.stat("lost");
        assert!(whole > 0.98 * arrived as f64, "{recorded}");
        let sixty = recorded.folded.under("main;sixty;spin") as f64;
        assert_near(sixty / whole, 0.6, 0.12, &recorded);
    }
}

#[test]
fn time_in_the_kernel_is_sampled_or_reported() {
    for user in User::all() {
        user.build("system_calls");
        let recorded = user
            .start(&["-F", "499", "-U", "--", "./system_calls", "1"])
            .finish();
        assert_near(accounted_seconds(&recorded), 1.0, 0.25, &recorded);
        if user.uid == 0 || paranoia() < 2 {
            assert!(recorded.folded.under("[kernel]") > 25, "{recorded}");
        } else {
            assert!(recorded.stat("unseen") > 25, "{recorded}");
            assert!(
                recorded.stderr.contains("is not in the profile"),
                "{recorded}"
            );
            assert_fails(
                user.run("ebprof").args(["record", "-K", "--", "true"]),
                125,
                "leave out -K",
            );
        }
    }
}

#[test]
fn a_pid_has_its_threads_and_children_until_they_exit() {
    for user in User::all() {
        user.build("family");
        let mut target = Running::start(user.run("family").stdin(Stdio::piped()));
        let pid = target.pid();
        let [all, alone] = ["--threads", "--no-children"].map(|flag| {
            let mut recording = user.start(&[flag, "-F", "199", "-p", &pid]);
            recording.await_sampling();
            recording
        });
        target.0.stdin.take().unwrap().write_all(b"go\n").unwrap();
        target.await_cpu(0.6);
        drop(target);
        let (all, alone) = (all.finish(), alone.finish());
        for (root, function) in [
            (["family", "[NET 0]"], "early_thread"),
            (["family", "Worker_1"], "late_thread"),
            (["a:b", "a:b"], "early_child"),
            (["t", "t"], "late_child"),
        ] {
            let samples = all
                .folded
                .count(|f| f.len() > 2 && f[..2] == root && f.contains(&function.into()));
            assert!(samples > 10, "{function}: {all}");
        }
        assert!(alone.folded.under("late_thread") > 10, "{alone}");
        assert_eq!(
            alone.folded.count(|f| f[0] == "t" || f[0] == "a:b"),
            0,
            "{alone}"
        );
    }
}

#[test]
fn samples_that_overflow_the_buffer_are_counted_as_lost() {
    for user in User::all() {
        let (mut target, recording) = user.overflow();
        recording.signal(rustix::process::Signal::CONT);
        target.await_cpu(0.5);
        drop(target);
        let recorded = recording.finish();
        assert!(recorded.stat("lost") > 50, "{recorded}");
        assert!(accounted_seconds(&recorded) > 1.2, "{recorded}");
    }
}

#[test]
fn a_loss_that_no_sample_follows_is_counted_too() {
    for user in User::all() {
        let (target, recording) = user.overflow();
        drop(target);
        recording.signal(rustix::process::Signal::CONT);
        let recorded = recording.finish();
        assert!(recorded.stat("lost") > 50, "{recorded}");
        assert!(recorded.stat("unseen") < 50, "{recorded}");
    }
}

#[test]
fn what_needs_privilege_gets_the_remedies() {
    let user = User::new(NOBODY);
    for target in [&["-a"][..], &["--cgroup", "/"]] {
        let mut ebprof = user.run("ebprof");
        let output = assert_fails(ebprof.arg("record").args(target), 2, "run `sudo ");
        assert!(text(&output.stderr).contains("-p PID or `-- COMMAND`"));
    }
    let roots = user.scene.busy();
    assert_fails(
        user.run("ebprof").args(["record", "-p", &roots.pid()]),
        2,
        "run `sudo ",
    );
}

#[test]
fn doctor_says_what_the_fallback_can_do() {
    let (user, expected) = match User::nobody_if_allowed() {
        Some(user) => (user, "ok    fallback: -p and"),
        None => (User::new(NOBODY), "FAIL  fallback: "),
    };
    let report = text(&user.run("ebprof").arg("doctor").output().unwrap().stdout);
    assert!(report.contains(expected), "{report}");
}

#[test]
fn root_on_a_kernel_without_btf_gets_kernel_frames() {
    let scene = Scene::new();
    let program = workload::build("system_calls.c", &scene.path("calls"), &["-O2"]);
    let arguments = ["-F", "499", "--", program.to_str().unwrap(), "0.5"];
    let recorded = Recording::start_fallback(0, without_btf(), &arguments).finish();
    let both =
        |f: &[String]| f[1..].starts_with(&["_start".into()]) && f.contains(&"vfs_read_[k]".into());
    assert!(recorded.folded.count(both) > 10, "{recorded}");
}
