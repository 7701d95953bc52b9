//! Bounds the memory of a command that reads profiles, and makes running out an ordinary error.
//!
//! A small file can stand for a huge profile, and each output has its own cost for each name and
//! frame. So the kernel keeps the limit, and the allocator reports the first request that it
//! refuses, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, unlinkat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The message and the exit status for running out of memory. They are prepared in advance, because
/// nothing can be allocated at that point.
static REFUSAL: OnceLock<(String, u8)> = OnceLock::new();
static TEMPORARY_FILE: Mutex<Option<(OwnedFd, CString)>> = Mutex::new(None);

/// The limit that this process inherited from `ulimit -v` or `ulimit -d`.
pub fn inherited() -> Option<u64> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().min()
}

/// From now on, the process prints `message` and exits with `status` when its heap would pass
/// `bytes`. Only the first call has an effect.
pub fn set(bytes: u64, message: String, status: u8) -> io::Result<()> {
    if REFUSAL.set((message, status)).is_ok() {
        let old = getrlimit(Resource::Data);
        let current = Some(old.current.map_or(bytes, |old| old.min(bytes)));
        setrlimit(Resource::Data, Rlimit { current, ..old })?;
    }
    Ok(())
}

/// While this value exists, running out of memory deletes a temporary file before the process
/// exits.
pub struct Cleanup(());

impl Cleanup {
    pub fn new(directory: BorrowedFd, name: &str) -> io::Result<Self> {
        let file = (directory.try_clone_to_owned()?, CString::new(name)?);
        *TEMPORARY_FILE.lock() = Some(file);
        Ok(Self(()))
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        *TEMPORARY_FILE.lock() = None;
    }
}

#[cold]
fn refuse() {
    let Some((message, status)) = REFUSAL.get() else {
        return;
    };
    if let Some(slot) = TEMPORARY_FILE.try_lock()
        && let Some((directory, name)) = &*slot
    {
        let _ = unlinkat(directory, name.as_c_str(), AtFlags::empty());
    }
    super::screen::leave();
    let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
    // SAFETY: `_exit` has no preconditions, and runs no handler that could allocate.
    unsafe { libc::_exit((*status).into()) }
}

fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        refuse();
    }
    block
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every request goes to the system's allocator unchanged, and `refuse` neither allocates
// nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is also `System`'s.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`; `block` came from `System`.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
