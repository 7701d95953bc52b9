//! Attaches runtimes to processes, and names the frames that their walkers and listers record.
//!
//! This cannot wait for the naming thread: the names are in the process's memory, and go with it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::detect::{Detected, detect, files_in_stack, likely_file};
use super::sent_names::SentNames;
use super::{Function, RuntimeProcess, SampleTime, interpreter_jit};
use crate::elf::{Binary, BinaryId, ElfAddr};
use crate::process::{AddressSpace, Backing, Mapping, Mappings, memory};
use crate::shared::{FRAME_CALL, FRAME_RUN_AT_ADDRESS, FRAME_RUN_AT_DEPTH};
use crate::sys::deadline::{self, Resource};
use crate::sys::guarded_file::GuardedFile;
use crate::sys::walkers::{RuntimeFrame, Stage};
use crate::unwind::{LiveWalker, Unwinder};

/// Past this, names are read anew.
const MAX_KNOWN_BYTES: usize = 16 << 20;

/// A runtime in a process, with the walker or lister that it needs.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub stage: Stage,
    pub process: Arc<dyn RuntimeProcess>,
    /// The binary and its load bias.
    place: (BinaryId, u64),
}

impl Attachment {
    /// For the thread that hears of mappings. It reads no file that is not named like a runtime's.
    pub fn of_likely_file(tgid: u32, mapping: &Mapping) -> Vec<Self> {
        let mut found = Vec::new();
        let is_late = |each: &Detected| each.runtime.attaches_once_started();
        if let Some(binary) = likely_file(mapping).filter(|it| !detect(it).iter().any(is_late)) {
            Self::add(tgid, mapping, binary, &mut Vec::new(), &mut found);
        }
        found
    }

    /// Gives the frames that `unwinder` has just found by this attachment's live walker, without
    /// the names that cannot be trusted so long after the sample.
    pub fn take_late_frames(
        &self,
        walker: &LiveWalker,
        unwinder: &mut Unwinder,
        sample: SampleTime,
    ) -> Vec<RuntimeFrame> {
        let mut frames = unwinder.replace_live_walker(None);
        if let Some(memory) = walker.memory.as_ref().filter(|_| !frames.is_empty()) {
            (self.process).discard_doubtful(&**memory, sample, &mut frames);
        }
        frames
    }

    /// For a process that has generated code, and an interpreter but no walker among `known`.
    fn jit_walker(known: &[Self], mappings: &Mappings) -> Option<Self> {
        let lacks_walker = !known.is_empty() && known.iter().all(|each| each.stage.is_lister());
        (lacks_walker && mappings.as_slice().iter().any(Mapping::is_generated)).then_some(())?;
        known.iter().find_map(|each| {
            let shapes = each.process.jit_frames_in(mappings);
            let (stage, process) = interpreter_jit::walker_for(&shapes)?;
            Some(Self {
                stage,
                process,
                place: each.place,
            })
        })
    }

    /// For a process that has been running for a while. It examines each file in `mappings`.
    pub fn of_running(tgid: u32, mappings: &Mappings) -> Vec<Self> {
        let mut found = Vec::new();
        for mapping in mappings.as_slice() {
            if let Backing::File(binary) = &mapping.backing {
                Self::add(tgid, mapping, binary, &mut Vec::new(), &mut found);
            }
        }
        found.extend(Self::jit_walker(&found, mappings));
        found
    }

    /// Adds the binary's runtimes to `found`, and to `known` if they had to be attached.
    fn add(
        tgid: u32,
        mapping: &Mapping,
        binary: &Binary,
        known: &mut Vec<Self>,
        found: &mut Vec<Self>,
    ) {
        for detected in detect(binary) {
            let is_new = |stage: &Stage| found.iter().all(|each| each.stage != *stage);
            let Some(stage) = detected.stage.filter(is_new) else {
                continue;
            };
            let Some(bias) = load_bias(mapping, binary) else {
                return;
            };
            let place = (binary.id(), bias);
            let is_same = |each: &&Self| (each.stage, each.place) == (stage, place);
            if let Some(attachment) = known.iter().find(is_same) {
                found.push(attachment.clone());
            } else if let Some(process) = detected.runtime.attach(binary, tgid, bias) {
                let attachment = Self {
                    stage,
                    process,
                    place,
                };
                known.retain(|each| each.stage != stage);
                known.push(attachment.clone());
                found.push(attachment);
            }
        }
    }
}

pub(super) fn load_bias(mapping: &Mapping, binary: &Binary) -> Option<u64> {
    // A mapping starts at a page, which may be before its segment does.
    let end = mapping.file_offset(mapping.end);
    let mut segments = binary.code_segments();
    let (offsets, address) = segments.find(|(o, _)| o.start < end && mapping.offset < o.end)?;
    let file_start = mapping.start.wrapping_sub(mapping.offset.0);
    Some((file_start.wrapping_add(offsets.start.0)).wrapping_sub(address.0))
}

/// The bytes at `address` in a process, if they are constants of a binary whose code it maps.
pub fn constant(mappings: &Mappings, address: u64, len_bytes: usize) -> Option<Vec<u8>> {
    mappings.as_slice().iter().find_map(|mapping| {
        let Backing::File(binary) = &mapping.backing else {
            return None;
        };
        let address = ElfAddr(address.wrapping_sub(load_bias(mapping, binary)?));
        let bytes = binary.constants_at(address)?.get(..len_bytes)?.to_vec();
        binary.is_intact().then_some(bytes)
    })
}

#[derive(Clone, Debug)]
pub enum Listed {
    Call {
        /// `None` if it could not be read.
        function: Option<Arc<dyn Function>>,
        position: u32,
    },
    /// The calls since the last of these run in this native frame, if the native stack has it.
    RunEnd(Option<usize>),
}

/// Why a runtime's frames lack their outermost ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListCut {
    TooDeep,
    Broken,
    /// The sample came before the lister was loaded, so there are none at all.
    TooEarly,
}

/// One runtime's side of a sample.
#[derive(Clone, Debug)]
pub struct RuntimeStack {
    pub stage: Stage,
    pub process: Arc<dyn RuntimeProcess>,
    /// Leaf first. Each of a walker's calls is a run of its own.
    pub frames: Box<[Listed]>,
    pub cut: Option<ListCut>,
}

impl RuntimeStack {
    /// Without the functions, which stacks share.
    pub fn len_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.frames)
    }
}

#[derive(Debug, Default)]
struct Process {
    /// Only to tell when it has ended.
    life: AddressSpace,
    attachments: Vec<Attachment>,
    /// It is kept open only for a walker of generated code.
    memory: Option<Arc<GuardedFile>>,
    functions: HashMap<FunctionKey, Arc<dyn Function>>,
}

/// A call's stage and kind, identity and mark.
type FunctionKey = ([u8; 2], u64, u64);

fn key_of(frame: &RuntimeFrame) -> FunctionKey {
    ([frame.stage, frame.kind], frame.identity, frame.mark)
}

/// The processes that have a runtime.
#[derive(Debug, Default)]
pub struct Attachments {
    processes: HashMap<u32, Process>,
    sent_names: SentNames<u64>,
    /// By tgid and mark. Each is kept until its sample has come, or for two sweeps.
    spare_names: SentNames<(u32, u64)>,
    len_bytes: usize,
    wants_lines: bool,
}

impl Attachments {
    pub fn new(wants_lines: bool) -> Self {
        Self {
            wants_lines,
            ..Self::default()
        }
    }

    /// For a name that BPF has sent ahead of a sample. Only a spare name has a `tgid`.
    pub fn keep_name(&mut self, tgid: u32, mark: u64, words: &[u64]) {
        match tgid {
            0 => self.sent_names.insert(mark, words.into()),
            _ => self.spare_names.insert((tgid, mark), words.into()),
        }
    }

    /// The runtimes that a stack passes through, or may have if it is cut. The flag says whether one
    /// of them is newly attached.
    pub fn in_stack(
        &mut self,
        tgid: u32,
        space: &AddressSpace,
        user: &[u64],
        is_cut: bool,
    ) -> (Vec<Attachment>, bool) {
        let process = self.processes.get(&tgid);
        let process = process.filter(|process| process.life.is_same_life(space));
        let before = process.map_or(&[][..], |process| &process.attachments);
        let (mut known, mut found) = (before.to_vec(), Vec::new());
        let all = space.mappings.as_slice().iter().filter(|_| is_cut);
        let likely = all.filter_map(|mapping| Some((mapping, likely_file(mapping)?)));
        for (mapping, binary) in files_in_stack(&space.mappings, user).chain(likely) {
            Attachment::add(tgid, mapping, binary, &mut known, &mut found);
        }
        let is_old =
            |new: &Attachment| before.iter().any(|a| Arc::ptr_eq(&a.process, &new.process));
        let is_new = !found.iter().all(is_old);
        found.extend(Attachment::jit_walker(&known, &space.mappings));
        if is_new {
            let process = self.processes.entry(tgid).or_default();
            if !process.life.is_same_life(space) {
                process.functions.clear();
                process.memory = None;
            }
            (process.life, process.attachments) = (space.without_mappings(), known);
        }
        (found, is_new)
    }

    /// The process's walker for generated code, if it has one.
    pub fn live_walker(
        &mut self,
        [tgid, tid]: [u32; 2],
        space: &AddressSpace,
    ) -> Option<(Attachment, LiveWalker)> {
        space
            .mappings
            .as_slice()
            .iter()
            .find(|it| it.is_generated())?;
        let mut all = self.in_stack(tgid, space, &[], true).0.into_iter();
        let attachment = all.find(|each| each.process.code_range().is_some())?;
        let kept = &mut self.processes.get_mut(&tgid)?.memory;
        *kept = kept.take().or_else(|| memory(tgid, tid).map(Arc::new));
        let walker = LiveWalker {
            stage: attachment.stage,
            offsets: attachment.process.offsets().into(),
            tgid,
            memory: kept.clone(),
            wants_lines: self.wants_lines,
        };
        Some((attachment, walker))
    }

    /// Names the attachment's part of `frames`. `depth_of` finds the native frame that holds a stack
    /// address.
    pub fn name(
        &mut self,
        [tgid, tid]: [u32; 2],
        attachment: &Attachment,
        frames: &[RuntimeFrame],
        depth_of: impl Fn(u64) -> Option<usize>,
    ) -> Box<[Listed]> {
        if self.len_bytes > MAX_KNOWN_BYTES {
            (self.processes.values_mut()).for_each(|each| each.functions = HashMap::default());
            self.len_bytes = 0;
        }
        let functions = &mut self.processes.entry(tgid).or_default().functions;
        let mut wanted = HashSet::default();
        let is_call = |frame: &RuntimeFrame| {
            frame.stage == attachment.stage.number() && frame.kind >= FRAME_CALL
        };
        let is_new = |frame: &&RuntimeFrame| {
            is_call(frame)
                && !functions.contains_key(&key_of(frame))
                && wanted.insert(key_of(frame))
        };
        let with_words = |frame: &RuntimeFrame| (*frame, self.sent_names.get(frame.mark));
        let mut new = Vec::from_iter(frames.iter().filter(is_new).map(with_words));
        new.retain(|(frame, words)| {
            let decode = |words| attachment.process.decode_name(words, None);
            let Some(function) = words.as_deref().and_then(decode) else {
                return true;
            };
            self.len_bytes += function.len_bytes() + size_of_val(frame) + size_of_val(&function);
            functions.insert(key_of(frame), function);
            false
        });
        let (process, wants_lines) = (attachment.process.clone(), self.wants_lines);
        let is_known = new.is_empty();
        // One job makes all the reads, because a job costs more than a read.
        let read = move || {
            // The main thread may have exited, and so may the sampled one.
            let (memory, mut read, mut len_bytes) = (memory(tgid, tid)?, Vec::new(), 0);
            for (frame, words) in new {
                // One stack of huge objects must not take all memory.
                if len_bytes < MAX_KNOWN_BYTES
                    && let Some(function) = words
                        .and_then(|words| process.decode_name(&words, Some(&memory)))
                        .or_else(|| process.name(&memory, &frame, wants_lines))
                {
                    len_bytes += function.len_bytes();
                    read.push((key_of(&frame), function));
                }
            }
            Some((read, len_bytes))
        };
        if !is_known && let Some(Some((read, bytes))) = deadline::run(Resource::Process(tgid), read)
        {
            self.len_bytes += bytes + size_of_val(read.as_slice());
            functions.extend(read);
        }
        for frame in frames.iter().filter(|frame| is_call(frame)) {
            if let Some(words) = self.spare_names.remove((tgid, frame.mark))
                && let Entry::Vacant(entry) = functions.entry(key_of(frame))
                && let Some(function) = attachment.process.decode_name(&words, None)
            {
                self.len_bytes +=
                    function.len_bytes() + size_of_val(frame) + size_of_val(&function);
                entry.insert(function);
            }
        }
        let function_of = |frame| functions.get(&key_of(frame)).cloned();
        let mut listed = Vec::new();
        for frame in frames {
            let at_depth = Listed::RunEnd(Some(frame.depth.into()));
            match frame.kind {
                _ if frame.stage != attachment.stage.number() => {}
                FRAME_RUN_AT_DEPTH => listed.push(at_depth),
                FRAME_RUN_AT_ADDRESS => listed.push(Listed::RunEnd(depth_of(frame.identity))),
                _ => {
                    let (function, position) = (function_of(frame), frame.position);
                    listed.push(Listed::Call { function, position });
                    listed.extend((!attachment.stage.is_lister()).then_some(at_depth));
                }
            }
        }
        listed.into()
    }

    pub fn forget_ended(&mut self) {
        let is_live = |process: &Process| !process.life.has_ended();
        self.processes.retain(|_, process| is_live(process));
        self.spare_names.drop_older();
    }
}
