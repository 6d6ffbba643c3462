//! What a name in a formula stands for.

use anyhow::{Result, bail};

use crate::baseline::Baseline;
use crate::counters::CounterIndex;
use crate::export::columns;
use crate::labels::{AxisLabel, counter_title, words};
use crate::run::Sums;
use crate::{Row, Study, speed_ups};

pub(crate) const SPEED_UP: &str = "speed_up";
/// The columns that count launches which were not timed.
const COLUMNS_WITH_ESTIMATES: [&str; 11] = [
    "launches",
    "estimated_launches",
    "warp_instructions",
    "thread_instructions",
    "estimated_total_cycles",
    "estimated_total_seconds",
    "estimated_total_joules",
    "watts",
    "joule_seconds",
    "ipc",
    "host_seconds",
];
/// The most names that an error offers.
const MOST_OFFERED: usize = 6;

#[derive(Clone, PartialEq)]
pub(crate) enum Quantity {
    SpeedUp,
    /// One of the CSV's figures, by name.
    Column(String),
    /// The value of a numeric axis.
    Axis(usize),
    /// By its whole path.
    Counter(String),
}

impl Quantity {
    /// A whole name comes first, and then the one counter whose path has these dotted parts in a row.
    pub fn named(name: &str, study: &Study) -> Result<Self> {
        let known = all_of(study);
        if let Some((_, quantity)) = known.iter().find(|(own, _)| own == name) {
            return Ok(quantity.clone());
        }
        let parts = format!(".{name}.");
        let counters = known
            .iter()
            .filter(|(_, quantity)| matches!(quantity, Self::Counter(_)));
        let found: Vec<_> = counters
            .filter(|(path, _)| format!(".{path}.").contains(&parts))
            .collect();
        match found[..] {
            [(_, quantity)] => Ok(quantity.clone()),
            [] => {
                let mut nearest: Vec<_> = known
                    .iter()
                    .map(|(own, _)| (likeness(name, own), own.as_str()))
                    .collect();
                nearest.sort_by(|a, b| b.0.total_cmp(&a.0));
                let names = offer(nearest.into_iter().map(|(_, own)| own));
                bail!("no column or counter is called `{name}`; the nearest are {names}")
            }
            _ => {
                let names = offer(found.iter().map(|(path, _)| path.as_str()));
                bail!(
                    "`{name}` is part of {} counters' names; choose one, such as {names}",
                    found.len()
                )
            }
        }
    }

    pub fn title(&self, study: &Study) -> String {
        match self {
            Self::SpeedUp => speed_ups::AXIS.into(),
            Self::Column(name) => words(name),
            Self::Axis(axis) => AxisLabel::of(&study.axes[*axis]).title(),
            Self::Counter(path) => counter_title(path),
        }
    }

    /// Whether it counts nothing for the launches whose cycles are estimated.
    pub fn leaves_out_estimates(&self) -> bool {
        match self {
            Self::SpeedUp | Self::Axis(_) => false,
            Self::Column(name) => !COLUMNS_WITH_ESTIMATES.contains(&name.as_str()),
            Self::Counter(_) => true,
        }
    }

    /// Its value in a run, if that is known.
    pub fn of(&self, row: &Row, baseline: &Baseline) -> Option<f64> {
        let run = row.run()?;
        match self {
            Self::SpeedUp => Some(baseline.compare(row)?.speed_up),
            Self::Column(name) => {
                let (_, cell) = columns(&run.total())
                    .into_iter()
                    .find(|(own, _)| own == name)?;
                cell?.parse().ok()
            }
            Self::Axis(axis) => row.values[*axis].parse().ok(),
            Self::Counter(path) => {
                let counters = run.total_counters();
                // A run without any counter was not timed, or was stored before counters were.
                counters.named(&run.counter_names).next()?;
                // A mechanism that is switched off has counted nothing.
                Some(counters.get(&run.counter_names, path).unwrap_or(0.0))
            }
        }
    }
}

/// Each quantity of a study under its whole name.
fn all_of(study: &Study) -> Vec<(String, Quantity)> {
    let mut all = vec![(SPEED_UP.to_owned(), Quantity::SpeedUp)];
    for (name, _) in columns(&Sums::default()) {
        all.push((name.clone(), Quantity::Column(name)));
    }
    for axis in (0..study.axes.len()).filter(|&axis| study.is_numeric(axis)) {
        all.push((study.axes[axis].clone(), Quantity::Axis(axis)));
    }
    let runs = study.rows.iter().filter_map(Row::run);
    for path in CounterIndex::of(runs.map(|run| &run.counter_names)).names() {
        all.push((path.clone(), Quantity::Counter(path.clone())));
    }
    all
}

/// How much a name resembles the nearest run of as many parts of a path, from 0 to 1.
fn likeness(name: &str, path: &str) -> f64 {
    let parts: Vec<_> = path.split('.').collect();
    let length = name.split('.').count().min(parts.len());
    let runs = parts.windows(length).map(|run| run.join("."));
    runs.map(|run| strsim::normalized_damerau_levenshtein(name, &run))
        .fold(0.0, f64::max)
}

fn offer<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.take(MOST_OFFERED)).join(", ")
}
