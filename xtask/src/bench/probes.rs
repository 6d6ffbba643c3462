//! Probes that time and check themselves.

use anyhow::{Context, Result};

use super::measure::Stopwatch;
use crate::programs;
use crate::toolkit::Toolkit;

impl Stopwatch {
    /// Runs one, and gives each figure with its name and unit.
    pub fn probe(&self, toolkit: &Toolkit, name: &str) -> Result<Vec<(String, f64)>> {
        let finished = self
            .simulator
            .with("--quiet")
            .run(&programs::probe(toolkit, name)?.executable, &[] as &[&str])?;
        let parse = |line: String| {
            let (name, value) = line.split_once(" = ").context("it printed no figure")?;
            Ok((name.to_owned(), value.parse()?))
        };
        finished.lines()?.map(parse).collect()
    }
}
