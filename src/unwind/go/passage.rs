//! Steps through the functions in which Go's runtime changes stacks, as `ebpf/go.h` does.
//!
//! A thread runs a goroutine on that goroutine's stack, and the scheduler, the collector and C on
//! its system stack. The runtime saves where it left each one, in `g.sched.sp`.

use crate::arch::BP;
use crate::unwind::{Cursor, Cut, Registers, StackCopy};

/// Offsets in `runtime.g` and `runtime.m`. The system stack has a g too, which the m starts with.
const G_STACK_HIGH: u64 = 8;
const G_M: u64 = 48;
const G_SCHED_SP: u64 = 56;
const G_SCHED_PC: u64 = 64;
/// Since Go 1.25, and before.
const M_CURG: [u64; 2] = [184, 192];

/// A thread's two stacks: `struct go_thread`. All zero if they are not known.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct GoThread {
    /// The bounds of its goroutine's stack; zero if it runs none.
    pub low: u64,
    pub high: u64,
    /// Where the goroutine's stack was left.
    pub goroutine_sp: u64,
    pub goroutine_ip: u64,
    /// Where the system stack is entered.
    pub system_sp: u64,
}

impl GoThread {
    /// `None` unless `g` is a `runtime.g`. `word` reads the process's memory.
    pub fn read(g: u64, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let field = |object: u64, offset| word(object.checked_add(offset)?);
        let m = field(g, G_M)?;
        let g_at = |offset| field(m, offset).filter(|&g| field(g, G_M) == Some(m));
        let system_sp = field(g_at(0)?, G_SCHED_SP)?;
        let g = M_CURG.into_iter().find_map(g_at);
        let [low, high, goroutine_sp, goroutine_ip] = [0, G_STACK_HIGH, G_SCHED_SP, G_SCHED_PC]
            .map(|offset| g.and_then(|g| field(g, offset)).unwrap_or(0));
        Some(Self {
            low,
            high,
            goroutine_sp,
            goroutine_ip,
            system_sp,
        })
    }

    pub fn is_known(&self) -> bool {
        self.system_sp != 0
    }

    fn holds(&self, sp: u64) -> bool {
        (self.low..self.high).contains(&sp)
    }

    /// Where the goroutine's stack goes on.
    pub fn resume(&self) -> Result<u64, Cut> {
        let sp = Some(self.goroutine_sp).filter(|&sp| self.holds(sp));
        sp.ok_or(Cut::NoRule)
    }
}

/// The numbers are those of `GO_*` in `ebpf/shared.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Passage {
    /// A signal handler has faked the call, so the caller is at an interrupted instruction.
    Injected = 0,
    /// The frame is at bp, perhaps on another stack: around the vDSO, and some calls of libc.
    FramePointer = 1,
    /// The thread is taking up another goroutine, which has called none of the frames above.
    Execute = 2,
    /// Enters the scheduler for good, so it is the root of what runs there.
    Mcall = 3,
    SystemStack = 4,
    /// Has no goroutine above it once that has been preempted.
    MoreStack = 5,
    /// From C to Go. It has a frame of the same size on both stacks.
    Callback = 6,
    /// From Go to C, by how many bytes it reserves: newer versions take 16.
    CgoCall16 = 7,
    CgoCall64 = 8,
}

impl Passage {
    /// The caller's registers, or `None` for the outermost frame. `thread` becomes what it was when
    /// the caller ran.
    pub fn apply(
        self,
        frame_bytes: i32,
        cursor: &Cursor,
        thread: &mut GoThread,
        stack: &StackCopy,
    ) -> Result<Option<Registers>, Cut> {
        let word = |address| stack.word(address).ok_or(Cut::StackMissing);
        let (sp, bp) = (cursor.registers.sp(), cursor.registers.get(BP));
        let frame_bytes = frame_bytes as u64;
        // What sp would be, had the function not set it.
        let own_sp = match self {
            Self::Injected => sp,
            Self::FramePointer => {
                let cfa = bp.ok_or(Cut::NoRule)?.wrapping_add(16);
                cfa.wrapping_sub(frame_bytes)
            }
            Self::Execute => {
                (thread.low, thread.high) = (0, 0);
                sp
            }
            Self::Mcall if !cursor.interrupted => return Ok(None),
            _ if !thread.is_known() => return Err(Cut::StackMissing),
            Self::Mcall if thread.holds(sp) => sp,
            Self::Mcall => return Ok(None),
            Self::SystemStack | Self::MoreStack if sp != thread.system_sp => {
                cursor.interrupted.then_some(sp).ok_or(Cut::NoRule)?
            }
            Self::SystemStack => thread.resume()?,
            Self::MoreStack if thread.high == 0 => return Ok(None),
            // It saves its caller's place. The return address is not copied to the larger stack.
            Self::MoreStack => {
                let caller = Registers::minimal(thread.goroutine_ip, thread.resume()?, None);
                return Ok(Some(caller));
            }
            Self::Callback => {
                let mut sp = sp;
                if thread.holds(sp) {
                    thread.goroutine_sp = sp.wrapping_add(frame_bytes);
                    sp = thread.system_sp;
                }
                if sp == thread.system_sp {
                    thread.system_sp = word(sp)?;
                }
                sp
            }
            Self::CgoCall16 | Self::CgoCall64 => {
                let (reserved, saved_at) = match self {
                    Self::CgoCall16 => (16, 0),
                    _ => (64, 40),
                };
                if thread.holds(sp) {
                    sp
                } else if thread.system_sp.wrapping_sub(sp) < reserved + 16 {
                    thread.resume()?
                } else if cursor.interrupted {
                    return Err(Cut::NoRule);
                } else {
                    // It was called on the system stack, and has only aligned that.
                    word(sp.wrapping_add(saved_at))?
                }
            }
        };
        let cfa = own_sp.wrapping_add(frame_bytes);
        let bp = match frame_bytes {
            8 => bp,
            _ => stack.word(cfa.wrapping_sub(16)),
        };
        let ip = word(cfa.wrapping_sub(8))?;
        Ok(Some(Registers::minimal(ip, cfa, bp)))
    }
}
