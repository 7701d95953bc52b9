//! Runs a program one instruction at a time, for tests.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// A program under ptrace, which is killed when this is dropped. ptrace requires that it is used
/// only on the thread that started it.
pub struct Tracee(Child);

impl Tracee {
    /// Stops at the program's first instruction.
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe {
            command.pre_exec(
                || match libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                },
            );
        }
        let tracee = Self(command.spawn().expect("the program starts under ptrace"));
        assert_eq!(tracee.wait(), Ok(libc::SIGTRAP));
        tracee
    }

    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// Executes one instruction, and delivers `signal` unless it is 0. Returns the signal that
    /// stopped the program, or its exit status as the error.
    pub fn step(&self, signal: i32) -> Result<i32, i32> {
        // SAFETY: this request takes no pointer.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, self.pid(), 0usize, signal as usize) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
        self.wait()
    }

    /// Returns the registers in the order of the kernel's `struct pt_regs`.
    pub fn registers(&self) -> [u64; 21] {
        let mut words = [0u64; size_of::<libc::user_regs_struct>() / 8];
        // SAFETY: the kernel writes one `user_regs_struct`, which is the size of `words`.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_GETREGS, self.pid(), 0usize, words.as_mut_ptr()) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
        *words.first_chunk().unwrap()
    }

    fn wait(&self) -> Result<i32, i32> {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        let waited = unsafe { libc::waitpid(self.pid(), &mut status, 0) };
        assert_eq!(waited, self.pid());
        match libc::WIFSTOPPED(status) {
            true => Ok(libc::WSTOPSIG(status)),
            false => Err(status),
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // If `wait` has reaped the program, its PID may belong to another process and must not be
        // killed.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
