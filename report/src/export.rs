//! Tidy CSV. A figure that is not known is an empty cell.

use std::collections::BTreeSet;

use anyhow::Result;
use warpstep_common::demangle;

use crate::counters::{CounterIndex, CounterSums};
use crate::ranges::RangeSums;
use crate::run::{Kernel, SLOTS, Sums};
use crate::table::list;
use crate::{Row, Run, Status, Study};

/// The columns of text that follow the figures. After them comes one for each counter.
const REMARKS: [&str; 4] = ["unmodelled", "failure", "path", "machine_code"];

/// What one row of a CSV is about: a run, or one of its kernels or ranges.
#[derive(Default)]
struct Subject {
    /// The cells that name a kernel or a range.
    names: Vec<String>,
    sums: Option<Sums>,
    counters: CounterSums,
    unmodelled: BTreeSet<String>,
}

/// One row for each run.
pub fn runs_csv(study: &Study) -> Result<Vec<u8>> {
    write(study, &[], &counters_of(study), |row| match row.run() {
        Some(run) => {
            vec![Subject {
                names: Vec::new(),
                sums: Some(run.total()),
                counters: run.total_counters(),
                unmodelled: run.unmodelled(),
            }]
        }
        None => vec![Subject::default()],
    })
}

/// One row for each kernel of each run, and one without figures for a run that has failed.
pub fn kernels_csv(study: &Study) -> Result<Vec<u8>> {
    let of_kernel = |kernel: &Kernel| Subject {
        names: vec![demangle(&kernel.name), kernel.name.clone()],
        sums: Some(kernel.sums),
        counters: kernel.counters.clone(),
        unmodelled: kernel.unmodelled.clone(),
    };
    write(
        study,
        &["kernel", "symbol"],
        &counters_of(study),
        |row| match &row.status {
            Status::Done(run) => run.kernels.iter().map(of_kernel).collect(),
            Status::Failed(_) => vec![Subject {
                names: vec![String::new(); 2],
                ..Subject::default()
            }],
            Status::Missing => Vec::new(),
        },
    )
}

/// One row for each path of NVTX ranges of each run that is done. Counters are not summed by range.
pub fn ranges_csv(study: &Study) -> Result<Vec<u8>> {
    let of_range = |range: RangeSums| Subject {
        names: vec![
            range.path.last().cloned().unwrap_or_default(),
            range.label(),
        ],
        sums: Some(range.sums),
        counters: CounterSums::default(),
        unmodelled: range.unmodelled,
    };
    let keys = ["range_name", "range_path"];
    write(study, &keys, &CounterIndex::default(), |row| {
        let ranges = row.run().map(Run::ranges_by_path).unwrap_or_default();
        ranges.into_iter().map(of_range).collect()
    })
}

/// All counters that any run has.
fn counters_of(study: &Study) -> CounterIndex {
    let runs = study.rows.iter().filter_map(Row::run);
    CounterIndex::of(runs.map(|run| &run.counter_names))
}

/// `keys` are the columns of a subject's names. `counters` has all of the study's, or none.
fn write(
    study: &Study,
    keys: &[&str],
    counters: &CounterIndex,
    subjects: impl Fn(&Row) -> Vec<Subject>,
) -> Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    let mut headings = vec!["program".to_owned()];
    headings.extend(study.axes.iter().map(|axis| text(axis)));
    headings.extend(keys.iter().map(|key| text(key)));
    headings.push("status".into());
    headings.extend(columns(&Sums::default()).into_iter().map(|(name, _)| name));
    headings.extend(REMARKS.map(String::from));
    headings.extend(
        counters
            .names()
            .iter()
            .map(|path| counter_heading(path, study)),
    );
    let width = headings.len();
    out.write_record(headings)?;

    for row in &study.rows {
        for subject in subjects(row) {
            let mut cells = vec![text(&row.program)];
            cells.extend(row.values.iter().map(|value| text(value)));
            cells.extend(subject.names.iter().map(|name| text(name)));
            cells.push(row.status_name().into());
            for (_, figure) in columns(&subject.sums.unwrap_or_default()) {
                cells.push(
                    figure
                        .filter(|_| subject.sums.is_some())
                        .unwrap_or_default(),
                );
            }
            cells.push(text(&list(&subject.unmodelled)));
            cells.push(text(row.failure().unwrap_or_default()));
            cells.push(text(&row.path));
            cells.push(
                subject
                    .sums
                    .and_then(|sums| sums.machine_code())
                    .unwrap_or_default()
                    .into(),
            );
            if let Some(run) = row.run()
                && !counters.names().is_empty()
            {
                for sum in counters.arrange(&subject.counters, &run.counter_names) {
                    cells.push(sum.map(ToString::to_string).unwrap_or_default());
                }
            }
            cells.resize(width, String::new());
            out.write_record(cells)?;
        }
    }
    Ok(out.into_inner()?)
}

/// A counter's path within a launch, or within the whole file if another column has that name.
fn counter_heading(path: &str, study: &Study) -> String {
    if is_column(path) || study.axes.iter().any(|axis| axis == path) {
        format!("kernels.{path}")
    } else {
        text(path)
    }
}

/// Whether a CSV has a column of this name, whatever its study's axes are.
pub fn is_column(name: &str) -> bool {
    ["program", "kernel", "symbol", "status"].contains(&name)
        || REMARKS.contains(&name)
        || columns(&Sums::default()).iter().any(|(own, _)| own == name)
}

/// Keeps a spreadsheet from taking a name for a formula.
fn text(name: &str) -> String {
    let is_formula =
        name.trim_start().starts_with(['=', '+', '-', '@']) || name.starts_with(['\t', '\r']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

/// The figures of a row, each under its heading.
pub(crate) fn columns(sums: &Sums) -> Vec<(String, Option<String>)> {
    let count = |value: u64| Some(value.to_string());
    let timed = |value: u64| count(value).filter(|_| sums.timed.launches > 0);
    let real = |value: Option<f64>| value.map(|value| format!("{value:.6}"));
    let scientific = |value: Option<f64>| value.map(|value| format!("{value:.9e}"));
    let is_timed = sums.timed.launches == sums.launches;
    let is_estimated = sums.estimated.launches > 0 && sums.is_covered();
    let first = [
        ("launches", count(sums.launches)),
        ("timed_launches", count(sums.timed.launches)),
        ("estimated_launches", count(sums.estimated.launches)),
        ("warp_instructions", count(sums.warp_instructions)),
        ("thread_instructions", count(sums.thread_instructions)),
        ("cycles", timed(sums.timed.cycles).filter(|_| is_timed)),
        ("timed_cycles", timed(sums.timed.cycles)),
        (
            "estimated_total_cycles",
            count(sums.covered().cycles).filter(|_| is_estimated),
        ),
        ("ipc", real(sums.ipc())),
        ("occupancy", real(sums.occupancy())),
        ("l1_bytes", timed(sums.l1.bytes())),
        ("l1_hit_rate", real(sums.l1.hit_rate())),
        ("l2_bytes", timed(sums.l2.bytes())),
        ("l2_hit_rate", real(sums.l2.hit_rate())),
        ("dram_read_sectors", timed(sums.dram_read_sectors)),
        ("dram_write_sectors", timed(sums.dram_write_sectors)),
    ];
    let slots = SLOTS
        .iter()
        .zip(sums.slots)
        .map(|(name, value)| (format!("slots_{name}"), timed(value)));
    // Scripts may count columns, so new ones go at the end.
    let last = [
        ("host_seconds", real(Some(sums.host_seconds))),
        (
            "seconds",
            scientific(sums.timed.time()).filter(|_| is_timed),
        ),
        ("timed_seconds", scientific(sums.timed.time())),
        (
            "estimated_total_seconds",
            scientific(sums.covered().time()).filter(|_| is_estimated),
        ),
        (
            "instruction_cache_hit_rate",
            real(sums.instruction_cache.hit_rate()),
        ),
        (
            "constant_cache_hit_rate",
            real(sums.constant_cache.hit_rate()),
        ),
        ("own_library_launches", count(sums.own_library_launches)),
        (
            "joules",
            scientific(sums.timed.energy()).filter(|_| is_timed),
        ),
        ("timed_joules", scientific(sums.timed.energy())),
        (
            "estimated_total_joules",
            scientific(sums.covered().energy()).filter(|_| is_estimated),
        ),
        ("watts", real(sums.covered().watts())),
        (
            "joule_seconds",
            scientific(sums.covered().joule_seconds()).filter(|_| sums.is_covered()),
        ),
    ];
    let owned = |(name, value): (&str, _)| (name.to_owned(), value);
    first
        .map(owned)
        .into_iter()
        .chain(slots)
        .chain(last.map(owned))
        .collect()
}
