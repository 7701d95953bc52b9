//! Reads BTF (Documentation/bpf/btf.rst) from the front, and no further than it is asked about.
//!
//! Whatever is malformed reads as absent.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const MAGIC: u32 = 0x0001_eb9f;
pub const HEADER_BYTES: u32 = 24;
pub const INT: u32 = 1;
pub const POINTER: u32 = 2;
pub const ARRAY: u32 = 3;
pub const STRUCT: u32 = 4;
pub const UNION: u32 = 5;
pub const ENUM: u32 = 6;
/// In a type's `info`: its members' offsets have the width of a bit field in their top byte.
pub const HAS_BIT_FIELDS: u32 = 1 << 31;
/// typedef, volatile, const, restrict and type tags.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// The kernel's own limit on a chain of types.
pub const MAX_DEPTH: usize = 32;
const READ_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a File),
    Memory(&'a [u8]),
}

struct Section<'a> {
    source: Source<'a>,
    place: Range<usize>,
    /// As much of its start as has been read from a file.
    bytes: Vec<u8>,
}

impl<'a> Section<'a> {
    fn new(source: Source<'a>, start: u32, len: u32) -> Self {
        Self {
            source,
            place: start as usize..start as usize + len as usize,
            bytes: Vec::new(),
        }
    }

    /// At least `len` bytes from `start` on, unless the section ends before.
    fn from(&mut self, start: usize, len: usize) -> Option<&[u8]> {
        let file = match self.source {
            Source::Memory(all) => return all.get(self.place.clone())?.get(start..),
            Source::File(file) => file,
        };
        let had = self.bytes.len();
        if had < (start + len).min(self.place.len()) {
            let end = (start + len + READ_BYTES).min(self.place.len());
            let mut more = vec![0; end - had];
            let position = (self.place.start + had) as u64;
            file.read_exact_at(&mut more, position).ok()?;
            self.bytes.append(&mut more);
        }
        self.bytes.get(start..)
    }

    fn words<const N: usize>(&mut self, start: usize) -> Option<[u32; N]> {
        let bytes = self.from(start, 4 * N)?.as_chunks().0.first_chunk::<N>()?;
        Some(bytes.map(u32::from_ne_bytes))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Type {
    pub name: u32,
    pub info: u32,
    /// Its size, or the type that it refers to.
    pub size: u32,
    /// Of what follows those three.
    position: usize,
}

impl Type {
    pub fn kind(&self) -> u32 {
        kind(self.info)
    }

    fn count(&self) -> usize {
        self.info as usize & 0xffff
    }
}

fn kind(info: u32) -> u32 {
    info >> 24 & 0x1f
}

/// The length of what follows a type's common part. Kinds come in no order, so a table beats a branch.
fn rest_bytes(info: u32) -> Option<usize> {
    /// By kind: the fixed bytes, and those of each member.
    const LENGTHS: [(u8, u8); 20] = {
        let mut lengths = [(0, 0); 20];
        // Also variables and declaration tags.
        [lengths[INT as usize], lengths[14], lengths[17]] = [(4, 0); 3];
        lengths[ARRAY as usize] = (12, 0);
        // Also sections and 64-bit enums.
        [lengths[STRUCT as usize], lengths[UNION as usize]] = [(0, 12); 2];
        [lengths[15], lengths[19]] = [(0, 12); 2];
        // Also prototypes.
        [lengths[ENUM as usize], lengths[13]] = [(0, 8); 2];
        lengths
    };
    let &(fixed, each) = LENGTHS.get(kind(info) as usize)?;
    Some(usize::from(fixed) + usize::from(each) * (info as usize & 0xffff))
}

#[derive(Debug)]
pub struct Member {
    pub name: Vec<u8>,
    pub type_id: u32,
    /// In bits, with the width of a bit field in the top byte.
    pub offset: u32,
}

pub struct Btf<'a> {
    types: Section<'a>,
    strings: Section<'a>,
    /// Where each type starts, from the one with ID 1.
    starts: Vec<u32>,
    /// The IDs of the structs among those, but for the last.
    structs: Vec<u32>,
}

impl<'a> Btf<'a> {
    pub fn new(source: Source<'a>) -> Option<Self> {
        let header = Section::new(source, 0, HEADER_BYTES).words(0)?;
        let [MAGIC, body, types, types_len, strings, strings_len] = header else {
            return None;
        };
        Some(Self {
            types: Section::new(source, body.checked_add(types)?, types_len),
            strings: Section::new(source, body.checked_add(strings)?, strings_len),
            starts: vec![0],
            structs: Vec::new(),
        })
    }

    pub fn get(&mut self, id: u32) -> Option<Type> {
        while self.starts.len() < id as usize {
            self.index_more()?;
        }
        self.at(self.starts[id.checked_sub(1)? as usize])
    }

    /// Counting from 0.
    pub fn nth_struct(&mut self, n: usize) -> Option<Type> {
        while self.structs.len() <= n {
            self.index_more()?;
        }
        self.get(self.structs[n])
    }

    /// Most of the time goes here, so it takes many types from one slice.
    fn index_more(&mut self) -> Option<()> {
        let (had, first) = (self.starts.len(), *self.starts.last()? as usize);
        let bytes = self.types.from(first, READ_BYTES)?;
        let bytes = &bytes[..bytes.len().min(READ_BYTES)];
        let mut start = 0;
        while let Some(&[_, _, _, _, a, b, c, d]) = bytes.get(start..).and_then(<[u8]>::first_chunk)
            && let info = u32::from_ne_bytes([a, b, c, d])
            && let Some(len) = rest_bytes(info)
        {
            if kind(info) == STRUCT {
                self.structs.push(self.starts.len() as u32);
            }
            start += 12 + len;
            self.starts.push((first + start) as u32);
        }
        (self.starts.len() > had).then_some(())
    }

    fn at(&mut self, start: u32) -> Option<Type> {
        let [name, info, size] = self.types.words(start as usize)?;
        Some(Type {
            name,
            info,
            size,
            position: start as usize + 12,
        })
    }

    /// The type behind any typedefs and qualifiers.
    pub fn resolve(&mut self, mut id: u32) -> Option<Type> {
        for _ in 0..MAX_DEPTH {
            let found = self.get(id)?;
            if !ALIASES.contains(&found.kind()) {
                return Some(found);
            }
            id = found.size;
        }
        None
    }

    /// What follows the common part of a type.
    pub fn rest<const N: usize>(&mut self, of: Type) -> Option<[u32; N]> {
        self.types.words(of.position)
    }

    pub fn string(&mut self, offset: u32) -> Option<&[u8]> {
        const MAX_NAME_BYTES: usize = 512;
        let bytes = self.strings.from(offset as usize, MAX_NAME_BYTES)?;
        Some(&bytes[..memchr::memchr(0, bytes)?])
    }

    /// With the members of anonymous structs and unions in place of those.
    pub fn members(&mut self, of: Type, depth: usize) -> Option<Vec<Member>> {
        let mut members = Vec::new();
        for index in 0..of.count() {
            let [name, type_id, offset] = self.types.words(of.position + 12 * index)?;
            let name = self.string(name)?.to_vec();
            if !name.is_empty() {
                members.push(Member {
                    name,
                    type_id,
                    offset,
                });
            } else if let inner = self.resolve(type_id)?
                && matches!(inner.kind(), STRUCT | UNION)
            {
                let mut inner = self.members(inner, depth.checked_sub(1)?)?;
                inner.iter_mut().for_each(|member| member.offset += offset);
                members.append(&mut inner);
            }
        }
        Some(members)
    }
}
