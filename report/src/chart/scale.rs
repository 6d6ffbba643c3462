//! Where values are along an axis, and which of them are named.

use crate::labels::with_prefix;

/// About how many steps a linear axis has.
const STEPS: f64 = 5.0;

/// A value that is named on an axis.
#[derive(Clone)]
pub(crate) struct Tick {
    pub value: f64,
    pub text: String,
}

impl Tick {
    fn at(value: f64) -> Self {
        Self {
            value,
            text: with_prefix(value),
        }
    }
}

pub(super) struct Scale {
    pub low: f64,
    pub high: f64,
    is_logarithmic: bool,
    /// In rising order.
    pub ticks: Vec<Tick>,
}

impl Scale {
    /// The round numbers around some values.
    pub fn linear(values: impl Iterator<Item = f64>) -> Self {
        let [mut low, mut high] = bounds(values).unwrap_or([0.0, 1.0]);
        // Values that are all but equal get a range around them.
        if high - low <= high.abs() * 1e-5 {
            let margin = high.abs() / 10.0;
            low -= margin;
            high += if margin > 0.0 { margin } else { 1.0 };
        }
        let rough_step = high / STEPS - low / STEPS;
        let decade = 10_f64.powf(rough_step.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * decade);
        let step = steps
            .find(|&step| step >= rough_step * 0.85)
            .unwrap_or(10.0 * decade);
        // A sum of shares can pass 100% by a rounding error, which is not worth another step.
        let first = (low / step + 1e-6).floor();
        let last = (high / step - 1e-6).ceil();
        let count = (last - first).min(2.0 * STEPS) as u32;
        Self {
            low: first * step,
            high: last * step,
            is_logarithmic: false,
            ticks: (0..=count)
                .map(|index| Tick::at((first + f64::from(index)) * step))
                .collect(),
        }
    }

    /// The powers of ten around some positive values.
    pub fn decades(values: impl Iterator<Item = f64>) -> Self {
        let [low, high] = bounds(values.map(|value| value.clamp(1e-12, 1e20))).unwrap_or([1.0; 2]);
        let first = (low / 1.2).log10().floor() as i32;
        let last = (high * 1.2).log10().ceil() as i32;
        Self {
            low: 10_f64.powi(first),
            high: 10_f64.powi(last),
            is_logarithmic: true,
            ticks: (first..=last)
                .map(|power| Tick::at(10_f64.powi(power)))
                .collect(),
        }
    }

    /// The same axis without what lies above a value.
    pub fn up_to(mut self, high: f64) -> Self {
        self.high = high;
        self.ticks.retain(|tick| tick.value <= high);
        self
    }

    /// How many powers of ten a logarithmic axis spans.
    pub fn decade_count(&self) -> f64 {
        (self.high / self.low).log10()
    }

    /// An axis through some rising values. It is logarithmic if that spaces them more evenly.
    pub fn through(ticks: &[Tick]) -> Self {
        let values = || ticks.iter().map(|tick| tick.value);
        let [low, high] = bounds(values()).unwrap_or([0.0, 1.0]);
        let is_geometric = low > 0.0 && unevenness(values().map(f64::log2)) < unevenness(values());
        let mut scale = Self {
            low,
            high,
            is_logarithmic: is_geometric,
            ticks: ticks.into(),
        };
        // The outermost markers stay clear of the frame.
        if is_geometric {
            let margin = (high / low).powf(0.06);
            scale.low /= margin;
            scale.high *= margin;
        } else {
            let margin = if high > low { 0.06 * (high - low) } else { 1.0 };
            scale.low -= margin;
            scale.high += margin;
        }
        scale
    }

    /// An axis on which group `n` lies between `n` and `n + 1`.
    pub fn groups(count: usize) -> Self {
        Self {
            low: 0.0,
            high: count.max(1) as f64,
            is_logarithmic: false,
            ticks: Vec::new(),
        }
    }

    /// How far along the axis a value is, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let share = if self.is_logarithmic {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        };
        if share.is_nan() {
            0.0
        } else {
            share.clamp(0.0, 1.0)
        }
    }
}

fn bounds(values: impl Iterator<Item = f64>) -> Option<[f64; 2]> {
    values
        .map(|value| [value; 2])
        .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

/// The longest step between rising values, over the shortest.
fn unevenness(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let steps = values
        .clone()
        .zip(values.skip(1))
        .map(|(from, to)| to - from);
    bounds(steps).map_or(1.0, |[shortest, longest]| longest / shortest)
}
