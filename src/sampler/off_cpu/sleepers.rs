//! Walks the stacks of threads that BPF did not see block, from their registers and memory.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use super::{Waits, layout};
use crate::process::proc_dir;
use crate::sampler::Sample;
use crate::sampler::layout::{self as shared, split};
use crate::unwind::{Cursor, Cut, Registers, StackCopy, Unwinder};

const MAX_COPIED_BYTES: u64 = 1 << 20;

pub struct Sleeper {
    pub header: shared::Sample,
    /// Leaf first, as those of a sample.
    pub kernel: Vec<u64>,
    thread: layout::Sleeper,
    registers: Registers,
    stack: StackCopy,
}

impl Sleeper {
    /// The next that BPF's task iterator lists.
    pub fn read(listing: &mut impl Read, waits: &Waits) -> Option<Self> {
        let mut record = [0u64; layout::SLEEPER_WORDS];
        let bytes = bytemuck::cast_slice_mut(record.as_mut_slice());
        listing.read_exact(bytes).ok()?;
        let (thread, rest) = split::<layout::Sleeper>(&record)?;
        let (header, frames) = split::<shared::Sample>(rest)?;
        let mut kernel = frames.get(..header.kernel_frames.into())?.to_vec();
        if let Some(return_address) = kernel.first_mut() {
            *return_address = return_address.saturating_sub(1);
        }
        let mut sleeper = Self {
            header: *header,
            kernel,
            thread: *thread,
            registers: Registers::from_pt_regs(&thread.registers),
            stack: StackCopy::default(),
        };
        if header.cut == shared::CUT_HANDED_OVER
            && let Some(bytes) = copy_stack(header.tid, thread)
            // A thread that has run since may have changed its stack.
            && sleeper.is_blocked(waits)
        {
            sleeper.stack.push(thread.stack_start, &bytes);
        }
        Some(sleeper)
    }

    /// Whether it is still in the wait that it was listed in.
    pub fn is_blocked(&self, waits: &Waits) -> bool {
        let bucket = waits.buckets().get(self.thread.bucket as usize);
        let place = bucket.and_then(|b| layout::places(b).nth(self.thread.place as usize));
        place.is_some_and(|(_, wait)| wait[layout::KEY].load(SeqCst) == self.header.hash)
    }

    pub fn thread_pointer(&self) -> u64 {
        self.thread.thread_pointer
    }

    /// Gives `sample`, which was made from the header, its user frames.
    pub fn walk(&self, unwinder: &mut Unwinder, sample: &mut Sample) {
        let mut frames = Vec::new();
        if sample.cut == Some(Cut::Bits32) {
            frames.push(self.registers.ip());
        } else if self.header.cut == shared::CUT_HANDED_OVER {
            let cursor = Cursor {
                registers: self.registers,
                interrupted: true,
                code: None,
            };
            let locate = |address| sample.space.mappings.code_at(address);
            sample.cut = unwinder.walk(cursor, &self.stack, locate, &mut frames, drop);
        }
        sample.user = frames.into();
    }
}

fn copy_stack(tid: u32, thread: &layout::Sleeper) -> Option<Vec<u8>> {
    let len = thread.stack_end.checked_sub(thread.stack_start)?;
    let mut bytes = vec![0; len.min(MAX_COPIED_BYTES) as usize];
    let memory = File::open(proc_dir(tid).join("mem")).ok()?;
    let copied = memory.read_at(&mut bytes, thread.stack_start).ok()?;
    bytes.truncate(copied);
    Some(bytes)
}
