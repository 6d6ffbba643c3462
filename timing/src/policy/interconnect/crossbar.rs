//! Every SM reaches every slice directly, so packets contend only for the ports at their ends.

use super::{Hop, Interconnect, Trip};

pub struct Crossbar;

impl Interconnect for Crossbar {
    fn route(&mut self, _: &Trip, _: &mut Vec<Hop>) {}

    fn has_links(&self) -> bool {
        false
    }
}
