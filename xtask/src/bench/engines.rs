//! Times a program's first run on each engine, beside a run that finds its code in the cache.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::measure::Stopwatch;
use super::suite::{Program, Size};

/// The times of whole processes, in seconds.
#[derive(Clone, Copy, Serialize)]
pub struct Engines {
    /// With the default engine and an empty cache.
    pub first: f64,
    /// With `--engine cranelift`.
    pub cranelift: f64,
    /// With `--engine llvm` and an empty cache.
    pub llvm: f64,
    /// With the default engine and the cache that `--engine llvm` has filled.
    pub cached: f64,
}

impl Engines {
    /// A first run's time over that of the better fixed engine.
    pub fn first_over_fixed(&self) -> f64 {
        self.first / self.cranelift.min(self.llvm)
    }
}

impl Stopwatch {
    /// Times the four kinds of run in turns, so that a change in the machine's speed falls on all alike.
    pub fn engines(&self, program: &Program, size: Size) -> Result<Engines> {
        let arguments = program.arguments(size)?;
        let seconds = |engine: &str, cache: &Path| {
            let simulator = self.simulator.with("--engine").with(engine);
            let simulator = simulator.with_variables(vec![("XDG_CACHE_HOME", cache.into())]);
            anyhow::Ok(simulator.run(&program.executable, arguments)?.seconds)
        };
        let mut rounds = Vec::new();
        for _ in 0..self.runs {
            let empty_cache = tempfile::tempdir()?;
            let filled_cache = tempfile::tempdir()?;
            rounds.push(Engines {
                first: seconds("auto", empty_cache.path())?,
                cranelift: seconds("cranelift", empty_cache.path())?,
                llvm: seconds("llvm", filled_cache.path())?,
                cached: seconds("auto", filled_cache.path())?,
            });
        }
        let median = |time: fn(&Engines) -> f64| {
            let mut times: Vec<f64> = rounds.iter().map(time).collect();
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        };
        Ok(Engines {
            first: median(|round| round.first),
            cranelift: median(|round| round.cranelift),
            llvm: median(|round| round.llvm),
            cached: median(|round| round.cached),
        })
    }
}
