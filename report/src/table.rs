//! Tables that the page's script can sort.

use std::collections::BTreeSet;
use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount};
use maud::{Markup, html};

use crate::labels::rate;
use crate::run::Sums;

/// A longer table is cut, so that the page opens at once.
pub(crate) const MOST_ROWS: usize = 1000;

pub(crate) fn table<'a>(
    headings: impl IntoIterator<Item = &'a str>,
    rows: impl ExactSizeIterator<Item = Markup>,
) -> Markup {
    let count = rows.len();
    html! {
        div.scroll {
            table {
                thead { tr { @for heading in headings { th { (heading) } } } }
                tbody { @for row in rows.take(MOST_ROWS) { tr { (row) } } }
            }
        }
        @if count > MOST_ROWS {
            p.note { "These are the first " (MOST_ROWS) " of " (count) " rows. The CSV has all." }
        }
    }
}

pub(crate) fn name(text: &str) -> Markup {
    html! { td.name title=(text) { (text) } }
}

/// A cell that sorts by `value`, or a dash if that is not known.
pub(crate) fn number(value: Option<f64>, show: impl Fn(f64) -> String) -> Markup {
    html! { td data-value=(value.unwrap_or(-1.0)) { (value.map_or("–".into(), show)) } }
}

pub(crate) fn count(value: u64) -> Markup {
    number(Some(value as f64), |_| HumanCount(value).to_string())
}

pub(crate) fn percentage(share: Option<f64>) -> Markup {
    number(share, |share| format!("{:.1}%", 100.0 * share))
}

/// Some names, in one cell.
pub(crate) fn list(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join("; ")
}

/// A figure that follows from these sums' cycles, with the marks that [`MARKS`] explains.
pub(crate) fn mark(text: String, sums: &[Sums]) -> String {
    let estimate = if sums.iter().any(|sums| sums.estimated.launches > 0) {
        "≈"
    } else {
        ""
    };
    let gap = if sums.iter().all(Sums::is_covered) {
        ""
    } else {
        "*"
    };
    mark_unmodelled(format!("{estimate}{text}{gap}"), sums)
}

/// A figure or a label, with a dagger if its launches used something that the model does not time.
pub(crate) fn mark_unmodelled(text: String, sums: &[Sums]) -> String {
    if sums.iter().any(|sums| sums.unmodelled_launches > 0) {
        text + "†"
    } else {
        text
    }
}

pub(crate) const MARKS: &str = "≈ includes estimated launches. * leaves out launches that were not timed. \
    Occupancy, stalls, hit rates and traffic are those of the timed launches.";

pub(crate) const SUM_HEADINGS: [&str; 15] = [
    "Launches",
    "Timed",
    "Thread instructions",
    "Cycles",
    "Time",
    "Energy",
    "Power",
    "Energy × time",
    "IPC",
    "Occupancy",
    "L1 data hits",
    "L2 data hits",
    "DRAM",
    "Instruction cache hits",
    "Constant cache hits",
];

/// The cells under [`SUM_HEADINGS`].
pub(crate) fn sum_cells(sums: &Sums) -> Markup {
    let (covered, is_timed) = (sums.covered(), sums.timed.launches > 0);
    html! {
        (count(sums.launches))
        (count(sums.timed.launches))
        (count(sums.thread_instructions))
        (number(is_timed.then_some(covered.cycles as f64), |_| mark(HumanCount(covered.cycles).to_string(), &[*sums])))
        (number(covered.time(), |seconds| mark(format!("{:.2?}", Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)), &[*sums])))
        (number(covered.energy(), |joules| mark(rate(joules, "J"), &[*sums])))
        (number(covered.watts(), |watts| mark(rate(watts, "W"), &[*sums])))
        (number(covered.joule_seconds(), |product| mark(rate(product, "J·s"), &[*sums])))
        (number(sums.ipc(), |ipc| mark(format!("{ipc:.1}"), &[*sums])))
        (percentage(sums.occupancy()))
        (percentage(sums.l1.hit_rate()))
        (percentage(sums.l2.hit_rate()))
        (number(is_timed.then_some(sums.dram_bytes() as f64), |_| DecimalBytes(sums.dram_bytes()).to_string()))
        (percentage(sums.instruction_cache.hit_rate()))
        (percentage(sums.constant_cache.hit_rate()))
    }
}
