//! Fits the keys of energy and power to what a GPU has drawn while it repeated launches.
//!
//! Each launch gives an equation: its power is that of the sleeping board, plus leakage, plus the rate of each action
//! times its energy. With the voltages given, that is linear in the energies, none of which can be negative. The voltages
//! are found by trying them all.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{Array1, Array2};
use rayon::prelude::*;

use super::plan::{self, Plan};
use super::repeat::{self, Repeater, Row, Subject};
use super::{PLAIN_REPEATS, recorded};
use crate::simulator::{Description, Launch, Simulator};
use crate::toolkit::Toolkit;

const ACTIONS: &str = "timing.actions.";

/// How strongly the sizes of the terms are held down. That shares energy out among actions that always come together,
/// where plain least squares would give it all to one.
const RIDGE: f64 = 0.1;

/// The clocks at which voltages are fitted, as shares of the highest.
const KNOTS: [f64; 2] = [0.6, 0.86];
/// The voltages that are tried for them, in percent of the highest clock's.
const TRIED_PERCENTS: std::ops::RangeInclusive<u32> = 60..=100;

/// Keys, each with the text of its value.
pub type Keys = Vec<(String, String)>;

/// One launch's equation.
struct Equation {
    watts: f64,
    /// The GPU's clock, as a share of the highest.
    clock: f64,
    /// By term: how often it happens in a femtosecond.
    rates: Vec<f64>,
}

/// The voltages at [`KNOTS`], as shares of the highest.
#[derive(Clone, Copy)]
struct Curve([f64; 2]);

struct Solution {
    curve: Curve,
    /// By term, and last the watts of leakage.
    values: Vec<f64>,
    residual: f64,
}

/// The launches that are fitted to.
fn subjects(toolkit: &Toolkit) -> Result<Vec<Subject>> {
    let mut subjects = plan::microbenchmarks(toolkit)?;
    subjects.extend(Plan::load()?.build(toolkit, |_, set| set == plan::STUDIED)?);
    Ok(subjects)
}

/// Measures them on this machine's GPU, which takes about a quarter of an hour.
pub fn record(toolkit: &Toolkit, file: &Path) -> Result<()> {
    Repeater::build(toolkit)?.record(&subjects(toolkit)?, file)
}

/// The keys for the GPU of a recording. `simulator` times that GPU, whose values are `gpu`.
pub fn fit(
    toolkit: &Toolkit,
    file: &Path,
    simulator: &Simulator,
    gpu: &Description,
) -> Result<Keys> {
    let rows = repeat::read(file)?;
    let asleep = rows
        .get(plan::ASLEEP)
        .with_context(|| format!("the recording has no {}", plan::ASLEEP))?;
    let subjects = subjects(toolkit)?;
    let measured = recorded(&subjects, &rows);
    let repeater = Repeater::build(toolkit)?;
    let simulator = simulator.with("--set=statistics.actions=true");
    let simulate = |&(subject, _): &(&Subject, &Row)| {
        eprintln!("counting the actions of {}", subject.name);
        let mut launches = repeater.simulate(&simulator, subject, PLAIN_REPEATS)?;
        launches.pop().context("it has no launch")
    };
    let launches: Vec<Launch> = measured
        .par_iter()
        .with_max_len(1)
        .map(simulate)
        .collect::<Result<_>>()?;

    let terms = terms(&launches);
    ensure!(
        launches.len() > terms.len(),
        "the recording has too few launches for {} energies",
        terms.len()
    );
    let highest_khz = gpu.integer("sm_clock_khz")? as f64;
    let equation = |(&(_, row), launch): (&(&Subject, &Row), &Launch)| {
        let femtoseconds = row.microseconds.unwrap_or(f64::NAN) * 1e9;
        let rate = |term: &String| launch.count(&format!("{ACTIONS}{term}")) as f64 / femtoseconds;
        Equation {
            watts: row.watts,
            clock: row.megahertz * 1e3 / highest_khz,
            rates: terms.iter().map(rate).collect(),
        }
    };
    let equations = Vec::from_iter(measured.iter().zip(&launches).map(equation));
    let solution = best_solution(&equations, &terms, asleep.watts);
    keys(&solution, &terms, asleep, gpu)
}

/// The counters, such as `int.toggling`, that some launch has. The other energies cannot be fitted.
fn terms(launches: &[Launch]) -> Vec<String> {
    let counts = launches
        .iter()
        .flat_map(|launch| launch.counts_under(ACTIONS));
    let names = counts
        .filter(|&(_, count)| count > 0)
        .map(|(name, _)| name.to_owned());
    BTreeSet::from_iter(names).into_iter().collect()
}

impl Curve {
    fn voltage(self, clock: f64) -> f64 {
        let [low, middle] = self.0;
        let between = |from: f64, to: f64, start: f64, end: f64| {
            from + (to - from) * ((clock - start) / (end - start)).max(0.0)
        };
        match clock < KNOTS[1] {
            true => between(low, middle, KNOTS[0], KNOTS[1]),
            false => between(middle, 1.0, KNOTS[1], 1.0),
        }
    }
}

fn best_solution(equations: &[Equation], terms: &[String], asleep_watts: f64) -> Solution {
    let mut curves = Vec::new();
    for middle in TRIED_PERCENTS {
        let lows = TRIED_PERCENTS.take_while(|&low| low <= middle);
        curves
            .extend(lows.map(|low| Curve([low, middle].map(|percent| f64::from(percent) / 100.0))));
    }
    let solutions = curves
        .par_iter()
        .map(|&curve| solve(equations, terms, asleep_watts, curve));
    solutions
        .min_by(|a, b| a.residual.total_cmp(&b.residual))
        .expect("there are curves")
}

/// Minimises the errors as shares of each launch's power.
fn solve(equations: &[Equation], terms: &[String], asleep_watts: f64, curve: Curve) -> Solution {
    let leakage = terms.len();
    let mut matrix = Array2::zeros((equations.len() + terms.len(), terms.len() + 1));
    let mut wanted = Array1::zeros(matrix.nrows());
    for (row, equation) in equations.iter().enumerate() {
        let voltage = curve.voltage(equation.clock);
        for (column, term) in terms.iter().enumerate() {
            let scale = if term.starts_with("dram_") {
                1.0
            } else {
                voltage.powi(2)
            };
            matrix[[row, column]] = scale * equation.rates[column] / equation.watts;
        }
        matrix[[row, leakage]] = voltage.powi(3) / equation.watts;
        wanted[row] = 1.0 - asleep_watts / equation.watts;
    }
    // Columns of one length make the ridge the same for all terms.
    let lengths = Vec::from_iter(
        matrix
            .columns()
            .into_iter()
            .map(|column| f64::sqrt(column.dot(&column))),
    );
    for (mut column, length) in matrix.columns_mut().into_iter().zip(&lengths) {
        column /= *length;
    }
    for column in 0..terms.len() {
        matrix[[equations.len() + column, column]] = RIDGE;
    }
    let (scaled, _) = nnls::nnls(matrix.view(), wanted.view());
    // The ridge would favour high voltages, which make all energies smaller, so only the launches judge a curve.
    let misses = matrix.dot(&scaled) - wanted;
    Solution {
        curve,
        values: scaled
            .iter()
            .zip(lengths)
            .map(|(value, length)| value / length)
            .collect(),
        residual: misses
            .iter()
            .take(equations.len())
            .map(|miss| miss * miss)
            .sum(),
    }
}

fn keys(solution: &Solution, terms: &[String], asleep: &Row, gpu: &Description) -> Result<Keys> {
    let number = |key: &str| gpu.integer(key).map(|value| value as f64);
    let mut numbers = Vec::new();
    for (term, &femtojoules) in terms.iter().zip(&solution.values) {
        let key = term
            .replace(".count", ".fixed")
            .replace(".toggling", ".data");
        numbers.push((format!("energy.actions.{key}"), femtojoules));
    }
    let sms = number("sms")?;
    let sm_bytes = number("l1.cache.bytes")? + 4.0 * number("registers_per_sm")?;
    let mebibytes = (sms * sm_bytes + number("l2.cache.bytes")?) / f64::from(1 << 20);
    let logic_milliwatts =
        1e3 * solution.values[terms.len()] - mebibytes * number("power.mebibyte_milliwatts")?;
    let others = [
        ("power.sm_milliwatts", logic_milliwatts.max(0.0) / sms),
        (
            "power.channel_milliwatts",
            1e3 * asleep.memory_watts / number("dram.channels")?,
        ),
        (
            "power.board_milliwatts",
            1e3 * (asleep.watts - asleep.memory_watts),
        ),
        ("energy.sms", sms),
        ("energy.registers_per_sm", number("registers_per_sm")?),
        ("energy.l1_bytes", number("l1.cache.bytes")?),
        ("energy.l2_bytes", number("l2.cache.bytes")?),
        ("energy.chip_percent", 100.0),
        ("energy.dram_percent", 100.0),
    ];
    numbers.extend(others.map(|(key, value)| (key.to_owned(), value)));
    let mut keys = Vec::from_iter(
        numbers
            .into_iter()
            .map(|(key, value)| (key, format!("{value:.0}"))),
    );

    let list = |[low, middle]: [f64; 2], highest: f64| {
        format!("{:.0?}", [low * highest, middle * highest, highest])
    };
    keys.push((
        "power.clocks_khz".into(),
        list(KNOTS, number("sm_clock_khz")?),
    ));
    keys.push((
        "power.voltages_mv".into(),
        list(solution.curve.0, number("energy.millivolts")?),
    ));
    keys.push(("energy.is_estimate".into(), "false".into()));
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_energies_and_voltages_that_made_the_powers() {
        let terms = ["int.count", "dram_read.count"].map(String::from);
        let curve = Curve([0.7, 0.9]);
        let equation = |number: u32| {
            let clock = [1.0, 1.0, 0.6, 0.86][number as usize % 4];
            let rates = [f64::from(number % 7), f64::from(number % 5)];
            let voltage = curve.voltage(clock);
            Equation {
                watts: 50.0
                    + 60.0 * voltage.powi(3)
                    + 40.0 * rates[0] * voltage.powi(2)
                    + 30.0 * rates[1],
                clock,
                rates: rates.into(),
            }
        };
        let solution = best_solution(&Vec::from_iter((0..140).map(equation)), &terms, 50.0);
        for (found, wanted) in solution
            .values
            .iter()
            .chain(&solution.curve.0)
            .zip([40.0, 30.0, 60.0, 0.7, 0.9])
        {
            assert!(
                (found / wanted - 1.0).abs() < 0.06,
                "{found} is not {wanted}"
            );
        }
    }
}
