//! The tables of `cargo xtask power`, and its limits.

use anyhow::{Result, ensure};

use super::plan::Limits;
use crate::correlate::error;

/// A card whose mean power is within this share of its limit is held there by its governor.
const AT_LIMIT: f64 = 0.985;

/// What a GPU comes to while it repeats a launch.
#[derive(Clone, Copy)]
pub struct Steady {
    pub watts: f64,
    pub megahertz: f64,
    /// From one launch to the next.
    pub microseconds: f64,
}

pub struct Compared {
    pub name: String,
    pub set: String,
    pub measured: Steady,
    pub simulated: Steady,
    pub limit_watts: f64,
}

/// The mean and the greatest size of some errors, in percent.
struct Errors {
    mean: f64,
    worst: f64,
}

impl Compared {
    fn error(&self, figure: fn(Steady) -> f64) -> f64 {
        error(figure(self.simulated), figure(self.measured))
    }

    fn is_throttled(&self) -> bool {
        self.measured.watts > AT_LIMIT * self.limit_watts
    }
}

impl Errors {
    fn of(errors: impl Iterator<Item = f64>) -> Self {
        let sizes = Vec::from_iter(errors.map(f64::abs));
        Self {
            mean: sizes.iter().sum::<f64>() / sizes.len().max(1) as f64,
            worst: sizes.iter().copied().fold(0.0, f64::max),
        }
    }

    fn in_figure(results: &[&Compared], figure: fn(Steady) -> f64) -> Self {
        Self::of(results.iter().map(|result| result.error(figure)))
    }

    /// Those of giving each program the mean power of them all.
    fn of_guessing(results: &[&Compared]) -> Self {
        let measured = || results.iter().map(|result| result.measured.watts);
        let mean = measured().sum::<f64>() / results.len() as f64;
        Self::of(measured().map(|watts| error(mean, watts)))
    }
}

impl std::fmt::Display for Errors {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:.1}%, {:.1}%", self.mean, self.worst)
    }
}

fn watts(steady: Steady) -> f64 {
    steady.watts
}

fn megahertz(steady: Steady) -> f64 {
    steady.megahertz
}

fn microjoules(steady: Steady) -> f64 {
    steady.watts * steady.microseconds
}

/// Prints a row for each program, and then the errors of each set.
pub fn print(results: &[Compared]) {
    println!(
        "| program | set | watts | simulated | error | MHz | simulated | error | time's error |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|--:|");
    for result in results {
        let cells = |figure: fn(Steady) -> f64| {
            format!(
                "{:.0} | {:.0} | {:+.1}%",
                figure(result.measured),
                figure(result.simulated),
                result.error(figure)
            )
        };
        let time = result.error(|steady| steady.microseconds);
        println!(
            "| {} | {} | {} | {} | {time:+.1}% |",
            result.name,
            result.set,
            cells(watts),
            cells(megahertz)
        );
    }
    println!("\nThe mean and the worst error:\n");
    println!(
        "| programs | count | power | guessing their mean | energy | clock |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut sets = Vec::from_iter(results.iter().map(|result| &result.set));
    sets.sort();
    sets.dedup();
    for set in sets {
        let all = Vec::from_iter(results.iter().filter(|result| &result.set == set));
        let (throttled, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|result| result.is_throttled());
        print_errors(set, &all);
        if !throttled.is_empty() && !others.is_empty() {
            print_errors("of those, below the limit", &others);
            print_errors("at the limit", &throttled);
        }
    }
}

fn print_errors(name: &str, results: &[&Compared]) {
    println!(
        "| {name} | {} | {} | {} | {} | {} |",
        results.len(),
        Errors::in_figure(results, watts),
        Errors::of_guessing(results),
        Errors::in_figure(results, microjoules),
        Errors::in_figure(results, megahertz),
    );
}

pub fn check(results: &[Compared], limits: &Limits) -> Result<()> {
    let all = Vec::from_iter(results);
    ensure!(!all.is_empty(), "no program was compared");
    let power = Errors::in_figure(&all, watts);
    let clock = Errors::in_figure(&all, megahertz);
    for (name, found, limit) in [
        ("mean_watts", power.mean, limits.mean_watts),
        ("worst_watts", power.worst, limits.worst_watts),
        ("worst_clock", clock.worst, limits.worst_clock),
    ] {
        ensure!(
            found <= limit,
            "{name} is {found:.1}%, and its limit {limit}%"
        );
    }
    Ok(())
}
