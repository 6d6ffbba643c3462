//! Groups of bars, upright or on their sides.

use std::f64::consts::FRAC_1_SQRT_2;

use super::canvas::{Anchor, Canvas, GAP, LINE, Pen, text_width, widest, wrap};
use super::frame::{Frame, right_margin};
use super::legend::{Key, legend};
use super::scale::Scale;
use super::{Layout, style};
use crate::spread::{Spread, tip};

/// The share of its group's room that bars fill.
const FILLED: f64 = 0.8;
/// The hatching of a thinner bar cannot be made out.
const THINNEST_BAR: f64 = 8.0;
const THICKEST_BAR: f64 = 56.0;
/// About what the vertical axis takes of an upright chart's width.
const AXIS_WIDTH: f64 = 75.0;

#[derive(Default)]
pub(crate) struct Bars<'a> {
    /// What the values are.
    pub axis: &'a str,
    /// What the groups are, if their names do not say so.
    pub group_axis: &'a str,
    pub groups: Vec<String>,
    /// Empty if each group has one bar.
    pub series: Vec<String>,
    /// By group and series.
    pub values: Vec<Vec<Option<Spread>>>,
    pub is_stacked: bool,
    /// A value to draw a line at.
    pub reference: Option<f64>,
}

impl Bars<'_> {
    /// Upright bars if they and their names have room, or else bars on their sides.
    pub fn draw(&self, layout: Layout) -> String {
        let step = (layout.width() - AXIS_WIDTH) / self.groups.len().max(1) as f64;
        let is_level = self.groups.iter().all(|name| fits_below(name, step));
        let can_slant =
            step > 1.2 * LINE && widest(&self.groups) * FRAC_1_SQRT_2 < AXIS_WIDTH + GAP;
        if FILLED * step / self.side_by_side() < THINNEST_BAR || !(is_level || can_slant) {
            return self.draw_sideways(layout);
        }

        let (mut canvas, top) = self.start(layout);
        let groups = Scale::groups(self.groups.len());
        let frame = Frame::beside_y_axis(
            &mut canvas,
            [top, layout.plot_height()],
            groups,
            self.scale(),
            self.axis,
        );
        let thickness =
            (FILLED * (frame.x_of(1.0) - frame.left) / self.side_by_side()).min(THICKEST_BAR);
        let mut name_height = 0.0_f64;
        for (group, name) in self.groups.iter().enumerate() {
            let middle = frame.x_of(group as f64 + 0.5);
            let start = middle - thickness * self.side_by_side() / 2.0;
            self.draw_group(&mut canvas, group, thickness, |across, value| {
                [start + across, frame.y_of(value)]
            });
            let place = [middle, frame.bottom + GAP / 2.0 + LINE / 2.0];
            if is_level {
                let lines = wrap(name, step - GAP, 2);
                canvas.paragraph(place, Anchor::Middle, &lines);
                name_height = name_height.max(LINE * lines.len() as f64);
            } else {
                canvas.turned_text(place, Anchor::End, 45, name);
                name_height = name_height.max(text_width(name) * FRAC_1_SQRT_2 + LINE / 2.0);
            }
        }
        if let Some(value) = self.reference {
            let y = frame.y_of(value);
            canvas.line(&[[frame.left, y], [frame.right, y]], Pen::BLACK);
        }
        frame.draw_edges(&mut canvas);
        let bottom = frame.draw_x_title(
            &mut canvas,
            frame.bottom + GAP + name_height,
            self.group_axis,
        );
        canvas.finish(bottom)
    }

    /// Bars on their sides. Each name is beside its group, or above it if some are long.
    pub fn draw_sideways(&self, layout: Layout) -> String {
        let (mut canvas, top) = self.start(layout);
        let is_beside = widest(&self.groups) < 0.36 * layout.width();
        let thickness = if self.side_by_side() > 1.0 {
            11.0
        } else {
            LINE
        };
        let group_height = thickness * self.side_by_side();
        let x = self.scale();
        let mut frame = Frame {
            left: 2.0 * GAP + if is_beside { widest(&self.groups) } else { GAP },
            right: layout.width() - right_margin(&x),
            top: top + GAP,
            bottom: top + GAP,
            x,
            y: Scale::groups(self.groups.len()),
        };
        if !self.group_axis.is_empty() {
            let title = wrap(self.group_axis, layout.width() - 2.0 * GAP, 1);
            canvas.paragraph([GAP, frame.top + LINE / 2.0], Anchor::Start, &title);
            frame.top += LINE;
            frame.bottom += LINE;
        }
        for (group, name) in self.groups.iter().enumerate() {
            if is_beside {
                let middle = frame.bottom + (GAP + group_height) / 2.0;
                canvas.text([frame.left - GAP, middle], Anchor::End, name);
            } else {
                let lines = wrap(name, frame.right - frame.left, 2);
                canvas.paragraph(
                    [frame.left + GAP, frame.bottom + 2.0 + LINE / 2.0],
                    Anchor::Start,
                    &lines,
                );
                frame.bottom += LINE * lines.len() as f64;
            }
            let top = frame.bottom;
            frame.bottom += group_height + GAP;
            // These lines go group by group, so that none crosses a name.
            let rule = |value: f64| [top, frame.bottom].map(|y| [frame.x_of(value), y]);
            for tick in &frame.x.ticks {
                canvas.line(&rule(tick.value), Pen::GRID);
            }
            self.draw_group(&mut canvas, group, thickness, |across, value| {
                [frame.x_of(value), top + GAP / 2.0 + across]
            });
            if let Some(value) = self.reference {
                canvas.line(&rule(value), Pen::BLACK);
            }
        }
        frame.draw_edges(&mut canvas);
        let bottom = frame.draw_x_axis(&mut canvas, self.axis);
        canvas.finish(bottom)
    }

    /// A canvas with the legend, and where that ends.
    fn start(&self, layout: Layout) -> (Canvas, f64) {
        let mut canvas = Canvas::new(layout);
        style::define_fills(&mut canvas, self.series.len());
        let top = legend(&mut canvas, GAP, Key::Fill, &self.series);
        (canvas, top)
    }

    fn side_by_side(&self) -> f64 {
        if self.is_stacked {
            1.0
        } else {
            self.series.len().max(1) as f64
        }
    }

    fn scale(&self) -> Scale {
        let mut ends = vec![0.0];
        ends.extend(self.reference);
        for group in &self.values {
            let values = group.iter().flatten();
            if self.is_stacked {
                ends.push(values.map(|value| value.mean).sum());
            } else {
                ends.extend(values.flat_map(|value| value.range()));
            }
        }
        Scale::linear(ends.into_iter())
    }

    /// `place` takes a distance across the group's bars, and a value.
    fn draw_group(
        &self,
        canvas: &mut Canvas,
        group: usize,
        thickness: f64,
        place: impl Fn(f64, f64) -> [f64; 2],
    ) {
        let mut base = 0.0;
        for (series, &value) in self.values[group].iter().enumerate() {
            let Some(value) = value else { continue };
            let start = if self.is_stacked {
                0.0
            } else {
                thickness * series as f64
            };
            let corners = [
                place(start, base),
                place(start + thickness, base + value.mean),
            ];
            // The first fill is too dark for an error bar, so a chart without series has a light one.
            let fill = if self.series.is_empty() {
                "#88ccee".into()
            } else {
                style::fill(series)
            };
            let tip = tip(self.series.get(series), &self.groups[group], value);
            canvas.rectangle(corners, &fill, Some(&tip));
            if self.is_stacked {
                base += value.mean;
            } else if value.varies() {
                let ends = value.range().map(|end| place(start + thickness / 2.0, end));
                let half_cap = (thickness / 3.0).min(5.0);
                // A white edge keeps the error bar visible on a dark fill.
                canvas.line(&ends, Pen::solid("#fff", 3.2));
                canvas.error_bar(ends, half_cap, Pen::solid("#000", 1.2));
            }
        }
    }
}

/// Whether a name fits two lines of a group's width, with no word broken.
fn fits_below(name: &str, step: f64) -> bool {
    wrap(name, step - GAP, 2).join(" ") == name
}
