//! A formula against one dimension of a study: which runs make each point, and how the points are drawn.

use rustc_hash::FxHashMap;

use crate::baseline::Baseline;
use crate::chart::{Bars, Layout, Lines, MOST_SERIES, Tick};
use crate::dimension::Dimension;
use crate::figures::MOST_SUBJECTS;
use crate::formula::Formula;
use crate::run::{Part, Run, Sums};
use crate::spread::{Spread, geometric_mean};
use crate::study::grouped;
use crate::table::mark;
use crate::{Row, Study};

pub(crate) const ERROR_BARS: &str =
    "Values are means over seeds, and error bars reach from the least to the greatest.";

pub(crate) struct Plot<'a> {
    study: &'a Study,
    baseline: &'a Baseline<'a>,
    formula: &'a Formula,
    against: Dimension,
    /// The values of `against` that are shown.
    places: Vec<&'a str>,
    /// What series differ in.
    series: Vec<Dimension>,
    /// The axes for which there are too few kinds of series. They are held at the baseline's values.
    held: Vec<usize>,
    /// The programs that are shown.
    programs: Vec<&'a str>,
    /// Whether each point is a geometric mean over the programs.
    merges_programs: bool,
}

/// One line, or one bar of each group.
struct Series {
    label: String,
    /// By place.
    values: Vec<Option<Spread>>,
    /// Those of the runs behind it, which decide its marks.
    sums: Vec<Sums>,
}

impl<'a> Plot<'a> {
    pub fn new(
        study: &'a Study,
        baseline: &'a Baseline<'a>,
        formula: &'a Formula,
        against: Dimension,
    ) -> Self {
        let mut plot = Self {
            study,
            baseline,
            formula,
            against,
            places: against.values(study),
            series: Vec::new(),
            held: Vec::new(),
            programs: study.programs(),
            merges_programs: false,
        };
        if against.is_numeric(study) {
            plot.places.sort_by(|a, b| number(a).total_cmp(&number(b)));
        } else {
            plot.places.truncate(MOST_SUBJECTS);
        }

        let mut count = 1;
        if against != Dimension::Program && plot.programs.len() > 1 {
            plot.merges_programs = formula.is_speed_up() && plot.programs.len() > MOST_SERIES;
            if plot.merges_programs {
                plot.programs = baseline.programs();
            } else {
                plot.programs.truncate(MOST_SERIES);
                plot.series.push(Dimension::Program);
                count = plot.programs.len();
            }
        }
        for axis in study.design_axes() {
            let dimension = Dimension::Axis(axis);
            if dimension == against {
                continue;
            }
            let with_axis = count * dimension.values(study).len();
            if with_axis <= MOST_SERIES {
                plot.series.push(dimension);
                count = with_axis;
            } else {
                plot.held.push(axis);
            }
        }
        plot
    }

    /// `None` if no run has a value.
    pub fn draw(&self, layout: Layout) -> Option<String> {
        let all = self.all_series();
        let mut title = self.formula.title.clone();
        if self.merges_programs {
            title += " (geomean)";
        }
        let (title, series) = match &all[..] {
            [] => return None,
            [only] if self.series.is_empty() => (mark(title, &only.sums), Vec::new()),
            _ => {
                let labels = all
                    .iter()
                    .map(|series| mark(series.label.clone(), &series.sums));
                (title, labels.collect())
            }
        };
        let at_place = |place: usize| all.iter().map(|series| series.values[place]).collect();
        let values = (0..self.places.len()).map(at_place).collect();
        let reference = self.formula.is_speed_up().then_some(1.0);
        let label = self.against.label(self.study);
        if self.against.is_numeric(self.study) {
            let tick = |place: &&str| Tick {
                value: number(place),
                text: label.tick(place),
            };
            let lines = Lines {
                axes: [&label.title(), &title],
                ticks: self.places.iter().map(tick).collect(),
                series,
                values,
                reference,
            };
            return Some(lines.draw(layout));
        }
        // "On" and "off" say little by themselves, so switches keep their names.
        let is_switch = self
            .places
            .iter()
            .all(|place| place.parse::<bool>().is_ok());
        let group = |place: &&str| {
            if is_switch {
                label.setting(place)
            } else {
                label.tick(place)
            }
        };
        let bars = Bars {
            axis: &title,
            group_axis: &if is_switch {
                String::new()
            } else {
                label.title()
            },
            groups: self.places.iter().map(group).collect(),
            series,
            values,
            is_stacked: false,
            reference,
        };
        Some(bars.draw(layout))
    }

    /// Says what the figure itself does not.
    pub fn caption(&self) -> String {
        let study = self.study;
        let mut sentences = Vec::new();
        if self.formula.uses_baseline() && !study.design_axes().is_empty() {
            let baseline = study.label(self.baseline.values, &study.design_axes());
            sentences.push(format!("Speed-ups are against {baseline}."));
        }
        if !self.held.is_empty() {
            sentences.push(format!(
                "Held at the baseline: {}.",
                study.label(self.baseline.values, &self.held)
            ));
        }
        let shown = self.programs.len();
        if self.merges_programs {
            sentences.push(format!("It is the geometric mean of {shown} programs."));
        } else if shown < study.programs().len() {
            sentences.push(format!(
                "Only the first {shown} programs are shown; --against program shows more."
            ));
        }
        if self.places.len() < self.against.values(study).len() {
            sentences.push(format!(
                "Only the first {} groups are shown.",
                self.places.len()
            ));
        }
        if study.seeds().len() > 1 && study.seed_axis().map(Dimension::Axis) != Some(self.against) {
            sentences.push(ERROR_BARS.into());
        }
        if !self.formula.uses_baseline()
            && self.rows().filter_map(Row::run).any(|run| run.is_partial)
        {
            sentences.push("It includes runs that were cut short.".into());
        }
        let has_estimates = |run: &Run| run.total().estimated.launches > 0;
        if self.formula.leaves_out_estimates()
            && self.rows().filter_map(Row::run).any(has_estimates)
        {
            sentences.push("It counts the timed launches alone, which sampling may have chosen differently in each run.".into());
        }
        sentences.join(" ")
    }

    fn rows(&self) -> impl Iterator<Item = &'a Row> {
        let is_shown = |row: &&Row| {
            row.agrees(self.baseline.values, &self.held)
                && self.programs.contains(&row.program.as_str())
        };
        self.study.rows.iter().filter(is_shown)
    }

    /// Those that have any value.
    fn all_series(&self) -> Vec<Series> {
        let key =
            |row: &'a Row| Vec::from_iter(self.series.iter().map(|dimension| dimension.of(row)));
        let all = grouped(self.rows(), key)
            .into_iter()
            .map(|rows| self.series_of(&rows));
        all.filter(|series| series.values.iter().any(Option::is_some))
            .collect()
    }

    fn series_of(&self, rows: &[&Row]) -> Series {
        let mut by_place = FxHashMap::<&str, Vec<&Row>>::default();
        let mut sums = Vec::new();
        for &row in rows {
            let Some(run) = row.run() else { continue };
            by_place.entry(self.against.of(row)).or_default().push(row);
            sums.push(run.total());
            if self.formula.uses_baseline() {
                sums.extend(self.baseline.compare(row).map(|comparison| comparison.base));
            }
        }
        if self.formula.leaves_out_estimates() {
            for sums in &mut sums {
                sums.estimated = Part::default();
            }
        }
        let setting =
            |dimension: &Dimension| dimension.label(self.study).setting(dimension.of(rows[0]));
        Series {
            label: Vec::from_iter(self.series.iter().map(setting)).join(", "),
            values: self
                .places
                .iter()
                .map(|place| self.point(by_place.get(place)?))
                .collect(),
            sums,
        }
    }

    /// The runs of a point differ in their seeds, and in their programs if those are merged.
    fn point(&self, rows: &[&Row]) -> Option<Spread> {
        let evaluate = |row: &&Row| self.formula.evaluate(row, self.baseline);
        if !self.merges_programs {
            return Spread::of(rows.iter().filter_map(evaluate));
        }
        let seeds = grouped(rows.iter().copied(), |row| self.study.seed_of(row));
        let complete = seeds
            .iter()
            .filter(|rows| rows.len() == self.programs.len());
        Spread::of(complete.filter_map(|rows| geometric_mean(rows.iter().map(evaluate))))
    }
}

/// A value of a numeric axis.
fn number(value: &str) -> f64 {
    value.parse().unwrap_or_default()
}
