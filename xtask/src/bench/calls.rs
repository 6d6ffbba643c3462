//! What the API itself costs.

use anyhow::{Context, Result};

use super::measure::Stopwatch;
use crate::programs;
use crate::toolkit::Toolkit;

impl Stopwatch {
    /// Runs the probe, which times and checks itself, and gives each figure with its name and unit.
    pub fn calls(&self, toolkit: &Toolkit) -> Result<Vec<(String, f64)>> {
        let finished = self.simulator.run(&programs::probe(toolkit, "calls")?.executable, &[] as &[&str])?;
        let parse = |line: String| {
            let (name, value) = line.split_once(" = ").context("it printed no figure")?;
            Ok((name.to_owned(), value.parse()?))
        };
        finished.lines()?.map(parse).collect()
    }
}
