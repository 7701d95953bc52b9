//! Names a sample's stacks and addresses, and counts what is wrong with them.
//!
//! Names are found while the sample is in hand. So they outlive its process, and no file is kept
//! open for them.

use std::rc::Rc;

use foldhash::HashSet;

use crate::elf::debug_file;
use crate::process::{Backing, Mappings};
use crate::profile::{FrameId, FrameKind, Meta, Profile};
use crate::runtime::{self, Glosses};
use crate::sampler::{Loss, Sample};
use crate::script::program::{Space, Stack, StackMode};
use crate::session::{Backlog, Flaw, Frames, Naming, Notice, Tally, Unnamed, root_first};
use crate::symbolize;

/// A named stack.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Trace {
    pub space: Space,
    pub mode: StackMode,
    /// Of a user stack that is not folded; else 0.
    pid: u32,
    /// Whether the root is missing, other than by the program's own limit.
    pub is_cut: bool,
    /// Root first.
    pub lines: Box<[Line]>,
}

/// One frame. A folded stack keeps no addresses or offsets, so that equal lines are one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line {
    pub address: u64,
    pub frame: FrameId,
    /// From the function's start, or one of two marks, which keep a line at 16 bytes.
    offset_bytes: u32,
}

impl Line {
    const INLINED: u32 = u32::MAX;
    const UNNAMED: u32 = u32::MAX - 1;

    /// Absent where the function's name is not known.
    pub fn offset_bytes(&self) -> Option<u32> {
        Some(self.offset_bytes).filter(|&bytes| bytes < Self::UNNAMED)
    }
}

impl Trace {
    pub fn empty(kind: Stack) -> Self {
        Self {
            space: kind.space,
            mode: kind.mode,
            pid: 0,
            is_cut: false,
            lines: Box::default(),
        }
    }

    /// Without inlined calls, leaf first.
    pub fn physical(&self) -> impl Iterator<Item = &Line> {
        let lines = self.lines.iter().rev();
        lines.filter(|line| line.offset_bytes != Line::INLINED)
    }
}

pub struct Stacks {
    /// Holds every frame. Its stacks are single frames without a symbol, to rank their files.
    pub names: Profile,
    frames: Frames,
    /// Entries whose keys have the same stack share it.
    traces: HashSet<Rc<Trace>>,
    /// Traces that no map holds are swept out when there are this many.
    sweep_at: usize,
    tally: Tally,
    /// What is wrong with the sample in hand.
    flaws: Vec<Flaw>,
    without_symbol: Vec<FrameId>,
}

impl Stacks {
    pub fn new(options: symbolize::Options, jvm_attach: bool) -> Self {
        Self {
            names: Profile::new(Meta::default()),
            frames: Frames::new(options, jvm_attach),
            traces: HashSet::default(),
            sweep_at: 0,
            tally: Tally::default(),
            flaws: Vec::new(),
            without_symbol: Vec::new(),
        }
    }

    pub fn backlog(&self) -> Backlog {
        Backlog::new(&self.frames)
    }

    /// The one place where a sample's stack becomes frames.
    pub fn trace(&mut self, sample: &Sample, kind: Stack) -> Rc<Trace> {
        let is_named = !matches!(kind.mode, StackMode::Raw | StackMode::BuildId);
        let glosses = match kind.space {
            Space::Kernel => Glosses::default(),
            Space::User => self.frames.gloss(sample),
        };
        let gloss_at = |depth| glosses.at(depth).filter(|_| is_named);
        let (user, cut) = glosses.kept(&sample.user, sample.cut);
        let (addresses, cut) = match kind.space {
            Space::Kernel => (
                &*sample.kernel,
                sample.kernel_cut.then_some(Flaw::KernelCut),
            ),
            Space::User => (user, cut.map(Flaw::Cut)),
        };
        let limit = kind.limit.unwrap_or(usize::MAX);
        // The limit is on the frames that are shown, which a runtime makes more or fewer.
        let (mut taken, mut shown) = (0, 0);
        while taken < addresses.len() && shown < limit {
            shown += gloss_at(taken).map_or(1, <[_]>::len);
            taken += 1;
        }
        let addresses = &addresses[..taken];
        let above_root = Some(glosses.above_root()).filter(|_| is_named && shown < limit);
        let cut = cut.filter(|_| shown < limit);
        shown += above_root.map_or(0, <[_]>::len);
        self.flaws.extend(cut);

        let mappings = &sample.space.mappings;
        let (mut lines, mut frames) = (Vec::with_capacity(addresses.len()), Vec::new());
        let native = root_first(addresses).zip(addresses.iter().rev());
        let native = native.map(|((depth, call), &address)| (call, address, gloss_at(depth)));
        let above_root = above_root.filter(|frames| !frames.is_empty());
        let above_root = above_root.map(|frames| (0, 0, Some(frames)));
        for (call, address, gloss) in above_root.into_iter().chain(native) {
            frames.clear();
            let offset_bytes = if !is_named {
                let place = (kind.mode == StackMode::BuildId).then(|| in_build(mappings, address));
                frames.push(
                    self.names
                        .named_frame(&place.flatten().unwrap_or_default(), FrameKind::User),
                );
                Line::UNNAMED
            } else {
                let naming = self.look_up(kind.space, mappings, call, gloss, &mut frames);
                let step = u64::from(call != address && gloss.is_none());
                let bytes = naming.offset_bytes.wrapping_add(step);
                let bytes = u32::try_from(bytes)
                    .ok()
                    .filter(|_| matches!(naming.unnamed, None | Some(Unnamed::Python)));
                bytes.map_or(Line::UNNAMED, |bytes| bytes.min(Line::UNNAMED))
            };
            let (address, offset_bytes) = match kind.mode {
                StackMode::Folded => (0, 0),
                _ => (address, offset_bytes),
            };
            // A runtime's frames are calls of their own, which every mode shows.
            let is_interpreted = gloss.is_some();
            lines.extend(frames.iter().enumerate().map(|(nesting, &frame)| Line {
                address,
                frame,
                offset_bytes: if nesting == 0 || is_interpreted {
                    offset_bytes
                } else {
                    Line::INLINED
                },
            }));
        }
        lines.drain(..shown.saturating_sub(limit));
        let has_pid = kind.space == Space::User && kind.mode != StackMode::Folded;
        self.share(Trace {
            pid: if has_pid { sample.tgid } else { 0 },
            is_cut: cut.is_some(),
            lines: lines.into(),
            ..Trace::empty(kind)
        })
    }

    /// The name of the function at `address`, and whether it is a true one and no stand-in.
    pub fn function(
        &mut self,
        space: Space,
        sample: Option<&Sample>,
        address: u64,
    ) -> (&str, bool) {
        let (owner, none) = (sample.filter(|_| space == Space::User), Mappings::default());
        let mappings = owner.map_or(&none, |sample| &sample.space.mappings);
        let glosses = owner.map(|sample| self.frames.gloss_address(sample, address));
        let gloss = glosses.as_ref().and_then(|glosses| glosses.at(0));
        let mut frames = Vec::new();
        let naming = self.look_up(space, mappings, address, gloss, &mut frames);
        let name = frames.first().map(|&id| self.names.frame(id).name);
        (
            self.names.string(name.unwrap_or_default()),
            naming.unnamed.is_none(),
        )
    }

    /// Ends a run of a probe, which stood for `weight` samples that the program took in.
    pub fn settle(&mut self, weight: u64) {
        if weight > 0 {
            self.tally.add(weight, None, &mut self.flaws);
            for &frame in &self.without_symbol {
                self.names.add(&[frame], weight);
            }
        }
        self.flaws.clear();
        self.without_symbol.clear();
    }

    pub fn lose(&mut self, weight: u64) {
        self.flaws.push(Flaw::Lost(Loss::RingFull));
        self.settle(weight);
    }

    /// Those of `record`, less what holds only for its options and its output.
    pub fn notices(&self, is_folded: bool) -> Vec<Notice> {
        let mut notices = self.tally.notices(
            &self.frames.files_without_symbols(&self.names),
            &self.names.meta.sample_type,
        );
        notices.extend(self.frames.take_advice());
        for Notice { what, remedy } in &mut notices {
            *remedy = remedy
                .replace("the rate with -F", "the probe's rate")
                .replace("after `--`", "with -c");
            if !is_folded && let Some((cause, rest)) = what.split_once(", shown as ") {
                let place = rest.find(',').map_or("", |at| &rest[at..]);
                *what = format!("{cause}{place}");
            }
        }
        notices
    }

    fn look_up(
        &mut self,
        space: Space,
        mappings: &Mappings,
        address: u64,
        gloss: Option<&[runtime::Frame]>,
        frames: &mut Vec<FrameId>,
    ) -> Naming {
        let naming = match space {
            Space::Kernel => self.frames.kernel(address, &mut self.names, frames),
            Space::User => self
                .frames
                .user(mappings, address, gloss, &mut self.names, frames),
        };
        self.flaws.extend(naming.unnamed.map(Flaw::Unnamed));
        if naming.unnamed == Some(Unnamed::NoSymbol) {
            self.without_symbol.extend(frames.first());
        }
        naming
    }

    fn share(&mut self, trace: Trace) -> Rc<Trace> {
        if let Some(known) = self.traces.get(&trace) {
            return known.clone();
        }
        if self.traces.len() >= self.sweep_at {
            self.traces.retain(|trace| Rc::strong_count(trace) > 1);
            self.sweep_at = 2 * self.traces.len() + 64;
        }
        let trace = Rc::new(trace);
        self.traces.insert(trace.clone());
        trace
    }
}

/// `BUILDID 0xOFFSET`, if `address` is in a file that has a build ID.
fn in_build(mappings: &Mappings, address: u64) -> Option<String> {
    let mapping = mappings.find(address)?;
    let Backing::File(binary) = &mapping.backing else {
        return None;
    };
    let id = debug_file::hex(binary.build_id()?);
    Some(format!("{id} {:#x}", mapping.file_offset(address).0))
}
