//! Decodes the instructions of arm64, as far as they matter to control flow, frames and addresses.

use crate::elf::{Binary, ElfAddr};

pub const FP: u8 = 29;
pub const LINK: u8 = 30;
pub const SP: u8 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Return,
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    Call(u64),
    IndirectCall,
    IndirectJump,
    /// It never goes on, or is no instruction.
    Trap,
    /// The addition of a constant, which includes a move to or from sp.
    Add {
        to: u8,
        from: u8,
        amount: i64,
    },
    /// `adr` or `adrp`.
    Constant {
        to: u8,
        address: u64,
    },
    Access(Access),
    /// Any other change of this register.
    Writes(u8),
    Other,
}

/// A load or a store at a constant offset from a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub is_load: bool,
    /// The general registers whose values are moved. Two of them lie side by side.
    pub registers: [Option<u8>; 2],
    pub base: u8,
    pub offset: i64,
    /// What is added to the base afterwards.
    pub step: i64,
}

impl Op {
    /// Whether the next instruction can follow with no call in between.
    pub fn goes_on(self) -> bool {
        use Op::*;
        !matches!(
            self,
            Return | Jump(_) | Call(_) | IndirectCall | IndirectJump | Trap
        )
    }
}

pub fn words(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks()
        .0
        .iter()
        .map(|bytes| u32::from_le_bytes(*bytes))
}

/// Each instruction of `code`, which is at `start`, with its address.
pub fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Op)> {
    let addresses = (0..).map(move |index: u64| start.wrapping_add(4 * index));
    addresses
        .zip(words(code))
        .map(|(address, word)| (address, decode(word, address)))
}

/// Gives 0, which is no instruction, where the file has none.
pub fn word_at(binary: &Binary, address: u64) -> u32 {
    let code = binary
        .bytes_at(ElfAddr(address))
        .filter(|_| address.is_multiple_of(4));
    code.and_then(|code| words(code).next()).unwrap_or(0)
}

pub fn at(binary: &Binary, address: u64) -> Op {
    decode(word_at(binary, address), address)
}

/// The encodings are those of the Arm Architecture Reference Manual, chapter C4.
pub fn decode(word: u32, address: u64) -> Op {
    let is = |mask: u32, value: u32| word & mask == value;
    let bits = |first: u32, len: u32| word >> first & ((1 << len) - 1);
    let signed =
        |first: u32, len: u32| i64::from((word << (32 - first - len)) as i32 >> (32 - len));
    let target = |first, len| address.wrapping_add_signed(4 * signed(first, len));
    let (to, from) = (bits(0, 5) as u8, bits(5, 5) as u8);
    // Most instructions take 31 for a register that is always zero.
    let writes = |may_be_sp: bool| {
        if to != SP || may_be_sp {
            Op::Writes(to)
        } else {
            Op::Other
        }
    };
    let is_vector = bits(26, 1) == 1;
    let access = |second: u8, is_load, offset, step| {
        let general = |register| Some(register).filter(|&it| it != SP && !is_vector);
        Op::Access(Access {
            is_load,
            registers: [general(to), general(second)],
            base: from,
            offset,
            step,
        })
    };
    let is_single_load = bits(22, if is_vector { 1 } else { 2 }) != 0;
    match word {
        _ if is(0xfc00_0000, 0x1400_0000) => Op::Jump(target(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Op::Call(target(0, 26)),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Op::Branch(target(5, 19))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Op::Branch(target(5, 14)),
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Op::Return,
        _ if is(0xfee0_0000, 0xd620_0000) => Op::IndirectCall,
        _ if is(0xfe00_0000, 0xd600_0000) => Op::IndirectJump,
        // udf, brk and hlt
        _ if word >> 16 == 0 || matches!(word >> 21, 0x6a1 | 0x6a2) => Op::Trap,
        _ if is(0x1f00_0000, 0x1000_0000) => {
            let distance = signed(5, 19) << 2 | i64::from(bits(29, 2));
            let shift = 12 * bits(31, 1);
            Op::Constant {
                to,
                address: (address >> shift).wrapping_add_signed(distance) << shift,
            }
        }
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = i64::from(bits(10, 12)) << (12 * bits(22, 1));
            Op::Add {
                to,
                from,
                amount: if bits(30, 1) == 1 { -amount } else { amount },
            }
        }
        // The other additions and the logical operations with a constant, unless they set flags.
        _ if is(0x3f00_0000, 0x1100_0000) || is(0x3fe0_0000, 0x0b20_0000) => writes(true),
        _ if is(0x1f80_0000, 0x1200_0000) => writes(bits(29, 2) != 3),
        // addvl and addpl
        _ if is(0xffa0_f800, 0x0420_5000) => writes(true),
        _ if is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000) => writes(false),
        // A pair
        _ if is(0x3a00_0000, 0x2800_0000) => {
            let distance = signed(15, 7) << (2 + if is_vector { bits(30, 2) } else { bits(31, 1) });
            let (offset, step) = match bits(23, 2) {
                1 => (0, distance),
                3 => (distance, distance),
                _ => (distance, 0),
            };
            access(bits(10, 5) as u8, bits(22, 1) == 1, offset, step)
        }
        // One register, with a scaled offset and with a signed one
        _ if is(0x3b00_0000, 0x3900_0000) => {
            let scale = if is_vector && bits(23, 1) == 1 {
                4
            } else {
                bits(30, 2)
            };
            access(SP, is_single_load, i64::from(bits(10, 12)) << scale, 0)
        }
        _ if is(0x3b20_0000, 0x3800_0000) => match (bits(10, 2), signed(12, 9)) {
            (1, distance) => access(SP, is_single_load, 0, distance),
            (3, distance) => access(SP, is_single_load, distance, distance),
            (_, distance) => access(SP, is_single_load, distance, 0),
        },
        // Vectors whose base moves on
        _ if is(0xbe80_0000, 0x0c80_0000) => Op::Writes(from),
        // A literal, and all other loads
        _ if is(0x3f00_0000, 0x1800_0000) || is(0x0e00_0000, 0x0800_0000) && is_single_load => {
            writes(false)
        }
        _ => Op::Other,
    }
}

/// What an access refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Address(u64),
    /// An offset from a pointer that the code does not tell.
    Field(u64),
}

/// The accesses of `code` that are not to its stack. It is read in a straight line.
pub fn places(code: &[u8], start: u64) -> impl Iterator<Item = (Place, Access)> {
    let mut known = [None::<u64>; 32];
    instructions(code, start).filter_map(move |(_, op)| {
        match op {
            Op::Constant { to, address } => known[usize::from(to)] = Some(address),
            Op::Add { to, from, amount } => {
                known[usize::from(to)] =
                    known[usize::from(from)].map(|it| it.wrapping_add_signed(amount));
            }
            Op::Writes(to) => known[usize::from(to)] = None,
            Op::Access(access) => {
                let place = match known[usize::from(access.base)] {
                    Some(base) => Place::Address(base.wrapping_add_signed(access.offset)),
                    None => Place::Field(access.offset as u64),
                };
                for register in access
                    .registers
                    .into_iter()
                    .flatten()
                    .filter(|_| access.is_load)
                {
                    known[usize::from(register)] = None;
                }
                return (access.base != SP).then_some((place, access));
            }
            _ => {}
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_instruction_is_decoded() {
        let access = |is_load, registers, base, offset, step| {
            Op::Access(Access {
                is_load,
                registers,
                base,
                offset,
                step,
            })
        };
        let record = [Some(FP), Some(LINK)];
        for (word, text, op) in [
            (
                0xa9be_7bfd,
                "stp x29, x30, [sp, #-32]!",
                access(false, record, SP, -32, -32),
            ),
            (
                0xa8c2_7bfd,
                "ldp x29, x30, [sp], #32",
                access(true, record, SP, 0, 32),
            ),
            (
                0xad01_07e0,
                "stp q0, q1, [sp, #32]",
                access(false, [None; 2], SP, 32, 0),
            ),
            (
                0xf81f_0ffe,
                "str x30, [sp, #-16]!",
                access(false, [Some(LINK), None], SP, -16, -16),
            ),
            (
                0xf942_8c00,
                "ldr x0, [x0, #1304]",
                access(true, [Some(0), None], 0, 1304, 0),
            ),
            (
                0x9100_03fd,
                "mov x29, sp",
                Op::Add {
                    to: FP,
                    from: SP,
                    amount: 0,
                },
            ),
            (
                0xd140_07ff,
                "sub sp, sp, #4096",
                Op::Add {
                    to: SP,
                    from: SP,
                    amount: -4096,
                },
            ),
            (0xcb2c_63ff, "sub sp, sp, x12", Op::Writes(SP)),
            (0x927c_ec1f, "and sp, x0, #-16", Op::Writes(SP)),
            (0xaa09_03fe, "mov x30, x9", Op::Writes(LINK)),
            (0xf100_041f, "cmp x0, #1", Op::Other),
            (0xd503_233f, "paciasp", Op::Other),
            (
                0xb000_0010,
                "adrp x16, +0x1000",
                Op::Constant {
                    to: 16,
                    address: 0x2000,
                },
            ),
            (0x17ff_ffff, "b -4", Op::Jump(0x1004)),
            (0x9400_0002, "bl +8", Op::Call(0x1010)),
            (0xb4ff_ffc0, "cbz x0, -8", Op::Branch(0x1000)),
            (0x3700_0040, "tbnz w0, #0, +8", Op::Branch(0x1010)),
            (0xd63f_0020, "blr x1", Op::IndirectCall),
            (0xd61f_0220, "br x17", Op::IndirectJump),
            (0xd65f_0bff, "retaa", Op::Return),
            (0xd420_7d00, "brk #1000", Op::Trap),
        ] {
            assert_eq!(decode(word, 0x1008), op, "{text}");
        }
    }
}
