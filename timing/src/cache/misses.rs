//! Miss status holding registers: which sectors are being fetched, and what waits for them.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Sectors;
use crate::config;

struct Miss<T> {
    fetching: Sectors,
    /// Oldest first, each with the sectors that it still needs.
    waiters: Vec<(T, Sectors)>,
}

pub(super) struct Misses<T> {
    by_line: FxHashMap<u64, Miss<T>>,
    /// The lists of finished misses, kept for their memory.
    spare: Vec<Vec<(T, Sectors)>>,
}

impl<T> Default for Misses<T> {
    fn default() -> Self {
        Self { by_line: FxHashMap::default(), spare: Vec::new() }
    }
}

impl<T: Copy> Misses<T> {
    /// Gives those of the `wanted` sectors that are not on their way yet, or `None` if there is no room.
    pub fn add(
        &mut self,
        limits: &config::Cache,
        line: u64,
        wanted: Sectors,
        waiter: Option<(T, Sectors)>,
    ) -> Option<Sectors> {
        let is_full = self.by_line.len() >= limits.misses as usize;
        let miss = match self.by_line.entry(line) {
            Entry::Occupied(entry) if entry.get().waiters.len() >= limits.merges as usize => return None,
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if is_full => return None,
            Entry::Vacant(entry) => {
                entry.insert(Miss { fetching: Sectors::NONE, waiters: self.spare.pop().unwrap_or_default() })
            }
        };
        let fetch = wanted.without(miss.fetching);
        miss.fetching = miss.fetching | fetch;
        miss.waiters.extend(waiter);
        Some(fetch)
    }

    pub fn complete(&mut self, line: u64, sectors: Sectors, mut done: impl FnMut(T)) {
        let Entry::Occupied(mut entry) = self.by_line.entry(line) else { return };
        let miss = entry.get_mut();
        miss.fetching = miss.fetching.without(sectors);
        miss.waiters.retain_mut(|(waiter, needed)| {
            *needed = needed.without(sectors);
            if needed.is_empty() {
                done(*waiter);
            }
            !needed.is_empty()
        });
        if miss.fetching.is_empty() {
            self.spare.push(entry.remove().waiters);
        }
    }
}
