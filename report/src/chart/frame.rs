//! The area between a chart's axes, with their ticks and titles.

use super::canvas::{Anchor, Canvas, GAP, LINE, Pen, text_width, widest, wrap};
use super::scale::Scale;

const MOST_TITLE_LINES: usize = 3;

pub(super) struct Frame {
    pub left: f64,
    pub right: f64,
    pub top: f64,
    pub bottom: f64,
    pub x: Scale,
    pub y: Scale,
}

impl Frame {
    /// Draws the vertical axis of a frame below `top`, and takes the width that it leaves.
    pub fn beside_y_axis(
        canvas: &mut Canvas,
        [top, height]: [f64; 2],
        x: Scale,
        y: Scale,
        title: &str,
    ) -> Self {
        let title = wrap(title, height + LINE, MOST_TITLE_LINES);
        let tick_width = widest(y.ticks.iter().map(|tick| &tick.text));
        let top = top + 2.0 * GAP;
        let frame = Self {
            left: LINE * title.len() as f64 + tick_width + 2.5 * GAP,
            right: canvas.layout.width() - right_margin(&x),
            top,
            bottom: top + height,
            x,
            y,
        };
        for (index, line) in title.iter().enumerate() {
            let place = [2.0 + LINE * (index as f64 + 0.5), top + height / 2.0];
            canvas.turned_text(place, Anchor::Middle, 90, line);
        }
        let mut last_named = f64::INFINITY;
        for tick in &frame.y.ticks {
            let y = frame.y_of(tick.value);
            canvas.line(&[[frame.left, y], [frame.right, y]], Pen::GRID);
            if last_named - y >= LINE {
                canvas.text([frame.left - GAP, y], Anchor::End, &tick.text);
                last_named = y;
            }
        }
        frame
    }

    pub fn x_of(&self, value: f64) -> f64 {
        self.left + self.x.share(value) * (self.right - self.left)
    }

    pub fn y_of(&self, value: f64) -> f64 {
        self.bottom - self.y.share(value) * (self.bottom - self.top)
    }

    pub fn place(&self, x: f64, y: f64) -> [f64; 2] {
        [self.x_of(x), self.y_of(y)]
    }

    /// Draws the ticks and title of the horizontal axis, and returns where the figure ends.
    pub fn draw_x_axis(&self, canvas: &mut Canvas, title: &str) -> f64 {
        let mut taken = f64::NEG_INFINITY;
        for tick in &self.x.ticks {
            let x = self.x_of(tick.value);
            canvas.line(&[[x, self.bottom], [x, self.bottom + 4.0]], Pen::BLACK);
            let half = text_width(&tick.text) / 2.0;
            if x - half >= taken {
                canvas.text(
                    [x, self.bottom + GAP + LINE / 2.0],
                    Anchor::Middle,
                    &tick.text,
                );
                taken = x + half + GAP;
            }
        }
        self.draw_x_title(canvas, self.bottom + GAP + LINE, title)
    }

    /// Draws a title from `top` down, and returns where the figure ends.
    pub fn draw_x_title(&self, canvas: &mut Canvas, top: f64, title: &str) -> f64 {
        if title.is_empty() {
            return top + GAP;
        }
        let lines = wrap(title, self.right - self.left, MOST_TITLE_LINES);
        let middle = (self.left + self.right) / 2.0;
        canvas.paragraph([middle, top + 2.0 + LINE / 2.0], Anchor::Middle, &lines);
        top + LINE * lines.len() as f64 + GAP
    }

    pub fn draw_edges(&self, canvas: &mut Canvas) {
        let corners = [
            [self.left, self.top],
            [self.left, self.bottom],
            [self.right, self.bottom],
        ];
        canvas.line(&corners, Pen::BLACK);
    }
}

/// The room that the last tick of a horizontal axis needs beside the frame.
pub(super) fn right_margin(x: &Scale) -> f64 {
    GAP + x
        .ticks
        .last()
        .map_or(0.0, |tick| text_width(&tick.text) / 2.0)
}
