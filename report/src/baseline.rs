//! What speed-ups are against.

use rustc_hash::FxHashMap;

use crate::run::Sums;
use crate::{Row, Study};

/// One configuration's runs, with all their seeds.
pub(crate) struct Baseline<'a> {
    study: &'a Study,
    /// By axis.
    pub values: &'a [String],
    /// Those of its whole, timed runs, by program and seed.
    sums: FxHashMap<(&'a str, &'a str), Sums>,
}

/// A run against the baseline's run of the same program with the same seed.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    pub base: Sums,
    pub own: Sums,
    pub speed_up: f64,
}

impl<'a> Baseline<'a> {
    pub fn new(study: &'a Study, values: &'a [String]) -> Self {
        let axes = study.design_axes();
        let mut sums = FxHashMap::default();
        for row in study.rows.iter().filter(|row| row.agrees(values, &axes)) {
            if let Some(total) = whole_sums(row).filter(|total| total.timed.cycles > 0) {
                sums.insert((row.program.as_str(), study.seed_of(row)), total);
            }
        }
        Self {
            study,
            values,
            sums,
        }
    }

    /// Those that it has timed, in the study's order.
    pub fn programs(&self) -> Vec<&'a str> {
        let seeds = self.study.seeds();
        let mut programs = self.study.programs();
        programs.retain(|&program| {
            seeds
                .iter()
                .any(|&seed| self.sums.contains_key(&(program, seed)))
        });
        programs
    }

    /// Times can be compared if both are those of whole programs, or of the same launches.
    pub fn compare(&self, row: &Row) -> Option<Comparison> {
        let base = *self
            .sums
            .get(&(row.program.as_str(), self.study.seed_of(row)))?;
        let own = whole_sums(row)?;
        let is_alike = base.is_covered() && own.is_covered() || base.choice == own.choice;
        let speed_up = base.covered().time()? / own.covered().time()?;
        is_alike.then_some(Comparison {
            base,
            own,
            speed_up,
        })
    }
}

fn whole_sums(row: &Row) -> Option<Sums> {
    Some(row.run().filter(|run| !run.is_partial)?.total())
}
