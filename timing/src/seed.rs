//! What hardware leaves to chance, as numbers that follow from the configuration's `seed`. With a seed of 0 all are 0.

/// A thing that the seed changes.
#[derive(Clone, Copy)]
pub(crate) enum Chance {
    /// Which of two packets that reach a unit together goes first.
    Ties,
    /// When each DRAM channel has its turn to refresh.
    Refresh,
    /// The cycles that a block starts late.
    BlockStart,
}

impl Chance {
    /// A number below `bound` for the thing's `occasion`th case.
    pub fn draw(self, seed: u64, occasion: u64, bound: u64) -> u64 {
        if seed == 0 {
            return 0;
        }
        let words = [seed, self as u64, occasion].map(u64::to_le_bytes);
        xxhash_rust::xxh3::xxh3_64(words.as_flattened()) % bound.max(1)
    }
}
