//! The labels of stacks, such as those that a Go program gives its goroutines.
//!
//! Labels are part of a stack's identity, so [`Profile::stacks`] may give the same frames several
//! times. They are stored as one more element after the frames, which costs other stacks nothing.

use super::{FrameId, Profile, StackIndex, StringId};
use crate::error::printable_line;

/// Marks an element of a stored stack as the number of a set of labels.
const IS_LABELS: u32 = 1 << 31;

pub(super) type Label = (StringId, StringId);

impl Profile {
    /// Like [`Self::intern_stack`], for a stack with pairs of a key and a value. Their text is made
    /// printable. An empty key or value is left out, and so is a key that came before.
    pub fn intern_labelled_stack<'a>(
        &mut self,
        frames: &[FrameId],
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> StackIndex {
        let mut texts: Vec<_> = (labels.into_iter())
            .filter(|(key, value)| !key.is_empty() && !value.is_empty())
            .map(|(key, value)| (printable_line(key), printable_line(value)))
            .collect();
        if texts.is_empty() {
            return self.intern_stack(frames);
        }
        texts.sort_by(|a, b| a.0.cmp(&b.0));
        texts.dedup_by(|a, b| a.0 == b.0);
        let labels: Vec<_> = (texts.iter())
            .map(|(key, value)| (self.intern_string(key), self.intern_string(value)))
            .collect();
        let set = FrameId(IS_LABELS | self.label_sets.intern(&labels));
        self.intern_stack(&[frames, &[set]].concat())
    }

    /// The stack's keys and values, in the order of the keys. Each key comes once. All of the text
    /// is printable, and none is empty.
    pub fn labels(&self, stack: StackIndex) -> impl ExactSizeIterator<Item = (&str, &str)> {
        let set = split(self.stacks.get(stack.0)).1;
        let labels = set.map_or(&[][..], |set| self.label_sets.get(set));
        (labels.iter()).map(|&(key, value)| (self.string(key), self.string(value)))
    }

    pub fn has_labels(&self) -> bool {
        !self.label_sets.is_empty()
    }
}

/// The frames of a stored stack, and the number of its set of labels.
pub(super) fn split(stored: &[FrameId]) -> (&[FrameId], Option<u32>) {
    match stored.split_last() {
        Some((last, frames)) if last.0 & IS_LABELS != 0 => (frames, Some(last.0 & !IS_LABELS)),
        _ => (stored, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{FrameKind, Meta};

    #[test]
    fn labels_tell_stacks_apart_whatever_their_order() {
        let mut profile = Profile::new(Meta::default());
        let frames = [profile.named_frame("main", FrameKind::User)];
        let mut intern = |labels: &[_]| profile.intern_labelled_stack(&frames, labels.to_vec());
        let (plain, labelled) = (intern(&[]), intern(&[("b", "2"), ("a?", "1")]));
        assert_eq!(intern(&[("a", ""), ("", "1")]), plain);
        assert_eq!(intern(&[("a\n", "1"), ("b", "2"), ("a\t", "3")]), labelled);
        assert_ne!(intern(&[("a?", "1")]), labelled);
        assert!(profile.labels(labelled).eq([("a?", "1"), ("b", "2")]));
        assert_eq!(profile.labels(plain).len(), 0);
        assert!(profile.stacks().all(|(stack, _)| stack == frames));
    }
}
