//! Stops the machine's own programs at arbitrary moments, and compares each frame with gdb's.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::memory::Memory;
use crate::unwind::Registers;

const STOPS: usize = 6;
/// In DWARF's order.
const REGISTERS: &str = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip";

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The registers and frames of a stopped process, which stays stopped.
fn ask_gdb(pid: u32) -> (Registers, Vec<u64>) {
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-p", &pid.to_string()]);
    // With debug information, gdb adds frames for inlined functions and tail calls.
    gdb.args(["-iex", "set debug-file-directory"])
        .env_remove("DEBUGINFOD_URLS");
    gdb.args([
        "-iex",
        "set auto-load off",
        "-ex",
        "set backtrace past-main on",
    ]);
    for name in REGISTERS.split(' ') {
        gdb.args(["-ex", &format!(r#"printf "=%lx\n", ${name}"#)]);
    }
    gdb.args(["-ex", r#"frame apply all -q printf "=%lx\n", $pc"#]);
    let output = gdb.output().expect("gdb is installed");
    let text = String::from_utf8_lossy(&output.stdout);
    let mut values = text
        .lines()
        .filter_map(|line| u64::from_str_radix(line.strip_prefix('=')?, 16).ok());
    let mut registers = Registers::default();
    for (number, name) in (0..).zip(REGISTERS.split(' ')) {
        let value = values
            .next()
            .unwrap_or_else(|| panic!("no {name}: {output:?}"));
        registers.set(gimli::Register(number), Some(value));
    }
    (registers, values.collect())
}

fn compare(program: &str, arguments: &[&str]) {
    let mut command = Command::new(program);
    let child = command.args(arguments).env_clear().stdout(Stdio::null());
    let running = Running(child.spawn().expect(program));
    let pid = Pid::from_child(&running.0);
    let process = procfs::process::Process::new(running.0.id() as i32).unwrap();
    let ticks = || process.stat().unwrap().utime;
    let mut unwinder = super::new_unwinder();
    for _ in 0..STOPS {
        // By CPU time, so that under load too it leaves the dynamic linker, where gdb guesses.
        let enough = ticks() + 3;
        while ticks() < enough {
            assert_ne!(process.stat().unwrap().state, 'Z', "{program} has exited");
            std::thread::sleep(Duration::from_millis(5));
        }
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        let (registers, expected) = ask_gdb(running.0.id());
        let memory = Memory::of(process.pid);
        let (frames, cut) = memory.walk(&mut unwinder, registers);
        let names = |frames: &[u64]| frames.iter().map(|&at| memory.name(at)).collect::<Vec<_>>();
        assert_eq!((names(&frames), cut), (names(&expected), None));
        assert!(frames.len() > 4, "{:?}", names(&frames));
        kill_process(pid, Signal::CONT).unwrap();
    }
}

#[test]
fn xz_has_the_frames_that_gdb_finds() {
    compare("xz", &["-T1", "-c", "-F", "xz", "-f", "/dev/urandom"]);
}

#[test]
fn perl_has_the_frames_that_gdb_finds() {
    let script = "while (1) { my @a = sort { $a cmp $b } map { sprintf '%g', rand } 1..999; s/(\\d)/$1+1/ge for @a }";
    compare("perl", &["-e", script]);
}
