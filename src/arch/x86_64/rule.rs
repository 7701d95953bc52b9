//! The unwind rules that need no other registers than sp and bp, and so can be given to BPF.

use gimli::{CfaRule, RegisterRule};

use super::registers::{BP, RETURN_ADDRESS, Registers, SP};
use crate::elf::frames::{Fde, Row};
use crate::stack::{Cut, StackCopy};
use crate::sys::walkers::RuntimeRule;

/// No frame of generated code is this large, so a bp so far above sp holds something else.
const MAX_GENERATED_FRAME_BYTES: u64 = 1 << 20;

/// The canonical frame address: the caller's sp, just above the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// `sp + offset`
    Sp(i32),
    /// `bp + offset`
    Bp(i32),
    /// `*(sp + offset) + plus`: assembly that aligns its stack, as OpenSSL's.
    AtSp { offset: i32, plus: u8 },
    /// `*(bp + offset)`: a function that GCC has made align its stack.
    AtBp(i32),
}

/// The caller's bp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SavedBp {
    Unchanged,
    /// `*(cfa + offset)`
    AtCfa(i16),
    /// `*bp`
    AtBp,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The return address is at `cfa - 8`.
    Step(Cfa, SavedBp),
    /// The kernel's signal frame: sp points at a `ucontext_t`.
    Signal,
    /// The outermost frame.
    Root,
    /// Generated code, which is trusted to keep a frame pointer as far as checks bear that out.
    Generated,
    /// A runtime's walker leaves this frame.
    Runtime(RuntimeRule),
    /// The caller cannot be known.
    Stop,
}

impl Rule {
    /// `None` for a row that needs more than a `Rule` can say. `address` is one in the row.
    pub fn from_row(fde: &Fde<'_>, row: &Row, address: u64) -> Option<Self> {
        match row.register(RETURN_ADDRESS)? {
            RegisterRule::Undefined => return Some(Self::Root),
            // DW_OP_breg7 168
            RegisterRule::Expression(at) if fde.expression(at)? == [0x77, 0xa8, 0x01] => {
                return fde.entry.is_signal_trampoline().then_some(Self::Signal);
            }
            RegisterRule::Offset(-8) if !fde.entry.is_signal_trampoline() => {}
            _ => return None,
        }
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset {
                register: SP,
                offset,
            } => Cfa::Sp(offset.try_into().ok()?),
            CfaRule::RegisterAndOffset {
                register: BP,
                offset,
            } => Cfa::Bp(offset.try_into().ok()?),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => cfa_of(fde.expression(expression)?, address)?,
        };
        let bp = match row.register(BP) {
            None | Some(RegisterRule::SameValue) => SavedBp::Unchanged,
            Some(RegisterRule::Offset(offset)) => SavedBp::AtCfa(offset.try_into().ok()?),
            // DW_OP_breg6 0
            Some(RegisterRule::Expression(at)) if fde.expression(at)? == [0x76, 0] => match cfa {
                // GCC leaves the rule in force at the `ret`, where bp has been restored.
                Cfa::Sp(8) => SavedBp::Unchanged,
                Cfa::Sp(_) => return None,
                _ => SavedBp::AtBp,
            },
            Some(_) => return None,
        };
        row.register(SP).is_none().then_some(Self::Step(cfa, bp))
    }

    /// Whether [`Self::from_row`] depends on the address.
    pub fn varies_in(fde: &Fde<'_>, row: &Row) -> bool {
        matches!(*row.cfa(), CfaRule::Expression(e) if fde.expression(e).and_then(plt_push_end).is_some())
    }

    /// The caller's registers, or `None` for the outermost frame.
    pub fn apply(self, registers: &Registers, stack: &StackCopy) -> Result<Option<Registers>, Cut> {
        let word = |address| stack.word(address).ok_or(Cut::StackMissing);
        let (sp, bp) = (registers.sp(), registers.get(BP).ok_or(Cut::NoRule));
        let plus = |base: u64, offset: i32| base.wrapping_add_signed(offset.into());
        let (cfa, saved_bp) = match self {
            Self::Root => return Ok(None),
            // A walker needs more than registers.
            Self::Stop | Self::Runtime(_) => return Err(Cut::NoRule),
            Self::Signal => {
                let saved = Registers::from_signal_context(sp, stack);
                return saved
                    .get(RETURN_ADDRESS)
                    .map(|_| Some(saved))
                    .ok_or(Cut::StackMissing);
            }
            Self::Generated => {
                let sound = |bp: &u64| {
                    bp.is_multiple_of(8) && bp.wrapping_sub(sp) < MAX_GENERATED_FRAME_BYTES
                };
                let frame = bp.ok().filter(sound).ok_or(Cut::NoFramePointer)?;
                (plus(frame, 16), SavedBp::AtBp)
            }
            Self::Step(Cfa::Sp(offset), saved) => (plus(sp, offset), saved),
            Self::Step(Cfa::Bp(offset), saved) => (plus(bp?, offset), saved),
            Self::Step(Cfa::AtBp(offset), saved) => (word(plus(bp?, offset))?, saved),
            Self::Step(Cfa::AtSp { offset, plus: more }, saved) => {
                (plus(word(plus(sp, offset))?, more.into()), saved)
            }
        };
        if cfa <= sp {
            return Err(Cut::NoRule);
        }
        let bp = match saved_bp {
            SavedBp::Unchanged => bp.ok(),
            SavedBp::AtCfa(offset) => registers.restore(BP, plus(cfa, offset.into()), stack),
            SavedBp::AtBp => bp.ok().and_then(|bp| stack.word(bp)),
        };
        Ok(Some(Registers::minimal(word(plus(cfa, -8))?, cfa, bp)))
    }
}

/// GNU ld describes all of a PLT by `sp + 8 + ((ip & 15) >= N ? 8 : 0)`. Gives N: where in each
/// entry the push has been done.
fn plt_push_end(expression: &[u8]) -> Option<u64> {
    match *expression {
        [
            0x77,
            8,
            0x80,
            0,
            0x3f,
            0x1a,
            literal @ 0x30..=0x3f,
            0x2a,
            0x33,
            0x24,
            0x22,
        ] => Some((literal - 0x30).into()),
        _ => None,
    }
}

fn cfa_of(expression: &[u8], address: u64) -> Option<Cfa> {
    if let Some(push_end) = plt_push_end(expression) {
        return Some(Cfa::Sp(if address % 16 >= push_end { 16 } else { 8 }));
    }
    let (base, rest) = expression.split_first()?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let offset = gimli::leb128::read::signed(&mut rest)
        .ok()?
        .try_into()
        .ok()?;
    // DW_OP_breg6 or DW_OP_breg7, DW_OP_deref, and perhaps DW_OP_plus_uconst.
    match (base, rest.slice()) {
        (0x76, [0x06]) => Some(Cfa::AtBp(offset)),
        (0x77, [0x06]) => Some(Cfa::AtSp { offset, plus: 0 }),
        (0x77, &[0x06, 0x23, plus @ ..0x80]) => Some(Cfa::AtSp { offset, plus }),
        _ => None,
    }
}
