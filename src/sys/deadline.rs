//! Runs the calls that another process can block for ever, and gives up on those that it does.
//!
//! Reading a process's memory or mappings waits for its mmap lock, and any call on a file waits for
//! the daemon or server behind its filesystem. No such wait can be interrupted. So each thread has
//! a worker that makes these calls for it. A worker that sleeps for too long is left behind, and
//! further calls on the same resource fail at once until that worker returns.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::signals;

/// How long a call may sleep. It is halved for each recent stall, so that many stalls together
/// still cost only about a second.
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_HALVINGS: usize = 5;
const RECENT: Duration = Duration::from_secs(10);
/// The patience is used up in this many steps, and only by steps that end with the worker asleep.
const STEPS: u32 = 4;
/// Each stall holds a thread.
const MAX_STALLS: usize = 4096;

/// What a call may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// A process's locks and its view of the filesystems, by its ID or that of one of its threads.
    Process(u32),
    /// A filesystem, by its device number.
    Device(u64),
    /// The way to a directory, by a hash of its path.
    Directory(u64),
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Stalls {
    /// With the values whose drop waits for the end of the stall.
    open: HashMap<Resource, Vec<Box<dyn Send>>>,
    recent: Vec<Instant>,
    unreported: Vec<Resource>,
}

static STALLS: LazyLock<Mutex<Stalls>> = LazyLock::new(Mutex::default);
static RECOVERIES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WORKER: Cell<Option<Worker>> = const { Cell::new(None) };
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

struct Worker {
    jobs: Sender<Job>,
    /// The worker's own /proc/thread-self/stat.
    status: Arc<OnceLock<File>>,
}

impl Worker {
    fn start() -> Option<Self> {
        let (jobs, received) = crossbeam_channel::unbounded::<Job>();
        let status = Arc::new(OnceLock::new());
        let theirs = status.clone();
        let work = move || {
            IS_WORKER.set(true);
            let _ = File::open("/proc/thread-self/stat").map(|file| theirs.set(file));
            received.into_iter().for_each(|job| job());
        };
        // The caller may not yet have blocked the signals that it means to read from a descriptor.
        let mask = signals::block_asynchronous();
        let thread = thread::Builder::new().name("ebprof-read".into());
        let started = thread.spawn(work);
        mask.restore();
        started.ok().map(|_| Self { jobs, status })
    }

    /// A worker that only waits for a CPU has not stalled.
    fn is_runnable(&self) -> bool {
        let mut line = [0; 64];
        let Some(len) = (self.status.get()).and_then(|file| file.read_at(&mut line, 0).ok()) else {
            return false;
        };
        memchr::memmem::find(&line[..len], b") R ").is_some()
    }
}

/// Gives `None` if `resource` stalls, or has stalled before and not yet recovered.
pub fn run<T: Send + 'static>(
    resource: Resource,
    job: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if IS_WORKER.get() {
        return Some(job());
    }
    let patience = patience_for(resource)?;
    let worker = WORKER.take().or_else(Worker::start)?;
    let (answer, answered) = crossbeam_channel::bounded(1);
    let job = move || drop(answer.send(job()));
    worker.jobs.send(Box::new(job)).ok()?;
    let mut steps = 0;
    while steps < STEPS {
        match answered.recv_timeout(patience / STEPS) {
            Ok(value) => {
                WORKER.set(Some(worker));
                return Some(value);
            }
            Err(RecvTimeoutError::Timeout) => steps += u32::from(!worker.is_runnable()),
            // The job has panicked.
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
    abandon(worker, resource);
    None
}

/// Drops a value whose drop calls on `resource`, as closing a file does.
pub fn dispose(resource: Resource, value: impl Send + 'static) {
    let shared = Arc::new(Mutex::new(Some(value)));
    let theirs = shared.clone();
    let take = |slot: &Mutex<Option<_>>| slot.lock().take();
    run(resource, move || drop(take(&theirs)));
    if let Some(value) = take(&shared)
        && let Some(parked) = STALLS.lock().open.get_mut(&resource)
    {
        parked.push(Box::new(value));
    }
}

/// Rises whenever a stall ends, after which the calls that failed are worth another try.
pub fn recoveries() -> u64 {
    RECOVERIES.load(Relaxed)
}

/// The resources that have stalled since the last call.
pub fn take_stalls() -> Vec<Resource> {
    std::mem::take(&mut STALLS.lock().unreported)
}

fn patience_for(resource: Resource) -> Option<Duration> {
    let mut stalls = STALLS.lock();
    stalls.recent.retain(|time| time.elapsed() < RECENT);
    let may_try = stalls.open.len() < MAX_STALLS && !stalls.open.contains_key(&resource);
    may_try.then(|| PATIENCE / (1 << stalls.recent.len().min(MAX_HALVINGS)))
}

fn abandon(worker: Worker, resource: Resource) {
    let mut all = STALLS.lock();
    all.open.entry(resource).or_default();
    all.recent.push(Instant::now());
    if all.unreported.len() < MAX_STALLS && !all.unreported.contains(&resource) {
        all.unreported.push(resource);
    }
    drop(all);
    let recover = move || {
        let parked = STALLS.lock().open.remove(&resource);
        RECOVERIES.fetch_add(1, Relaxed);
        drop(parked);
    };
    // The worker does this last, when its call returns.
    let _ = worker.jobs.send(Box::new(recover));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_fails_only_its_own_resource_and_only_while_it_lasts() {
        let [stuck, other] = [1, 2].map(Resource::Directory);
        let (release, released) = crossbeam_channel::bounded::<()>(0);
        assert_eq!(run(stuck, move || released.recv().is_ok()), None);
        assert_eq!(run(stuck, || 1), None);
        assert_eq!(run(other, || 2), Some(2));

        let (parked, dropped) = crossbeam_channel::bounded::<()>(0);
        dispose(stuck, parked);
        assert!(dropped.try_recv().is_err_and(|error| error.is_empty()));
        drop(release);
        assert!(dropped.recv().is_err());
        assert_eq!(run(stuck, || 3), Some(3));
    }

    #[test]
    fn a_call_that_is_busy_is_waited_for() {
        let busy = || {
            let start = Instant::now();
            while start.elapsed() < PATIENCE + PATIENCE / 2 {}
        };
        assert_eq!(run(Resource::Directory(3), busy), Some(()));
    }
}
