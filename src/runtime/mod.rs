//! Names the frames of language runtimes, which no ELF symbol describes.
//!
//! Each runtime sees every sample on the naming thread, and says which of its frames stand for
//! something else. It must cost next to nothing for a process that is not its own.

mod glosses;
pub mod go;

use std::fmt;

use indexmap::IndexSet;

use crate::process::AddressSpace;
use crate::unwind::Cut;
pub use glosses::{Advice, Frame, Glosses};

/// Any process can cause advice, so there is a limit.
const MAX_ADVICE: usize = 64;

/// It keeps no process's binaries open, and frees what it holds for a process that has ended.
pub trait Runtime: Send {
    /// Adds what it knows about a sample's user stack.
    fn gloss(&mut self, subject: &Subject<'_>, out: &mut Glosses);
}

/// The user side of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub tgid: u32,
    pub space: &'a AddressSpace,
    /// Leaf first: the interrupted instruction, then return addresses.
    pub user: &'a [u64],
    pub cut: Option<Cut>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether inlined calls are frames.
    pub inline: bool,
    /// Whether frames keep their file and line.
    pub lines: bool,
    /// Whether a JVM may be asked for the names of its code.
    pub jvm_attach: bool,
}

/// One of each runtime.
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
