//! Decodes the records of a clock that samples registers and stack.

use perf_event_open_sys::bindings as sys;

use super::record::halves;
use crate::arch::PerfRegisters;

/// The fields of each sample, which [`Tick::decode`] reads in this order.
pub const SAMPLE_TYPE: u64 = (sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_ID
    | sys::PERF_SAMPLE_CALLCHAIN
    | sys::PERF_SAMPLE_REGS_USER
    | sys::PERF_SAMPLE_STACK_USER) as u64;

#[derive(Debug, PartialEq, Eq)]
pub struct StackSample {
    pub time_ns: u64,
    pub tgid: u32,
    pub tid: u32,
    /// The ID of the event that we opened, even if an inherited copy took the sample.
    pub event_id: u64,
    pub in_kernel: bool,
    /// The kernel's frames, leaf first.
    pub kernel: Box<[u64]>,
    /// The user registers, or `None` for a kernel thread.
    pub registers: Option<PerfRegisters>,
    pub is_32_bit: bool,
    /// A copy of the user stack, from the stack pointer upwards.
    pub stack: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Tick {
    Sample(Box<StackSample>),
    Lost(u64),
}

impl Tick {
    pub fn decode(words: &[u64]) -> Option<Self> {
        let (header, body) = words.split_first()?;
        match (*header as u32, body) {
            (sys::PERF_RECORD_LOST, &[_id, count, ..]) => Some(Self::Lost(count)),
            (sys::PERF_RECORD_SAMPLE, &[ids, time_ns, event_id, depth, ref rest @ ..]) => {
                let (chain, rest) = rest.split_at_checked(depth as usize)?;
                let (&abi, rest) = rest.split_first()?;
                let (registers, rest) = match abi as u32 {
                    sys::PERF_SAMPLE_REGS_ABI_NONE => (None, rest),
                    _ => rest.split_first_chunk().map(|(r, rest)| (Some(*r), rest))?,
                };
                // The space for the stack has a fixed size, and the last word says how much of it
                // was filled.
                let stack = match rest {
                    [_size, room @ .., filled] => {
                        bytemuck::cast_slice::<u64, u8>(room).get(..*filled as usize)?
                    }
                    _ => &[],
                };
                let (tgid, tid) = halves(ids);
                let mode = halves(*header).1 & sys::PERF_RECORD_MISC_CPUMODE_MASK;
                // Larger entries of a call chain are context markers, not addresses.
                let addresses = chain.iter().filter(|&&entry| entry < sys::PERF_CONTEXT_MAX);
                Some(Self::Sample(Box::new(StackSample {
                    time_ns,
                    tgid,
                    tid,
                    event_id,
                    in_kernel: mode == sys::PERF_RECORD_MISC_KERNEL,
                    kernel: addresses.copied().collect(),
                    registers,
                    is_32_bit: abi as u32 == sys::PERF_SAMPLE_REGS_ABI_32,
                    stack: stack.to_vec(),
                })))
            }
            _ => None,
        }
    }
}
