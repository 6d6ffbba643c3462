//! Rates over intensities, beneath the limits that bandwidths and pipes set.

use super::canvas::{Canvas, GAP, LINE, Pen, text_width};
use super::frame::Frame;
use super::legend::{Key, legend};
use super::scale::Scale;
use super::taken::Taken;
use super::{Layout, style};
use crate::spread::tip;

/// The height of a power of ten at which a name fits between two roofs, of which one is twice the other.
const DECADE: f64 = 56.0;

pub(crate) struct Roofline<'a> {
    /// The titles of the horizontal and the vertical axis.
    pub axes: [&'a str; 2],
    pub roofs: Vec<Roof>,
    pub levels: Vec<Level>,
    pub points: Vec<Point>,
}

/// The highest rate of one kind of work.
pub(crate) struct Roof {
    pub name: String,
    pub rate: f64,
}

/// A level of the memory system.
pub(crate) struct Level {
    pub name: String,
    pub bandwidth: f64,
}

/// A kernel or a program.
pub(crate) struct Point {
    pub name: String,
    pub rate: f64,
    /// At each level that it uses.
    pub intensities: Vec<Option<f64>>,
}

impl Roofline<'_> {
    pub fn draw(&self, layout: Layout) -> String {
        let mut canvas = Canvas::new(layout);
        let levels: Vec<_> = self.levels.iter().map(|level| level.name.clone()).collect();
        let names: Vec<_> = self.points.iter().map(|point| point.name.clone()).collect();
        let top = legend(&mut canvas, GAP, Key::Line, &levels);
        let top = legend(&mut canvas, top, Key::Number, &names);

        let rates = || {
            let of_roofs = self.roofs.iter().map(|roof| roof.rate);
            of_roofs.chain(self.points.iter().map(|point| point.rate))
        };
        let peak = rates().fold(0.0, f64::max);
        let intensities = self
            .points
            .iter()
            .flat_map(|point| &point.intensities)
            .flatten();
        // The roofs go on past the last ridge, and have room above them for their names.
        let ridges = self
            .levels
            .iter()
            .flat_map(|level| [0.3, 3.0].map(|factor| factor * peak / level.bandwidth));
        let x = Scale::decades(intensities.copied().chain(ridges));
        let y = Scale::decades(rates().chain([peak / 10.0])).up_to(2.2 * peak);
        let height = (DECADE * y.decade_count())
            .min(2.0 * layout.plot_height())
            .max(layout.plot_height());
        let frame = Frame::beside_y_axis(&mut canvas, [top, height], x, y, self.axes[1]);
        let bottom = frame.draw_x_axis(&mut canvas, self.axes[0]);
        frame.draw_edges(&mut canvas);

        let mut taken = Taken::default();
        self.draw_slopes(&mut canvas, &frame, peak);
        self.draw_roofs(&mut canvas, &frame, &mut taken);
        self.draw_points(&mut canvas, &frame, &mut taken);
        canvas.finish(bottom)
    }

    fn draw_slopes(&self, canvas: &mut Canvas, frame: &Frame, peak: f64) {
        for (series, level) in self.levels.iter().enumerate() {
            let lowest = frame.y.low.max(frame.x.low * level.bandwidth);
            let ends = [lowest, peak].map(|rate| frame.place(rate / level.bandwidth, rate));
            canvas.line(&ends, style::pen(series));
        }
    }

    fn draw_roofs(&self, canvas: &mut Canvas, frame: &Frame, taken: &mut Taken) {
        let bandwidth = self
            .levels
            .iter()
            .map(|level| level.bandwidth)
            .fold(0.0, f64::max);
        for roof in &self.roofs {
            let [x, y] = frame.place(roof.rate / bandwidth, roof.rate);
            canvas.line(&[[x, y], [frame.right, y]], Pen::solid("#000", 1.3));
            taken.0.push([[x, y], [frame.right, y]]);
        }
        for roof in &self.roofs {
            let y = frame.y_of(roof.rate);
            let half = text_width(&roof.name) / 2.0;
            let above = [frame.right - half, y - LINE / 2.0];
            let below = [frame.right - half, y + LINE / 2.0];
            taken.write(canvas, &roof.name, &[above, below]);
        }
    }

    /// A point has a marker for each level. A thin line joins them, and its number is beside one of them.
    fn draw_points(&self, canvas: &mut Canvas, frame: &Frame, taken: &mut Taken) {
        let places_of = |point: &Point| -> Vec<_> {
            let intensities = point.intensities.iter().flatten();
            intensities
                .map(|&intensity| frame.place(intensity, point.rate))
                .collect()
        };
        for point in &self.points {
            canvas.line(&places_of(point), Pen::solid("#999", 0.7));
            for (series, intensity) in point.intensities.iter().enumerate() {
                let Some(intensity) = *intensity else {
                    continue;
                };
                let [x, y] = frame.place(intensity, point.rate);
                let at = format!("{intensity:.3} {}", self.axes[0]);
                let tip = tip(Some(&point.name), &at, point.rate.into());
                style::marker(canvas, series, [x, y], Some(&tip));
                taken.add_marker([x, y]);
            }
        }
        for (index, point) in self.points.iter().enumerate() {
            let mut places = places_of(point);
            places.sort_by(|a, b| b[0].total_cmp(&a[0]));
            taken.number(canvas, index + 1, &places);
        }
    }
}
