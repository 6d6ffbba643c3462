//! The shapes and text of one SVG. A place is `[x, y]`, from the top left.

use maud::{Markup, PreEscaped, html};

use super::Layout;

const FONT_SIZE: f64 = 14.0;
/// The distance between lines of text.
pub(super) const LINE: f64 = 17.0;
/// The space between neighbouring things.
pub(super) const GAP: f64 = 6.0;
const COLUMN_INCHES: f64 = 3.3;

/// The part of a text that is at its place.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

/// How a line is drawn.
#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub colour: &'static str,
    pub width: f64,
    pub dashes: Option<&'static str>,
}

impl Pen {
    pub const BLACK: Self = Self::solid("#000", 1.0);
    pub const GRID: Self = Self::solid("#ddd", 0.8);

    pub const fn solid(colour: &'static str, width: f64) -> Self {
        Self {
            colour,
            width,
            dashes: None,
        }
    }
}

pub(super) struct Canvas {
    pub layout: Layout,
    body: String,
}

impl Canvas {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            body: String::new(),
        }
    }

    pub fn add(&mut self, element: Markup) {
        self.body.push_str(&element.into_string());
        self.body.push('\n');
    }

    pub fn line(&mut self, places: &[[f64; 2]], pen: Pen) {
        let points: Vec<_> = places
            .iter()
            .map(|[x, y]| format!("{x:.1},{y:.1}"))
            .collect();
        self.add(html! {
            polyline points=(points.join(" ")) fill="none" stroke=(pen.colour) stroke-width=(pen.width) stroke-dasharray=[pen.dashes] {}
        });
    }

    /// An upright or level line with a cap at each end.
    pub fn error_bar(&mut self, ends: [[f64; 2]; 2], half_cap: f64, pen: Pen) {
        let is_upright = ends[0][0] == ends[1][0];
        let [dx, dy] = if is_upright {
            [half_cap, 0.0]
        } else {
            [0.0, half_cap]
        };
        self.body.push_str(r#"<g class="error-bar">"#);
        self.line(&ends, pen);
        for [x, y] in ends {
            self.line(&[[x - dx, y - dy], [x + dx, y + dy]], pen);
        }
        self.body.push_str("</g>");
    }

    /// A box between two opposite corners. A browser shows `tip` under the pointer.
    pub fn rectangle(&mut self, [from, to]: [[f64; 2]; 2], fill: &str, tip: Option<&str>) {
        let [x, y] = [0, 1].map(|axis| format!("{:.1}", from[axis].min(to[axis])));
        let [width, height] = [0, 1].map(|axis| format!("{:.1}", (from[axis] - to[axis]).abs()));
        self.add(html! {
            rect x=(x) y=(y) width=(width) height=(height) fill=(fill) stroke="#000" stroke-width="0.6" { (tooltip(tip)) }
        });
    }

    /// Hides what has been drawn in a box, given by its top left and bottom right corners.
    pub fn erase(&mut self, [[left, top], [right, bottom]]: [[f64; 2]; 2]) {
        let outline = format!("M{left:.1} {top:.1}H{right:.1}V{bottom:.1}H{left:.1}z");
        self.add(html! { path d=(outline) fill="#fff" {} });
    }

    /// One line of text, whose middle is at the height of `place`.
    pub fn text(&mut self, place: [f64; 2], anchor: Anchor, text: &str) {
        self.turned_text(place, anchor, 0, text);
    }

    /// Lines of text, of which the first is at `place`.
    pub fn paragraph(&mut self, [x, y]: [f64; 2], anchor: Anchor, lines: &[String]) {
        for (index, line) in lines.iter().enumerate() {
            self.text([x, y + LINE * index as f64], anchor, line);
        }
    }

    /// Text that is turned anticlockwise about its place.
    pub fn turned_text(&mut self, [x, y]: [f64; 2], anchor: Anchor, degrees: i32, text: &str) {
        let anchor = match anchor {
            Anchor::Start => None,
            Anchor::Middle => Some("middle"),
            Anchor::End => Some("end"),
        };
        let turn = (degrees != 0).then(|| format!("rotate(-{degrees} {x:.1} {y:.1})"));
        // Converters to PDF disagree about `dominant-baseline`, so the baseline is placed here.
        let baseline = y + 0.35 * FONT_SIZE;
        self.add(html! {
            text x=(format!("{x:.1}")) y=(format!("{baseline:.1}")) text-anchor=[anchor] transform=[turn] { (printable(text)) }
        });
    }

    /// The command knows a figure that it may replace by this start tag's class.
    pub fn finish(self, height: f64) -> String {
        let width = self.layout.width();
        let height = height.ceil();
        let (class, size) = match self.layout {
            Layout::Wide => (
                "warpstep wide",
                [width, height].map(|side| side.to_string()),
            ),
            Layout::Column => (
                "warpstep column",
                [width, height].map(|side| format!("{:.2}in", side * COLUMN_INCHES / width)),
            ),
        };
        let svg = html! {
            svg class=(class) width=(size[0]) height=(size[1]) viewBox=(format!("0 0 {width} {height}"))
                xmlns="http://www.w3.org/2000/svg" font-family="Helvetica, Arial, sans-serif" font-size=(FONT_SIZE) {
                rect width=(width) height=(height) fill="#fff" {}
                (PreEscaped(self.body))
            }
        };
        svg.into_string()
    }
}

pub(super) fn tooltip(tip: Option<&str>) -> Markup {
    html! { @if let Some(tip) = tip { title { (printable(tip)) } } }
}

/// The text without the characters that XML forbids.
fn printable(text: &str) -> String {
    text.replace(
        |next: char| next.is_control() || matches!(next, '\u{fffe}' | '\u{ffff}'),
        "",
    )
}

/// The viewer chooses the font, so this is an estimate for a wide one, DejaVu Sans.
pub(super) fn text_width(text: &str) -> f64 {
    text.chars().map(character_width).sum()
}

fn character_width(character: char) -> f64 {
    let ems = match character {
        'i' | 'j' | 'l' | 'I' | ' ' | '.' | ',' | ':' | '/' => 0.32,
        'f' | 'r' | 't' | '(' | ')' | '-' => 0.41,
        'm' | 'w' | 'M' | 'W' | '%' | '<' | '>' | '+' | '=' | '\u{2000}'.. => 0.95,
        'A'..='Z' => 0.72,
        _ => 0.63,
    };
    ems * FONT_SIZE
}

pub(super) fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> f64 {
    texts
        .into_iter()
        .map(|text| text_width(text))
        .fold(0.0, f64::max)
}

/// Breaks a text into lines of some width, at spaces if it can. An ellipsis stands for what does not fit.
pub(super) fn wrap(text: &str, width: f64, most_lines: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut rest = text;
    while let Some(end) = overflow(rest, width) {
        if lines.len() + 1 == most_lines {
            let end = overflow(rest, width - character_width('…')).unwrap_or(end);
            lines.push(format!("{}…", &rest[..end]));
            return lines;
        }
        let end = if rest[end..].starts_with(' ') {
            end
        } else {
            rest[..end].rfind(' ').unwrap_or(end)
        };
        lines.push(rest[..end].into());
        rest = rest[end..].trim_start();
    }
    lines.push(rest.into());
    lines
}

/// Where the first character that passes `width` starts, if one does.
fn overflow(text: &str, width: f64) -> Option<usize> {
    let mut used = 0.0;
    for (position, character) in text.char_indices() {
        used += character_width(character);
        if used > width {
            return Some(position);
        }
    }
    None
}
