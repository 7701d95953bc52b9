//! Finds the user on whose behalf sudo runs ebprof.

/// The user who typed `sudo`.
#[derive(Clone, Copy, Debug)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
}

/// Returns that user, or `None` unless ebprof runs as root and sudo names another user.
pub fn invoker() -> Option<Invoker> {
    let id = |name| {
        let id: u32 = std::env::var(name).ok()?.parse().ok()?;
        // To the kernel, -1 means "leave unchanged".
        (id != u32::MAX).then_some(id)
    };
    let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
    (rustix::process::geteuid().is_root() && uid != 0).then_some(Invoker { uid, gid })
}

/// Whether sudo started ebprof, for whichever user.
pub fn is_in_use() -> bool {
    std::env::var_os("SUDO_UID").is_some()
}
