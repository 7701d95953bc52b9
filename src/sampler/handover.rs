//! Finishes the walks that BPF could not, and gives it what it lacked.

use foldhash::HashMap;

use super::table::{Full, Table};
use super::{Gauge, Sample, layout};
use crate::unwind::{self, Code, Cursor, Cut, Lesson, Registers, StackCopy, Unwinder};

/// A frame this large is left out of later copies. rustc has one of 600 KB under all its work.
const HUGE_FRAME_BYTES: u64 = 128 << 10;
/// What is still copied at each end of it, for the registers that other walks may need.
const FRAME_MARGIN_BYTES: u64 = 4 << 10;

#[derive(Debug)]
pub struct Handovers {
    /// For each CPU, what has arrived ahead of its next sample.
    pending: HashMap<u32, (layout::Handover, StackCopy)>,
    pub unwinder: Unwinder,
    table: Table,
    gauge: Gauge,
}

impl Handovers {
    pub fn new(table: Table, gauge: Gauge) -> Self {
        Self {
            pending: HashMap::default(),
            unwinder: Unwinder::default(),
            table,
            gauge,
        }
    }

    pub fn begin(&mut self, handover: &layout::Handover) {
        let mut stack = StackCopy::default();
        stack.go = handover.go;
        self.pending.insert(handover.cpu, (*handover, stack));
    }

    pub fn add_page(&mut self, page: &layout::StackPage) {
        if let Some((_, stack)) = self.pending.get_mut(&page.cpu) {
            stack.push(
                page.address,
                page.bytes
                    .get(..page.len_bytes as usize)
                    .unwrap_or_default(),
            );
        }
    }

    /// `sample` has the frames that BPF found, and gets all of them.
    pub fn finish(&mut self, header: &layout::Sample, sample: &mut Sample) {
        let Some((handover, stack)) = self.pending.remove(&header.cpu) else {
            sample.cut = Some(Cut::StackMissing);
            return;
        };
        let layout::Cursor {
            ip,
            sp,
            bp,
            interrupted,
        } = handover.stuck;
        let stuck = Cursor {
            registers: Registers::minimal(ip, sp, Some(bp)),
            interrupted: interrupted != 0,
            code: None,
        };
        let (cursor, mut frames) = match handover.resumes {
            0 => {
                let registers = Registers::from_pt_regs(&handover.registers);
                (
                    Cursor {
                        registers,
                        interrupted: true,
                        code: Some(handover.code),
                    },
                    Vec::new(),
                )
            }
            _ => (stuck, sample.user.to_vec()),
        };
        let mappings = &sample.space.mappings;
        let locate = |address| mappings.code_at(address);
        let mut lessons = Vec::new();
        sample.cut = self
            .unwinder
            .walk(cursor, &stack, locate, &mut frames, |lesson| {
                lessons.push(lesson)
            });
        sample.user = frames.into();
        // With a copy that was cut short, the walk may not have got as far as BPF's.
        if let Some(Code::File(binary, offset)) = locate(stuck.at().lookup()) {
            lessons.push(Lesson::at(binary, offset));
        }

        let unread = stack.widest_unread();
        let unneeded = match unread.end.saturating_sub(unread.start) >= HUGE_FRAME_BYTES {
            // What lies between a Go thread's stacks is no frame.
            true if stack.go.is_known() => None,
            true => Some(unread.start + FRAME_MARGIN_BYTES..unread.end - FRAME_MARGIN_BYTES),
            // The frame that was left out may have returned since.
            false => (sample.cut == Some(Cut::StackMissing)).then_some(0..0),
        };

        let go_tls = lessons.iter().find_map(unwind::go_tls_bytes);

        let context = &mut self.unwinder.context;
        let mut teach = |table: &mut Table| -> Result<(), Full> {
            lessons
                .iter()
                .try_for_each(|lesson| table.learn(lesson, context))?;
            if let Some(unneeded) = unneeded.clone() {
                table.set_skipped(header.generation, unneeded)?;
            }
            if let Some(below_bytes) = go_tls {
                table.set_go_tls(header.generation, below_bytes)?;
            }
            table.set_mappings(header, &sample.space)
        };
        let quiesce = || self.gauge.quiesce();
        let taught = teach(&mut self.table).or_else(|Full| {
            self.table.compact(quiesce)?;
            teach(&mut self.table)
        });
        if taught.is_err() {
            self.table.start_over(quiesce);
            // What does not fit even now is left to hand-overs.
            let _ = teach(&mut self.table);
        }
    }

    pub fn release_files(&mut self) {
        self.unwinder.release_pages();
    }
}
