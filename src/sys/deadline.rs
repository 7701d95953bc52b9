//! Runs calls that another process could block forever, and gives up on those that take too long.
//!
//! Reading a process's memory or mappings waits for its mmap lock, and any call on a file waits for
//! the daemon or server behind its filesystem. No such wait can be interrupted. So each thread has
//! a worker that makes these calls for it. A worker that sleeps for too long is abandoned, and
//! further calls on the same resource fail at once until that worker returns. A resource that is
//! merely slow is also skipped for a while, once its waits add up to a limit.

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
const TIMEOUT: Duration = Duration::from_millis(500);
const MAX_HALVINGS: usize = 5;
const RECENT: Duration = Duration::from_secs(10);
/// How long all calls on one resource may sleep within `RECENT`.
const MAX_TOTAL_SLEEP: Duration = Duration::from_millis(1500);
/// The caller polls the worker at this interval. An interval counts as sleep if the worker is
/// asleep at its end.
const STEP: Duration = Duration::from_millis(2);
/// The limit on simultaneous stalls, each of which occupies a thread.
const MAX_STALLS: usize = 4096;

/// What a call may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// A process's locks and its view of the filesystems, by its ID or that of one of its threads.
    Process(u32),
    /// A filesystem, by its device number.
    Device(u64),
    /// The lookup of a directory, identified by a hash of its path.
    Directory(u64),
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Stalls {
    /// The stalled resources, each with the values that will be dropped once its stall ends.
    open: HashMap<Resource, Vec<Box<dyn Send>>>,
    recent: Vec<Instant>,
    /// For each resource that has slept recently, the time of its first sleep and the total since
    /// then.
    slept: HashMap<Resource, (Instant, Duration)>,
    unreported: Vec<Resource>,
}

impl Stalls {
    fn forget_old(&mut self) {
        self.recent.retain(|time| time.elapsed() < RECENT);
        let old = self
            .slept
            .extract_if(|_, (since, _)| since.elapsed() >= RECENT);
        let given_up = old.filter(|(_, (_, slept))| *slept >= MAX_TOTAL_SLEEP);
        RECOVERIES.fetch_add(given_up.count() as u64, Relaxed);
    }

    fn report(&mut self, resource: Resource) {
        if self.unreported.len() < MAX_STALLS && !self.unreported.contains(&resource) {
            self.unreported.push(resource);
        }
    }
}

static STALLS: LazyLock<Mutex<Stalls>> = LazyLock::new(Mutex::default);
static RECOVERIES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static WORKER: Cell<Option<Worker>> = const { Cell::new(None) };
    static FAILURES: Cell<u64> = const { Cell::new(0) };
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

    /// Whether the worker is running or waiting for a CPU, neither of which is a stall.
    fn is_runnable(&self) -> bool {
        let mut line = [0; 64];
        let Some(len) = (self.status.get()).and_then(|file| file.read_at(&mut line, 0).ok()) else {
            return false;
        };
        memchr::memmem::find(&line[..len], b") R ").is_some()
    }
}

/// Runs `job` on this thread's worker. Returns `None` if `resource` stalls, or has stalled before
/// and not yet recovered.
pub fn run<T: Send + 'static>(
    resource: Resource,
    job: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if IS_WORKER.get() {
        return Some(job());
    }
    let answer = ask_worker(resource, job);
    FAILURES.set(FAILURES.get() + u64::from(answer.is_none()));
    answer
}

fn ask_worker<T: Send + 'static>(
    resource: Resource,
    job: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let timeout = timeout_for(resource)?;
    let worker = WORKER.take().or_else(Worker::start)?;
    let (answer, answered) = crossbeam_channel::bounded(1);
    let job = move || drop(answer.send(job()));
    worker.jobs.send(Box::new(job)).ok()?;
    let mut slept = Duration::ZERO;
    while slept < timeout {
        match answered.recv_timeout(STEP) {
            Ok(value) => {
                charge(resource, slept);
                WORKER.set(Some(worker));
                return Some(value);
            }
            Err(RecvTimeoutError::Timeout) => slept += STEP * u32::from(!worker.is_runnable()),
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
    let Some(value) = take(&shared) else {
        return;
    };
    match STALLS.lock().open.get_mut(&resource) {
        Some(parked) => parked.push(Box::new(value)),
        // The resource is slow but not stalled, so the value is dropped on a new worker that nobody
        // waits for.
        None => drop(Worker::start().map(|worker| worker.jobs.send(Box::new(|| drop(value))))),
    }
}

/// Returns a counter that rises whenever a stall ends. Calls that failed are then worth retrying.
pub fn recoveries() -> u64 {
    STALLS.lock().forget_old();
    RECOVERIES.load(Relaxed)
}

/// Returns how many of this thread's calls have timed out or been skipped.
pub fn failures() -> u64 {
    FAILURES.get()
}

/// The resources that have stalled since the last call.
pub fn take_stalls() -> Vec<Resource> {
    std::mem::take(&mut STALLS.lock().unreported)
}

fn timeout_for(resource: Resource) -> Option<Duration> {
    let mut stalls = STALLS.lock();
    stalls.forget_old();
    let is_slow = (stalls.slept.get(&resource)).is_some_and(|(_, slept)| *slept >= MAX_TOTAL_SLEEP);
    if is_slow {
        stalls.report(resource);
    }
    let may_try =
        !is_slow && stalls.open.len() < MAX_STALLS && !stalls.open.contains_key(&resource);
    may_try.then(|| TIMEOUT / (1 << stalls.recent.len().min(MAX_HALVINGS)))
}

fn charge(resource: Resource, slept: Duration) {
    if !slept.is_zero() {
        let first = (Instant::now(), Duration::ZERO);
        STALLS.lock().slept.entry(resource).or_insert(first).1 += slept;
    }
}

fn abandon(worker: Worker, resource: Resource) {
    let mut all = STALLS.lock();
    all.open.entry(resource).or_default();
    all.recent.push(Instant::now());
    all.report(resource);
    drop(all);
    let recover = move || {
        let parked = STALLS.lock().open.remove(&resource);
        RECOVERIES.fetch_add(1, Relaxed);
        drop(parked);
    };
    // The worker runs this job once its blocked call returns, and then exits.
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
    fn a_resource_that_is_slow_is_given_up_on_once_its_waits_add_up() {
        let nap = || thread::sleep(5 * STEP);
        let answered = (0..1000).take_while(|_| run(Resource::Directory(4), nap).is_some());
        assert!(answered.count() < 1000);
        assert_eq!(run(Resource::Directory(4), || ()), None);
        assert_eq!(run(Resource::Directory(5), || ()), Some(()));
    }

    #[test]
    fn a_call_that_is_busy_is_waited_for() {
        let busy = || {
            let start = Instant::now();
            while start.elapsed() < TIMEOUT + TIMEOUT / 2 {}
        };
        assert_eq!(run(Resource::Directory(3), busy), Some(()));
    }
}
