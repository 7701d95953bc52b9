//! Tells where an x86-64 PLT stub, or a function that only jumps, leads.
//!
//! Stubs have no symbols. Each jumps through a GOT slot, and the slot's relocation names the
//! function. Decoding the jump holds for every linker's layout; counting stubs would not.

use object::{LittleEndian as LE, elf};

use crate::elf::symbols::ElfSymbol;
use crate::elf::{Binary, ElfAddr};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];
const JMP_DIRECT: &[u8] = &[0xe9];
const JMP_RIP_RELATIVE: &[u8] = &[0xff, 0x25];

pub enum Target {
    /// A symbol, still mangled.
    Named(Vec<u8>),
    /// Whatever the resolver at this address picks (an IFUNC).
    Resolver(ElfAddr),
}

/// The start and the target of the stub that holds `address`.
pub fn stub_at(binary: &Binary, address: ElfAddr) -> Option<(ElfAddr, Target)> {
    if !binary.is_for(elf::EM_X86_64) {
        return None;
    }
    let offset = [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .iter()
        .filter_map(|name| binary.lazy_section(name))
        .find_map(|plt| {
            let offset = address.0.checked_sub(plt.address().0)?;
            (offset < plt.len_bytes() as u64).then_some(offset)
        })?;
    // A stub takes 8 or 16 bytes, and the section's header does not always say which.
    let (start, slot) = [8, 16].into_iter().find_map(|stub_bytes| {
        let start = ElfAddr(address.0 - offset % stub_bytes);
        Some((start, slot_of(binary, start)?))
    })?;
    let relocation = binary
        .relocations()
        .find(|relocation| relocation.r_offset.get(LE) == slot)?;
    let target = if relocation.r_type(LE, false) == elf::R_X86_64_IRELATIVE {
        Target::Resolver(ElfAddr(relocation.r_addend.get(LE) as u64))
    } else {
        let symbols = binary.dynamic_symbols()?;
        Target::Named(symbols.get(relocation.r_sym(LE, false))?.name.to_vec())
    };
    Some((start, target))
}

/// The GOT slot through which the stub at `start` jumps.
pub fn slot_of(binary: &Binary, start: ElfAddr) -> Option<u64> {
    jump_operand(binary, start, JMP_RIP_RELATIVE)
}

/// Where the function at `start` goes, if it begins with a jump.
pub fn jump_target(binary: &Binary, start: ElfAddr) -> Option<ElfAddr> {
    jump_operand(binary, start, JMP_DIRECT).map(ElfAddr)
}

/// The address that the instruction at `start` refers to, if it is the jump `opcode`.
fn jump_operand(binary: &Binary, start: ElfAddr, opcode: &[u8]) -> Option<u64> {
    let code = binary.bytes_at(start)?;
    let rest = code.strip_prefix(ENDBR64).unwrap_or(code);
    let rest = rest.strip_prefix(BND_PREFIX).unwrap_or(rest);
    let (displacement, rest) = rest.strip_prefix(opcode)?.split_first_chunk()?;
    let next_instruction = start.0.checked_add((code.len() - rest.len()) as u64)?;
    next_instruction.checked_add_signed(i32::from_le_bytes(*displacement).into())
}

/// Each GOT slot that `read` makes something of, given the symbol that the slot is bound to.
pub fn slots<T>(binary: &Binary, read: impl Fn(ElfSymbol<'_>) -> Option<T>) -> Vec<(u64, T)> {
    let Some(symbols) = binary.dynamic_symbols() else {
        return Vec::new();
    };
    let bound = binary.relocations().filter(|relocation| {
        let kind = relocation.r_type(LE, false);
        matches!(kind, elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT)
    });
    let slots = bound.filter_map(|relocation| {
        let symbol = symbols.get(relocation.r_sym(LE, false))?;
        Some((relocation.r_offset.get(LE), read(symbol)?))
    });
    slots.collect()
}
