//! Runs of programs on configurations.

use std::hash::Hash;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Run;
use crate::labels::AxisLabel;
use crate::run::Sums;

/// The axis along which runs repeat one configuration.
const SEED: &str = "seed";

/// Programs times configurations.
pub struct Study {
    /// What its page is called.
    pub title: String,
    /// What configurations differ in.
    pub axes: Vec<String>,
    /// At least one.
    pub rows: Vec<Row>,
}

/// One program on one configuration.
pub struct Row {
    /// The program's name.
    pub program: String,
    /// By axis.
    pub values: Vec<String>,
    /// Where its files are.
    pub path: String,
    /// What came of it.
    pub status: Status,
}

/// What came of a run.
pub enum Status {
    /// It has statistics.
    Done(Run),
    /// Its program or one of its launches failed, for this reason.
    Failed(String),
    /// It has not come to an end.
    Missing,
}

impl Row {
    pub(crate) fn run(&self) -> Option<&Run> {
        if let Status::Done(run) = &self.status {
            Some(run)
        } else {
            None
        }
    }

    /// Why it failed, if it did.
    pub fn failure(&self) -> Option<&str> {
        if let Status::Failed(reason) = &self.status {
            Some(reason)
        } else {
            None
        }
    }

    /// Whether it has these values on some axes.
    pub(crate) fn agrees(&self, values: &[String], axes: &[usize]) -> bool {
        axes.iter().all(|&axis| self.values[axis] == values[axis])
    }

    pub(crate) fn values_at(&self, axes: &[usize]) -> Vec<&str> {
        axes.iter()
            .map(|&axis| self.values[axis].as_str())
            .collect()
    }

    pub(crate) fn status_name(&self) -> &'static str {
        match &self.status {
            Status::Done(run) if run.is_partial => "partial",
            Status::Done(_) => "done",
            Status::Failed(_) => "failed",
            Status::Missing => "missing",
        }
    }
}

impl Study {
    /// Where the instructions of all its timed launches came from: `sass`, `estimate` or `mixed`.
    pub fn machine_code(&self) -> Option<&'static str> {
        let mut all = Sums::default();
        for run in self.rows.iter().filter_map(Row::run) {
            all += run.total();
        }
        all.machine_code()
    }

    /// Statistics files of one program, each of which is a configuration.
    pub fn of_files(files: &[PathBuf]) -> Result<Self> {
        let row = |file: &PathBuf| {
            let path = file.display().to_string();
            let run = Run::read(file)?;
            let status = run.failure().map_or(Status::Done(run), Status::Failed);
            Ok(Row {
                program: "program".into(),
                values: vec![path.clone()],
                path,
                status,
            })
        };
        let rows = files.iter().map(row).collect::<Result<Vec<_>>>()?;
        let title = rows
            .iter()
            .map(|row| row.path.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        Ok(Self {
            title,
            axes: vec!["file".into()],
            rows,
        })
    }

    /// In the order of their first rows.
    pub(crate) fn programs(&self) -> Vec<&str> {
        distinct(self.rows.iter().map(|row| row.program.as_str()))
    }

    /// Likewise.
    fn configurations(&self) -> Vec<&[String]> {
        distinct(self.rows.iter().map(|row| row.values.as_slice()))
    }

    /// The axes that have more than one value.
    pub(crate) fn varied_axes(&self) -> Vec<usize> {
        let varies = |&axis: &usize| {
            self.rows
                .iter()
                .any(|row| row.values[axis] != self.rows[0].values[axis])
        };
        (0..self.axes.len()).filter(varies).collect()
    }

    /// The varied axes that make configurations, which that of seeds does not.
    pub(crate) fn design_axes(&self) -> Vec<usize> {
        let mut axes = self.varied_axes();
        axes.retain(|&axis| Some(axis) != self.seed_axis());
        axes
    }

    pub(crate) fn seed_axis(&self) -> Option<usize> {
        self.axes.iter().position(|axis| axis == SEED)
    }

    /// Empty if the study has no axis of seeds.
    pub(crate) fn seed_of<'a>(&self, row: &'a Row) -> &'a str {
        self.seed_axis().map_or("", |axis| &row.values[axis])
    }

    /// In the order of their first rows.
    pub(crate) fn seeds(&self) -> Vec<&str> {
        distinct(self.rows.iter().map(|row| self.seed_of(row)))
    }

    /// Whether all values of an axis are quantities.
    pub(crate) fn is_numeric(&self, axis: usize) -> bool {
        let label = AxisLabel::of(&self.axes[axis]);
        self.rows
            .iter()
            .all(|row| label.number(&row.values[axis]).is_some())
    }

    /// A configuration's values on some axes, with their names and units.
    pub(crate) fn label(&self, values: &[String], axes: &[usize]) -> String {
        let setting = |&axis: &usize| AxisLabel::of(&self.axes[axis]).setting(&values[axis]);
        Vec::from_iter(axes.iter().map(setting)).join(", ")
    }

    /// The first configuration that has all these `AXIS=VALUE`s.
    pub(crate) fn find(&self, choices: &[String]) -> Result<&[String]> {
        let mut found = self.configurations();
        for choice in choices {
            let (name, value) = choice
                .split_once('=')
                .with_context(|| format!("write `{choice}` as AXIS=VALUE"))?;
            let axis = self.axes.iter().position(|axis| axis == name.trim());
            let axis = axis.with_context(|| {
                format!(
                    "there is no axis `{name}`; choose from {}",
                    self.axes.join(", ")
                )
            })?;
            let known = distinct(found.iter().map(|values| values[axis].as_str())).join(", ");
            found.retain(|values| values[axis] == value.trim());
            ensure!(
                !found.is_empty(),
                "no run has {choice}; choose from {known}"
            );
        }
        found.first().copied().context("there are no runs")
    }
}

/// The rows that have the same key, in the order of the first of each.
pub(crate) fn grouped<'a, Key: Eq + Hash>(
    rows: impl IntoIterator<Item = &'a Row>,
    key: impl Fn(&'a Row) -> Key,
) -> Vec<Vec<&'a Row>> {
    let mut positions = FxHashMap::default();
    let mut groups = Vec::new();
    for row in rows {
        let position = *positions.entry(key(row)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(Vec::new());
        }
        groups[position].push(row);
    }
    groups
}

pub(crate) fn distinct<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = FxHashSet::default();
    items.filter(|&item| seen.insert(item)).collect()
}
