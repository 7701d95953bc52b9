//! Runs a function in a thread to which no file exists.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// This is no defence: where the kernel has no seccomp, `work` sees the files as usual.
pub fn without_files<T: Send>(work: fn() -> T) -> T {
    let hidden = move || {
        hide_files();
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, hidden);
        let result = thread.ok().and_then(|thread| thread.join().ok());
        result.unwrap_or_else(work)
    })
}

/// Both settings hold for the calling thread alone.
fn hide_files() {
    let instruction = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        // The number of the system call.
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, libc::SYS_openat as u32, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOENT as u32, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let _ = rustix::thread::set_no_new_privs(true);
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program and its instructions outlive the call, which copies them.
    unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_function_loses_sight_of_files() {
        let can_open = || std::fs::File::open("/").is_ok();
        assert!(!super::without_files(can_open));
        assert!(can_open());
    }
}
