//! The page's tables of time by NVTX range.

use std::cmp::Reverse;

use maud::{Markup, html};

use crate::Run;
use crate::ranges::RangeSums;
use crate::run::{Sums, share};
use crate::table::{SUM_HEADINGS, name, percentage, sum_cells, table};

struct RangeRow {
    label: String,
    /// Of its run's cycles.
    share: Option<f64>,
    sums: Sums,
}

/// The section for some programs' runs, which is empty if they have no ranges. `suffix` follows its heading.
pub(crate) fn range_tables(runs: &[(&str, &Run)], suffix: &str) -> Markup {
    let by_name = rows(runs, Run::ranges_by_name);
    let by_path = rows(runs, Run::ranges_by_path);
    let mut stacks = runs.iter().flat_map(|(_, run)| &run.stacks);
    let has_nesting = stacks.any(|stack| stack.path.len() > 1);
    html! {
        @if !by_name.is_empty() {
            h2 { "Ranges" (suffix) }
            p.note { "The launches in each NVTX range and in the ranges within it. Copies and the gaps between launches are not counted." }
            (range_table("Range", &by_name))
            @if has_nesting { (range_table("Path", &by_path)) }
        }
    }
}

/// The ranges of all runs, the longest first.
fn rows(runs: &[(&str, &Run)], ranges_of: fn(&Run) -> Vec<RangeSums>) -> Vec<RangeRow> {
    let mut rows = Vec::new();
    for (program, run) in runs {
        let all_cycles = run.total().covered().cycles;
        for range in ranges_of(run) {
            let label = match runs {
                [_] => range.label(),
                _ => format!("{program}: {}", range.label()),
            };
            let covered = range.sums.covered();
            rows.push(RangeRow {
                label,
                share: share(covered.cycles as f64, all_cycles).filter(|_| covered.launches > 0),
                sums: range.sums,
            });
        }
    }
    rows.sort_by_key(|row| Reverse((row.sums.covered().cycles, row.sums.thread_instructions)));
    rows
}

fn range_table(heading: &str, rows: &[RangeRow]) -> Markup {
    let headings = [heading, "Share of cycles"].into_iter().chain(SUM_HEADINGS);
    let cells = |row: &RangeRow| {
        html! { (name(&row.label)) (percentage(row.share)) (sum_cells(&row.sums)) }
    };
    table(headings, rows.iter().map(cells))
}
