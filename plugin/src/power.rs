//! What the hook for the clock is given, and what it answers.

/// A period of `power.period_ns` that has ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    /// Its length, which is more than the key says if the GPU has been idle.
    pub seconds: f64,
    /// The board's mean power.
    pub watts: f64,
    /// The part of that which it would have drawn with no work.
    pub static_watts: f64,
    /// The part that accesses to DRAM took.
    pub dram_watts: f64,
    /// The clock that was chosen for it.
    pub clock_khz: u32,
    /// What the configured governor would choose for the next.
    pub usual_khz: u32,
    /// The lowest clock that can be chosen.
    pub least_khz: u32,
    /// The highest, which is `sm_clock_khz`.
    pub most_khz: u32,
}

/// The SM clock for a period. The voltage follows it, and the clocks of the memory system stay as they are.
#[repr(C, u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// [`Period::usual_khz`].
    #[default]
    AsUsual,
    /// This one, whatever the power limit.
    Khz(u32),
}
