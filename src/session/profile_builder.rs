//! Puts named stacks in a profile.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::flaws::Unnamed;
use super::location::{Code, CodeId, Location};
use crate::profile::{self, Frame, FrameId, Meta, Profile, StackIndex};

/// The cache is cleared when it has this many entries. The profile keeps their frames.
const MAX_CACHED: usize = 1 << 17;

#[derive(Debug)]
pub struct ProfileBuilder {
    pub profile: Profile,
    /// The part of `ids` that holds the frames of each shared code.
    cache: HashMap<CodeId, Range<u32>>,
    ids: Vec<FrameId>,
    /// The frames that read `FILE+0xSTART`.
    without_symbol: HashSet<FrameId>,
}

impl Default for ProfileBuilder {
    fn default() -> Self {
        Self {
            profile: Profile::new(Meta::default()),
            cache: HashMap::default(),
            ids: Vec::new(),
            without_symbol: HashSet::default(),
        }
    }
}

impl ProfileBuilder {
    /// Interns a stack, to which [`Profile::add_to`] can then add weight.
    pub fn intern(&mut self, root_first: &[Location]) -> StackIndex {
        self.intern_labelled(root_first, Vec::new())
    }

    pub fn intern_labelled(
        &mut self,
        root_first: &[Location],
        labels: Vec<(&str, &str)>,
    ) -> StackIndex {
        let mut stack = Vec::with_capacity(root_first.len());
        for location in root_first {
            self.append(&location.code, &mut stack);
        }
        self.profile.intern_labelled_stack(&stack, labels)
    }

    pub fn lost_stack(&mut self) -> StackIndex {
        self.intern(&[Location::label(profile::LOST)])
    }

    pub fn add_lost(&mut self, weight: u64) {
        if weight > 0 {
            let index = self.lost_stack();
            self.profile.add_to(index, weight);
        }
    }

    /// Appends the frames of `code` to `stack`, outermost first.
    pub fn append(&mut self, code: &Code, stack: &mut Vec<FrameId>) {
        if let Some(range) = code.id.and_then(|id| self.cache.get(&id)) {
            return stack.extend(&self.ids[range.start as usize..range.end as usize]);
        }
        let (profile, first) = (&mut self.profile, stack.len());
        let texts = code.file.as_ref().map(|file| [&file.path, &file.build_id]);
        let ids = texts.map(|texts| texts.map(|text| profile.intern_string(text)));
        let [binary, build_id] = ids.unwrap_or_default();
        for (depth, frame) in code.frames.iter().enumerate() {
            let instance_name = frame.instance_name.as_deref().unwrap_or_default();
            let frame = Frame {
                name: profile.intern_string(&frame.name),
                kind: frame.kind,
                file: profile.intern_string(frame.file.as_deref().unwrap_or_default()),
                line: frame.line,
                binary,
                build_id,
                start_line: frame.start_line,
                is_inlined: depth > 0 && !code.is_interpreted,
                instance_name: profile.intern_string(instance_name),
            };
            stack.push(profile.intern_frame(frame));
        }
        if code.unnamed == Some(Unnamed::NoSymbol) {
            self.without_symbol.extend(&stack[first..]);
        }
        if let Some(id) = code.id {
            if self.cache.len() >= MAX_CACHED {
                self.cache.clear();
                self.ids.clear();
            }
            let start = self.ids.len() as u32;
            self.ids.extend(&stack[first..]);
            self.cache.insert(id, start..self.ids.len() as u32);
        }
    }

    /// The names of the few files whose frames lack a symbol in the most samples, worst first.
    pub fn files_without_symbols(&self) -> Vec<String> {
        const MAX_FILES: usize = 3;
        let profile = &self.profile;
        let mut samples: HashMap<&str, u64> = HashMap::default();
        for (stack, weight) in profile.stacks() {
            let unnamed = stack.iter().filter(|id| self.without_symbol.contains(id));
            let paths = unnamed.map(|&id| profile.string(profile.frame(id).binary));
            let names: HashSet<_> = paths.filter_map(|path| path.rsplit('/').next()).collect();
            for name in names {
                *samples.entry(name).or_default() += weight;
            }
        }
        let mut files = Vec::from_iter(samples);
        files.sort_unstable_by_key(|&(name, count)| (std::cmp::Reverse(count), name));
        let worst = files.iter().take(MAX_FILES);
        worst
            .map(|(name, _)| name.replace(crate::error::is_unprintable, "?"))
            .collect()
    }

    pub fn finish(mut self, meta: Meta) -> Profile {
        self.profile.meta = meta;
        self.profile
    }
}
