//! Numbered points of two ratios, with the curve on which their product is 1.

use super::canvas::{Canvas, GAP, Pen};
use super::frame::Frame;
use super::legend::{Key, legend};
use super::scale::Scale;
use super::taken::Taken;
use super::{Layout, style};
use crate::labels::rounded;
use crate::spread::tip;

/// How many straight pieces the curve has.
const PIECES: u32 = 64;

pub(crate) struct Scatter<'a> {
    /// The titles of the horizontal and the vertical axis.
    pub axes: [&'a str; 2],
    /// Each with its name.
    pub points: Vec<(String, [f64; 2])>,
}

impl Scatter<'_> {
    pub fn draw(&self, layout: Layout) -> String {
        let mut canvas = Canvas::new(layout);
        let names: Vec<_> = self.points.iter().map(|(name, _)| name.clone()).collect();
        let top = legend(&mut canvas, GAP, Key::Number, &names);
        // The margins keep markers off the frame.
        let scale = |axis: usize| {
            let values = self.points.iter().map(|(_, place)| place[axis]);
            Scale::linear(
                values
                    .chain([1.0])
                    .flat_map(|value| [0.99 * value, 1.01 * value]),
            )
        };
        let frame = Frame::beside_y_axis(
            &mut canvas,
            [top, layout.plot_height()],
            scale(0),
            scale(1),
            self.axes[1],
        );
        let bottom = frame.draw_x_axis(&mut canvas, self.axes[0]);
        frame.draw_edges(&mut canvas);
        draw_curve(&mut canvas, &frame);

        let mut taken = Taken::default();
        for (name, [x, y]) in &self.points {
            let at = format!("{} {}", self.axes[0], rounded(*x));
            style::marker(
                &mut canvas,
                0,
                frame.place(*x, *y),
                Some(&tip(Some(name), &at, (*y).into())),
            );
            taken.add_marker(frame.place(*x, *y));
        }
        for (number, (_, [x, y])) in (1..).zip(&self.points) {
            taken.number(&mut canvas, number, &[frame.place(*x, *y)]);
        }
        canvas.finish(bottom)
    }
}

/// Draws the part of the curve that lies within the frame.
fn draw_curve(canvas: &mut Canvas, frame: &Frame) {
    let first = frame.x.low.max(frame.y.high.recip());
    let last = frame.x.high.min(frame.y.low.max(0.0).recip());
    let place = |piece: u32| {
        let x = first + (last - first) * f64::from(piece) / f64::from(PIECES);
        frame.place(x, x.recip())
    };
    canvas.line(
        &Vec::from_iter((0..=PIECES).map(place)),
        Pen::solid("#777", 0.8),
    );
}
