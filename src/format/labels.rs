//! Interns the folded text of frames, so that frames with the same text get the same number.

use indexmap::IndexSet;

use super::{UNKNOWN, folded};
use crate::profile::{FrameId, Profile};

/// A frame's label is made when it is first asked for. Numbers count up from 0.
pub struct FrameLabels<'a> {
    profile: &'a Profile,
    texts: IndexSet<String, foldhash::fast::RandomState>,
    /// Each frame's label number plus one, or 0 if it has none yet. Zeroed pages cost no memory
    /// until they are written.
    numbers: Vec<u32>,
}

impl<'a> FrameLabels<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            texts: IndexSet::default(),
            numbers: vec![0; profile.frames().len()],
        }
    }

    /// The label at `depth` of `stack`. A stack without frames has one, [`UNKNOWN`].
    pub fn at(&mut self, stack: &[FrameId], depth: usize) -> Option<usize> {
        let Some(&frame) = stack.get(depth) else {
            return (depth == 0).then(|| self.texts.insert_full(UNKNOWN.to_owned()).0);
        };
        let number = &mut self.numbers[frame.index()];
        if *number == 0 {
            let text = folded::label(self.profile, self.profile.frame(frame));
            *number = self.texts.insert_full(text).0 as u32 + 1;
        }
        Some(*number as usize - 1)
    }

    /// The labels of `stack`, root first. There is at least one.
    pub fn of(&mut self, stack: &[FrameId]) -> impl Iterator<Item = usize> {
        (0..).map_while(move |depth| self.at(stack, depth))
    }

    pub fn text(&self, number: usize) -> &str {
        &self.texts[number]
    }
}
