//! Tells BPF which processes run CPython, and has the frames that it then finds named.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use parking_lot::Mutex;

use super::off_cpu::Sleeper;
use super::{Sample, layout};
use crate::process::{Change, Tracker};
use crate::runtime::python::{Blocked, Interpreter, Interpreters, Layout, Names, Stack};
use crate::unwind::{Cut, Unwinder};

/// From a tgid to a `struct python`. An entry that outlives its program leads to no thread.
pub type Map = HashMap<MapData, u32, [u64; 10]>;

#[derive(Debug)]
struct Registry {
    map: Map,
    interpreters: Interpreters,
    is_used: bool,
}

impl Registry {
    fn insert(&mut self, tgid: u32, layout: Layout) {
        self.is_used = true;
        // After a failure, its samples are counted as lacking their Python frames.
        let _ = (self.map).insert(tgid, bytemuck::cast::<_, [u64; 10]>(layout), 0);
    }

    fn note(&mut self, change: &Change) {
        match *change {
            Change::Map { tgid, ref mapping } => {
                if let Some(interpreter) = self.interpreters.by_name(mapping) {
                    self.insert(tgid, interpreter.layout);
                }
            }
            Change::Fork { tgid, parent_tgid } if self.is_used => {
                if let Ok(layout) = self.map.get(&parent_tgid, 0) {
                    self.insert(tgid, bytemuck::cast(layout));
                }
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub struct Pythons {
    /// Shared with the thread that hears of mappings, so that BPF knows before the first sample.
    registry: Arc<Mutex<Registry>>,
    interpreters: Interpreters,
    names: Names,
    blocked: Blocked,
}

impl Pythons {
    pub fn new(map: Map, tracker: &Tracker, wants_lines: bool) -> Self {
        let registry = Arc::new(Mutex::new(Registry {
            map,
            interpreters: Interpreters::default(),
            is_used: false,
        }));
        let theirs = registry.clone();
        tracker.observe(move |change| theirs.lock().note(change));
        Self {
            registry,
            interpreters: Interpreters::default(),
            names: Names::new(wants_lines),
            blocked: Blocked::default(),
        }
    }

    /// `sample` has its native frames. `unwinder` is the one that has just found them, if any did.
    pub fn complete(
        &mut self,
        header: &layout::Sample,
        words: &[u64],
        unwinder: Option<&Unwinder>,
        sample: &mut Sample,
    ) {
        let cut = match header.flags {
            flags if flags & layout::PYTHON_TOO_DEEP != 0 => Some(Cut::TooDeep),
            flags if flags & layout::PYTHON_BROKEN != 0 => Some(Cut::PythonFrame),
            _ => None,
        };
        if let Some(interpreter) = self.interpreter_of(sample) {
            // It was running before we were, has another name, or was evicted.
            if words.is_empty() {
                self.registry.lock().insert(header.tgid, interpreter.layout);
            }
            self.name(header, interpreter, (words, cut), unwinder, sample);
        }
    }

    /// Likewise, for a thread whose frames are yet to be found.
    pub fn complete_sleeper(
        &mut self,
        sleeper: &Sleeper,
        is_blocked: impl Fn() -> bool,
        unwinder: &Unwinder,
        sample: &mut Sample,
    ) {
        let Some(interpreter) = self.interpreter_of(sample) else {
            return;
        };
        let (header, layout) = (&sleeper.header, interpreter.layout);
        self.registry.lock().insert(header.tgid, layout);
        let ids = [header.tgid, header.tid];
        let found = self.blocked.walk(ids, sleeper.thread_pointer(), &layout);
        let (words, cut) = found.filter(|_| is_blocked()).unwrap_or_default();
        self.name(header, interpreter, (&words, cut), Some(unwinder), sample);
    }

    /// To be called about once a second.
    pub fn sweep(&mut self) {
        self.names.forget_ended();
        self.blocked = Blocked::default();
    }

    fn interpreter_of(&mut self, sample: &Sample) -> Option<Interpreter> {
        let mappings = &sample.space.mappings;
        match self.interpreters.in_stack(mappings, &sample.user) {
            Some(found) => found.ok(),
            // The native stack may have been cut before it reached the interpreter.
            None => {
                sample.cut?;
                let mut all = mappings.as_slice().iter();
                all.find_map(|mapping| self.interpreters.by_name(mapping))
            }
        }
    }

    fn name(
        &mut self,
        header: &layout::Sample,
        interpreter: Interpreter,
        (words, cut): (&[u64], Option<Cut>),
        unwinder: Option<&Unwinder>,
        sample: &mut Sample,
    ) {
        let depth_of = |address| unwinder?.depth_holding(address);
        let ids = [header.tgid, header.tid];
        let entries = (self.names).read(ids, &sample.space, &interpreter, words, depth_of);
        sample.python = Some(Box::new(Stack {
            interpreter,
            entries,
            cut,
        }));
    }
}
