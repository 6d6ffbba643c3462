//! Puts the page together.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::baseline::Baseline;
use crate::caveats::caveats;
use crate::chart::Layout;
use crate::counter_sections::{counter_table, power_by_component, warp_stalls};
use crate::dimension::Dimension;
use crate::figures::{self, MOST_SUBJECTS, Subject};
use crate::formula::Formula;
use crate::hot_lines::hot_lines;
use crate::labels::AxisLabel;
use crate::plot::{ERROR_BARS, Plot};
use crate::quantity::SPEED_UP;
use crate::range_tables::range_tables;
use crate::run::Kernel;
use crate::seeds::seed_table;
use crate::speed_ups::SpeedUps;
use crate::table::{SUM_HEADINGS, mark_unmodelled, name, sum_cells, table};
use crate::{Row, Run, Study, rooflines};

const NO_VALUE: &str = "no run has a value for it: none has finished with those figures, or it divides by 0. \
    A sampled run has `estimated_total_cycles` in place of `cycles`";

/// What a report is asked to show.
pub struct Options<'a> {
    /// `AXIS=VALUE` for each axis whose first value is not the one to compare with.
    pub baseline: &'a [String],
    /// Each is `FORMULA` or `LABEL = FORMULA`.
    pub plots: &'a [String],
    /// What plots are against: an axis, or `program`.
    pub against: Option<&'a str>,
    /// Whether all figures are drawn for one column of a paper, as plots are.
    pub fits_column: bool,
}

/// A page, and its figures by themselves.
pub struct Report {
    /// It needs no other file.
    pub html: String,
    /// Each figure's file name and SVG.
    pub figures: Vec<(String, String)>,
}

/// Makes the sections of a page that have figures, and keeps those.
struct Sections<'a> {
    study: &'a Study,
    baseline: &'a Baseline<'a>,
    layout: Layout,
    figures: Vec<(String, String)>,
}

impl Report {
    /// Fails if the options name something that the study lacks.
    pub fn new(study: &Study, options: &Options) -> Result<Self> {
        let baseline = Baseline::new(study, study.find(options.baseline)?);
        let against = match options.against {
            Some(name) => Dimension::named(name, study)?,
            None => Dimension::default_of(study),
        };
        // A plot of speed-ups is shown unasked if it adds something to their bars.
        let plots_speed_ups =
            options.plots.is_empty() && (options.against.is_some() || against.is_numeric(study));
        let mut sections = Sections {
            study,
            baseline: &baseline,
            layout: if options.fits_column {
                Layout::Column
            } else {
                Layout::Wide
            },
            figures: Vec::new(),
        };
        let on_baseline = study
            .rows
            .iter()
            .filter(|row| row.values == baseline.values);
        let runs: Vec<(&str, &Run)> = on_baseline
            .filter_map(|row| Some((&*row.program, row.run()?)))
            .collect();
        let described = study.label(baseline.values, &study.design_axes());
        let mut suffix = String::new();
        if !described.is_empty() {
            suffix += " on the baseline";
        }
        if let Some(axis) = study.seed_axis().filter(|_| study.seeds().len() > 1) {
            suffix += &format!(", with {}", study.label(baseline.values, &[axis]));
        }
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    title { (study.title) " – warpstep" }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (study.title) }
                    (overview(&runs, &described))
                    (caveats(study))
                    @if study.rows.iter().filter_map(Row::run).any(|run| run.has_estimated_energies) {
                        p.note { "Energy and power are rough: those of some GPU here are scaled from another's, and not fitted to hardware." }
                    }
                    (sections.plots(options.plots, against)?)
                    (sections.comparison(plots_speed_ups.then_some(against))?)
                    (seed_table(study))
                    (sections.details(&runs, &suffix))
                    @if study.rows.len() > 1 { h2 { "Runs" } (run_table(study)) }
                    script { (PreEscaped(include_str!("page.js"))) }
                }
            }
        };
        Ok(Self {
            html: page.into_string(),
            figures: sections.figures,
        })
    }
}

impl Sections<'_> {
    fn figure(&mut self, file: &str, caption: &str, svg: String) -> Markup {
        let markup =
            html! { figure data-file=(file) { (PreEscaped(&svg)) figcaption { (caption) " " } } };
        self.figures.push((file.into(), svg));
        markup
    }

    fn plots(&mut self, formulas: &[String], against: Dimension) -> Result<Markup> {
        let mut figures = Vec::new();
        for (index, text) in formulas.iter().enumerate() {
            let problem = || format!("cannot plot `{text}`");
            let formula = Formula::parse(text, self.study).with_context(problem)?;
            let plot = Plot::new(self.study, self.baseline, &formula, against);
            let svg = plot
                .draw(Layout::Column)
                .context(NO_VALUE)
                .with_context(problem)?;
            figures.push(self.figure(&format!("plot-{}.svg", index + 1), &plot.caption(), svg));
        }
        Ok(html! {
            @if !figures.is_empty() {
                h2 { "Plots" }
                div.plots { @for figure in figures { (figure) } }
            }
        })
    }

    /// The speed-ups, and a plot of them if there is something to draw it `against`.
    fn comparison(&mut self, against: Option<Dimension>) -> Result<Markup> {
        let Some(speed_ups) = SpeedUps::of(self.study, self.baseline) else {
            return Ok(html! {});
        };
        let formula = Formula::parse(SPEED_UP, self.study)?;
        let plot = against.map(|against| Plot::new(self.study, self.baseline, &formula, against));
        let mut caption = "The baseline's simulated time over each configuration's. A geometric mean needs every program that the baseline has.".to_owned();
        if self.study.seeds().len() > 1 {
            caption += &format!(" {ERROR_BARS}");
        }
        Ok(html! {
            h2 { "Speed-ups" }
            @if let Some(plot) = plot {
                @if let Some(svg) = plot.draw(self.layout) { (self.figure("speed-up-plot.svg", &plot.caption(), svg)) }
            }
            (self.figure("speed-ups.svg", &caption, speed_ups.figure(self.layout)))
            (speed_ups.table())
            (self.figure("stalls-by-configuration.svg", "What sub-cores did with their cycles, as a mean over programs.", speed_ups.stalls(self.layout)))
            @if let Some(svg) = speed_ups.energy_against_time(self.layout) {
                h2 { "Energy" }
                (self.figure("energy-against-time.svg", "Each configuration over the baseline, as geometric means. Below the curve, the energy-delay product is less than the baseline's.", svg))
                (speed_ups.energy_table())
            }
        })
    }

    /// The kernels of some programs' runs. Figures are by program if there are several.
    fn details(&mut self, runs: &[(&str, &Run)], suffix: &str) -> Markup {
        let label = |program: &str, kernel: &Kernel| match runs {
            [_] => kernel.label(),
            _ => format!("{program}: {}", kernel.label()),
        };
        let all = runs
            .iter()
            .flat_map(|&(program, run)| run.kernels.iter().map(move |kernel| (program, kernel)));
        let mut kernels: Vec<_> = all
            .map(|(program, kernel)| (label(program, kernel), kernel))
            .collect();
        kernels.sort_by_key(|(_, kernel)| {
            Reverse((
                kernel.sums.covered().cycles,
                kernel.sums.thread_instructions,
            ))
        });
        let subjects = subjects(runs, &kernels);

        let rows = kernels
            .iter()
            .map(|(label, kernel)| html! { (name(label)) (sum_cells(&kernel.sums)) });
        let shares = subjects
            .iter()
            .map(|subject| (subject.label.clone(), subject.sums.slot_shares()));
        html! {
            h2 { "Kernels" (suffix) }
            (table(["Kernel"].into_iter().chain(SUM_HEADINGS), rows))
            (range_tables(runs, suffix))
            @if runs.is_empty() {
                p.note { "The baseline has no result." }
            } @else if subjects.is_empty() {
                p.note { "No launch was timed. Cycles, stalls, traffic and hot lines need " code { "--timing" } "." }
            } @else {
                h2 { "Stalls" }
                (self.figure("stalls.svg", "What sub-cores did with their cycles. One is idle while it has no warp.", figures::stalls(shares, self.layout)))
                @if let Some(svg) = warp_stalls(&subjects, self.layout) {
                    (self.figure("warp-stalls.svg", "What warps waited for, by the reasons that Nsight Compute names.", svg))
                }
                h2 { "Memory traffic" }
                (self.figure("traffic.svg", "Sectors of data looked up in each cache, and all that moved to or from DRAM.", figures::traffic(&subjects, self.layout)))
                @if let Some(svg) = power_by_component(&subjects, self.layout) {
                    h2 { "Power" }
                    (self.figure("power.svg", "The board's mean power in the timed launches. Leakage and idle are what it draws with no work.", svg))
                }
                @if let Some(peaks) = runs[0].1.peaks {
                    h2 { "Rooflines" }
                    @if let Some(svg) = rooflines::in_flops(&subjects, peaks, self.layout) {
                        (self.figure("roofline-flops.svg", "Floating-point operations of all kinds, against the bytes at each level that was reached. A multiply-add is two.", svg))
                    }
                    (self.figure("roofline.svg", "Machine instructions of all kinds, against the bytes at each level that was reached.", rooflines::in_instructions(&subjects, peaks, self.layout)))
                }
                (hot_lines(&kernels))
                (counter_table(&subjects))
            }
        }
    }
}

/// What the figures show: the timed kernels of a single run, or else the timed programs.
fn subjects<'a>(runs: &[(&str, &'a Run)], kernels: &[(String, &Kernel)]) -> Vec<Subject<'a>> {
    let mut subjects = Vec::new();
    if let [(_, run)] = runs {
        subjects.extend(kernels.iter().map(|(label, kernel)| Subject {
            label: label.clone(),
            sums: kernel.sums,
            counters: kernel.counters.clone(),
            counter_names: &run.counter_names,
        }));
    } else {
        subjects.extend(runs.iter().map(|(program, run)| Subject {
            label: program.to_string(),
            sums: run.total(),
            counters: run.total_counters(),
            counter_names: &run.counter_names,
        }));
    }
    subjects.retain(|subject| subject.sums.timed.launches > 0);
    subjects.truncate(MOST_SUBJECTS);
    for subject in &mut subjects {
        subject.label = mark_unmodelled(subject.label.clone(), &[subject.sums]);
    }
    subjects
}

fn overview(runs: &[(&str, &Run)], baseline: &str) -> Markup {
    html! {
        @if !baseline.is_empty() { p { "Baseline: " b { (baseline) } } }
        @if let [(_, run)] = runs {
            (table(["GPU"].into_iter().chain(SUM_HEADINGS), [html! { (name(&run.gpu)) (sum_cells(&run.total())) }].into_iter()))
        }
    }
}

fn run_table(study: &Study) -> Markup {
    let axes = study.varied_axes();
    let row = |row: &Row| {
        html! {
            (name(&row.program))
            @for &axis in &axes { (name(&AxisLabel::of(&study.axes[axis]).value(&row.values[axis]))) }
            (name(row.status_name()))
            @if let Some(run) = row.run() { (sum_cells(&run.total())) }
        }
    };
    let keys = ["Program"]
        .into_iter()
        .chain(axes.iter().map(|&axis| study.axes[axis].as_str()))
        .chain(["Status"]);
    table(keys.chain(SUM_HEADINGS), study.rows.iter().map(row))
}
