//! One destination's queue and the thread that empties it.
//!
//! A first attempt is ordinary load and is made at once. Further attempts share one backoff, which
//! any success ends. The lock is never held during an attempt, nor while logging.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::queue::{Payload, Queue};
use crate::agent::log::{self, Level, Throttle};
use crate::agent::losses::Amount;
use crate::agent::metrics::{Metrics, Traffic};
use crate::pyroscope::{Backoff, Failure};

/// The longest pause that the server did not ask for, and so the delay after an outage.
const MAX_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE_AT_SHUTDOWN: Duration = Duration::from_millis(500);
/// A server that fails every other request at random costs one payload in a billion.
pub const MAX_STRIKES: u32 = 30;

/// Where payloads go.
pub trait Sink: Send + 'static {
    type Content: Send;
    /// What the log calls this destination.
    const NAME: &str;
    /// The reasons for losses, in the metrics.
    const FULL: &str;
    const EXPIRED: &str;
    const REJECTED: &str;

    fn traffic(metrics: &Metrics) -> &Traffic;
    fn deliver(&mut self, content: &Self::Content) -> Result<(), Failure>;
}

pub struct Exporter<S: Sink> {
    shared: Arc<Shared<S>>,
    is_open: bool,
}

struct Shared<S: Sink> {
    state: Mutex<State<S>>,
    changed: Condvar,
    metrics: Arc<Metrics>,
}

struct State<S: Sink> {
    queue: Queue<S::Content>,
    /// Replaces the thread's sink before its next attempt.
    new_sink: Option<S>,
    backoff: Backoff,
    /// No payload is retried before this time.
    retry_at: Instant,
    /// Nothing is sent before this time, because the server sent `Retry-After`.
    resume_at: Instant,
    /// What was lost since the shutdown began; `None` until then.
    lost_at_shutdown: Option<Amount>,
    /// This queue's share of the gauges, which several queues may add to.
    published_bytes: u64,
    published_payloads: u64,
    is_stopped: bool,
}

impl<S: Sink> Shared<S> {
    fn lock(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock()
    }

    /// Publishes a change of the queue.
    fn publish(&self, state: &mut State<S>) {
        let (traffic, queue) = (S::traffic(&self.metrics), &state.queue);
        for (gauge, now, published) in [
            (
                &traffic.queue_bytes,
                queue.bytes,
                &mut state.published_bytes,
            ),
            (
                &traffic.queue_parts,
                queue.payloads,
                &mut state.published_payloads,
            ),
        ] {
            gauge.fetch_add(now.wrapping_sub(std::mem::replace(published, now)), Relaxed);
        }
        self.changed.notify_all();
    }

    /// Publishes a change of the queue in which `lost` was dropped.
    fn lose(&self, state: &mut State<S>, reason: &'static str, lost: Amount, why: impl Display) {
        self.metrics.losses.add(reason, lost, why);
        if let Some(total) = &mut state.lost_at_shutdown {
            *total += lost;
        }
        self.publish(state);
    }

    /// Applies `change` to the queue, and counts what it returns as dropped for lack of room.
    fn fill(&self, change: impl FnOnce(&mut State<S>) -> Amount) {
        let mut state = self.lock();
        let dropped = change(&mut state);
        let why = match state.is_stopped {
            true => "too many reloads in a row have changed the server or the tenant".to_owned(),
            false => format!("the queue for {} is full; help: raise --queue-max", S::NAME),
        };
        self.lose(&mut state, S::FULL, dropped, why);
    }
}

impl<S: Sink> State<S> {
    fn end_backoff(&mut self) {
        (self.backoff, self.retry_at) = (Backoff::default(), Instant::now());
    }

    fn back_off(&mut self, failure: &Failure) {
        let (now, pause) = (Instant::now(), self.backoff.pause_after(failure));
        self.resume_at = now + failure.retry_after.unwrap_or_default().min(pause);
        self.retry_at = match self.lost_at_shutdown {
            Some(_) => now + pause.min(MAX_PAUSE_AT_SHUTDOWN),
            None => now + pause.min(MAX_PAUSE),
        };
    }
}

impl<S: Sink> Exporter<S> {
    /// The exporter is closed until [`Self::redirect`] gives it a sink.
    pub fn start(metrics: Arc<Metrics>) -> std::io::Result<Self> {
        let state = State {
            queue: Queue::new(),
            new_sink: None,
            backoff: Backoff::default(),
            retry_at: Instant::now(),
            resume_at: Instant::now(),
            lost_at_shutdown: None,
            published_bytes: 0,
            published_payloads: 0,
            is_stopped: false,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Condvar::new(),
            metrics,
        });
        let worker = Worker {
            shared: shared.clone(),
            stored: 0,
            failures: Throttle::default(),
            has_logged_failure: false,
        };
        // Never joined: an attempt may stall for longer than the shutdown can wait.
        std::thread::Builder::new()
            .name("outbox".into())
            .spawn(move || worker.run())?;
        Ok(Self {
            shared,
            is_open: false,
        })
    }

    /// Whether it takes new payloads.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn put(&mut self, payload: Payload<S::Content>) {
        self.shared.fill(|state| state.queue.push(payload));
    }

    /// Without a sink the exporter closes, and what it holds still goes to the last one.
    pub fn redirect(&mut self, sink: Option<S>, max_bytes: u64) {
        self.is_open = sink.is_some();
        if !self.is_open {
            return;
        }
        for reason in [S::EXPIRED, S::REJECTED] {
            self.shared.metrics.losses.count(reason, Amount::default());
        }
        self.shared.fill(|state| {
            state.new_sink = sink;
            state.queue.max_bytes = max_bytes;
            state.queue.trim()
        });
    }

    pub fn queued(&self) -> Amount {
        self.shared.lock().queue.amount
    }

    /// Drops and counts what is queued. So does the thread, if the attempt that it is making fails.
    pub fn abandon(self) {
        self.shared.fill(|state| {
            (state.is_stopped, state.queue.max_bytes) = (true, 0);
            state.queue.trim()
        });
    }

    /// Begins the shutdown, with shorter pauses.
    pub fn hurry(&self) {
        let mut state = self.shared.lock();
        state.lost_at_shutdown = Some(Amount::default());
        state.end_backoff();
        self.shared.changed.notify_all();
    }

    /// Says whether all that was queued at [`Self::hurry`] arrived within `limit` of `since`.
    pub fn finish(self, since: Instant, limit: Duration) -> bool {
        let (shared, left) = (&self.shared, limit.saturating_sub(since.elapsed()));
        let is_busy = |state: &mut State<S>| state.queue.payloads > 0;
        let mut state = shared.lock();
        shared.changed.wait_while_for(&mut state, is_busy, left);
        let (left, dropped) = (state.queue.amount, state.lost_at_shutdown);
        drop(state);
        if !left.is_zero() {
            let message = format!("stopping with {left} not delivered to {}", S::NAME);
            log::event(Level::Error, message);
        }
        left.is_zero() && dropped.is_none_or(Amount::is_zero)
    }
}

impl<S: Sink> Drop for Exporter<S> {
    fn drop(&mut self) {
        self.shared.lock().is_stopped = true;
        self.shared.changed.notify_all();
    }
}

/// The thread that sends an exporter's payloads.
struct Worker<S: Sink> {
    shared: Arc<Shared<S>>,
    /// How many payloads have been delivered.
    stored: u64,
    failures: Throttle,
    /// Whether the last that the log says of this destination is a failure.
    has_logged_failure: bool,
}

impl<S: Sink> Worker<S> {
    fn run(mut self) {
        let mut sink = None;
        while let Some(payload) = self.next(&mut sink)
            && let Some(sink) = &mut sink
        {
            match sink.deliver(&payload.content) {
                Ok(()) => self.delivered(payload),
                Err(failure) => self.failed(payload, &failure),
            }
        }
    }

    /// Waits until a payload is due; `None` when the exporter is gone.
    fn next(&mut self, sink: &mut Option<S>) -> Option<Payload<S::Content>> {
        let shared = &self.shared;
        let mut state = shared.lock();
        while !state.is_stopped {
            if let Some(new) = state.new_sink.take() {
                *sink = Some(new);
                state.end_backoff();
                state.resume_at = Instant::now();
            }
            let expired = state.queue.expire(SystemTime::now());
            if !expired.is_zero() {
                let why = format_args!("they waited an hour for {}", S::NAME);
                shared.lose(&mut state, S::EXPIRED, expired, why);
            }
            let until = |due: Instant| due.saturating_duration_since(Instant::now());
            let pause = match state.queue.next_is_retry() {
                Some(true) => until(state.retry_at.max(state.resume_at)),
                Some(false) => until(state.resume_at),
                None => Duration::MAX,
            };
            if pause.is_zero() {
                return state.queue.lend();
            }
            shared.changed.wait_for(&mut state, pause);
        }
        None
    }

    fn delivered(&mut self, payload: Payload<S::Content>) {
        let traffic = S::traffic(&self.shared.metrics);
        traffic.ok.fetch_add(1, Relaxed);
        traffic
            .stored_samples
            .fetch_add(payload.amount.samples, Relaxed);
        self.stored += 1;
        if std::mem::take(&mut self.has_logged_failure) {
            log::event(Level::Info, format_args!("delivering to {} again", S::NAME));
        }
        let mut state = self.shared.lock();
        state.queue.settle(payload);
        state.end_backoff();
        self.shared.publish(&mut state);
    }

    fn failed(&mut self, mut payload: Payload<S::Content>, failure: &Failure) {
        // Pyroscope answers 500 to a profile that it cannot take, as it does when it is in trouble.
        // Only the fate of other payloads tells the two apart.
        let is_singled_out = payload.failures > 0 && payload.stored_before < self.stored;
        payload.strikes += u32::from(is_singled_out && failure.is_server_error);
        payload.stored_before = self.stored;
        payload.failures += 1;

        let traffic = S::traffic(&self.shared.metrics);
        let cause = log::explained(&failure.error);
        // A proxy that is being deployed can answer anything, and a reload can bring a credential.
        if !failure.is_bad_profile && payload.strikes < MAX_STRIKES {
            traffic.failed.fetch_add(1, Relaxed);
            let message = format!("will try again: {cause}");
            self.has_logged_failure |= self.failures.event(Level::Warning, message);
            self.shared.fill(|state| {
                state.queue.give_back(payload);
                state.back_off(failure);
                state.queue.trim()
            });
        } else {
            traffic.rejected.fetch_add(1, Relaxed);
            let (mut state, lost) = (self.shared.lock(), payload.amount);
            state.queue.settle(payload);
            self.shared.lose(&mut state, S::REJECTED, lost, cause);
        }
    }
}
