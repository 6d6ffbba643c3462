//! Each configuration against the baseline.

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use crate::baseline::{Baseline, Comparison};
use crate::chart::{Bars, Layout, MOST_SERIES, Scatter};
use crate::figures::{self, MOST_SUBJECTS};
use crate::run::{Part, SLOTS, Sums};
use crate::spread::{Spread, geometric_mean};
use crate::study::grouped;
use crate::table::{mark, mark_unmodelled, name, number, table};
use crate::{Row, Study};

const MEAN: &str = "geomean";
pub(crate) const AXIS: &str = "speed-up";

pub(crate) struct SpeedUps<'a> {
    /// Those that have cycles on the baseline.
    programs: Vec<&'a str>,
    configurations: Vec<Configuration>,
}

struct Configuration {
    label: String,
    /// By program and seed, where runs can be compared.
    results: Vec<Vec<Option<Comparison>>>,
}

impl Configuration {
    fn comparisons(&self) -> impl Iterator<Item = &Comparison> {
        self.results.iter().flatten().flatten()
    }

    fn speed_up(&self, program: usize) -> Option<Spread> {
        Spread::of(
            self.results[program]
                .iter()
                .flatten()
                .map(|result| result.speed_up),
        )
    }

    /// Each seed has a geometric mean of its own.
    fn mean(&self) -> Option<Spread> {
        self.mean_of(|result| Some(result.speed_up))
    }

    fn mean_of(&self, ratio: impl Fn(Comparison) -> Option<f64>) -> Option<Spread> {
        let of_seed =
            |seed: usize| geometric_mean(self.results.iter().map(|seeds| ratio(seeds[seed]?)));
        Spread::of((0..self.results[0].len()).filter_map(of_seed))
    }

    /// The same for a figure of its runs, over the baseline's.
    fn relative(&self, figure: fn(&Part) -> Option<f64>) -> Option<Spread> {
        self.mean_of(|result| {
            Some(figure(&result.own.covered())? / figure(&result.base.covered())?)
        })
    }

    fn mean_slot_shares(&self) -> [f64; SLOTS.len()] {
        let shares: Vec<_> = self
            .comparisons()
            .map(|result| result.own.slot_shares())
            .collect();
        std::array::from_fn(|slot| {
            Spread::of(shares.iter().map(|own| own[slot])).map_or(0.0, |share| share.mean)
        })
    }
}

/// The sums on both sides, which decide a speed-up's marks.
fn both_sides<'a>(results: impl Iterator<Item = &'a Comparison>) -> Vec<Sums> {
    results
        .flat_map(|result| [result.base, result.own])
        .collect()
}

fn cell<'a>(speed_up: Option<Spread>, results: impl Iterator<Item = &'a Comparison>) -> Markup {
    let show = |ratio: f64| format!("{ratio:.3}");
    let sums = both_sides(results);
    let range = speed_up
        .map(|spread| spread.show_range(show))
        .unwrap_or_default();
    number(speed_up.map(|spread| spread.mean), |mean| {
        mark(show(mean), &sums) + &range
    })
}

impl<'a> SpeedUps<'a> {
    /// `None` if there is nothing to compare.
    pub fn of(study: &'a Study, baseline: &Baseline<'a>) -> Option<Self> {
        let axes = study.design_axes();
        let programs = baseline.programs();
        if axes.is_empty() || programs.is_empty() {
            return None;
        }
        let seeds = study.seeds();
        let configuration = |rows: Vec<&Row>| {
            let by_run: FxHashMap<_, _> = rows
                .iter()
                .map(|&row| ((row.program.as_str(), study.seed_of(row)), row))
                .collect();
            let of_program = |&program: &&str| {
                let of_seed = |&seed: &&str| baseline.compare(by_run.get(&(program, seed))?);
                seeds.iter().map(of_seed).collect()
            };
            Configuration {
                label: study.label(&rows[0].values, &axes),
                results: programs.iter().map(of_program).collect(),
            }
        };
        let groups = grouped(&study.rows, |row| row.values_at(&axes));
        let configurations = groups.into_iter().map(configuration).collect();
        Some(Self {
            programs,
            configurations,
        })
    }

    pub fn table(&self) -> Markup {
        let row = |configuration: &Configuration| {
            html! {
                (name(&configuration.label))
                (cell(configuration.mean(), configuration.comparisons()))
                @for (program, seeds) in configuration.results.iter().enumerate().take(MOST_SUBJECTS) {
                    (cell(configuration.speed_up(program), seeds.iter().flatten()))
                }
            }
        };
        let programs = self.programs.iter().copied().take(MOST_SUBJECTS);
        table(
            ["Configuration", MEAN].into_iter().chain(programs),
            self.configurations.iter().map(row),
        )
    }

    /// Bars for each program and configuration where those fit, or else for the best means.
    pub fn figure(&self, layout: Layout) -> String {
        let label = |own: &Configuration| mark(own.label.clone(), &both_sides(own.comparisons()));
        let mut bars = Bars {
            axis: AXIS,
            reference: Some(1.0),
            ..Bars::default()
        };
        if self.configurations.len() > MOST_SERIES
            || !(2..=MOST_SUBJECTS).contains(&self.programs.len())
        {
            (bars.groups, bars.values) = self
                .best()
                .map(|own| (label(own), vec![own.mean()]))
                .unzip();
            return bars.draw_sideways(layout);
        }
        let all = || self.configurations.iter();
        bars.series = all().map(label).collect();
        for (program, &name) in self.programs.iter().enumerate() {
            bars.groups.push(name.into());
            bars.values
                .push(all().map(|own| own.speed_up(program)).collect());
        }
        bars.groups.push(MEAN.into());
        bars.values.push(all().map(Configuration::mean).collect());
        bars.draw(layout)
    }

    pub fn stalls(&self, layout: Layout) -> String {
        let label = |own: &Configuration| {
            let sums: Vec<_> = own.comparisons().map(|result| result.own).collect();
            mark_unmodelled(own.label.clone(), &sums)
        };
        figures::stalls(
            self.best().map(|own| (label(own), own.mean_slot_shares())),
            layout,
        )
    }

    /// `None` if no configuration's energy can be compared with the baseline's.
    pub fn energy_against_time(&self, layout: Layout) -> Option<String> {
        let point = |own: &Configuration| {
            let place = [
                own.relative(Part::time)?.mean,
                own.relative(Part::energy)?.mean,
            ];
            Some((
                mark(own.label.clone(), &both_sides(own.comparisons())),
                place,
            ))
        };
        let scatter = Scatter {
            axes: ["relative time", "relative energy"],
            points: self.best().filter_map(point).collect(),
        };
        (!scatter.points.is_empty()).then(|| scatter.draw(layout))
    }

    /// Each configuration's geometric means, over the baseline's.
    pub fn energy_table(&self) -> Markup {
        let row = |own: &Configuration| {
            html! {
                (name(&own.label))
                @for figure in [Part::time, Part::energy, Part::watts, Part::joule_seconds] {
                    (cell(own.relative(figure), own.comparisons()))
                }
            }
        };
        let headings = [
            "Configuration",
            "Relative time",
            "Energy",
            "Power",
            "Energy × time",
        ];
        table(headings, self.configurations.iter().map(row))
    }

    /// As many configurations as a figure holds: all in their order, or else the fastest.
    fn best(&self) -> impl Iterator<Item = &Configuration> {
        let mut best: Vec<_> = self
            .configurations
            .iter()
            .filter_map(|own| Some((own.mean()?.mean, own)))
            .collect();
        if best.len() > MOST_SUBJECTS {
            best.sort_by(|a, b| b.0.total_cmp(&a.0));
        }
        best.into_iter().map(|(_, own)| own).take(MOST_SUBJECTS)
    }
}
