//! Tidy CSV. A figure that is not known is an empty cell.

use anyhow::Result;
use warpstep_frontend::demangle;

use crate::run::{SLOTS, Sums};
use crate::{Row, Study};

/// One row for each run.
pub fn runs_csv(study: &Study) -> Result<Vec<u8>> {
    write(study, [], |row| vec![([], row.run().map(|run| run.total()))])
}

/// One row for each kernel of each run.
pub fn kernels_csv(study: &Study) -> Result<Vec<u8>> {
    write(study, ["kernel", "symbol"], |row| {
        let kernels = row.run().into_iter().flat_map(|run| &run.kernels);
        kernels.map(|kernel| ([demangle(&kernel.name), kernel.name.clone()], Some(kernel.sums))).collect()
    })
}

/// `parts` gives the CSV's rows for one run: their cells for `keys`, and their sums.
fn write<const N: usize>(
    study: &Study,
    keys: [&str; N],
    parts: impl Fn(&Row) -> Vec<([String; N], Option<Sums>)>,
) -> Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    let names =
        ["program"].into_iter().chain(study.axes.iter().map(String::as_str)).chain(keys).chain(["status"]);
    let figures = columns(&Sums::default()).into_iter().map(|(name, _)| name);
    out.write_record(names.map(text).chain(figures).chain(["path".into()]))?;
    for row in &study.rows {
        for (cells, sums) in parts(row) {
            let names = [&row.program]
                .into_iter()
                .chain(&row.values)
                .chain(&cells)
                .map(String::as_str)
                .chain([row.status_name()]);
            let figures = columns(&sums.unwrap_or_default()).into_iter();
            let figures = figures.map(|(_, value)| value.filter(|_| sums.is_some()).unwrap_or_default());
            out.write_record(names.map(text).chain(figures).chain([text(&row.path)]))?;
        }
    }
    Ok(out.into_inner()?)
}

/// Whether a CSV has a column of this name, whatever its study's axes are.
pub fn is_column(name: &str) -> bool {
    ["program", "kernel", "symbol", "status", "path"].contains(&name)
        || columns(&Sums::default()).iter().any(|(own, _)| own == name)
}

/// Keeps a spreadsheet from taking a name for a formula.
fn text(name: &str) -> String {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']) || name.starts_with(['\t', '\r']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

fn columns(sums: &Sums) -> Vec<(String, Option<String>)> {
    let count = |value: u64| Some(value.to_string());
    let timed = |value: u64| count(value).filter(|_| sums.timed.launches > 0);
    let real = |value: Option<f64>| value.map(|value| format!("{value:.6}"));
    let fixed = [
        ("launches", count(sums.launches)),
        ("timed_launches", count(sums.timed.launches)),
        ("estimated_launches", count(sums.estimated.launches)),
        ("warp_instructions", count(sums.warp_instructions)),
        ("thread_instructions", count(sums.thread_instructions)),
        ("cycles", timed(sums.timed.cycles).filter(|_| sums.timed.launches == sums.launches)),
        ("timed_cycles", timed(sums.timed.cycles)),
        (
            "estimated_total_cycles",
            count(sums.covered().cycles).filter(|_| sums.estimated.launches > 0 && sums.is_covered()),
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
    let slots = SLOTS.iter().zip(sums.slots).map(|(name, value)| (format!("slots_{name}"), timed(value)));
    let last = ("host_seconds".into(), real(Some(sums.host_seconds)));
    fixed.into_iter().map(|(name, value)| (name.into(), value)).chain(slots).chain([last]).collect()
}
