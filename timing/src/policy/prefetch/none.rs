//! Fetches only what is asked for.

use std::ops::Range;

use super::Prefetcher;

pub struct Nothing;

impl Prefetcher for Nothing {
    fn suggest(&mut self, _: u64, _: bool) -> Range<u64> {
        0..0
    }
}
