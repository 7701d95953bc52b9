//! The agent works with the capabilities in `deploy/`, at the settings of Debian and Ubuntu.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::process::Command;

use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};

use super::settings::{PARANOID, SECOND_CPU, Setting};
use crate::agent::node::written_to;
use crate::deploy::{assert_no_thread_has_sys_admin, confined, granted};
use crate::support::folded::Folded;
use crate::support::scene::{NOBODY, Scene, assert_fails, eventually, signal};
use crate::support::workload::{Built, Running};

/// An agent that samples `shares` into files.
struct Agent {
    scene: Scene,
    running: Running,
    process: Process,
}

impl Agent {
    fn start(uid: u32, capabilities: &[&str]) -> Self {
        let scene = Scene::new();
        fs::create_dir(scene.path("out")).unwrap();
        chown(scene.path("out"), Some(uid), None).unwrap();
        let mut command = confined(uid, capabilities);
        command.args("agent --output-dir out --match shares --interval 5m".split(' '));
        command.current_dir(scene.path(""));
        command.stderr(File::create(scene.path("log")).unwrap());
        let mut running = Running(command.spawn().unwrap());
        eventually("the agent starts", || {
            let (ended, log) = (running.0.try_wait().unwrap(), scene.read("log"));
            assert!(ended.is_none(), "{log}");
            log.contains("started")
        });
        let process = Process::new(running.0.id() as i32).unwrap();
        assert_no_thread_has_sys_admin(&process);
        Self {
            scene,
            running,
            process,
        }
    }

    fn children(&self) -> Vec<u32> {
        self.process.task_main_thread().unwrap().children().unwrap()
    }

    fn stop(mut self) -> Folded {
        signal(&self.running.0, Signal::TERM);
        assert!(
            self.running.0.wait().unwrap().success(),
            "{}",
            self.scene.read("log")
        );
        println!("{}", self.scene.read("log"));
        written_to(&self.scene.path("out"))
    }
}

#[test]
#[ignore = "needs a VM"]
fn the_unit_and_the_daemon_set_work_on_a_paranoid_kernel() {
    let shares = Built::new("shares.c", &["-O0"]);
    let of_pod = [granted(), vec!["IPC_LOCK"]].concat();
    for (level, uid, capabilities) in [("3", NOBODY, granted()), ("4", 0, of_pod)] {
        let _paranoid = Setting::new(PARANOID, level);
        let agent = Agent::start(uid, &capabilities);
        let [broker] = agent.children()[..] else {
            panic!("{:?}", agent.children());
        };
        // As `pkill -HUP ebprof` would.
        kill_process(Pid::from_raw(broker as i32).unwrap(), Signal::HUP).unwrap();
        let broker = Process::new(broker as i32).unwrap();
        Running::start(&mut Command::new(shares.path())).await_cpu(1.0);
        assert!(broker.is_alive());
        let profile = agent.stop();
        assert!(profile.under("main;sixty;spin") > 10, "{profile}");
        eventually("the broker ends", || !broker.is_alive());
    }
}

#[test]
#[ignore = "needs a VM"]
fn nothing_keeps_sys_admin_where_the_kernel_does_not_ask_for_it() {
    let _lenient = Setting::new(PARANOID, "2");
    assert!(Agent::start(NOBODY, &granted()).children().is_empty());
}

#[test]
#[ignore = "needs a VM"]
fn without_sys_admin_a_paranoid_kernel_is_named_as_the_cause() {
    let _paranoid = Setting::new(PARANOID, "3");
    let mut narrow = granted();
    narrow.retain(|&name| name != "SYS_ADMIN");
    let help = "is 3, at which CAP_PERFMON is not enough\nhelp: grant CAP_SYS_ADMIN";
    let mut command = confined(NOBODY, &narrow);
    assert_fails(command.args(["agent", "--output-dir", "/tmp"]), 2, help);
}

#[test]
#[ignore = "needs a VM"]
fn a_cpu_that_comes_online_is_sampled_after_sys_admin_is_given_up() {
    let (_paranoid, offline) = (Setting::new(PARANOID, "3"), Setting::new(SECOND_CPU, "0"));
    let shares = Built::new("shares.c", &["-O0"]);
    let agent = Agent::start(NOBODY, &granted());
    let links = || {
        let fds = agent.process.fd().unwrap().flatten();
        fds.filter(|fd| format!("{:?}", fd.target).contains("bpf_link"))
            .count()
    };
    let before = links();
    drop(offline);
    let mut target = Running::start(Command::new("taskset").args(["2", shares.path()]));
    eventually("the program is attached on that CPU", || links() > before);
    target.await_cpu(2.0);
    let profile = agent.stop();
    assert!(profile.under("spin") > 50, "{profile}");
}
