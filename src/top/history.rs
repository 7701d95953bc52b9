//! Keeps a running recording's last seconds, and its sum since the start, in bounded memory.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use crate::profile::{FrameId, FrameKind, Meta, Profile};

/// How far back the recent view reaches.
const WINDOW: Duration = Duration::from_secs(10);
/// The sum is compacted when its [`size`] passes this. That is about 50,000 stacks of 30 frames.
const MAX_SIZE: usize = 2 << 20;
/// Stands for the callers of the lightest stacks, once the sum has been compacted.
pub const RARE: &str = "[rare stacks]";

#[derive(Clone)]
pub struct History {
    recent: VecDeque<Profile>,
    whole: Profile,
    max_size: usize,
}

impl History {
    /// `meta` has the time at which the recording started.
    pub fn new(meta: Meta) -> Self {
        Self {
            recent: VecDeque::new(),
            whole: Profile::new(meta),
            max_size: MAX_SIZE,
        }
    }

    /// Adds what was recorded from the last call until `elapsed` after the start.
    pub fn add(&mut self, mut increment: Profile, elapsed: Duration) {
        let before = self.whole.meta.duration.replace(elapsed);
        increment.meta.duration = Some(elapsed.saturating_sub(before.unwrap_or_default()));
        if let Some(total) = increment.meta.unfiltered_total {
            *self.whole.meta.unfiltered_total.get_or_insert(0) += total;
        }
        self.whole.add_stacks(&increment, increment.stacks());
        if self.whole.stacks().map(size).sum::<usize>() > self.max_size {
            // The first step keeps each function's self weight. The second bounds the names too.
            let with_leaves = compact(&self.whole, self.max_size / 4, 1);
            self.whole = compact(&with_leaves, self.max_size / 2, 0);
        }
        self.recent.push_back(increment);
        while self.recent.len() > 1 && length(self.recent.iter().skip(1)) >= WINDOW.mul_f64(0.95) {
            self.recent.pop_front();
        }
    }

    pub fn whole(&self) -> Profile {
        self.whole.clone()
    }

    pub fn recent(&self) -> Profile {
        let (meta, duration) = (&self.whole.meta, length(self.recent.iter()));
        let skipped = meta.duration.unwrap_or_default().saturating_sub(duration);
        let mut sum = Profile::new(Meta {
            start: meta.start.map(|start| start + skipped),
            duration: Some(duration),
            unfiltered_total: self.recent.iter().map(|it| it.meta.unfiltered_total).sum(),
            ..meta.clone()
        });
        for increment in &self.recent {
            sum.add_stacks(increment, increment.stacks());
        }
        sum
    }
}

fn length<'a>(increments: impl Iterator<Item = &'a Profile>) -> Duration {
    increments.filter_map(|it| it.meta.duration).sum()
}

/// A stack's memory in units of one frame's, with its entries in the tables.
fn size((frames, _): (&[FrameId], u64)) -> usize {
    frames.len() + 10
}

/// Keeps the heaviest stacks that fit in `room`. Of each other, only `leaves` frames stay, under
/// [`RARE`]. The total does not change.
fn compact(profile: &Profile, room: usize, leaves: usize) -> Profile {
    let mut stacks = Vec::from_iter(profile.stacks());
    stacks.sort_by_key(|&(_, weight)| Reverse(weight));
    let mut used = 0;
    let fits = |stack: &&(&[FrameId], u64)| {
        used += size(**stack);
        used <= room
    };
    let (heavy, light) = stacks.split_at(stacks.iter().take_while(fits).count());
    let mut compacted = Profile::new(profile.meta.clone());
    compacted.add_stacks(profile, heavy.iter().copied());

    let mut ends = Profile::new(Meta::default());
    let end_of = |frames: &[FrameId]| frames.len().saturating_sub(leaves);
    ends.add_stacks(profile, light.iter().map(|&(s, w)| (&s[end_of(s)..], w)));
    let rare = ends.named_frame(RARE, FrameKind::User);
    let under_rare = ends.map_stacks(|frames, stack| {
        stack.push(rare);
        stack.extend(frames.iter().filter(|&&frame| frame != rare));
        true
    });
    compacted.add_stacks(&under_rare, under_rare.stacks());
    compacted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::functions::{Order, rank};
    use crate::format::testing::parse;

    #[test]
    fn ever_new_stacks_take_bounded_room_and_no_weight_is_lost() {
        let mut history = History {
            max_size: 2000,
            ..History::new(Meta::default())
        };
        for second in 1..=3000 {
            let text = format!("main;hot 5\nmain;new{second};leaf 1\nmain;once{second} 1");
            history.add(parse(&text), Duration::from_secs(second));
            assert!(history.whole.frames().len() < 200);
        }
        let (whole, recent) = (history.whole(), history.recent());
        assert_eq!((whole.total(), recent.total()), (21_000, 70));
        assert_eq!(recent.meta.duration, Some(WINDOW));
        let rows = rank(&whole, Order::Own);
        let own = |name| rows.iter().find(|row| row.name == name).unwrap().own;
        assert_eq!((own("hot"), own("leaf")), (15_000, 3000));
    }
}
