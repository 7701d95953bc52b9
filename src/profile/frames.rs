//! Interns frames. Most names belong to only one frame, which is then found without hashing.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::Frame;

const NONE: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Frames {
    all: Vec<Frame>,
    /// For each string, the first frame that has it as its name.
    first: Vec<u32>,
    /// The frames that are not the first of their name.
    others: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl Frames {
    /// Returns the index of `frame` in [`Self::all`], and adds it if it is new.
    pub fn intern(&mut self, frame: Frame) -> u32 {
        let (name, next) = (frame.name.0 as usize, self.all.len() as u32);
        if self.first.len() <= name {
            self.first.resize(name + 1, NONE);
        }
        let is_same = |&id: &u32| self.all[id as usize] == frame;
        let id = match self.first[name] {
            NONE => {
                self.first[name] = next;
                next
            }
            first if is_same(&first) => first,
            _ => {
                let rehash = |&id: &u32| self.hasher.hash_one(self.all[id as usize]);
                let entry = self
                    .others
                    .entry(self.hasher.hash_one(frame), is_same, rehash);
                *entry.or_insert(next).get()
            }
        };
        if id == next {
            self.all.push(frame);
        }
        id
    }

    pub fn all(&self) -> &[Frame] {
        &self.all
    }
}
