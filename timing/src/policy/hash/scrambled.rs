//! Each round of the places starts at one that is hashed from the upper bits, which spreads every stride.

use super::AddressHash;

/// 2^64 over the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Scrambled;

impl AddressHash for Scrambled {
    fn index(&self, number: u64, count: u32) -> u32 {
        let count = u64::from(count);
        let mixed = (number / count).wrapping_mul(MULTIPLIER);
        let fraction = (mixed ^ mixed >> 32).wrapping_mul(MULTIPLIER) >> 32;
        let place = number % count + ((fraction * count) >> 32);
        place.checked_sub(count).unwrap_or(place) as u32
    }
}
