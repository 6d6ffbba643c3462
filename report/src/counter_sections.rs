//! The parts of the page that show counters by name: the table of all, and the figure of stall reasons.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Number;

use crate::chart::{Bars, Layout, MOST_SERIES};
use crate::counters::CounterIndex;
use crate::figures::Subject;
use crate::table::{count, name, number, table};

/// The object whose counters are the reasons for which warps stall.
const STALLS: &str = "stalls.";

/// A row for each counter, and a column for each subject.
pub(crate) fn counter_table(subjects: &[Subject]) -> Markup {
    let index = CounterIndex::of(subjects.iter().map(|subject| subject.counter_names));
    let columns: Vec<_> = subjects
        .iter()
        .map(|subject| index.arrange(&subject.counters, subject.counter_names))
        .collect();
    let rows = index.names().iter().enumerate().map(|(position, path)| {
        html! { (name(path)) @for column in &columns { (cell(column[position])) } }
    });
    let labels = subjects.iter().map(|subject| subject.label.as_str());
    html! {
        @if !index.names().is_empty() {
            h2 { "Counters" }
            (table(["Counter"].into_iter().chain(labels), rows))
        }
    }
}

fn cell(sum: Option<&Number>) -> Markup {
    match sum.and_then(Number::as_u64) {
        Some(whole) => count(whole),
        None => number(sum.and_then(Number::as_f64), |real| format!("{real:.5e}")),
    }
}

/// Each subject's warp-cycles by reason, if the statistics have them.
pub(crate) fn warp_stalls(subjects: &[Subject], layout: Layout) -> Option<String> {
    let percentages: Vec<_> = subjects.iter().map(stall_percentages).collect();
    let mut weights = BTreeMap::<&str, f64>::new();
    for (reason, percentage) in percentages.iter().flatten() {
        *weights.entry(reason).or_default() += percentage;
    }
    if weights.is_empty() {
        return None;
    }

    // There are more reasons than fills, so the rarest share the last one.
    let mut reasons = Vec::from_iter(weights.keys().copied());
    reasons.sort_by(|a, b| weights[b].total_cmp(&weights[a]));
    let mut series: Vec<String> = reasons
        .iter()
        .map(|reason| reason.replace('_', " "))
        .collect();
    if series.len() > MOST_SERIES {
        series.truncate(MOST_SERIES - 1);
        series.push("all others".into());
    }
    let mut values = Vec::new();
    for of_subject in &percentages {
        let mut bar = vec![0.0; series.len()];
        for (rank, reason) in reasons.iter().enumerate() {
            bar[rank.min(series.len() - 1)] += of_subject.get(reason).unwrap_or(&0.0);
        }
        values.push(bar.into_iter().map(|share| Some(share.into())).collect());
    }
    let bars = Bars {
        axis: "% of warp cycles",
        groups: subjects
            .iter()
            .map(|subject| subject.label.clone())
            .collect(),
        series,
        values,
        is_stacked: true,
        ..Bars::default()
    };
    Some(bars.draw_sideways(layout))
}

/// The share of each reason that a subject met.
fn stall_percentages<'a>(subject: &'a Subject) -> BTreeMap<&'a str, f64> {
    let mut stalls = BTreeMap::new();
    for (path, sum) in subject.counters.named(subject.counter_names) {
        let path = path.strip_prefix("timing.").unwrap_or(path);
        if let Some(reason) = path.strip_prefix(STALLS)
            && let Some(cycles @ 1..) = sum.as_u64()
        {
            stalls.insert(reason, cycles as f64);
        }
    }
    let total: f64 = stalls.values().sum();
    for cycles in stalls.values_mut() {
        *cycles *= 100.0 / total;
    }
    stalls
}
