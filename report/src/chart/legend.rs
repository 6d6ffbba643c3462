//! The names of a chart's series, in columns above it.

use super::canvas::{Anchor, Canvas, GAP, LINE, widest, wrap};
use super::style;

/// What stands before each name.
#[derive(Clone, Copy)]
pub(super) enum Key {
    Fill,
    Line,
    /// Its position in the list, from 1.
    Number,
}

/// Draws a legend from `top` down, and returns where it ends.
pub(super) fn legend(canvas: &mut Canvas, top: f64, key: Key, names: &[String]) -> f64 {
    let key_width = match key {
        Key::Fill | Key::Number => 18.0,
        Key::Line => 40.0,
    };
    let indent = key_width + GAP;
    let room = canvas.layout.width() - GAP;
    let column_width = (indent + widest(names) + 2.0 * GAP).min(room);
    // The last column needs no gap after it.
    let columns = ((room + 2.0 * GAP) / column_width) as usize;
    let mut bottom = top;
    for (row, names) in names.chunks(columns).enumerate() {
        let y = bottom + LINE / 2.0;
        let mut most_lines = 1;
        for (column, name) in names.iter().enumerate() {
            let x = GAP + column as f64 * column_width;
            draw_key(canvas, key, row * columns + column, [x, y], key_width);
            let lines = wrap(name, room - indent - GAP, 2);
            canvas.paragraph([x + indent, y], Anchor::Start, &lines);
            most_lines = most_lines.max(lines.len());
        }
        bottom += LINE * most_lines as f64;
    }
    bottom
}

fn draw_key(canvas: &mut Canvas, key: Key, series: usize, [x, y]: [f64; 2], width: f64) {
    match key {
        Key::Fill => canvas.rectangle(
            [[x, y - 6.5], [x + width, y + 6.5]],
            &style::fill(series),
            None,
        ),
        Key::Line => {
            canvas.line(&[[x, y], [x + width, y]], style::pen(series));
            style::marker(canvas, series, [x + width / 2.0, y], None);
        }
        Key::Number => canvas.text([x + width, y], Anchor::End, &(series + 1).to_string()),
    }
}
