//! Gives the loader just the kernel's types that the BPF object reads.
//!
//! The kernel describes over 100,000 types. Parsing them, and searching them for each struct, would take
//! two thirds of a short recording's CPU and half of its memory.

mod read;

use std::fs::File;

use aya::{EbpfLoader, Endianness};
use object::{Object, ObjectSection};

use crate::sys::mapped::Bytes;
use crate::sys::seccomp;
use read::{ARRAY, Btf, ENUM, INT, MAX_DEPTH, POINTER, STRUCT, Source, Type, UNION};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// `None` if something is unusual, which the loader is left to deal with.
pub fn kernel_types(object: &[u8]) -> Option<aya::Btf> {
    let kernel = File::open(KERNEL_BTF).ok()?;
    // Before Linux 6.16 it cannot be mapped, and is read a page at a time.
    match Bytes::map(&kernel, kernel.metadata().ok()?.len()) {
        Ok(mapped) => extract(object, Source::Memory(&mapped)),
        Err(_) => extract(object, Source::File(&kernel)),
    }
}

fn extract(object: &[u8], kernel: Source<'_>) -> Option<aya::Btf> {
    let file = object::File::parse(object).ok()?;
    let section = |name| file.section_by_name(name)?.data().ok();
    let mut extract = Extract {
        ours: Btf::new(Source::Memory(section(".BTF")?))?,
        kernel: Btf::new(kernel)?,
        types: Vec::new(),
        count: 0,
        strings: vec![0],
    };
    extract.structs(&relocated_types(section(".BTF.ext")?)?)?;
    aya::Btf::parse(&extract.bytes(), Endianness::default()).ok()
}

/// A loader that relocates by `types`, if there are any.
pub fn loader(types: Option<&aya::Btf>) -> EbpfLoader<'_> {
    if types.is_none() {
        return EbpfLoader::new();
    }
    // It has no constructor that leaves the kernel's BTF unread, but it can do without the file.
    let mut loader = seccomp::without_files(EbpfLoader::new);
    loader.btf(types);
    loader
}

/// Returns the object with an empty table of source lines, unless the log is on. The table only adds
/// to the verifier's messages, and aya takes quadratic time to read it.
pub fn without_lines(object: &[u8]) -> Vec<u8> {
    /// Where the header of `.BTF.ext` has that table's length.
    const LENGTH_AT: u64 = 20;
    let mut copy = object.to_vec();
    let start = || {
        Some(
            object::File::parse(object)
                .ok()?
                .section_by_name(".BTF.ext")?
                .file_range()?
                .0,
        )
    };
    if let Some(start) = start().filter(|_| !log::log_enabled!(log::Level::Debug)) {
        copy[(start + LENGTH_AT) as usize..][..4].fill(0);
    }
    copy
}

/// The IDs of the structs that the object's CO-RE relocations start from.
fn relocated_types(extension: &[u8]) -> Option<Vec<u32>> {
    let words = extension.as_chunks().0.iter().copied();
    let words: Vec<_> = words.map(u32::from_ne_bytes).collect();
    let &[_, header_bytes, _, _, _, _, start, len_bytes] = words.first_chunk()?;
    let relocations = words.get((header_bytes + start) as usize / 4..)?;
    let (record_bytes, mut rest) = relocations.get(..len_bytes as usize / 4)?.split_first()?;
    let record_words = *record_bytes as usize / 4;
    let mut ids = Vec::new();
    while let [_section, count, records @ ..] = rest {
        let (records, after) = records.split_at_checked(*count as usize * record_words)?;
        ids.extend(records.iter().skip(1).step_by(record_words));
        rest = after;
    }
    ids.sort_unstable();
    ids.dedup();
    Some(ids)
}

/// BTF under construction: the kernel's structs, with only the members that ours have.
struct Extract<'a> {
    ours: Btf<'a>,
    kernel: Btf<'a>,
    types: Vec<u32>,
    count: u32,
    strings: Vec<u8>,
}

impl Extract<'_> {
    fn structs(&mut self, ids: &[u32]) -> Option<()> {
        let mut wanted = Vec::new();
        for &id in ids {
            let ours = self.ours.get(id).filter(|ours| ours.kind() == STRUCT)?;
            let name = self.ours.string(ours.name)?;
            // What follows three underscores only tells our versions of a struct apart.
            let end = memchr::memmem::find(name, b"___").unwrap_or(name.len());
            match wanted.iter_mut().find(|(known, _)| *known == name[..end]) {
                Some((_, versions)) => Vec::push(versions, ours),
                None => wanted.push((name[..end].to_vec(), vec![ours])),
            }
        }
        for n in 0.. {
            if wanted.is_empty() {
                break;
            }
            let theirs = self.kernel.nth_struct(n)?;
            let name = self.kernel.string(theirs.name)?;
            if let Some(index) = wanted.iter().position(|(wanted, _)| wanted == name) {
                let (name, versions) = wanted.swap_remove(index);
                self.composite(&name, &versions, theirs, MAX_DEPTH)?;
            }
        }
        Some(())
    }

    /// Adds `theirs`, and gives its new ID. One that has none of our members is another's namesake.
    fn composite(&mut self, name: &[u8], ours: &[Type], theirs: Type, depth: usize) -> Option<u32> {
        let mut wanted = Vec::new();
        for &version in ours {
            wanted.append(&mut self.ours.members(version, MAX_DEPTH)?);
        }
        let mut members = Vec::new();
        for member in self.kernel.members(theirs, MAX_DEPTH)? {
            if let Some(our) = wanted.iter().find(|our| our.name == member.name) {
                let type_id = self.member_type(our.type_id, member.type_id, depth)?;
                members.push([self.string(&member.name), type_id, member.offset]);
            }
        }
        let info = read::HAS_BIT_FIELDS | theirs.kind() << 24 | members.len() as u32;
        let head = [self.string(name), info, theirs.size];
        (!members.is_empty()).then(|| self.add(head, members.as_flattened()))
    }

    fn member_type(&mut self, ours: u32, theirs: u32, depth: usize) -> Option<u32> {
        let (ours, theirs) = (self.ours.resolve(ours)?, self.kernel.resolve(theirs)?);
        let (depth, info) = (depth.checked_sub(1)?, theirs.kind() << 24);
        Some(match (ours.kind(), theirs.kind()) {
            (_, INT) => {
                let encoding = self.kernel.rest::<1>(theirs)?;
                self.add([0, info, theirs.size], &encoding)
            }
            (_, POINTER) => self.add([0, info, 0], &[]),
            (_, ENUM) => self.add([0, info, theirs.size], &[]),
            (ARRAY, ARRAY) => {
                let [our_element] = self.ours.rest(ours)?;
                let [element, _, len] = self.kernel.rest(theirs)?;
                let element = self.member_type(our_element, element, depth)?;
                self.add([0, info, 0], &[element, element, len])
            }
            (STRUCT | UNION, STRUCT | UNION) => self.composite(b"", &[ours], theirs, depth)?,
            _ => return None,
        })
    }

    fn add(&mut self, head: [u32; 3], rest: &[u32]) -> u32 {
        self.types.extend(head.iter().chain(rest));
        self.count += 1;
        self.count
    }

    fn string(&mut self, text: &[u8]) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend(text.iter().chain(&[0]));
        offset
    }

    fn bytes(&self) -> Vec<u8> {
        let (types, strings) = (4 * self.types.len() as u32, self.strings.len() as u32);
        let header = [read::MAGIC, read::HEADER_BYTES, 0, types, types, strings];
        let words = [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&self.types),
        ];
        [words[0], words[1], &self.strings].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::super::program::TRACER;
    use super::*;

    #[test]
    fn the_extract_relocates_the_object_as_the_whole_btf_does() {
        let object = TRACER;
        let instructions = |types: Option<&aya::Btf>| {
            let mut parsed = aya_obj::Object::parse(object).unwrap();
            types.inspect(|types| parsed.relocate_btf(types).unwrap());
            let functions = parsed.functions.values();
            let all = functions.flat_map(|function| &function.instructions);
            Vec::from_iter(all.map(|each| (each.code, each.off, each.imm)))
        };
        let expected = instructions(Some(&aya::Btf::from_sys_fs().unwrap()));
        assert!(instructions(Some(&kernel_types(object).unwrap())) == expected);
        let read = extract(object, Source::File(&File::open(KERNEL_BTF).unwrap()));
        assert!(instructions(Some(&read.unwrap())) == expected);
        assert!(instructions(None) != expected);
    }
}
