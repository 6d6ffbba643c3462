//! What the runs of a plot can differ in.

use anyhow::{Context, Result};

use crate::labels::AxisLabel;
use crate::study::distinct;
use crate::{Row, Study};

const PROGRAM: &str = "program";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dimension {
    Program,
    Axis(usize),
}

impl Dimension {
    pub fn named(name: &str, study: &Study) -> Result<Self> {
        if name == PROGRAM {
            return Ok(Self::Program);
        }
        let axis = study.axes.iter().position(|axis| axis == name);
        let known = study.axes.join(", ");
        axis.map(Self::Axis)
            .with_context(|| format!("there is no axis `{name}`; choose from {PROGRAM}, {known}"))
    }

    /// The first varied axis that is numeric, or else the first that is varied, or else the programs.
    pub fn default_of(study: &Study) -> Self {
        let axes = study.design_axes();
        let numeric = axes.iter().find(|&&axis| study.is_numeric(axis));
        numeric
            .or(axes.first())
            .map_or(Self::Program, |&axis| Self::Axis(axis))
    }

    /// Whether its values are quantities, between which a line means something. Seeds are not.
    pub fn is_numeric(self, study: &Study) -> bool {
        matches!(self, Self::Axis(axis) if study.is_numeric(axis) && study.seed_axis() != Some(axis))
    }

    pub fn of(self, row: &Row) -> &str {
        match self {
            Self::Program => &row.program,
            Self::Axis(axis) => &row.values[axis],
        }
    }

    /// In the order of their first rows.
    pub fn values(self, study: &Study) -> Vec<&str> {
        distinct(study.rows.iter().map(|row| self.of(row)))
    }

    pub fn label(self, study: &Study) -> AxisLabel {
        match self {
            Self::Program => AxisLabel::NAMES,
            Self::Axis(axis) => AxisLabel::of(&study.axes[axis]),
        }
    }
}
