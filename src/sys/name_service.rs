//! Keeps a static build from loading the host's name service modules.
//!
//! Each brings the host's libc with it, which can crash a program that has another one linked in.

/// Restricts name lookups to glibc's built-in services. Call this before any thread starts.
pub fn use_built_in_services() {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        use libc::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [
            (c"passwd", c"files"),
            (c"group", c"files"),
            (c"initgroups", c"files"),
            (c"hosts", c"files dns"),
        ] {
            // SAFETY: it is declared so in <nss.h>, and both strings are terminated.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
