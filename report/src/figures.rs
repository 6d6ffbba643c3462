//! The figures of what the timing model counted.

use crate::chart::{Bars, Layout};
use crate::counters::{CounterNames, CounterSums};
use crate::run::{SLOTS, Sums};

/// The most groups of bars in one figure.
pub(crate) const MOST_SUBJECTS: usize = 30;

/// A kernel or a program that the figures show.
pub(crate) struct Subject<'a> {
    pub label: String,
    pub sums: Sums,
    pub counters: CounterSums,
    pub counter_names: &'a CounterNames,
}

/// Each subject's shares of the slots.
pub(crate) fn stalls(
    subjects: impl Iterator<Item = (String, [f64; SLOTS.len()])>,
    layout: Layout,
) -> String {
    let percentages = |(name, shares): (_, [f64; _])| {
        (
            name,
            shares.map(|share| Some((100.0 * share).into())).into(),
        )
    };
    let (groups, values) = subjects.map(percentages).unzip();
    let bars = Bars {
        axis: "% of sub-core cycles",
        groups,
        series: SLOTS.map(|slot| slot.replace('_', " ")).into(),
        values,
        is_stacked: true,
        ..Bars::default()
    };
    bars.draw_sideways(layout)
}

pub(crate) fn traffic(subjects: &[Subject], layout: Layout) -> String {
    let bytes = |sums: &Sums| {
        [sums.l1.bytes(), sums.l2.bytes(), sums.dram_bytes()]
            .map(|bytes| Some((bytes as f64).into()))
    };
    let (groups, values) = subjects
        .iter()
        .map(|subject| (subject.label.clone(), bytes(&subject.sums).into()))
        .unzip();
    let bars = Bars {
        axis: "bytes",
        groups,
        series: ["L1", "L2", "DRAM"].map(Into::into).into(),
        values,
        ..Bars::default()
    };
    bars.draw_sideways(layout)
}
