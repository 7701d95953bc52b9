//! Works out the least that the sampler must do for a program.
//!
//! The interpreter still tests each predicate, so a kernel filter may let too much through, but
//! never too little.

use foldhash::HashSet;

use super::program::{BinaryOp, Builtin, Expr, MapId, Probe, Program, Space, Statement, When};
use super::visit::{Node, descend};
use crate::sampler::{self, MAX_PROBES, Only, TaskName, Wants};

/// Each alternative of a predicate costs a perf event of its own.
const MAX_ALTERNATIVES: usize = 4;

/// One of the sampler's probes, and the program's probe that its samples are for.
#[derive(Debug)]
pub struct Feed {
    pub sampling: sampler::Probe,
    pub probe: usize,
}

pub fn plan(program: &Program, cpid: u32) -> Vec<Feed> {
    let sampled: Vec<_> = (program.probes.iter().enumerate())
        .filter_map(|(index, probe)| match probe.when {
            When::Sample(trigger) => Some((index, probe, trigger)),
            _ => None,
        })
        .collect();
    // Counts arrive late, which a probe that looks at their map between samples would notice.
    let nodes = sampled.iter().flat_map(|(_, probe, _)| probe.nodes());
    let watched: HashSet<_> = nodes.filter_map(watched_map).collect();
    let mut spare = MAX_PROBES.saturating_sub(sampled.len());
    let mut feeds = Vec::new();
    for (index, probe, trigger) in sampled {
        let wants = wants(probe, &watched);
        let filters = filters(probe, cpid, MAX_ALTERNATIVES.min(spare + 1));
        spare -= filters.len() - 1;
        feeds.extend(filters.into_iter().map(|only| Feed {
            sampling: sampler::Probe {
                trigger,
                wants: wants.clone(),
                only,
            },
            probe: index,
        }));
    }
    feeds
}

/// The map that `node` uses in a way that depends on order.
fn watched_map(node: Node<'_>) -> Option<MapId> {
    use Statement::{Clear, Delete, PrintMap, Store, Zero};
    match node {
        Node::Statement(Store(entry, _) | Delete(entry))
        | Node::Expr(Expr::Read(entry) | Expr::HasKey(entry)) => Some(entry.map),
        Node::Statement(Clear(map) | Zero(map) | PrintMap { map, .. })
        | Node::Expr(Expr::MapLen(map)) => Some(*map),
        _ => None,
    }
}

fn wants(probe: &Probe, watched: &HashSet<MapId>) -> Wants {
    use Statement::{Add, Aggregate, Exit, PrintValue, Printf, System, Time};
    let mut wants = Wants {
        registers: probe.registers(),
        ..Wants::default()
    };
    let want_frames = |wants: &mut Wants, space, count: usize| {
        let frames = match space {
            Space::Kernel => &mut wants.kernel_frames,
            Space::User => &mut wants.user_frames,
        };
        *frames = count.max(*frames);
    };
    for node in probe.nodes() {
        wants.one_by_one |= watched_map(node).is_some();
        match node {
            Node::Statement(Add(entry, _) | Aggregate(entry, _)) => {
                wants.one_by_one |= watched.contains(&entry.map);
            }
            Node::Statement(PrintValue(_) | Printf(_) | System(_) | Time(_) | Exit(_)) => {
                wants.one_by_one = true;
            }
            Node::Expr(Expr::Stack(stack)) => {
                want_frames(&mut wants, stack.space, stack.limit.unwrap_or(usize::MAX));
            }
            // A sample has its process's mappings only with a frame.
            Node::Expr(Expr::Symbol(Space::User, _)) => want_frames(&mut wants, Space::User, 1),
            Node::Expr(Expr::Builtin(builtin)) => match builtin {
                Builtin::Tid => wants.tid = true,
                Builtin::Uid | Builtin::Gid => wants.owner = true,
                Builtin::Cpu => wants.cpu = true,
                Builtin::Cgroup => wants.cgroup = true,
                Builtin::Comm => wants.thread_name = true,
                Builtin::Nsecs | Builtin::Elapsed | Builtin::Rand => wants.one_by_one = true,
                Builtin::Func => {
                    want_frames(&mut wants, Space::Kernel, 1);
                    want_frames(&mut wants, Space::User, 1);
                }
                Builtin::Pid | Builtin::Cpid | Builtin::Probe | Builtin::Usermode => {}
            },
            _ => {}
        }
    }
    wants
}

/// What a sample must be for a test to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Condition {
    Tgid(u32),
    ThreadName(TaskName),
    Cgroup(u64),
    NotIdle,
}

impl Condition {
    fn of(test: &Expr, cpid: u32) -> Option<Self> {
        use {BinaryOp::*, Builtin::*};
        let Expr::Binary {
            op, left, right, ..
        } = test
        else {
            return matches!(test, Expr::Builtin(Pid)).then_some(Self::NotIdle);
        };
        let (fact, value) = match (&**left, &**right) {
            (Expr::Builtin(fact), value) if *fact != Cpid => (fact, value),
            (value, Expr::Builtin(fact)) if matches!(op, Eq | Ne) => (fact, value),
            _ => return None,
        };
        match (op, fact, value) {
            (Eq, Pid, Expr::Builtin(Cpid)) => Some(Self::Tgid(cpid)),
            (Eq, Pid, Expr::Int { bits, .. }) => u32::try_from(*bits).ok().map(Self::Tgid),
            (Ne | Gt, Pid, Expr::Int { bits: 0, .. }) => Some(Self::NotIdle),
            (Eq, Cgroup, Expr::Int { bits, .. }) => Some(Self::Cgroup(*bits)),
            // A `?` also stands for any byte that is not text.
            (Eq, Comm, Expr::String(text)) if !text.contains('?') => {
                let mut name = TaskName::default();
                let start = name.0.get_mut(..text.len())?;
                start.copy_from_slice(text.as_bytes());
                Some(Self::ThreadName(name))
            }
            _ => None,
        }
    }

    fn excludes(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other) && self != other
    }

    fn added_to(self, mut only: Only) -> Only {
        match self {
            Self::Tgid(tgid) => only.tgid = Some(tgid),
            Self::ThreadName(name) => only.thread_name = Some(name),
            Self::Cgroup(id) => only.cgroup = Some(id),
            Self::NotIdle => only.not_idle = true,
        }
        only
    }
}

/// From 1 to `most` filters. No sample passes two.
fn filters(probe: &Probe, cpid: u32, most: usize) -> Vec<Only> {
    let guard = match probe.body.as_slice() {
        [Statement::If(test, _, otherwise)] if otherwise.is_empty() => Some(test),
        _ => None,
    };
    let tests: Vec<_> = probe.predicate.iter().chain(guard).collect();
    let mut nodes = descend(tests.iter().copied().map(Node::Expr).collect());
    if nodes.any(|node| matches!(node, Node::Expr(Expr::Step { .. }))) {
        return vec![Only::default()];
    }
    let (mut common, mut choice) = (Only::default(), None);
    for test in tests.into_iter().flat_map(|t| terms(t, BinaryOp::And)) {
        let terms = terms(test, BinaryOp::Or).into_iter();
        let conditions: Option<Vec<_>> = terms.map(|term| Condition::of(term, cpid)).collect();
        match conditions.as_deref() {
            Some([condition]) => common = condition.added_to(common),
            Some(all) if all.len() <= most && are_exclusive(all) => choice = conditions,
            _ => {}
        }
    }
    match choice {
        Some(all) => (all.iter().map(|one| one.added_to(common.clone()))).collect(),
        None => vec![common],
    }
}

fn are_exclusive(all: &[Condition]) -> bool {
    (all.iter().enumerate()).all(|(at, one)| all[..at].iter().all(|other| other.excludes(*one)))
}

/// What `joint` joins in `test`, or else `test` itself.
fn terms(test: &Expr, joint: BinaryOp) -> Vec<&Expr> {
    let (mut pending, mut terms) = (vec![test], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Binary {
                op, left, right, ..
            } if *op == joint => pending.extend([&**right, left]),
            _ => terms.push(expr),
        }
    }
    terms
}
