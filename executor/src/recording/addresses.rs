//! The addresses that the timing model sees, which are the same in every run.

use warpstep_timing::{Contents, LINE_BYTES, Place};

use crate::memory::MemoryMap;

/// Where the model sees a launch's parameters, and the program's own memory. Device memory lies below both.
pub(crate) const PARAMETERS: u64 = 1 << 40;
const REGISTERED: u64 = 1 << 41;
/// The distance from one range of the program's own memory to the next.
const REGISTERED_SPACING: u64 = 1 << 34;
/// Ranges beyond so many share their addresses with earlier ones, so that all lie within one [`Place`].
const MOST_RANKS: u64 = 2048;

impl MemoryMap {
    /// Whether an address is outside device memory.
    #[inline]
    pub(crate) fn is_foreign(&self, address: u64) -> bool {
        address.wrapping_sub(self.origin()) >= PARAMETERS
    }

    /// The model's address for the start of a range. The host places the program's own memory at random, so a range
    /// of that is known by its rank.
    #[inline]
    pub(crate) fn timed_address(&self, address: u64) -> u64 {
        if !self.is_foreign(address) {
            return address - self.origin();
        }
        let below_device = self.count_starts(0..address.min(self.origin()));
        let above_device = self.count_starts(self.origin() + PARAMETERS..address);
        let rank = (below_device + above_device) as u64 % MOST_RANKS;
        REGISTERED + rank * REGISTERED_SPACING + address % LINE_BYTES
    }
}

impl Contents for MemoryMap {
    fn read_line(&self, address: u64, data: &mut [u8; LINE_BYTES as usize]) -> bool {
        let start = address / LINE_BYTES * LINE_BYTES;
        // Above its place lie code and local memory, and within it the program's own memory, which is known only by rank.
        let is_global = start >> Place::ADDRESS_BITS <= Place::Managed as u64;
        let within = start % (1 << Place::ADDRESS_BITS);
        is_global && within < PARAMETERS && self.read(self.origin() + within, data)
    }
}
