//! What makes a sample be taken, and what it is to say.
//!
//! Samples are counted together when all that they say is equal. So a probe that asks for less
//! sends less out of the kernel.

use super::TaskName;
use super::layout::{self, MAX_KERNEL_FRAMES};
use crate::perf::{Request, Trigger};
use crate::trace::{Field, TracePoint};
use crate::unwind::MAX_FRAMES;

pub const MAX_PROBES: usize = layout::MAX_PROBES;
pub const MAX_OPERANDS: usize = layout::MAX_OPERANDS;
const MIN_TIMER_PERIOD_NS: u64 = 100_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub trigger: Trigger,
    pub wants: Wants,
    pub only: Only,
}

/// Every sample has its process, that process's name, and whether it was taken in the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// How many frames to take from the leaf end. A sample may come with more.
    pub kernel_frames: usize,
    pub user_frames: usize,
    pub thread_name: bool,
    pub tid: bool,
    pub cpu: bool,
    /// The user and the group.
    pub owner: bool,
    pub cgroup: bool,
    /// At most [`MAX_OPERANDS`].
    pub operands: Vec<Operand>,
    /// A lost sample counts as one event, whatever its weight.
    pub loses_events: bool,
    /// Every sample is delivered on its own, with its time.
    pub one_by_one: bool,
    /// The position of each of a runtime's frames.
    pub lines: bool,
    /// The labels of a goroutine.
    pub labels: bool,
    /// No address or offset is shown, so samples that differ only there may be counted together.
    pub names_only: bool,
}

/// An integer that BPF reads at each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub origin: Origin,
    pub reduction: Reduction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Context(Field),
    /// The ID of the parent process.
    Parent,
}

/// How samples whose operands differ can still be counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    None,
    /// Only this many leading bits are kept, and every negative value becomes -1.
    LeadingBits(u8),
    /// The operand times the sample's weight is the sum of the values. For all ordinary positive
    /// values the operand is 1.
    Sum,
}

impl Operand {
    pub(super) fn layout(&self) -> layout::Operand {
        let (origin, field) = match self.origin {
            Origin::Context(field) => (layout::ORIGIN_CONTEXT, field),
            Origin::Parent => (layout::ORIGIN_PARENT, Field::register(0)),
        };
        layout::Operand {
            offset: field.offset,
            origin,
            len_bytes: field.len_bytes,
            is_signed: field.is_signed.into(),
            kept_bits: if let Reduction::LeadingBits(bits) = self.reduction {
                bits
            } else {
                0
            },
            is_weight: (self.reduction == Reduction::Sum).into(),
            padding: 0,
        }
    }
}

impl Wants {
    pub const ALL_KERNEL_FRAMES: usize = MAX_KERNEL_FRAMES as usize;
    pub const ALL_USER_FRAMES: usize = MAX_FRAMES;
}

/// A sample that fails one of these is dropped before its stack is walked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Only {
    pub tgid: Option<u32>,
    pub thread_name: Option<TaskName>,
    /// The ID of exactly this v2 cgroup.
    pub cgroup: Option<u64>,
    pub not_idle: bool,
    /// For a uprobe: it is placed only in this process and its descendants.
    pub family: Option<u32>,
}

/// What a sample says besides its stacks and names. What its probe does not want is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The position in `Options::probes`.
    pub probe: usize,
    pub tid: u32,
    pub cpu: u32,
    pub uid: u32,
    pub gid: u32,
    pub cgroup: u64,
    pub operands: [u64; MAX_OPERANDS],
    /// On the monotonic clock. Of a counted sample, the time when its like was first seen.
    pub time_ns: u64,
}

impl Probe {
    pub(super) fn request(&self) -> Request {
        // A program that acts at each tick of a slow clock uses that clock as a timer.
        let is_slow = |period_ns| period_ns >= MIN_TIMER_PERIOD_NS;
        Request {
            trigger: self.trigger.clone(),
            is_regular: self.wants.one_by_one && self.trigger.period_ns().is_some_and(is_slow),
        }
    }

    pub(super) fn layout(&self) -> layout::Probe {
        let Self { wants, only, .. } = self;
        layout::Probe {
            flags: layout::flags([
                (wants.thread_name, layout::WANT_THREAD_NAME),
                (wants.tid, layout::WANT_TID),
                (wants.cpu, layout::WANT_CPU),
                (wants.owner, layout::WANT_OWNER),
                (wants.cgroup, layout::WANT_CGROUP),
                (wants.one_by_one, layout::ONE_BY_ONE),
                (wants.lines, layout::WANT_LINES),
                (wants.labels, layout::WANT_LABELS),
                (!wants.loses_events, layout::LOSES_WEIGHT),
                (
                    self.trigger
                        .trace_point()
                        .is_some_and(TracePoint::is_uprobe),
                    layout::IN_USER_CODE,
                ),
                (
                    self.trigger
                        .trace_point()
                        .and_then(|it| it.function())
                        .is_some_and(|(_, is_return)| !is_return),
                    layout::AT_ENTRY,
                ),
                (wants.names_only, layout::NAMES_ONLY),
                (only.tgid.is_some(), layout::ONLY_TGID),
                (only.thread_name.is_some(), layout::ONLY_THREAD_NAME),
                (only.cgroup.is_some(), layout::ONLY_CGROUP),
                (only.not_idle, layout::NOT_IDLE),
            ]),
            kernel_frames: wants.kernel_frames.min(Wants::ALL_KERNEL_FRAMES) as u16,
            user_frames: wants.user_frames.min(Wants::ALL_USER_FRAMES) as u16,
            operands: wants.operands.len() as u32,
            tgid: only.tgid.unwrap_or(0),
            cgroup: only.cgroup.unwrap_or(0),
            thread_name: bytemuck::cast(only.thread_name.unwrap_or_default().0),
        }
    }
}
