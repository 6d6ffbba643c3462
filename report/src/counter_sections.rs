//! The parts of the page that show counters by name: the table of all, and the figures of stall reasons and of power.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Number;

use crate::chart::{Bars, Layout, MOST_SERIES};
use crate::counters::CounterIndex;
use crate::figures::Subject;
use crate::labels::words;
use crate::table::{count, name, number, table};

/// The object whose counters are the reasons for which warps stall.
const STALLS: &str = "stalls.";
/// The same for the components that take energy, and those of them that do so with no work.
const ENERGY: &str = "energy.";
const AT_REST: [&str; 2] = ["idle", "leakage"];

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
    let shares = |subject: &Subject| {
        let mut stalls = subject.counters_under(STALLS);
        let total: f64 = stalls.values().sum();
        stalls
            .values_mut()
            .for_each(|cycles| *cycles *= 100.0 / total);
        stalls
    };
    stacked(subjects, "% of warp cycles", shares, layout)
}

/// Each subject's mean power by component, if the statistics have it.
pub(crate) fn power_by_component(subjects: &[Subject], layout: Layout) -> Option<String> {
    let watts = |subject: &Subject| {
        let mut energy = subject.counters_under(ENERGY);
        let sums = &subject.sums;
        // The counters have the resting board's energy once for each launch that was under way.
        let at_rest: f64 = AT_REST.iter().filter_map(|&name| energy.get(name)).sum();
        let surplus = (energy.values().sum::<f64>() - sums.timed.joules).max(0.0);
        for (name, joules) in &mut energy {
            if AT_REST.contains(&name.as_str()) {
                *joules *= 1.0 - surplus / at_rest;
            }
            *joules /= sums.timed.seconds;
        }
        energy
    };
    stacked(subjects, "watts", watts, layout)
}

/// A bar for each subject, which is made of its named parts. `None` if no subject has any.
fn stacked(
    subjects: &[Subject],
    axis: &str,
    parts_of: impl Fn(&Subject) -> BTreeMap<String, f64>,
    layout: Layout,
) -> Option<String> {
    let parts: Vec<_> = subjects.iter().map(parts_of).collect();
    let mut weights = BTreeMap::<&str, f64>::new();
    for (name, value) in parts.iter().flatten() {
        *weights.entry(name).or_default() += value;
    }
    if weights.is_empty() {
        return None;
    }
    // There are more names than fills, so the smallest share the last one.
    let mut names = Vec::from_iter(weights.keys().copied());
    names.sort_by(|a, b| weights[b].total_cmp(&weights[a]));
    let mut series: Vec<String> = names.iter().map(|name| words(name)).collect();
    if series.len() > MOST_SERIES {
        series.truncate(MOST_SERIES - 1);
        series.push("all others".into());
    }
    let mut values = Vec::new();
    for of_subject in &parts {
        let mut bar = vec![0.0; series.len()];
        for (rank, &name) in names.iter().enumerate() {
            bar[rank.min(series.len() - 1)] += of_subject.get(name).unwrap_or(&0.0);
        }
        values.push(bar.into_iter().map(|value| Some(value.into())).collect());
    }
    let bars = Bars {
        axis,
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

impl Subject<'_> {
    /// Those of an object of the statistics that are not 0, by the rest of their paths.
    fn counters_under(&self, object: &str) -> BTreeMap<String, f64> {
        let own = |(path, sum): (&str, &Number)| {
            let name = path
                .strip_prefix("timing.")
                .unwrap_or(path)
                .strip_prefix(object)?;
            Some((name.into(), sum.as_f64().filter(|&sum| sum > 0.0)?))
        };
        self.counters
            .named(self.counter_names)
            .filter_map(own)
            .collect()
    }
}
