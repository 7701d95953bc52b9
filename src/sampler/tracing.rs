//! Attaches the probes that are tracepoints, kprobes or uprobes.

use std::collections::HashMap;
use std::os::fd::AsFd;

use anyhow::{Context, Result};

use super::program::Program;
use super::{EventSource, Options, Probe, Target};
use crate::error::with_help;
use crate::perf;
use crate::process::PidSet;
use crate::trace::{Attachments, Kind, Placement, Scope};

/// Also returns why some probes of a wildcard could not be attached.
pub fn attach(
    options: &Options,
    program: &Program,
    followed: Option<&PidSet>,
) -> Result<(Attachments, Vec<anyhow::Error>)> {
    let mut attachments = Attachments::new(perf::online_cpus().pop_first().unwrap_or(0));
    let probes = options.probes.iter().enumerate();
    let points =
        probes.filter_map(|(index, probe)| Some((index, probe, probe.trigger.trace_point()?)));
    // Probes on one place must run in their order. The kernel runs those of a tracepoint from the
    // first that was attached, and those of an instruction from the last.
    let (forwards, backwards): (Vec<_>, Vec<_>) =
        points.partition(|(.., point)| matches!(point.kind, Kind::Tracepoint(_)));
    let (count, mut faults) = (forwards.len() + backwards.len(), Vec::new());
    let (mut uses, mut copies) = (HashMap::<_, usize>::new(), Vec::new());
    if options.has(EventSource::Tracepoint) {
        copies.push(program.entry_fd(EventSource::Tracepoint)?);
    }
    for (index, probe, point) in forwards.into_iter().chain(backwards.into_iter().rev()) {
        let (only, target) = (&probe.only, &options.target);
        let children =
            only.tgid.is_none() && (target.follows_children() || !target.lists_processes());
        let placement = scope(probe, target, followed).map(|scope| Placement { scope, children });
        let entry = match point.kind {
            Kind::Tracepoint(_) => {
                let earlier = uses
                    .entry(&point.name)
                    .and_modify(|it| *it += 1)
                    .or_insert(0);
                if *earlier == copies.len() {
                    copies.push(program.copy_tracepoint_entry()?);
                }
                copies[*earlier].try_clone()?
            }
            _ => program.entry_fd(EventSource::of(probe))?,
        };
        let attached = attachments.attach(point, entry.as_fd(), index as u64, placement.as_ref());
        match attached.with_context(|| format!("cannot attach {}", point.name)) {
            Err(error) if point.is_from_wildcard && faults.len() + 1 < count => {
                faults.push(with_help(
                    format!("{error:#}"),
                    "the wildcard's other probes run without it",
                ));
            }
            attached => attached?,
        }
    }
    attachments.anchor_new_processes();
    Ok((attachments, faults))
}

/// The processes in which a uprobe can fire, or `None` for all.
fn scope(probe: &Probe, target: &Target, followed: Option<&PidSet>) -> Option<Scope> {
    match (probe.only.tgid, target, followed) {
        (Some(tgid), ..) => Some(Scope::Process(tgid)),
        (_, Target::Cgroup(cgroup), _) => Some(Scope::Cgroup(cgroup.clone())),
        (.., Some(set)) => Some(Scope::Followed(set.clone())),
        _ => probe.only.family.map(Scope::Family),
    }
}
