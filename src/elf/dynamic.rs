//! Finds the dynamic symbols as the dynamic linker does, for a file without section headers.

use object::read::elf::{Dyn, FileHeader, GnuHashTable, ProgramHeader};
use object::{LittleEndian as LE, elf};

use super::address::ElfAddr;
use crate::sys::mapped::Bytes;

/// Real dynamic sections have a few dozen entries.
const MAX_ENTRIES: usize = 4096;

/// Returns the dynamic symbol table and its string table. `loaded_at` gives the bytes from an
/// address to the end of its segment.
pub fn symbols<H: FileHeader<Endian = LE>>(
    header: &H,
    data: &[u8],
    loaded_at: impl Fn(ElfAddr) -> Option<Bytes>,
) -> Option<(Bytes, Bytes)> {
    let mut segments = header.program_headers(LE, data).ok()?.iter();
    let entries = segments.find_map(|segment| segment.dynamic(LE, data).ok()?)?;
    let value = |tag| {
        let entries = entries.iter().take(MAX_ENTRIES);
        let mut entries = entries.take_while(|entry| entry.tag(LE) != elf::DT_NULL);
        Some(entries.find(|entry| entry.tag(LE) == tag)?.val(LE))
    };
    let table = |tag| loaded_at(ElfAddr(value(tag)?));
    // Only the hash tables know how many symbols there are.
    let count = match table(elf::DT_HASH) {
        Some(hash) => u32::from_le_bytes(*hash.get(4..)?.first_chunk()?),
        None => GnuHashTable::<H>::parse(LE, &table(elf::DT_GNU_HASH)?)
            .ok()?
            .symbol_table_length(LE)?,
    };
    let len_bytes = u64::from(count) * size_of::<H::Sym>() as u64;
    Some((
        table(elf::DT_SYMTAB)?.slice(0, len_bytes)?,
        table(elf::DT_STRTAB)?.slice(0, value(elf::DT_STRSZ)?)?,
    ))
}
