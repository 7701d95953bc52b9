//! Decodes the records of a clock that samples registers and stack.

use super::record::halves;
use crate::arch::PerfRegisters;

// include/uapi/linux/perf_event.h
const LOST: u32 = 2;
const SAMPLE: u32 = 9;
/// TID, TIME, CALLCHAIN, ID, REGS_USER and STACK_USER.
pub const SAMPLE_TYPE: u64 = 1 << 1 | 1 << 2 | 1 << 5 | 1 << 6 | 1 << 12 | 1 << 13;
const MISC_MODE: u64 = 7;
const MODE_KERNEL: u64 = 1;
const ABI_NONE: u64 = 0;
const ABI_32: u64 = 1;
/// From here up, an entry of a call chain is a marker, not an address.
const CONTEXT_MAX: u64 = -4095_i64 as u64;

#[derive(Debug, PartialEq, Eq)]
pub struct StackSample {
    pub time_ns: u64,
    pub tgid: u32,
    pub tid: u32,
    /// Of the event that we opened, also if an inherited copy took the sample.
    pub event_id: u64,
    pub in_kernel: bool,
    /// Leaf first.
    pub kernel: Box<[u64]>,
    /// `None` if the thread has no user side.
    pub registers: Option<PerfRegisters>,
    pub is_32_bit: bool,
    /// From sp upwards.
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
            (LOST, &[_id, count, ..]) => Some(Self::Lost(count)),
            (SAMPLE, &[ids, time_ns, event_id, depth, ref rest @ ..]) => {
                let (chain, rest) = rest.split_at_checked(depth as usize)?;
                let (&abi, rest) = rest.split_first()?;
                let (registers, rest) = match abi {
                    ABI_NONE => (None, rest),
                    _ => rest.split_first_chunk().map(|(r, rest)| (Some(*r), rest))?,
                };
                // The room for the copy has a fixed size. The last word says how much was filled.
                let stack = match rest {
                    [_size, room @ .., filled] => {
                        bytemuck::cast_slice::<u64, u8>(room).get(..*filled as usize)?
                    }
                    _ => &[],
                };
                let (tgid, tid) = halves(ids);
                Some(Self::Sample(Box::new(StackSample {
                    time_ns,
                    tgid,
                    tid,
                    event_id,
                    in_kernel: header >> 32 & MISC_MODE == MODE_KERNEL,
                    kernel: chain.iter().copied().filter(|&a| a < CONTEXT_MAX).collect(),
                    registers,
                    is_32_bit: abi == ABI_32,
                    stack: stack.to_vec(),
                })))
            }
            _ => None,
        }
    }
}
