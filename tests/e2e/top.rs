//! `ebprof top` in tmux: its keys, and the state in which it leaves the terminal.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::folded::Folded;
use crate::support::scene::{NOBODY, Scene, assert_fails, eventually};
use crate::support::{succeed, text};

const STACKS: &str = "app;main;parse;copy 50\napp;main;send;copy 30\napp;main;send 20\n";

/// A tmux server of its own, with a shell in the scene's directory.
struct Tmux {
    scene: Scene,
}

impl Tmux {
    fn start() -> Self {
        let tmux = Self {
            scene: Scene::new(),
        };
        fs::write(tmux.scene.path("in.folded"), STACKS).unwrap();
        symlink(env!("CARGO_BIN_EXE_ebprof"), tmux.scene.path("ebprof")).unwrap();
        // Unlike bash, dash does not repair the terminal's mode, which would hide a fault.
        let shell = "exec env -u SUDO_UID -u ENV PS1='ready> ' dash -i";
        tmux.run(&["new-session", "-d", "-x100", "-y30", shell]);
        tmux.await_text("ready>");
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]);
        command.arg(self.scene.path("socket")).env_remove("TMUX");
        command.env("LC_ALL", "C.UTF-8").env("SHELL", "/bin/sh");
        command.current_dir(self.scene.path(""));
        command
    }

    fn run(&self, arguments: &[&str]) -> String {
        text(&succeed(self.command().args(arguments)).stdout)
    }

    fn press(&self, keys: &str) {
        self.run(&Vec::from_iter(
            ["send-keys"].into_iter().chain(keys.split(' ')),
        ));
    }

    fn enter(&self, line: &str) {
        self.run(&["send-keys", line, "Enter"]);
    }

    /// Runs ebprof with `arguments`. The file `pid` gets its PID.
    fn top(&self, arguments: &str) {
        let start = r#"sh -c 'echo $$ > pid; exec "$@"' - ./ebprof top"#;
        self.enter(&format!("clear; {start} {arguments}; echo status=$?"));
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.scene.read("pid").trim().parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn await_screen(&self, is_right: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if is_right(&screen) {
                return screen;
            }
            assert!(start.elapsed().as_secs() < 30, "the screen is:\n{screen}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn await_text(&self, wanted: &str) -> String {
        self.await_screen(|screen| screen.contains(wanted))
    }

    /// The terminal's mode, and whether the alternate screen, the cursor and wrapping are on.
    fn state(&self) -> String {
        let device = self.run(&["display", "-p", "#{pane_tty}"]);
        let mode = succeed(Command::new("stty").args(["-g", "-F", device.trim()]));
        let flags = "#{alternate_on} #{cursor_flag} #{wrap_flag}";
        text(&mode.stdout) + &self.run(&["display", "-p", flags])
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

#[test]
fn keys_lead_through_a_file_and_save_a_part_of_it_without_replacing_anything() {
    let tmux = Tmux::start();
    let scene = &tmux.scene;
    fs::write(scene.path("ebprof-top-1.folded"), "mine").unwrap();
    symlink("planted", scene.path("ebprof-top-2.folded")).unwrap();
    tmux.enter(&format!("export SUDO_UID={NOBODY} SUDO_GID={NOBODY}"));
    tmux.top("in.folded in.folded --hide main");
    tmux.await_screen(|it| it.contains("200 samples") && it.contains("80.0%   80.0%"));
    tmux.press("Enter");
    tmux.await_text("└ send");
    tmux.press("Escape");
    tmux.await_text("FUNCTION");
    tmux.press("/ pars Enter");
    tmux.await_text("matches 50.0%");
    tmux.press("?");
    tmux.await_text("search by regex");
    tmux.press("? f Down Down Left Enter");
    tmux.await_screen(|it| it.contains("seconds: parse") && !it.contains("send"));
    tmux.press("s");
    tmux.await_text("saved ebprof-top-3.folded");
    assert_eq!(scene.read("ebprof-top-3.folded"), "app;parse;copy 100\n");
    let saved = fs::metadata(scene.path("ebprof-top-3.folded")).unwrap();
    assert_eq!(saved.uid(), NOBODY);
    assert_eq!(scene.read("ebprof-top-1.folded"), "mine");
    assert!(!scene.path("planted").exists());

    for (columns, rows) in [("1", "1"), ("9", "3"), ("40", "6")] {
        tmux.run(&["resize-window", "-x", columns, "-y", rows]);
        tmux.press("t");
    }
    tmux.await_screen(|it| it.contains("TOTAL  FUNCTION") && it.contains("parse"));
    tmux.run(&["resize-window", "-x", "100", "-y", "30"]);
    tmux.await_text("SECONDS");
    tmux.press("q");
    tmux.await_text("wrote ebprof-top-3.folded\nstatus=0");
}

#[test]
fn names_stay_text_and_wide_ones_stay_in_their_columns() {
    let tmux = Tmux::start();
    let wide = "日本語".repeat(40);
    let stacks = format!("a;\x1b]2\x07\x1b[?1049lx\u{9b}2J 2\na;{wide} 1\na;📦 1\n");
    fs::write(tmux.scene.path("odd.folded"), stacks).unwrap();
    tmux.top("< odd.folded");
    let screen = tmux.await_text("q quit");
    assert!(screen.contains("[?1049lx"), "{screen}");
    assert_eq!(screen.lines().filter(|it| it.contains('語')).count(), 1);
    assert!(screen.contains('…'), "{screen}");
    tmux.press("f");
    // The wide name's frame has 25 columns: its edge, 11 characters, the ellipsis and a space.
    tmux.await_text(&format!("▏{}日本… ▏📦", "日本語".repeat(3)));
    assert!(tmux.state().ends_with("1 0 0\n"));
}

#[test]
fn every_way_out_restores_the_terminal() {
    let tmux = Tmux::start();
    let original = tmux.state();
    let open = || {
        tmux.top("in.folded");
        tmux.await_text("q quit");
        assert_ne!(tmux.state(), original);
    };
    let assert_restored = |message| {
        tmux.await_screen(|it| it.contains(message) && it.trim_end().ends_with("ready>"));
        assert_eq!(tmux.state(), original, "{message}");
    };
    for key in ["q", "C-c", "C-\\"] {
        open();
        tmux.press(key);
        assert_restored("ready>");
    }
    for signal in [Signal::TERM, Signal::HUP] {
        open();
        kill_process(tmux.pid(), signal).unwrap();
        assert_restored("status=0");
    }

    open();
    tmux.press("C-z");
    assert_restored("Stopped");
    tmux.enter("clear; bg; wait; jobs");
    assert_restored("tty output");
    tmux.enter("fg");
    tmux.await_text("q quit");
    tmux.press("q");
    assert_restored("ready>");

    // These stacks fit in the limit, but the tree for their flame graph does not.
    let deep = (0..2000).map(|root| format!("r{root}{} 1\n", ";a;b".repeat(250)));
    fs::write(tmux.scene.path("deep.folded"), String::from_iter(deep)).unwrap();
    tmux.top("--max-memory 64MiB deep.folded");
    tmux.await_text("q quit");
    tmux.press("f");
    assert_restored("--max-memory");
    tmux.top("-- ./absent");
    assert_restored("status=127");

    open();
    let process = procfs::process::Process::new(tmux.pid().as_raw_pid()).unwrap();
    tmux.run(&["kill-server"]);
    eventually("top ends after a hang-up", || !process.is_alive());
}

#[test]
fn time_blocked_is_ranked_by_the_place_that_waited() {
    let tmux = Tmux::start();
    let wait = "epoll_wait;__x64_sys_epoll_wait_[k];__schedule_[k]";
    let stacks = format!("db;main;XLogFlush;{wait} 750\ndb;main;ReadCommand;{wait} 250\n");
    fs::write(tmux.scene.path("waits.folded"), stacks).unwrap();
    tmux.top("--off-cpu waits.folded");
    let screen = tmux.await_text("q quit");
    let first = screen.lines().nth(3).unwrap();
    assert!(
        first.starts_with("  75.0%") && first.ends_with("XLogFlush"),
        "{screen}"
    );
}

#[test]
fn it_refuses_to_run_without_a_terminal() {
    assert_fails(&mut Scene::new().ebprof("top"), 2, "needs a terminal");
}

#[test]
fn a_live_target_is_shown_until_it_ends_and_no_sample_goes_astray() {
    let tmux = Tmux::start();
    let mut target = tmux.scene.busy();
    tmux.top(&format!("-F 999 --stats stats.json -p {}", target.pid()));
    tmux.await_screen(|it| it.contains("live") && it.contains("sixty"));
    tmux.press("p");
    let paused = tmux.await_text("p resume");
    target.await_cpu(1.2);
    assert_eq!(tmux.await_text("PAUSED"), paused);
    tmux.press("p");
    drop(target);
    let screen = tmux.await_text("the target has exited");
    assert!(screen.lines().nth(3).unwrap().ends_with("burn"), "{screen}");
    tmux.press("s q");
    tmux.await_text("status=0");
    let saved = Folded::parse(tmux.scene.read("ebprof-top-1.folded").as_bytes());
    let stats: serde_json::Value = serde_json::from_str(&tmux.scene.read("stats.json")).unwrap();
    assert_eq!(stats["samples"], saved.total());
    let share = saved.under("sixty") as f64 / saved.total() as f64;
    assert!((0.5..0.7).contains(&share), "{saved}");
}

#[test]
fn a_commands_output_and_the_warnings_come_after_the_view() {
    let tmux = Tmux::start();
    let script = r"printf 'from %s\033[2J\n' stdout; printf 'from %s\n' stderr >&2; cat; exit 7";
    fs::write(tmux.scene.path("noisy"), script).unwrap();
    tmux.top("--focus nothing -- sh noisy");
    let screen = tmux.await_text("the command exited with 7");
    assert!(!screen.contains("from"), "{screen}");
    tmux.press("q");
    let screen = tmux.await_text("status=7");
    assert!(
        screen.contains("from stdout?[2J\nfrom stderr\nwarning: "),
        "{screen}"
    );
}

#[test]
fn a_wait_is_shown_while_it_lasts_and_q_ends_the_command() {
    let tmux = Tmux::start();
    let original = tmux.state();
    tmux.top("--off-cpu -- sleep 600");
    tmux.await_screen(|it| it.contains("THREADS") && it.contains("nanosleep"));
    tmux.press("q");
    tmux.await_text("status=0");
    assert_eq!(tmux.state(), original);
}
