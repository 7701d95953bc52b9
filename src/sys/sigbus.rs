//! Recovers from reading a mapped file that has been truncated, or whose disk fails.
//!
//! Such a read raises SIGBUS. For a guarded range, the handler maps zeros over the rest of the
//! range and lets the read continue. Any other SIGBUS gets the action that was installed before. A
//! range can also have a [`Pager`], which is first asked to supply the bytes.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

use parking_lot::Mutex;
use rustix::mm::{self, MapFlags, ProtFlags};

/// Half of the kernel's default `vm.max_map_count`, which leaves room for the allocator.
const MAX_GUARDS: usize = 1 << 15;

/// A callback that takes the address of its range and an offset, maps the bytes at that offset, and
/// returns whether it succeeded.
///
/// It runs in the signal handler, but may still lock and allocate: the signal comes only from a
/// thread's own read of mapped bytes, and never from within the allocator.
pub type Pager = Arc<dyn Fn(usize, usize) -> bool + Send + Sync>;

/// One guarded range. Ranges live in a fixed table, so that the handler can find the faulting one
/// without a lock. A free slot's `end` is 0.
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
    faulted: AtomicBool,
    pager: Mutex<Option<Pager>>,
}

impl Slot {
    fn swap_pager(&self, pager: Option<Pager>) -> Option<Pager> {
        mem::replace(&mut self.pager.lock(), pager)
    }
}

static SLOTS: [Slot; MAX_GUARDS] = [const {
    Slot {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        faulted: AtomicBool::new(false),
        pager: Mutex::new(None),
    }
}; MAX_GUARDS];
static CLAIMING: Mutex<()> = Mutex::new(());
static PAGE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Guards a range of addresses until it is dropped.
pub struct Guard(&'static Slot);

impl Guard {
    /// # Safety
    ///
    /// The range must be a read-only mapping of the caller's that outlives the guard.
    pub unsafe fn new(start: usize, len: usize, pager: Option<Pager>) -> io::Result<Self> {
        PREVIOUS.get_or_init(install);
        let _claiming = CLAIMING.lock();
        let slot = SLOTS.iter().find(|slot| slot.end.load(SeqCst) == 0);
        let slot = slot.ok_or_else(|| io::Error::other("too many mapped files"))?;
        slot.faulted.store(false, SeqCst);
        slot.swap_pager(pager);
        slot.start.store(start, SeqCst);
        slot.end.store(start + len, SeqCst);
        Ok(Self(slot))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        drop(self.0.swap_pager(None));
        self.0.end.store(0, SeqCst);
    }
}

fn install() -> libc::sigaction {
    PAGE_BYTES.store(rustix::param::page_size(), SeqCst);
    // SAFETY: all zeros is a valid `sigaction`, and the handler is safe where it runs.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        // A thread that a pager starts must not inherit a mask that blocks this signal.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    let is_fault = code > 0;
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    if is_fault && patch(address) {
        // SAFETY: the location is this thread's own.
        unsafe { *libc::__errno_location() = errno };
        return;
    }
    // SAFETY: these calls are async-signal-safe, and the action is one that the kernel gave us.
    unsafe {
        match PREVIOUS.get().filter(|_| is_fault) {
            // The faulting instruction runs again after this, and triggers the previous action.
            Some(previous) => libc::sigaction(signal, previous, ptr::null_mut()),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal)
            }
        };
    }
}

/// Makes `address` readable, if it is in a guarded range.
fn patch(address: usize) -> bool {
    let found = SLOTS.iter().find_map(|slot| {
        let end = slot.end.load(SeqCst);
        // Reading `end` twice detects a slot that was reused between the loads.
        let inside = (slot.start.load(SeqCst)..end).contains(&address);
        (inside && slot.end.load(SeqCst) == end).then_some((slot, end))
    });
    let Some((slot, end)) = found else {
        return false;
    };
    let (start, pager) = (slot.start.load(SeqCst), slot.pager.lock().clone());
    if pager.is_some_and(|pager| pager(start, address - start)) {
        return true;
    }
    slot.faulted.store(true, SeqCst);
    let page = address & !(PAGE_BYTES.load(SeqCst) - 1);
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: the range belongs to a guarded mapping, which the faulting reader keeps alive.
    unsafe { mm::mmap_anonymous(page as *mut _, end - page, ProtFlags::READ, flags) }.is_ok()
}
