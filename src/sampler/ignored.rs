//! The processes whose samples BPF drops before it counts or walks them.
//!
//! An entry names one incarnation of a process, so it can never hit the next program with that
//! PID, however late it is made. Nothing removes it at an exit: the map drops the least used.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use parking_lot::Mutex;

use super::Sample;

/// `struct ignored_key`, to nothing of note.
pub type Map = HashMap<MapData, [u64; 4], u8>;

/// Without BPF it does nothing.
#[derive(Clone, Debug, Default)]
pub struct Ignored(Option<Arc<Mutex<Map>>>);

impl Ignored {
    pub fn new(map: Map) -> Self {
        Self(Some(Arc::new(Mutex::new(map))))
    }

    pub fn insert(&self, sample: &Sample) {
        let of = sample.incarnation;
        let key = [sample.tgid.into(), of.start_time, of.exec_id, of.membership];
        // After a failure the samples keep coming, which costs only time.
        self.with_map(|map| drop(map.insert(key, 0, 0)));
    }

    pub fn clear(&self) {
        self.with_map(|map| {
            let keys: Vec<_> = map.keys().map_while(Result::ok).collect();
            for key in keys {
                let _ = map.remove(&key);
            }
        });
    }

    fn with_map(&self, change: impl FnOnce(&mut Map)) {
        if let Some(map) = &self.0 {
            change(&mut map.lock());
        }
    }
}
