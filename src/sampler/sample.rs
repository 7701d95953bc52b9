//! A sample as the sampler hands it on: still addresses, with what it takes to name them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::labels::SampleLabels;
use crate::process::{AddressSpace, Identity, Incarnation};
use crate::runtime::{RuntimeStack, Subject};
use crate::unwind::Cut;

/// Why a sample never arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    RingFull,
    /// BPF took it, and neither a record nor a counter has it. This would be a bug.
    Unexplained,
}

/// A task's name as the kernel keeps it: any bytes, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskName(pub [u8; 16]);

impl TaskName {
    /// Has a `?` for each byte that is not UTF-8.
    pub fn text(&self) -> String {
        let bytes = self.0.split(|&b| b == 0).next().unwrap_or_default();
        let chunks = bytes.utf8_chunks();
        chunks
            .map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len()))
            .collect()
    }
}

/// Identifies a stack for as long as the sampler remembers it. Each default value is a new ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(u64);

impl Default for StackId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Says what a sample's weight is, where its stack does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Blocked,
    /// The thread waited for a CPU after it was blocked in this stack.
    Woken,
    /// The thread waited for a CPU without having blocked.
    Preempted,
    /// Time on a CPU after the thread's last tick of the clock. It has no stack.
    Unsampled,
    /// Memory that became resident without a page fault. It has no stack.
    NoFault,
}

/// Every delivery of a known stack shares one `Arc` of this, which the sampler drops when it
/// forgets the stack.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub id: StackId,
    pub tgid: u32,
    pub facts: super::Facts,
    pub process_name: TaskName,
    /// Empty unless asked for.
    pub thread_name: TaskName,
    pub in_kernel: bool,
    pub marker: Option<Marker>,
    /// Whether there is one, even if it was not asked for.
    pub has_user_stack: bool,
    /// Leaf first: the interrupted instruction, then return addresses.
    pub kernel: Box<[u64]>,
    /// Whether the kernel stack lacks its root.
    pub kernel_cut: bool,
    /// Leaf first, like `kernel`.
    pub user: Box<[u64]>,
    pub cut: Option<Cut>,
    /// The frames that walkers and listers have found besides the native ones.
    pub runtimes: Vec<RuntimeStack>,
    /// Those of a goroutine. Empty unless asked for.
    pub labels: SampleLabels,
    pub space: AddressSpace,
    /// The same `Arc` until the process calls exec, exits or moves to another cgroup. `None` unless
    /// asked for, or if the program was gone before it could be read.
    pub identity: Option<Arc<Identity>>,
    pub incarnation: Incarnation,
}

impl Sample {
    /// The same stack, for the time after the wake-up. Returns `None` unless it is blocked.
    pub(super) fn woken(&self) -> Option<Arc<Self>> {
        (self.marker == Some(Marker::Blocked)).then(|| {
            Arc::new(Self {
                id: StackId::default(),
                marker: Some(Marker::Woken),
                ..self.clone()
            })
        })
    }

    /// Whether BPF counts its weight among what it has taken.
    pub(super) fn is_taken(&self) -> bool {
        !matches!(self.marker, Some(Marker::Unsampled | Marker::NoFault))
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject {
            tgid: self.tgid,
            space: &self.space,
            user: &self.user,
            cut: self.cut,
            runtimes: &self.runtimes,
        }
    }
}

/// How samples got to user space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// As registers and stack bytes.
    Copied,
    /// With their frames.
    Sent,
    /// As a counter.
    Counted,
}

/// The stretch of the monotonic clock in which some weight arose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub from_ns: u64,
    pub until_ns: u64,
}

impl Interval {
    pub fn at(time_ns: u64) -> Self {
        Self {
            from_ns: time_ns,
            until_ns: time_ns,
        }
    }

    pub fn since(from_ns: u64) -> Self {
        Self {
            from_ns,
            until_ns: crate::perf::now_ns(),
        }
    }

    /// The interval from `last_ns` to now, to which `last_ns` then moves on.
    pub fn advance(last_ns: &mut u64) -> Self {
        let interval = Self::since(*last_ns);
        *last_ns = interval.until_ns;
        interval
    }
}

/// Each sample that is taken is in exactly one delivery.
#[derive(Debug)]
pub enum Delivery {
    Samples {
        sample: Arc<Sample>,
        weight: u64,
        route: Route,
        interval: Interval,
    },
    Lost {
        weight: u64,
        loss: Loss,
        /// The position in `Options::probes`.
        probe: usize,
        interval: Interval,
    },
}

impl Delivery {
    /// The position in `Options::probes`.
    pub fn probe(&self) -> usize {
        match self {
            Self::Samples { sample, .. } => sample.facts.probe,
            Self::Lost { probe, .. } => *probe,
        }
    }
}
