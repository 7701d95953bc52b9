//! The executable mappings of one process at one time.
//!
//! Mappings are sorted and never overlap. The kernel does not report munmap, so a mapping can
//! outlast its memory. That is harmless, because no sample can lie in unmapped memory.

use std::path::Path;
use std::sync::Arc;

use crate::elf::{Binary, FileOffset};
use crate::unwind::Code;

#[derive(Clone, Debug)]
pub enum Backing {
    File(Arc<Binary>),
    /// A file that was gone or out of reach when we tried to open it.
    Unopened(Arc<Path>),
    /// Code that was generated at run time.
    Anonymous,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The file offset of `start`.
    pub offset: FileOffset,
    pub backing: Backing,
}

impl Mapping {
    pub fn file_offset(&self, address: u64) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.wrapping_sub(self.start)))
    }

    pub fn is_generated(&self) -> bool {
        match &self.backing {
            Backing::File(binary) => binary.is_generated(),
            Backing::Unopened(_) => false,
            Backing::Anonymous => true,
        }
    }

    fn is_of(&self, binary: &Binary) -> bool {
        matches!(&self.backing, Backing::File(own) if own.id() == binary.id())
    }

    /// Whether both mappings give the same code for any address that they share.
    fn agrees_with(&self, other: &Self) -> bool {
        let same_place = self.file_offset(other.start) == other.offset;
        match (&self.backing, &other.backing) {
            (Backing::Anonymous, Backing::Anonymous) => true,
            (Backing::File(a), Backing::File(b)) => same_place && a.id() == b.id(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Mappings(Vec<Mapping>);

impl Mappings {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let mapping = self.0.get(self.0.partition_point(|m| m.end <= address))?;
        (mapping.start <= address).then_some(mapping)
    }

    /// Returns the code at `address`, or `None` outside executable memory.
    pub fn code_at(&self, address: u64) -> Option<Code<'_>> {
        let mapping = self.find(address)?;
        Some(match &mapping.backing {
            Backing::File(binary) => Code::File(binary, mapping.file_offset(address)),
            Backing::Unopened(_) => Code::Unreadable,
            Backing::Anonymous => Code::Generated,
        })
    }

    /// Whether the code at `address` was made at run time.
    pub fn is_generated(&self, address: u64) -> bool {
        self.find(address).is_some_and(Mapping::is_generated)
    }

    pub fn as_slice(&self) -> &[Mapping] {
        &self.0
    }

    pub fn maps(&self, binary: &Binary) -> bool {
        self.0.iter().any(|mapping| mapping.is_of(binary))
    }

    /// Puts `new`, which has the same content, in the place of `old`.
    pub fn replace_binary(&mut self, old: &Binary, new: &Arc<Binary>) {
        for mapping in self.0.iter_mut().filter(|mapping| mapping.is_of(old)) {
            mapping.backing = Backing::File(new.clone());
        }
    }

    /// Whether `insert` would change nothing.
    pub fn has(&self, new: &Mapping) -> bool {
        self.find(new.start)
            .is_some_and(|old| old.end >= new.end && old.agrees_with(new))
    }

    /// Removes whatever is mapped from `start` to `end`.
    pub fn remove(&mut self, start: u64, end: u64) {
        // The range is overwritten with a placeholder that merges with no neighbour, and that is
        // then removed.
        self.insert(Mapping {
            start,
            end,
            offset: FileOffset(0),
            backing: Backing::Unopened(Path::new("").into()),
        });
        self.0.retain(|mapping| mapping.start != start);
    }

    /// Inserts `new` over any existing mappings. Returns whether that changed the code at some
    /// address.
    pub fn insert(&mut self, mut new: Mapping) -> bool {
        // Neighbours are included, so that a JIT's many small ranges merge.
        let first = self.0.partition_point(|m| m.end < new.start);
        let last = self.0.partition_point(|m| m.start <= new.end);
        let (mut before, mut after, mut replaced) = (None, None, false);
        for old in &self.0[first..last] {
            if old.agrees_with(&new) {
                let start = old.start.min(new.start);
                (new.offset, new.start, new.end) =
                    (new.file_offset(start), start, old.end.max(new.end));
                continue;
            }
            replaced |= old.start < new.end && new.start < old.end;
            if old.start < new.start {
                before = Some(Mapping {
                    end: new.start,
                    ..old.clone()
                });
            }
            if old.end > new.end {
                after = Some(Mapping {
                    start: new.end,
                    offset: old.file_offset(new.end),
                    ..old.clone()
                });
            }
        }
        self.0
            .splice(first..last, before.into_iter().chain([new]).chain(after));
        replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(mapping: &Mapping, address: u64) -> Option<(u32, FileOffset)> {
        match &mapping.backing {
            Backing::File(binary) => Some((binary.id().0, mapping.file_offset(address))),
            _ => None,
        }
    }

    #[test]
    fn each_address_means_what_was_mapped_there_last() {
        let file = || {
            Backing::File(Arc::new(Binary::new(
                tempfile::tempfile().unwrap(),
                "x".into(),
                None,
            )))
        };
        let backings = [file(), file(), Backing::Anonymous];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut mappings, mut model) = (Mappings::default(), [None; 48]);
            for _ in 0..12 {
                let start = random.u64(0..40);
                let new = Mapping {
                    start,
                    end: start + random.u64(1..8),
                    offset: FileOffset(start + random.u64(0..2)),
                    backing: backings[random.usize(0..3)].clone(),
                };
                let mut changed = false;
                for address in new.start..new.end {
                    let old = model[address as usize].replace(meaning(&new, address));
                    changed |= old.is_some_and(|old| old != meaning(&new, address));
                }
                assert_eq!(mappings.insert(new.clone()), changed);
                assert!(mappings.has(&new));
                for (address, expected) in (0..).zip(model) {
                    assert_eq!(
                        mappings.find(address).map(|m| meaning(m, address)),
                        expected
                    );
                }
            }
        }
    }
}
