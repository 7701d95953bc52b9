//! Interns slices by storing them end to end, so that a million of them need only three
//! allocations.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

#[derive(Clone, Debug)]
pub struct Arena<T> {
    items: Vec<T>,
    /// Slice `i` is `items[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
    index: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bounds: vec![0],
            index: HashTable::new(),
            hasher: Default::default(),
        }
    }
}

impl<T: Copy + Eq + Hash> Arena<T> {
    /// Returns the ID of `slice`, and adds it if it is new. IDs count up from 0.
    pub fn intern(&mut self, slice: &[T]) -> u32 {
        let hash = self.hasher.hash_one(slice);
        if let Some(&id) = self.index.find(hash, |&id| self.get(id) == slice) {
            return id;
        }
        let id = (self.bounds.len() - 1) as u32;
        if self.index.len() == self.index.capacity() {
            self.grow();
        }
        self.items.extend_from_slice(slice);
        self.bounds.push(self.items.len());
        self.enter(hash, id);
        id
    }

    /// Doubles the index and rehashes the slices in storage order. The hash table's own resize
    /// would visit them in random order, at two cache misses each.
    fn grow(&mut self) {
        let len = self.index.len();
        drop(std::mem::take(&mut self.index));
        self.index = HashTable::with_capacity((2 * len).max(1));
        for id in 0..len as u32 {
            self.enter(self.hasher.hash_one(self.get(id)), id);
        }
    }

    fn enter(&mut self, hash: u64, id: u32) {
        let (items, bounds) = (&self.items, &self.bounds);
        self.index.insert_unique(hash, id, |&id| {
            let id = id as usize;
            self.hasher.hash_one(&items[bounds[id]..bounds[id + 1]])
        });
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn get(&self, id: u32) -> &[T] {
        let id = id as usize;
        &self.items[self.bounds[id]..self.bounds[id + 1]]
    }
}
