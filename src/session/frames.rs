//! Turns addresses into a profile's frames, each address once.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};

use super::Notice;
use crate::elf::{Binary, BinaryId, FileOffset, debug_file};
use crate::process::{Backing, Mappings};
use crate::profile::{Frame, FrameId, FrameKind, Profile, StringId};
use crate::runtime::{self, Advice, Glosses, Runtimes};
use crate::sampler::Sample;
use crate::symbolize::{self, Symbol, Symbolizer};

/// With this many, all are forgotten. The profile keeps their frames.
const MAX_KNOWN_PLACES: usize = 1 << 17;

/// Why a frame has no function's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unnamed {
    NoSymbol,
    NoKernelSymbol,
    Generated,
    Python,
    Unopened,
    Unmapped,
}

/// What is known of an address besides its frames.
#[derive(Clone, Copy, Debug)]
pub struct Naming {
    /// From the start of the physical function.
    pub offset_bytes: u64,
    pub unnamed: Option<Unnamed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Kernel(u64),
    File(BinaryId, FileOffset),
}

#[derive(Debug)]
pub struct Frames {
    symbolizer: Arc<Mutex<Symbolizer>>,
    runtimes: Arc<Mutex<Runtimes>>,
    /// Each place's part of `ids`.
    known: HashMap<Place, (Range<u32>, Naming)>,
    ids: Vec<FrameId>,
    /// The frames that read `FILE+0xSTART`.
    stand_ins: HashSet<FrameId>,
}

impl Frames {
    pub fn new(options: symbolize::Options, jvm_attach: bool) -> Self {
        let runtimes = Runtimes::new(runtime::Options {
            lines: options.lines,
            jvm_attach,
        });
        let symbolizer = Symbolizer::new(options);
        Self::sharing(Arc::new(symbolizer.into()), Arc::new(runtimes.into()))
    }

    /// The frames of another profile. What either has looked up, the other need not.
    pub fn sibling(&self) -> Self {
        Self::sharing(self.symbolizer.clone(), self.runtimes.clone())
    }

    fn sharing(symbolizer: Arc<Mutex<Symbolizer>>, runtimes: Arc<Mutex<Runtimes>>) -> Self {
        Self {
            symbolizer,
            runtimes,
            known: HashMap::default(),
            ids: Vec::new(),
            stand_ins: HashSet::default(),
        }
    }

    /// Appends the frames at `address` to `stack`, outermost first.
    pub fn kernel(
        &mut self,
        address: u64,
        profile: &mut Profile,
        stack: &mut Vec<FrameId>,
    ) -> Naming {
        let place = Place::Kernel(address);
        if self.known.contains_key(&place) {
            return self.append(place, stack);
        }
        let symbol = self.symbolizer().kernel(address);
        self.learn(place, &symbol, None, profile);
        let naming = self.append(place, stack);
        let is_replaceable = self.symbolizer().is_replaceable(address);
        if is_replaceable && let Some((range, _)) = self.known.remove(&place) {
            self.ids.truncate(range.start as usize);
        }
        naming
    }

    /// What the runtimes say about the sample's user stack.
    pub fn gloss(&self, sample: &Sample) -> Glosses {
        self.runtimes().gloss(&sample.subject())
    }

    /// The name of the generated code at `address` in the sample's process.
    pub fn gloss_address(&self, sample: &Sample, address: u64) -> Glosses {
        match sample.space.mappings.is_generated(address) {
            true => self.runtimes().gloss(&runtime::Subject {
                user: &[address],
                ..sample.subject()
            }),
            false => Glosses::default(),
        }
    }

    /// The samples that are named next were taken shortly before `time_ns`.
    pub(super) fn set_time(&self, time_ns: u64) {
        self.runtimes().set_time(time_ns);
    }

    /// False while a runtime fetches the sample's names.
    pub(super) fn is_ready(&self, sample: &Sample, time_ns: u64, is_urgent: bool) -> bool {
        let mut runtimes = self.runtimes();
        runtimes.set_time(time_ns);
        runtimes.is_ready(&sample.subject(), is_urgent)
    }

    pub(super) fn sweep(&self) {
        self.runtimes().sweep();
        self.symbolizer().sweep();
    }

    /// The runtimes' advice that neither this nor a sibling has returned before.
    pub fn take_advice(&self) -> Vec<Notice> {
        let advice = self.runtimes().take_advice().into_iter();
        advice
            .map(|Advice { what, remedy }| Notice { what, remedy })
            .collect()
    }

    /// Like [`Self::kernel`]. A `gloss` takes the place of the native frames, and may be empty.
    pub fn user(
        &mut self,
        mappings: &Mappings,
        address: u64,
        gloss: Option<&[runtime::Frame]>,
        profile: &mut Profile,
        stack: &mut Vec<FrameId>,
    ) -> Naming {
        if let Some(frames) = gloss {
            stack.extend(frames.iter().map(|frame| intern(frame, profile)));
            let is_unread = |frame: &runtime::Frame| &*frame.name == runtime::python::UNREAD;
            return Naming {
                offset_bytes: 0,
                unnamed: frames.iter().any(is_unread).then_some(Unnamed::Python),
            };
        }
        let mapping = mappings.find(address);
        let (name, kind, why) = match mapping.map(|m| (&m.backing, m.file_offset(address))) {
            Some((Backing::File(binary), offset)) if !binary.is_generated() => {
                let place = Place::File(binary.id(), offset);
                if !self.known.contains_key(&place) {
                    let symbol = self.symbolizer().user(binary, offset);
                    self.learn(place, &symbol, Some(binary), profile);
                }
                return self.append(place, stack);
            }
            Some((Backing::Unopened(path), _)) => {
                (bracketed(path), FrameKind::User, Unnamed::Unopened)
            }
            Some((Backing::Anonymous | Backing::File(_), _)) => {
                ("[jit]".into(), FrameKind::Jit, Unnamed::Generated)
            }
            None => ("[unknown]".into(), FrameKind::User, Unnamed::Unmapped),
        };
        stack.push(profile.named_frame(&name, kind));
        Naming {
            offset_bytes: 0,
            unnamed: Some(why),
        }
    }

    /// The names of the few files whose frames lack a symbol in the most samples, worst first.
    pub fn files_without_symbols(&self, profile: &Profile) -> Vec<String> {
        const MAX_FILES: usize = 3;
        let mut samples: HashMap<&str, u64> = HashMap::default();
        for (stack, weight) in profile.stacks() {
            let unnamed = stack.iter().filter(|id| self.stand_ins.contains(id));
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

    fn runtimes(&self) -> MutexGuard<'_, Runtimes> {
        self.runtimes.lock()
    }

    fn symbolizer(&self) -> MutexGuard<'_, Symbolizer> {
        self.symbolizer.lock()
    }

    fn learn(
        &mut self,
        place: Place,
        symbol: &Symbol,
        binary: Option<&Binary>,
        profile: &mut Profile,
    ) {
        let (kind, path, build_id) = match binary {
            None => (FrameKind::Kernel, StringId::default(), StringId::default()),
            Some(binary) => {
                let hex = debug_file::hex(binary.build_id().unwrap_or_default());
                let path = profile.intern_string(&binary.path().to_string_lossy());
                (FrameKind::User, path, profile.intern_string(&hex))
            }
        };
        if self.known.len() >= MAX_KNOWN_PLACES {
            self.known.clear();
            self.ids.clear();
        }
        let first = self.ids.len() as u32;
        for function in &symbol.functions {
            let name = profile.intern_string(&function.name);
            let file = profile.intern_string(function.file.as_deref().unwrap_or_default());
            let frame = Frame {
                name,
                kind,
                file,
                line: function.line,
                binary: path,
                build_id,
            };
            self.ids.push(profile.intern_frame(frame));
        }
        if binary.is_some() && !symbol.named {
            self.stand_ins.extend(&self.ids[first as usize..]);
        }
        let why = binary.map_or(Unnamed::NoKernelSymbol, |_| Unnamed::NoSymbol);
        let naming = Naming {
            offset_bytes: symbol.offset_bytes,
            unnamed: (!symbol.named).then_some(why),
        };
        self.known
            .insert(place, (first..self.ids.len() as u32, naming));
    }

    fn append(&self, place: Place, stack: &mut Vec<FrameId>) -> Naming {
        let (range, naming) = &self.known[&place];
        stack.extend(&self.ids[range.start as usize..range.end as usize]);
        *naming
    }
}

fn intern(frame: &runtime::Frame, profile: &mut Profile) -> FrameId {
    let frame = Frame {
        name: profile.intern_string(&frame.name),
        kind: frame.kind,
        file: profile.intern_string(frame.file.as_deref().unwrap_or_default()),
        line: frame.line,
        binary: StringId::default(),
        build_id: StringId::default(),
    };
    profile.intern_frame(frame)
}

/// Each frame's depth and address. A return address is stepped back into its call, which may be a function's last instruction.
pub fn root_first(leaf_first: &[u64]) -> impl Iterator<Item = (usize, u64)> {
    let addresses = leaf_first.iter().enumerate().rev();
    addresses.map(|(depth, &address)| (depth, address.wrapping_sub(u64::from(depth > 0))))
}

fn bracketed(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    format!("[{}]", name.trim_matches(['[', ']']))
}
