//! Sums of whatever counters the statistics have, by name.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use warpstep_statistics::Launch;

/// The most counters that a run can have. Each is a column of the CSV.
const MOST_COUNTERS: usize = 4096;

/// The paths of a run's counters, in the order of its statistics.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(crate) struct CounterNames(Arc<[String]>);

impl CounterNames {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl From<Vec<String>> for CounterNames {
    /// The runs of a sweep nearly always have the same names, which would take most of its memory if they were not shared.
    fn from(names: Vec<String>) -> Self {
        thread_local!(static LATEST: RefCell<CounterNames> = RefCell::default());
        LATEST.with_borrow_mut(|latest| {
            if *latest.0 != *names {
                latest.0 = names.into();
            }
            latest.clone()
        })
    }
}

impl From<CounterNames> for Vec<String> {
    fn from(names: CounterNames) -> Self {
        names.0.to_vec()
    }
}

/// The counters of some launches, added up, by position among their run's [`CounterNames`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CounterSums(Vec<Option<Number>>);

impl CounterSums {
    /// Each counter that any of the launches had.
    pub fn named<'a>(
        &'a self,
        names: &'a CounterNames,
    ) -> impl Iterator<Item = (&'a str, &'a Number)> {
        names
            .iter()
            .zip(&self.0)
            .filter_map(|(name, sum)| Some((name, sum.as_ref()?)))
    }

    /// The counter with this path, if any of the launches had it.
    pub fn get(&self, names: &CounterNames, path: &str) -> Option<f64> {
        let (_, sum) = self.named(names).find(|(own, _)| *own == path)?;
        sum.as_f64()
    }

    /// Adds other launches of the same run.
    pub fn add_all(&mut self, other: &Self) {
        for (position, sum) in other.0.iter().enumerate() {
            if let Some(sum) = sum {
                self.add(position, sum);
            }
        }
    }

    fn add(&mut self, position: usize, value: &Number) {
        if self.0.len() <= position {
            self.0.resize(position + 1, None);
        }
        let sum = &mut self.0[position];
        *sum = match sum {
            Some(earlier) => plus(earlier, value),
            None => Some(value.clone()),
        };
    }
}

/// Whole numbers stay exact for as long as they fit in 64 bits.
fn plus(a: &Number, b: &Number) -> Option<Number> {
    let exact = || Number::from_i128(a.as_i128()? + b.as_i128()?);
    let rounded = || Number::from_f64((a.as_f64()? + b.as_f64()?).clamp(f64::MIN, f64::MAX));
    exact().or_else(rounded)
}

/// Gives each name a position when it is first seen.
#[derive(Default)]
pub(crate) struct CounterIndex {
    names: Vec<String>,
    positions: FxHashMap<String, usize>,
}

impl CounterIndex {
    /// Adds each of a launch's counters to some sums.
    pub fn add(&mut self, launch: &Launch, sums: &mut CounterSums) {
        for (name, value) in launch.counters() {
            if self.names.len() > MOST_COUNTERS {
                return;
            }
            sums.add(self.position_of(name), value);
        }
    }

    fn position_of(&mut self, name: &str) -> usize {
        if let Some(&position) = self.positions.get(name) {
            return position;
        }
        let position = self.names.len();
        self.positions.insert(name.into(), position);
        self.names.push(name.into());
        position
    }

    /// By position.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn into_names(self) -> Result<CounterNames> {
        ensure!(
            self.names.len() <= MOST_COUNTERS,
            "a run has at most {MOST_COUNTERS} different counters"
        );
        Ok(self.names.into())
    }

    /// The index of all that some runs have.
    pub fn of<'a>(runs: impl Iterator<Item = &'a CounterNames>) -> Self {
        let mut index = Self::default();
        for name in runs.flat_map(CounterNames::iter) {
            index.position_of(name);
        }
        index
    }

    /// A run's sums by position in this index, which has its names.
    pub fn arrange<'a>(
        &self,
        sums: &'a CounterSums,
        names: &'a CounterNames,
    ) -> Vec<Option<&'a Number>> {
        let mut arranged = vec![None; self.names.len()];
        for (name, sum) in sums.named(names) {
            arranged[self.positions[name]] = Some(sum);
        }
        arranged
    }
}
