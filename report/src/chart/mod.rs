//! Draws charts as SVG. No series is told from another by colour alone.

mod bars;
mod canvas;
mod frame;
mod legend;
mod lines;
mod roofline;
mod scale;
mod scatter;
mod style;
mod taken;

pub(crate) use bars::Bars;
pub(crate) use lines::Lines;
pub(crate) use roofline::{Level, Point, Roof, Roofline};
pub(crate) use scale::Tick;
pub(crate) use scatter::Scatter;
pub(crate) use style::MOST_SERIES;

/// The room that a figure is drawn for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// A screen, or both columns of a paper.
    Wide,
    /// One column of a paper: 3.3 inches, at which the text has 8 points.
    Column,
}

impl Layout {
    fn width(self) -> f64 {
        match self {
            Self::Wide => 960.0,
            Self::Column => 415.0,
        }
    }

    /// The height of the area between a chart's axes.
    fn plot_height(self) -> f64 {
        match self {
            Self::Wide => 300.0,
            Self::Column => 210.0,
        }
    }
}
