//! Reads the maps that bpftrace prints.
//!
//! A stack is the key's other parts, then its user frames, then its kernel frames, whatever their
//! order in the key. Every sample counts once, however often its map was printed.

mod frames;
mod parse;
mod prints;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use super::text::{self, listed};
use super::{KernelStack, Options, UNKNOWN};
use crate::error::with_help;
use crate::profile::{FrameKind, KERNEL_SIDE, Meta, Profile, USER_SIDE};
pub use parse::looks_like;
use parse::{Key, Map, Part};

pub fn read(
    reader: &mut dyn BufRead,
    options: &Options,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Profile> {
    let all = parse::maps(reader, warnings)?;
    let maps = choose(&all, options, warnings)?;
    let mut profile = Profile::new(Meta::default());
    let mut total = 0;
    for map in &maps {
        let counts = prints::counts(map, options.prints, warnings)?;
        let columns = StackColumns::of(map, options.kernel_stack, warnings);
        let root = (maps.len() > 1).then_some(&*map.name);
        for (key, count) in map.keys.iter().zip(counts).filter(|&(_, count)| count > 0) {
            text::add_to_total(&mut total, count)?;
            columns.add(&mut profile, root, key, count);
        }
    }
    Ok(profile)
}

/// Selects the map that `--map` names. By default it selects the maps that have stacks, or all maps
/// if none has.
fn choose<'a>(
    all: &'a [Map],
    options: &Options,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Vec<&'a Map>> {
    let names = |maps: &[&Map]| listed(maps.iter().map(|map| &*map.name));
    let has_stacks = |map: &Map| map.keys.iter().any(|key| stacks(key).next().is_some());
    let any_stacks = all.iter().any(has_stacks);
    let (chosen, others): (Vec<_>, Vec<_>) = all.iter().partition(|map| match &options.map {
        Some(name) => map.name[1..] == *name.trim_start_matches('@'),
        None => has_stacks(map) || !any_stacks,
    });
    if all.is_empty() {
        return Err(with_help(
            "none of its bpftrace maps holds counts",
            "print a map such as `@[kstack, ustack, comm] = count()`",
        ));
    } else if chosen.is_empty() {
        return Err(with_help(
            "it has no map of the name that --map gives",
            format!("choose one of {}", names(&others)),
        ));
    } else if options.map.is_none() && !others.is_empty() {
        warnings.push(format!(
            "skipped the maps without stacks: {}",
            names(&others)
        ));
    }
    if chosen.len() > 1 {
        warnings.push(format!(
            "each of the maps {} is a root frame, and they may count the same samples\n\
             help: choose one with --map",
            names(&chosen)
        ));
    }
    Ok(chosen)
}

fn stacks(key: &Key) -> impl Iterator<Item = &str> {
    key.iter().filter_map(|part| match part {
        Part::Stack(lines) => Some(&**lines),
        Part::Text(_) => None,
    })
}

/// Which of the stacks in a map's keys is the kernel's.
struct StackColumns {
    kernel: Option<usize>,
    /// The frame that is shown in place of an empty stack.
    empty: &'static str,
}

impl StackColumns {
    fn of(map: &Map, given: Option<KernelStack>, warnings: &mut Vec<String>) -> Self {
        // All keys are taken into account, because one stack may be too short to classify.
        let (mut votes, mut columns, mut has_frames) = ([0i64; 2], 0, false);
        for key in &map.keys {
            for (column, lines) in stacks(key).take(2).enumerate() {
                votes[column] += frames::kernel_vote(lines);
                columns = columns.max(column + 1);
                has_frames |= !lines.is_empty();
            }
        }
        let kernel = match given {
            Some(KernelStack::First) => Some(0),
            Some(KernelStack::Second) => Some(1),
            Some(KernelStack::None) => None,
            None if columns < 2 => (votes[0] > 0).then_some(0),
            None => Some(usize::from(votes[1] > votes[0])),
        };
        if given.is_none() && has_frames && votes[0] == votes[1] {
            let guess = kernel.map_or("none", |_| "the first");
            warnings.push(format!(
                "nothing shows which stack in {} is the kernel's; assumed {guess}\n\
                 help: say which with --kernel-stack first, second or none",
                text::excerpt(&map.name)
            ));
        }
        let empty = match kernel {
            _ if columns != 1 || (!has_frames && given.is_none()) => "",
            Some(0) => USER_SIDE,
            _ => KERNEL_SIDE,
        };
        Self { kernel, empty }
    }

    fn add(&self, profile: &mut Profile, root: Option<&str>, key: &Key, count: u64) {
        let texts = key.iter().filter_map(|part| match part {
            Part::Text(text) => Some(&**text),
            Part::Stack(lines) => Some(self.empty).filter(|e| lines.is_empty() && !e.is_empty()),
        });
        let mut names: Vec<_> = root.into_iter().chain(texts).collect();
        names.sort_by_key(|&name| name == self.empty);
        let mut stack: Vec<_> = names
            .iter()
            .map(|name| profile.named_frame(name, FrameKind::User))
            .collect();
        for kind in [FrameKind::User, FrameKind::Kernel] {
            for (column, lines) in stacks(key).enumerate() {
                if (Some(column) == self.kernel) == (kind == FrameKind::Kernel) {
                    for line in lines.lines().rev() {
                        frames::push(&mut stack, profile, line, kind);
                    }
                }
            }
        }
        if stack.is_empty() {
            stack.push(profile.named_frame(UNKNOWN, FrameKind::User));
        }
        profile.add(&stack, count);
    }
}
