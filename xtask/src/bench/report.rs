//! Prints measurements as they arrive, and saves them all as JSON.

use std::num::NonZero;
use std::path::Path;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::instructions::InstructionRow;
use super::measure::{KernelRow, ProgramRow, StartUpRow};
use super::suite::Size;
use crate::toolkit::Toolkit;

/// A column's heading, its decimal places, and its value in a row.
type Column<Row> = (&'static str, usize, fn(&Row) -> Option<f64>);

const PROGRAM_COLUMNS: [Column<ProgramRow>; 14] = [
    ("M instr", 0, |row| {
        Some(row.thread_instructions as f64 / 1e6)
    }),
    ("seconds", 3, |row| Some(row.seconds)),
    ("M instr/s", 0, |row| Some(row.rate / 1e6)),
    ("compile ms", 1, |row| Some(row.compile_seconds * 1e3)),
    ("ms/1k PTX", 1, |row| {
        Some(ms_per_thousand(row.compile_seconds, row.ptx_instructions?))
    }),
    ("peak MB", 0, |row| Some(megabytes(row.peak_bytes))),
    ("excess MB", 0, |row| {
        Some(megabytes(row.peak_bytes) - megabytes(row.buffer_bytes?))
    }),
    ("time/CPU", 1, |row| row.cpu_ratio),
    ("peer M/s", 2, |row| Some(row.peer_rate? / 1e6)),
    ("rate/peer", 0, |row| row.peer_ratio),
    ("peer/own s", 0, |row| row.peer_time_ratio),
    ("speed-up", 2, |row| Some(row.scaling?.speed_up)),
    ("serial %", 1, |row| {
        Some(100.0 * row.scaling?.serial_share_of_model)
    }),
    ("of all %", 1, |row| {
        Some(100.0 * row.scaling?.serial_share_of_process)
    }),
];

const ENGINE_COLUMNS: [Column<ProgramRow>; 10] = [
    ("first s", 3, |row| Some(row.engines?.first)),
    ("cranelift s", 3, |row| Some(row.engines?.cranelift)),
    ("llvm s", 3, |row| Some(row.engines?.llvm)),
    ("cached s", 3, |row| Some(row.engines?.cached)),
    ("first/fixed", 2, |row| {
        Some(row.engines?.first_over_fixed())
    }),
    ("cached/CPU", 2, ProgramRow::cached_cpu_ratio),
    ("first/peer", 0, |row| {
        row.peer_ratio_of(|times| times.first)
    }),
    ("cranelift/peer", 0, |row| {
        row.peer_ratio_of(|times| times.cranelift)
    }),
    ("llvm/peer", 0, |row| row.peer_ratio_of(|times| times.llvm)),
    ("cached/peer", 0, |row| {
        row.peer_ratio_of(|times| times.cached)
    }),
];

const KERNEL_COLUMNS: [Column<KernelRow>; 5] = [
    ("compile ms", 1, |row| Some(row.compile_seconds * 1e3)),
    ("ms/1k PTX", 1, |row| {
        Some(ms_per_thousand(row.compile_seconds, row.ptx_instructions))
    }),
    ("process ms", 1, |row| Some(row.seconds * 1e3)),
    ("ms/1k PTX", 1, |row| {
        Some(ms_per_thousand(row.seconds, row.ptx_instructions))
    }),
    ("peak MB", 0, |row| Some(megabytes(row.peak_bytes))),
];

const INSTRUCTION_COLUMNS: [Column<InstructionRow>; 2] = [
    ("ns a warp", 1, |row| Some(row.nanoseconds)),
    ("over its like", 1, |row| Some(row.ratio)),
];

const NAME_WIDTH: usize = 20;

/// Everything that one `cargo xtask bench` measured.
#[derive(Serialize)]
pub struct Report {
    size: Size,
    timing: bool,
    cores: Option<NonZero<usize>>,
    nvcc: Option<String>,
    run_options: Vec<String>,
    programs: Vec<ProgramRow>,
    rate: Option<Summary>,
    cpu_ratio: Option<Summary>,
    peer_ratio: Option<Summary>,
    peer_time_ratio: Option<Summary>,
    speed_up: Option<Summary>,
    serial_share: Option<Summary>,
    start_up: Option<StartUpRow>,
    generated_kernels: Vec<KernelRow>,
    instructions: Vec<InstructionRow>,
    tensor_multiply_adds_per_second: Option<f64>,
    figures: Vec<(String, f64)>,
    failed: Vec<String>,
}

/// One figure over all the programs that have it.
#[derive(Serialize)]
struct Summary {
    programs: usize,
    geometric_mean: f64,
    minimum: f64,
    maximum: f64,
}

impl Report {
    /// An empty report of a run with these settings.
    pub fn new(
        size: Size,
        timing: bool,
        toolkit: Option<&Toolkit>,
        run_options: &[String],
    ) -> Self {
        Self {
            size,
            timing,
            cores: thread::available_parallelism().ok(),
            nvcc: toolkit.map(|toolkit| toolkit.version.clone()),
            run_options: run_options.to_vec(),
            programs: Vec::new(),
            rate: None,
            cpu_ratio: None,
            peer_ratio: None,
            peer_time_ratio: None,
            speed_up: None,
            serial_share: None,
            start_up: None,
            generated_kernels: Vec::new(),
            instructions: Vec::new(),
            tensor_multiply_adds_per_second: None,
            figures: Vec::new(),
            failed: Vec::new(),
        }
    }

    /// The measurement, or nothing once its failure is printed and recorded.
    pub fn unless_failed<T>(&mut self, name: &str, measurement: Result<T>) -> Option<T> {
        let record = |error: &anyhow::Error| {
            eprintln!("{name} failed: {error:#}");
            self.failed.push(name.to_owned());
        };
        measurement.inspect_err(record).ok()
    }

    /// Adds a program of the suite.
    pub fn add_program(&mut self, row: ProgramRow) {
        if self.programs.is_empty() {
            print_headings(&format!("{} inputs", self.size.name()), &PROGRAM_COLUMNS);
        }
        print_row(&row.name, &row, &PROGRAM_COLUMNS);
        self.programs.push(row);
    }

    /// Adds the figures over all programs.
    pub fn summarise(&mut self) {
        self.rate = Summary::of(self.programs.iter().map(|row| row.rate));
        self.cpu_ratio = Summary::of(self.programs.iter().filter_map(|row| row.cpu_ratio));
        self.peer_ratio = Summary::of(self.programs.iter().filter_map(|row| row.peer_ratio));
        self.peer_time_ratio =
            Summary::of(self.programs.iter().filter_map(|row| row.peer_time_ratio));
        let scalings = || self.programs.iter().filter_map(|row| row.scaling);
        self.speed_up = Summary::of(scalings().map(|scaling| scaling.speed_up));
        self.serial_share = Summary::of(scalings().map(|scaling| scaling.serial_share_of_model));
        println!();
        let figures = [
            ("M instr/s", &self.rate, 1e6),
            ("time/CPU", &self.cpu_ratio, 1.0),
            ("rate/peer", &self.peer_ratio, 1.0),
            ("peer/own s", &self.peer_time_ratio, 1.0),
            ("speed-up", &self.speed_up, 1.0),
            ("serial %", &self.serial_share, 0.01),
        ];
        for (name, summary, unit) in figures {
            let Some(summary) = summary else { continue };
            let [mean, least, most] =
                [summary.geometric_mean, summary.minimum, summary.maximum].map(|x| x / unit);
            let programs = summary.programs;
            println!(
                "{name:NAME_WIDTH$} geometric mean of {programs}: {mean:.2}, from {least:.2} to {most:.2}"
            );
        }
        if self.programs.iter().any(|row| row.engines.is_some()) {
            self.print_engines();
        }
    }

    /// Prints the table of `--engines`, with each column's geometric mean.
    fn print_engines(&self) {
        print_headings("engines", &ENGINE_COLUMNS);
        for row in &self.programs {
            print_row(&row.name, row, &ENGINE_COLUMNS);
        }
        print_cells("geometric mean", &ENGINE_COLUMNS, |value| {
            let summary = Summary::of(self.programs.iter().filter_map(value))?;
            Some(summary.geometric_mean)
        });
    }

    /// Adds the empty program.
    pub fn add_start_up(&mut self, row: StartUpRow) {
        let (ms, peak) = (row.seconds * 1e3, megabytes(row.peak_bytes));
        println!(
            "{:NAME_WIDTH$} {ms:.1} ms from start to end, peak {peak:.0} MB",
            "empty program"
        );
        self.start_up = Some(row);
    }

    /// Adds a generated kernel.
    pub fn add_generated_kernel(&mut self, row: KernelRow) {
        if self.generated_kernels.is_empty() {
            print_headings("generated kernel", &KERNEL_COLUMNS);
        }
        print_row(
            &format!("{} instructions", row.ptx_instructions),
            &row,
            &KERNEL_COLUMNS,
        );
        self.generated_kernels.push(row);
    }

    /// Adds the costs of single instructions.
    pub fn add_instructions(&mut self, rows: Vec<InstructionRow>) {
        print_headings("instruction", &INSTRUCTION_COLUMNS);
        rows.iter()
            .for_each(|row| print_row(&row.name, row, &INSTRUCTION_COLUMNS));
        self.instructions = rows;
    }

    /// Adds the rate of the matrix product.
    pub fn add_tensor_cores(&mut self, rate: f64) {
        println!(
            "\n{:NAME_WIDTH$} {:.1} G multiply-adds a second",
            "tensor cores",
            rate / 1e9
        );
        self.tensor_multiply_adds_per_second = Some(rate);
    }

    /// Adds single figures, each with its name and unit.
    pub fn add_figures(&mut self, rows: Vec<(String, f64)>) {
        println!();
        rows.iter()
            .for_each(|(name, value)| println!("{name:<30} {value:8.2}"));
        self.figures.extend(rows);
    }

    /// Saves the report, then fails if any measurement did.
    pub fn finish(self, file: &Path) -> Result<()> {
        fs::write(file, serde_json::to_string_pretty(&self)? + "\n")
            .with_context(|| format!("cannot write {}", file.display()))?;
        println!("\nSaved {}", file.display());
        ensure!(
            self.failed.is_empty(),
            "these failed: {}",
            self.failed.join(", ")
        );
        Ok(())
    }
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    let logarithms = values.iter().map(|value| value.ln());
    (logarithms.sum::<f64>() / values.len() as f64).exp()
}

impl Summary {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.collect();
        Some(Self {
            programs: values.len(),
            geometric_mean: geometric_mean(&values),
            minimum: values.iter().copied().reduce(f64::min)?,
            maximum: values.iter().copied().reduce(f64::max)?,
        })
    }
}

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}

fn ms_per_thousand(seconds: f64, instructions: usize) -> f64 {
    seconds * 1e6 / instructions as f64
}

fn print_headings<Row>(title: &str, columns: &[Column<Row>]) {
    let headings: String = columns
        .iter()
        .map(|(heading, ..)| format!("  {heading}"))
        .collect();
    println!("\n{title:NAME_WIDTH$}{headings}");
}

fn print_row<Row>(name: &str, row: &Row, columns: &[Column<Row>]) {
    print_cells(name, columns, |value| value(row));
}

/// Prints a line of a table. `figure` is given each column's way to a row's value.
fn print_cells<Row>(
    name: &str,
    columns: &[Column<Row>],
    figure: impl Fn(fn(&Row) -> Option<f64>) -> Option<f64>,
) {
    let cell = |&(heading, places, value): &Column<Row>| {
        let text = figure(value).map_or("-".to_owned(), |value| format!("{value:.places$}"));
        format!("  {text:>width$}", width = heading.len())
    };
    println!(
        "{name:NAME_WIDTH$}{}",
        columns.iter().map(cell).collect::<String>()
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_the_geometric_mean_and_the_extremes() {
        let summary = Summary::of([10.0, 1000.0, 100.0].into_iter()).unwrap();
        assert!((summary.geometric_mean - 100.0).abs() < 1e-9);
        assert_eq!(
            (summary.programs, summary.minimum, summary.maximum),
            (3, 10.0, 1000.0)
        );
        assert!(Summary::of([].into_iter()).is_none());
    }
}
