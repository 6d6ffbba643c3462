//! What tells series apart: a colour, and for greyscale a hatching, or dashes and a marker.

use maud::html;

use super::canvas::{Canvas, Pen, tooltip};

pub(crate) const MOST_SERIES: usize = 10;

/// A bar's colour, and the path and colour of the hatching on a tile of 6 by 6. Neighbours differ in lightness too.
const FILLS: [(&str, &str, &str); MOST_SERIES] = [
    ("#332288", "", "none"),
    ("#88ccee", RISING, "#000"),
    ("#f7f0d0", "", "none"),
    ("#117733", FALLING, "#fff"),
    ("#ddcc77", DOTS, "#000"),
    ("#cc6677", "", "none"),
    ("#ffffff", CROSSED, "#000"),
    ("#dddddd", FALLING, "#000"),
    ("#882255", DOTS, "#fff"),
    ("#bbe4dc", SQUARED, "#000"),
];
const RISING: &str = "M-1 1L1 -1M0 6L6 0M5 7L7 5";
const FALLING: &str = "M-1 5L1 7M0 0L6 6M5 -1L7 1";
const CROSSED: &str = "M0 6L6 0M0 0L6 6";
const SQUARED: &str = "M0 3H6M3 0V6";
const DOTS: &str = "M2.5 2.5h1v1h-1z";

/// Colours of Paul Tol's schemes, which stay apart for colour-blind readers, and are dark enough to print as lines.
const LINE_COLOURS: [&str; MOST_SERIES] = [
    "#332288", "#cc3311", "#117733", "#0077bb", "#aa4499", "#997700", "#000000", "#009988",
    "#882255", "#666666",
];
const DASHES: [Option<&str>; 5] = [
    None,
    Some("7 3"),
    Some("2 2.5"),
    Some("8 2.5 2 2.5"),
    Some("13 4"),
];
/// A circle, a square, a triangle, a diamond and a triangle on its tip.
const MARKERS: [&str; 5] = [
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0z",
    "M-3.6 -3.6h7.2v7.2h-7.2z",
    "M0 -5L4.6 3.4H-4.6z",
    "M0 -5L4.6 0L0 5L-4.6 0z",
    "M0 5L4.6 -3.4H-4.6z",
];

/// Defines the fills of the first `count` series. Figures on one page repeat these ids, always with the same meaning.
pub(super) fn define_fills(canvas: &mut Canvas, count: usize) {
    canvas.add(html! {
        defs {
            @for (series, (colour, hatching, ink)) in FILLS.iter().enumerate().take(count) {
                pattern id={ "fill-" (series) } width="6" height="6" patternUnits="userSpaceOnUse" {
                    rect width="6" height="6" fill=(colour) {}
                    path d=(hatching) fill="none" stroke=(ink) stroke-width="0.9" {}
                }
            }
        }
    });
}

pub(super) fn fill(series: usize) -> String {
    match FILLS[series] {
        (colour, "", _) => colour.into(),
        _ => format!("url(#fill-{series})"),
    }
}

pub(super) fn pen(series: usize) -> Pen {
    Pen {
        colour: LINE_COLOURS[series],
        width: 1.6,
        dashes: DASHES[series % DASHES.len()],
    }
}

/// Every second marker is hollow, and shows what lies under it. The number of shapes is odd, so each comes once solid and once hollow.
pub(super) fn marker(canvas: &mut Canvas, series: usize, [x, y]: [f64; 2], tip: Option<&str>) {
    let colour = LINE_COLOURS[series];
    let inside = if series.is_multiple_of(2) {
        colour
    } else {
        "none"
    };
    canvas.add(html! {
        path d=(MARKERS[series % MARKERS.len()]) transform=(format!("translate({x:.1} {y:.1})"))
            fill=(inside) stroke=(colour) stroke-width="1.2" pointer-events="all" { (tooltip(tip)) }
    });
}
