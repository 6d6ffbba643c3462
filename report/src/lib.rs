//! Statistics to tables, figures and one HTML page.
//!
//! A [`Run`] sums one statistics file by kernel. A [`Study`] is runs of programs on configurations, and a [`Report`]
//! shows one.
//!
//! Invariants: a launch that was not timed never counts as 0 cycles, and an estimate is always marked. A run with a
//! launch that failed is in no figure. Names stay text in every output. Every counter is shown, whatever its name.
//! The page needs no other file, and its size does not grow with the number of launches.

#![forbid(unsafe_code)]

mod baseline;
mod caveats;
mod chart;
mod counter_sections;
mod counters;
mod dimension;
mod export;
mod figures;
mod formula;
mod hot_lines;
mod labels;
mod page;
mod plot;
mod quantity;
mod range_tables;
mod ranges;
mod rooflines;
mod run;
mod seeds;
mod speed_ups;
mod spread;
mod study;
mod summing;
mod table;

pub use export::{is_column, kernels_csv, ranges_csv, runs_csv};
pub use page::{Options, Report};
pub use run::Run;
pub use study::{Row, Status, Study};
