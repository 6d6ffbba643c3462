//! The table of how far cycles depend on the seed.

use indicatif::HumanCount;
use maud::{Markup, html};

use crate::run::Run;
use crate::spread::Spread;
use crate::study::grouped;
use crate::table::{count, mark, name, number, percentage, table};
use crate::{Row, Study};

/// A row for each program on each configuration. Empty unless the study has several seeds.
pub(crate) fn seed_table(study: &Study) -> Markup {
    if study.seeds().len() < 2 {
        return html! {};
    }
    let axes = study.design_axes();
    let row = |rows: Vec<&Row>| {
        let whole = rows
            .iter()
            .filter_map(|row| row.run())
            .filter(|run| !run.is_partial);
        let sums: Vec<_> = whole
            .map(Run::total)
            .filter(|sums| sums.timed.cycles > 0)
            .collect();
        let cycles = Spread::of(sums.iter().map(|sums| sums.covered().cycles as f64));
        let show = |cycles: f64| mark(HumanCount(cycles.round() as u64).to_string(), &sums);
        html! {
            (name(&rows[0].program))
            @if !axes.is_empty() { (name(&study.label(&rows[0].values, &axes))) }
            (count(sums.len() as u64))
            (number(cycles.map(|cycles| cycles.mean), show))
            (number(cycles.map(|cycles| cycles.least), show))
            (number(cycles.map(|cycles| cycles.greatest), show))
            (percentage(cycles.map(|cycles| (cycles.greatest - cycles.least) / cycles.mean)))
        }
    };
    let mut headings = vec!["Program"];
    headings.extend((!axes.is_empty()).then_some("Configuration"));
    headings.extend([
        "Seeds",
        "Mean cycles",
        "Least",
        "Greatest",
        "Range over mean",
    ]);
    let groups = grouped(&study.rows, |row| (&row.program, row.values_at(&axes)));
    html! {
        h2 { "Seeds" }
        (table(headings, groups.into_iter().map(row)))
    }
}
