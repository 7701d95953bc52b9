//! Bounds the distinct labels of a series, because a server makes a series of each set of them.
//!
//! What came first stays, and no weight is dropped. Labels that are within the bounds pass again
//! unchanged.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};

use super::Profile;

pub const MAX_LABELS: usize = 8;
pub const MAX_KEY_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 256;
const MAX_KEYS: usize = 16;
/// For each key.
pub const MAX_VALUES: usize = 100;
const MAX_SETS: usize = 256;

/// Stands for all the values for which a key has no room.
pub const OTHER_VALUE: &str = "[other]";
/// The only label of the stacks whose combination of labels found no room.
pub const OVERFLOW: (&str, &str) = ("labels_overflow", "true");

/// It keeps only hashes, so it takes at most about 25 KiB.
#[derive(Debug, Default)]
pub struct LabelLimiter {
    /// The values of each key.
    values: HashMap<u64, HashSet<u64>>,
    sets: HashSet<u64>,
    hasher: foldhash::quality::RandomState,
}

impl LabelLimiter {
    /// Returns what stands for `labels`, which must be in the order of their keys.
    pub fn admit<'a>(
        &mut self,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Vec<(&'a str, &'a str)> {
        let admitted: Vec<_> = (labels.into_iter())
            .filter_map(|label| self.admit_one(label))
            .take(MAX_LABELS)
            .collect();
        let is_exempt = admitted.is_empty() || admitted == [OVERFLOW];
        match is_exempt || enter(&mut self.sets, self.hasher.hash_one(&admitted), MAX_SETS) {
            true => admitted,
            false => vec![OVERFLOW],
        }
    }

    /// Returns `profile` with the labels that [`Self::admit`] leaves. Its heaviest stacks come first.
    pub fn bound(&mut self, profile: Profile) -> Profile {
        if !profile.has_labels() {
            return profile;
        }
        let mut stacks = Vec::from_iter(profile.indexed_stacks());
        stacks.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
        for (stack, _) in stacks {
            self.admit(profile.labels(stack));
        }
        profile.map_labels(|stack| self.admit(profile.labels(stack)))
    }

    fn admit_one<'a>(&mut self, (key, value): (&'a str, &'a str)) -> Option<(&'a str, &'a str)> {
        if (key, value) == OVERFLOW {
            return Some(OVERFLOW);
        }
        let key_hash = self.hasher.hash_one(key);
        let has_room = self.values.len() < MAX_KEYS || self.values.contains_key(&key_hash);
        if key.len() > MAX_KEY_BYTES || !has_room {
            return None;
        }
        let values = self.values.entry(key_hash).or_default();
        let is_kept = value != OTHER_VALUE
            && value.len() <= MAX_VALUE_BYTES
            && enter(values, self.hasher.hash_one(value), MAX_VALUES);
        Some((key, if is_kept { value } else { OTHER_VALUE }))
    }
}

/// Adds `hash` if there is room. Returns whether it is then in the set.
fn enter(set: &mut HashSet<u64>, hash: u64, max_len: usize) -> bool {
    set.contains(&hash) || (set.len() < max_len && set.insert(hash))
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::profile::{FrameKind, Meta};

    fn profile_of(samples: impl Iterator<Item = Vec<(String, String)>>) -> Profile {
        let mut profile = Profile::new(Meta::default());
        let frames = [profile.named_frame("main", FrameKind::User)];
        for labels in samples {
            let labels = labels.iter().map(|(key, value)| (&**key, &**value));
            let stack = profile.intern_labelled_stack(&frames, labels);
            profile.add_to(stack, 1);
        }
        profile
    }

    fn weights(profile: &Profile) -> BTreeMap<Vec<(&str, &str)>, u64> {
        let stacks = profile.indexed_stacks();
        BTreeMap::from_iter(stacks.map(|(stack, weight)| (profile.labels(stack).collect(), weight)))
    }

    #[test]
    fn a_request_id_costs_the_other_keys_nothing() {
        let profile = profile_of((0..3000).map(|n| {
            let route = ("route".into(), (n % 3).to_string());
            vec![("id".into(), n.to_string()), route]
        }));
        let bounded = LabelLimiter::default().bound(profile);
        let weights = weights(&bounded);
        assert_eq!(weights.len(), MAX_VALUES + 3);
        for route in ["0", "1", "2"] {
            let of_route = weights.iter().filter(|(set, _)| set[1] == ("route", route));
            assert_eq!(of_route.map(|(_, weight)| weight).sum::<u64>(), 1000);
        }
    }

    #[test]
    fn any_labels_end_within_the_bounds_with_their_total() {
        let mut random = fastrand::Rng::with_seed(1);
        for (keys, values) in [(2, 30), (3, 1000), (40, 2), (1000, 1000)] {
            let profile = profile_of((0..2000).map(|_| {
                let labels = (0..random.usize(..12)).map(|_| {
                    [keys, values].map(|n| random.u32(..n).to_string().repeat(random.usize(1..3)))
                });
                let long = [("k".repeat(65), "1".into()), ("k".into(), "v".repeat(257))];
                labels.map(Into::into).chain(long).collect()
            }));
            let bounded = LabelLimiter::default().bound(profile);
            let sets = weights(&bounded);
            let labels = BTreeSet::from_iter(sets.keys().flatten().copied());
            let keys = BTreeSet::from_iter(labels.iter().map(|label| label.0));
            assert_eq!(bounded.total(), 2000);
            assert!(sets.len() <= MAX_SETS + 2 && keys.len() <= MAX_KEYS + 1);
            assert!(sets.keys().all(|set| set.len() <= MAX_LABELS));
            assert!(
                labels
                    .iter()
                    .all(|(key, value)| key.len() + value.len() < 20)
            );
            let again = LabelLimiter::default().bound(bounded.clone());
            assert_eq!(weights(&again), sets);
        }
    }
}
