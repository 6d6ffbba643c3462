//! How random a launch's data is: 0 if its bits never toggle, and 1 if they do as often as random ones.

use enum_map::EnumMap;
use warpstep_machine_code::Data;

use crate::counters::Toggles;

/// The share of its bits in which random data toggles.
const RANDOM_RATE: f64 = 0.5;

/// That of data which has not been sampled.
pub(super) const USUAL: f64 = 0.6;

/// That of each kind of data.
pub(super) fn by_kind(toggles: &EnumMap<Data, Toggles>) -> EnumMap<Data, f64> {
    let sampled = |kinds: &[Data]| {
        let bits: u64 = kinds.iter().map(|&kind| toggles[kind].bits).sum();
        let flipped: u64 = kinds.iter().map(|&kind| toggles[kind].flipped).sum();
        (bits > 0).then(|| flipped as f64 / bits as f64 / RANDOM_RATE)
    };
    EnumMap::from_fn(|data| {
        let own = match data {
            Data::MatrixA | Data::MatrixB => sampled(&[Data::MatrixA, Data::MatrixB]),
            _ => sampled(&[data]),
        };
        // What a kernel works on has come from memory.
        own.or_else(|| sampled(&[Data::Global, Data::Shared]))
            .unwrap_or(USUAL)
    })
}

/// That of wires which carry so many values of each kind, in any order. Two values of different kinds differ about as
/// much as two of the more random kind do.
pub(super) fn of_mixture(by_kind: &EnumMap<Data, f64>, values: &EnumMap<Data, u64>) -> f64 {
    let total = values.values().sum::<u64>().max(1) as f64;
    let mut mixture = 0.0;
    for (first, &first_values) in values {
        for (second, &second_values) in values {
            let chance = first_values as f64 / total * second_values as f64 / total;
            mixture += chance * by_kind[first].max(by_kind[second]);
        }
    }
    mixture
}
