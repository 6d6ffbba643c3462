//! A figure over several seeds.

use crate::labels::rounded;

/// The mean of some values, with the least and the greatest.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub mean: f64,
    pub least: f64,
    pub greatest: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values = Vec::from_iter(values);
        Some(Self {
            least: values.iter().copied().reduce(f64::min)?,
            greatest: values.iter().copied().reduce(f64::max)?,
            mean: values.iter().sum::<f64>() / values.len() as f64,
        })
    }

    pub fn range(self) -> [f64; 2] {
        [self.least, self.greatest]
    }

    pub fn varies(self) -> bool {
        self.least < self.greatest
    }

    /// As in ` (1.2–1.4)`, to follow the mean. Empty if both ends look the same.
    pub fn show_range(self, show: impl Fn(f64) -> String) -> String {
        let [least, greatest] = self.range().map(show);
        if least == greatest {
            String::new()
        } else {
            format!(" ({least}–{greatest})")
        }
    }
}

impl From<f64> for Spread {
    fn from(value: f64) -> Self {
        Self {
            mean: value,
            least: value,
            greatest: value,
        }
    }
}

/// `None` if a value is missing, since a mean of fewer could not be compared with others.
pub(crate) fn geometric_mean(values: impl ExactSizeIterator<Item = Option<f64>>) -> Option<f64> {
    let count = values.len() as f64;
    let logarithms: Option<f64> = values.map(|value| Some(value?.ln())).sum();
    Some((logarithms? / count).exp()).filter(|mean| mean.is_finite())
}

/// What a browser shows when the pointer is on a bar or a marker.
pub(crate) fn tip(series: Option<&String>, place: &str, value: Spread) -> String {
    let series = series.map(|name| format!("{name}, ")).unwrap_or_default();
    format!(
        "{series}{place}: {}{}",
        rounded(value.mean),
        value.show_range(rounded)
    )
}
