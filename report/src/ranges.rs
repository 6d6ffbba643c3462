//! Sums launches by the NVTX ranges that they were in. A range's sums include those of the ranges within it.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::run::{Run, Sums};

/// The launches under one path of ranges.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RangeSums {
    /// The outermost first.
    pub path: Vec<String>,
    pub sums: Sums,
    /// What those launches used that the model does not time.
    pub unmodelled: BTreeSet<String>,
}

impl RangeSums {
    pub fn label(&self) -> String {
        self.path.join(" / ")
    }
}

/// Sums by path, in the order in which the paths first come.
#[derive(Default)]
pub(crate) struct ByPath {
    pub list: Vec<RangeSums>,
    positions: FxHashMap<Vec<String>, usize>,
}

impl ByPath {
    pub fn add<'a>(
        &mut self,
        path: &[String],
        sums: Sums,
        unmodelled: impl IntoIterator<Item = &'a String>,
    ) {
        if !self.positions.contains_key(path) {
            self.positions.insert(path.into(), self.list.len());
            self.list.push(RangeSums {
                path: path.into(),
                ..RangeSums::default()
            });
        }
        let range = &mut self.list[self.positions[path]];
        range.sums += sums;
        range.unmodelled.extend(unmodelled.into_iter().cloned());
    }

    /// The sums, in which a cycle with several launches under way counts once, as in a run's.
    fn into_totals(mut self) -> Vec<RangeSums> {
        for range in &mut self.list {
            range.sums = range.sums.with_overlaps_once();
        }
        self.list
    }
}

impl Run {
    /// The sums of each range, apart for each path that leads to it.
    pub(crate) fn ranges_by_path(&self) -> Vec<RangeSums> {
        let mut ranges = ByPath::default();
        for stack in &self.stacks {
            for length in 1..=stack.path.len() {
                ranges.add(&stack.path[..length], stack.sums, &stack.unmodelled);
            }
        }
        ranges.into_totals()
    }

    /// The sums of all ranges with one name, wherever they are. Each has that name as its whole path.
    pub(crate) fn ranges_by_name(&self) -> Vec<RangeSums> {
        let mut ranges = ByPath::default();
        for stack in &self.stacks {
            // A range within one of the same name must not count its launches twice.
            let mut seen = BTreeSet::new();
            for name in stack.path.iter().filter(|&name| seen.insert(name)) {
                ranges.add(std::slice::from_ref(name), stack.sums, &stack.unmodelled);
            }
        }
        ranges.into_totals()
    }
}
