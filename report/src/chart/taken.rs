//! Puts names and numbers where they cover the least of a chart.

use super::canvas::{Anchor, Canvas, LINE, text_width};

/// What a marker takes to each side of its place.
const MARKER: f64 = 5.0;

/// The boxes that text should stay out of, each by its top left and bottom right corners.
#[derive(Default)]
pub(super) struct Taken(pub Vec<[[f64; 2]; 2]>);

impl Taken {
    pub fn add_marker(&mut self, [x, y]: [f64; 2]) {
        self.0
            .push([[x - MARKER, y - MARKER], [x + MARKER, y + MARKER]]);
    }

    /// Writes a point's number beside one of its markers, the earlier the better.
    pub fn number(&mut self, canvas: &mut Canvas, number: usize, markers: &[[f64; 2]]) {
        let text = number.to_string();
        let aside = MARKER + 2.0 + text_width(&text) / 2.0;
        let over = MARKER + LINE / 2.0;
        let around =
            |&[x, y]: &[f64; 2]| [[x + aside, y], [x - aside, y], [x, y - over], [x, y + over]];
        self.write(
            canvas,
            &text,
            &Vec::from_iter(markers.iter().flat_map(around)),
        );
    }

    /// Centres a text on the first of some places at which it covers the least.
    pub fn write(&mut self, canvas: &mut Canvas, text: &str, places: &[[f64; 2]]) {
        let half = text_width(text) / 2.0;
        let box_at = |[x, y]: [f64; 2]| [[x - half, y - 6.0], [x + half, y + 6.0]];
        let clashes = |place: &[f64; 2]| {
            let [from, to] = box_at(*place);
            let meets = |[start, end]: &&[[f64; 2]; 2]| {
                (0..2).all(|axis| from[axis] < end[axis] && start[axis] < to[axis])
            };
            self.0.iter().filter(meets).count()
        };
        if let Some(place) = places.iter().copied().min_by_key(clashes) {
            // A line may pass behind a text, but a marker must stay visible.
            if clashes(&place) == 0 {
                canvas.erase(box_at(place));
            }
            canvas.text(place, Anchor::Middle, text);
            self.0.push(box_at(place));
        }
    }
}
