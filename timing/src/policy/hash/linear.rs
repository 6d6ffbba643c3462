//! Consecutive numbers go to consecutive places, so a stride of the count always meets the same one.

use super::AddressHash;

pub struct Linear;

impl AddressHash for Linear {
    fn index(&self, number: u64, count: u32) -> u32 {
        (number % u64::from(count)) as u32
    }
}
