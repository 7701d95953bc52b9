//! Prints a map as folded stacks, by way of the writer that `record` uses.

use std::io::{self, Write};

use foldhash::HashMap;

use super::map_store::{Cell, MapStore, Selection};
use super::render;
use super::value::Value;
use crate::format::folded;
use crate::profile::{self, FrameId, FrameKind, Meta, Profile};
use crate::script::program::{Map, MapKind, Space, StackMode, Type};

/// Whether `map` is printed as folded lines. Those need a key and a single number.
pub fn applies_to(map: &Map, to_every_map: bool) -> bool {
    let is_folded =
        |part: &Type| matches!(part, Type::Stack(kind) if kind.mode == StackMode::Folded);
    let is_number = match map.kind {
        MapKind::Plain(of) => matches!(of, Type::Int { .. }),
        MapKind::Stats { .. } | MapKind::Hist { .. } | MapKind::LinearHist { .. } => false,
        _ => true,
    };
    is_number && map.key.iter().any(|part| to_every_map || is_folded(part))
}

/// Returns how many lines were left out because their value is negative.
pub fn map(
    store: &MapStore,
    selection: Selection,
    names: &Profile,
    meta: Meta,
    out: &mut dyn Write,
) -> io::Result<usize> {
    let kind = store.map.kind;
    let mut profile = Profile::new(meta);
    let mut merged: HashMap<Vec<FrameId>, Cell> = HashMap::default();
    // The entries are sorted, so that `top` breaks ties in the same way every time.
    for (key, cell) in store.sorted(Selection::default()) {
        let line = merged.entry(frames(key, names, &mut profile));
        line.and_modify(|sum| sum.merge(kind, cell))
            .or_insert_with(|| cell.clone());
    }
    let mut lines = Vec::from_iter(
        merged
            .iter()
            .map(|(frames, cell)| (cell.number(kind), frames)),
    );
    lines.sort_unstable();
    selection.keep(&mut lines);
    let mut negative = 0;
    for (number, frames) in lines {
        match u64::try_from(selection.divide(number)) {
            Ok(weight) => profile.add(frames, weight),
            Err(_) => negative += 1,
        }
    }
    if let MapKind::Count | MapKind::Plain(_) | MapKind::Sum { .. } = kind {
        let lost = profile.named_frame(profile::LOST, FrameKind::User);
        profile.add(&[lost], selection.divide(store.lost) as u64);
    }
    folded::write(&profile, out)?;
    Ok(negative)
}

/// Turns a key into frames: its other parts, then its user frames, then its kernel frames.
fn frames(key: &[Value], names: &Profile, profile: &mut Profile) -> Vec<FrameId> {
    let (mut frames, mut traces) = (Vec::new(), Vec::new());
    for part in key {
        match part {
            Value::Stack(trace) => traces.push(trace),
            _ => frames.push(profile.named_frame(&render::value(part, names), FrameKind::User)),
        }
    }
    traces.sort_by_key(|trace| trace.space == Space::Kernel);
    let other_parts = frames.len();
    for trace in &traces {
        if trace.is_cut {
            frames.push(profile.named_frame(profile::TRUNCATED, FrameKind::User));
        }
        for line in &trace.lines {
            let frame = names.frame(line.frame);
            frames.push(profile.named_frame(names.string(frame.name), frame.kind));
        }
    }
    if let Some(trace) = traces.last().filter(|_| frames.len() == other_parts) {
        let other_side = match trace.space {
            Space::Kernel => profile::USER_SIDE,
            Space::User => profile::KERNEL_SIDE,
        };
        frames.push(profile.named_frame(other_side, FrameKind::User));
    }
    frames
}
