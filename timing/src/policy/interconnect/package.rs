//! Several chips in a ring, each with a crossbar of its own. A packet goes the shorter way round.

use super::{Hop, Interconnect, Nodes, Trip};
use crate::Gpu;
use crate::config::Network;

pub struct Package {
    chips: Nodes,
    keys: Network,
}

impl Package {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            chips: Nodes::new(gpu, gpu.interconnect.chips),
            keys: gpu.interconnect,
        }
    }
}

impl Interconnect for Package {
    fn route(&mut self, trip: &Trip, hops: &mut Vec<Hop>) {
        let count = self.chips.count;
        let [mut chip, target] = self.chips.ends(trip);
        let ahead = (target + count - chip) % count;
        // Packets for the opposite chip go either way by their slice, which spreads them and keeps a line's in order.
        let is_clockwise = 2 * ahead < count || 2 * ahead == count && trip.slice.is_multiple_of(2);
        let step = if is_clockwise { 1 } else { count - 1 };
        while chip != target {
            hops.push(Hop {
                link: 2 * chip + u32::from(is_clockwise),
                latency: self.keys.chip_latency,
                bytes_per_cycle: self.keys.chip_link_bytes,
            });
            chip = (chip + step) % count;
        }
    }
}
