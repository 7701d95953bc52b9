//! Looks up a user in the system's account database.

use std::ffi::{CStr, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr;

/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65536;
/// The buffer size for the strings of one entry. glibc suggests only 1 KiB.
const ENTRY_BYTES: usize = 64 * 1024;

pub struct Account {
    pub name: OsString,
    pub home: OsString,
    pub groups: Vec<u32>,
}

/// The account of `uid`. Its groups include `gid`.
pub fn find(uid: u32, gid: u32) -> Option<Account> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0; ENTRY_BYTES];
    let mut found = ptr::null_mut();
    // SAFETY: every pointer is valid for the length given. On success `found` points at `entry`,
    // whose strings are terminated and lie in `strings`, which outlives them.
    let (name, home) = unsafe {
        let buffer = strings.as_mut_ptr();
        libc::getpwuid_r(uid, entry.as_mut_ptr(), buffer, ENTRY_BYTES, &mut found);
        let entry = found.as_ref()?;
        (CStr::from_ptr(entry.pw_name), CStr::from_ptr(entry.pw_dir))
    };
    let mut groups = vec![gid; MAX_GROUPS];
    let mut count = MAX_GROUPS as libc::c_int;
    // SAFETY: `groups` has room for `count` entries.
    unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(count.max(1) as usize);
    groups.shrink_to_fit();
    let owned = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
    Some(Account {
        name: owned(name),
        home: owned(home),
        groups,
    })
}
