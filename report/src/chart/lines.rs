//! Lines with markers, over a numeric axis.

use super::canvas::{Canvas, GAP, Pen};
use super::frame::Frame;
use super::legend::{Key, legend};
use super::scale::{Scale, Tick};
use super::{Layout, style};
use crate::spread::{Spread, tip};

pub(crate) struct Lines<'a> {
    /// The titles of the horizontal and the vertical axis.
    pub axes: [&'a str; 2],
    /// The places that have values, in rising order.
    pub ticks: Vec<Tick>,
    /// Empty if there is one line.
    pub series: Vec<String>,
    /// By tick and series.
    pub values: Vec<Vec<Option<Spread>>>,
    /// A value to draw a line at.
    pub reference: Option<f64>,
}

impl Lines<'_> {
    pub fn draw(&self, layout: Layout) -> String {
        let mut canvas = Canvas::new(layout);
        let top = legend(&mut canvas, GAP, Key::Line, &self.series);
        let extremes = self
            .values
            .iter()
            .flatten()
            .flatten()
            .flat_map(|value| value.range());
        let x = Scale::through(&self.ticks);
        let y = Scale::linear(extremes.chain(self.reference));
        let frame =
            Frame::beside_y_axis(&mut canvas, [top, layout.plot_height()], x, y, self.axes[1]);
        let bottom = frame.draw_x_axis(&mut canvas, self.axes[0]);
        frame.draw_edges(&mut canvas);
        if let Some(value) = self.reference {
            let y = frame.y_of(value);
            canvas.line(
                &[[frame.left, y], [frame.right, y]],
                Pen::solid("#777", 0.8),
            );
        }
        for series in 0..self.series.len().max(1) {
            self.draw_series(&mut canvas, &frame, series);
        }
        canvas.finish(bottom)
    }

    fn draw_series(&self, canvas: &mut Canvas, frame: &Frame, series: usize) {
        let pen = style::pen(series);
        let values = self.values.iter().map(|values| values[series]);
        let points: Vec<_> = self
            .ticks
            .iter()
            .zip(values)
            .map(|(tick, value)| Some((tick, value?)))
            .collect();
        // A line has a gap where a run has no value.
        for stretch in points.split(Option::is_none) {
            let places = stretch
                .iter()
                .flatten()
                .map(|(tick, value)| frame.place(tick.value, value.mean));
            canvas.line(&Vec::from_iter(places), pen);
        }
        for (tick, value) in points.into_iter().flatten() {
            if value.varies() {
                let ends = value.range().map(|end| frame.place(tick.value, end));
                canvas.error_bar(ends, 5.0, Pen::solid(pen.colour, 1.0));
            }
            let tip = tip(self.series.get(series), &tick.text, value);
            style::marker(
                canvas,
                series,
                frame.place(tick.value, value.mean),
                Some(&tip),
            );
        }
    }
}
