//! Names the frames of language runtimes, which no ELF symbol describes.
//!
//! Each runtime sees every sample on the naming thread, and says which of its frames stand for
//! something else. It must cost next to nothing for a process that is not its own.

mod glosses;
pub mod go;
mod home;
mod java;
mod jit;
mod node;
pub mod python;

use std::fmt;

use indexmap::IndexSet;

use crate::process::AddressSpace;
use crate::unwind::{CodeAddress, Cut};
pub use glosses::{Advice, Frame, Glosses};

/// Any process can cause advice, so there is a limit.
const MAX_ADVICE: usize = 64;

/// It keeps no process's binaries open, and frees what it holds for a process that has ended.
pub trait Runtime: Send {
    /// Adds what it knows about a sample's user stack.
    fn gloss(&mut self, subject: &Subject<'_>, out: &mut Glosses);

    /// The subjects that follow were sampled shortly before `time_ns`.
    fn set_time(&mut self, _time_ns: u64) {}

    /// False while the subject's names are on their way. `is_urgent` when a profile is due.
    fn is_ready(&mut self, _subject: &Subject<'_>, _is_urgent: bool) -> bool {
        true
    }

    /// Called now and then, whether or not there are samples.
    fn sweep(&mut self) {}
}

/// The user side of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub tgid: u32,
    pub space: &'a AddressSpace,
    /// Leaf first: the interrupted instruction, then return addresses.
    pub user: &'a [u64],
    pub cut: Option<Cut>,
    pub python: Option<&'a python::Stack>,
}

impl<'a> Subject<'a> {
    /// Each frame's depth, and an address inside its instruction.
    fn calls(&self) -> impl Iterator<Item = (usize, u64)> + use<'a> {
        CodeAddress::of_stack(self.user)
            .map(CodeAddress::lookup)
            .enumerate()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether frames keep their file and line.
    pub lines: bool,
    /// Whether a JVM may be asked for the names of its code.
    pub jvm_attach: bool,
}

/// One of each runtime that glosses stacks. Go has native frames, which the symbolizer names.
pub struct Runtimes {
    all: Vec<Box<dyn Runtime>>,
    options: Options,
    advice: IndexSet<Advice>,
    /// How much of `advice` has been taken.
    taken: usize,
}

impl Runtimes {
    pub fn new(options: Options) -> Self {
        let all: Vec<Box<dyn Runtime>> = vec![
            // Where two replace the same frame, the later one holds.
            Box::new(jit::Jit::new(options.jvm_attach)),
            Box::new(python::Python::default()),
        ];
        Self {
            all,
            options,
            advice: IndexSet::new(),
            taken: 0,
        }
    }

    pub fn gloss(&mut self, subject: &Subject<'_>) -> Glosses {
        let mut out = Glosses::new(self.options.lines);
        for runtime in &mut self.all {
            runtime.gloss(subject, &mut out);
        }
        let room = MAX_ADVICE.saturating_sub(self.advice.len());
        self.advice.extend(out.take_advice().take(room));
        out
    }

    pub fn set_time(&mut self, time_ns: u64) {
        self.all.iter_mut().for_each(|each| each.set_time(time_ns));
    }

    pub fn is_ready(&mut self, subject: &Subject<'_>, is_urgent: bool) -> bool {
        self.all
            .iter_mut()
            .all(|each| each.is_ready(subject, is_urgent))
    }

    pub fn sweep(&mut self) {
        self.all.iter_mut().for_each(|each| each.sweep());
    }

    /// The advice that no earlier call has returned.
    pub fn take_advice(&mut self) -> Vec<Advice> {
        let taken = std::mem::replace(&mut self.taken, self.advice.len());
        self.advice.iter().skip(taken).cloned().collect()
    }
}

impl fmt::Debug for Runtimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtimes").field(&self.options).finish()
    }
}
