//! Fits a profile to the server's default limits, without changing its total.
//!
//! Otherwise the server would cut the leaf end off a deep stack, cut a long name in the middle of a
//! character, and keep refusing a large profile because of its rate limit.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::format::{UNKNOWN, folded};
use crate::profile::{Frame, FrameId, FrameKind, Profile, StackIndex, TRUNCATED};

pub const MAX_DEPTH: usize = 1000;
const MAX_STRING_BYTES: usize = 65_535;
const MAX_PART_STACKS: usize = 16_000;
/// Half of the server's burst size, minus room for the fields that every message has.
const MAX_PART_BYTES: usize = (1 << 20) - 256;

// These are upper bounds on pprof's overhead for each item. A part's IDs stay below 2^21, so each
// takes at most 3 bytes.
const FRAME_BYTES: usize = 48;
const SAMPLE_BYTES: usize = 24;
const ID_BYTES: usize = 3;

/// The number of stacks that were shortened, for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortened {
    pub too_deep: usize,
    pub long_names: usize,
}

/// Returns a copy in which every stack is small enough for a part of its own. The copy has no
/// binaries, so it encodes to one mapping, and a frame's kind is a suffix of its name, as in folded
/// text.
pub fn shorten(profile: &Profile) -> (Profile, Shortened) {
    let mut fitted = Profile::new(profile.meta.clone());
    let unknown = fitted.named_frame(UNKNOWN, FrameKind::User);
    let truncated = fitted.named_frame(TRUNCATED, FrameKind::User);
    let copies: Vec<_> = profile
        .frames()
        .map(|f| copy(profile, f, &mut fitted))
        .collect();

    let mut shortened = Shortened::default();
    let mut stack = Vec::new();
    for (frames, weight) in profile.stacks().filter(|&(_, weight)| weight > 0) {
        stack.clear();
        stack.extend(frames.iter().map(|id| copies[id.index()].0));
        if stack.is_empty() {
            stack.push(unknown);
        } else if stack.len() > MAX_DEPTH {
            // The root stays, because it names the process.
            stack.splice(1..stack.len() - (MAX_DEPTH - 2), [truncated]);
            shortened.too_deep += 1;
        }
        let has_short_names = shorten_names(&mut fitted, &mut stack);
        if has_short_names || frames.iter().any(|id| copies[id.index()].1) {
            shortened.long_names += 1;
        }
        fitted.add(&stack, weight);
    }
    (fitted, shortened)
}

/// Copies a frame into `fitted`. Returns its new ID, and whether its name was shortened.
fn copy(profile: &Profile, frame: &Frame, fitted: &mut Profile) -> (FrameId, bool) {
    let name = match profile.string(frame.name) {
        "" => UNKNOWN,
        name => name,
    };
    let name = [name, folded::suffix(frame.kind)].concat();
    let copy = Frame {
        name: fitted.intern_string(&elide(&name, MAX_STRING_BYTES)),
        kind: FrameKind::User,
        file: fitted.intern_string(&elide(profile.string(frame.file), MAX_STRING_BYTES)),
        line: frame.line,
        ..Frame::default()
    };
    (fitted.intern_frame(copy), name.len() > MAX_STRING_BYTES)
}

/// If one stack's names are too long for a part, shortens each to an equal share of the space.
/// Returns whether it did.
fn shorten_names(fitted: &mut Profile, stack: &mut [FrameId]) -> bool {
    let room = MAX_PART_BYTES - sample_bytes(stack);
    let fits = |frames: &mut dyn Iterator<Item = &FrameId>| {
        frames.map(|&id| frame_bytes(fitted, id)).sum::<usize>() <= room
    };
    // A frame that recurs is stored once, but few stacks are large enough for that to matter.
    if fits(&mut stack.iter()) || fits(&mut stack.iter().collect::<HashSet<_>>().into_iter()) {
        return false;
    }
    let share = room / stack.len() - FRAME_BYTES;
    for id in stack {
        let name = elide(fitted.string(fitted.frame(*id).name), share).into_owned();
        *id = fitted.named_frame(&name, FrameKind::User);
    }
    true
}

/// Shortens `text` by removing its middle, because both ends of a long name help to identify it.
fn elide(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let half = (max_bytes - '…'.len_utf8()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{head}…{tail}").into()
}

fn frame_bytes(profile: &Profile, id: FrameId) -> usize {
    let frame = profile.frame(id);
    FRAME_BYTES + profile.string(frame.name).len() + profile.string(frame.file).len()
}

fn sample_bytes(stack: &[FrameId]) -> usize {
    SAMPLE_BYTES + ID_BYTES * stack.len()
}

/// Cuts the stacks of a shortened profile into groups that each make one part.
pub fn split(fitted: &Profile) -> Vec<Vec<(StackIndex, u64)>> {
    let mut parts: Vec<Vec<_>> = Vec::new();
    let mut part_bytes = 0;
    // For each frame, this is the number of the last part that contains it, counting from 1.
    let mut held_by = vec![0; fitted.frames().len()];
    let mut added_bytes = |stack: &[FrameId], part: usize| {
        let is_new = |id: &&FrameId| std::mem::replace(&mut held_by[id.index()], part) != part;
        let frames = stack
            .iter()
            .filter(is_new)
            .map(|&id| frame_bytes(fitted, id));
        sample_bytes(stack) + frames.sum::<usize>()
    };
    for (index, weight) in fitted.indexed_stacks() {
        let stack = fitted.stack(index);
        part_bytes += added_bytes(stack, parts.len());
        match parts.last_mut() {
            Some(part) if part.len() < MAX_PART_STACKS && part_bytes <= MAX_PART_BYTES => {
                part.push((index, weight));
            }
            _ => {
                parts.push(vec![(index, weight)]);
                part_bytes = added_bytes(stack, parts.len());
            }
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::Config;

    use super::*;
    use crate::format::pprof::{self, Values};
    use crate::format::testing::seeded;
    use crate::profile::Meta;

    proptest! {
        #![proptest_config(Config { cases: 24, ..seeded() })]

        #[test]
        fn a_name_is_cut_between_characters(text in "[aé€𝄞]{0,30}", max in 8..40usize) {
            let short = elide(&text, max);
            prop_assert!(short.len() <= max);
            match short.split_once('…') {
                Some((head, tail)) => prop_assert!(text.starts_with(head) && text.ends_with(tail)),
                None => prop_assert_eq!(&*short, &*text),
            }
        }

        #[test]
        fn every_part_is_within_the_limits_and_the_total_is_exact(
            shapes in prop::collection::vec(
                prop_oneof![(0..1500usize, 0..700usize), (0..25usize, 0..40_000usize)],
                1..5,
            )
        ) {
            let mut profile = Profile::new(Meta::default());
            for (number, &(depth, letters)) in shapes.iter().enumerate() {
                let padding = "é".repeat(letters);
                let stack: Vec<_> = (0..depth)
                    .map(|i| profile.named_frame(&format!("{number}.{i}{padding}"), FrameKind::Jit))
                    .collect();
                profile.add(&stack, 1 << 30);
            }
            let (fitted, _) = shorten(&profile);
            prop_assert!(fitted.frames().all(|f| fitted.string(f.name).len() <= 65_535));
            let mut total = 0;
            for part in split(&fitted) {
                prop_assert!(part.iter().all(|it| (1..=1000).contains(&fitted.stack(it.0).len())));
                total += part.iter().map(|(_, weight)| weight).sum::<u64>();
                let encoded = pprof::encode(&fitted, part.into_iter(), Values::Weight, None).unwrap();
                prop_assert!(encoded.len() <= 1 << 20);
            }
            prop_assert_eq!(total, profile.total());
        }
    }
}
