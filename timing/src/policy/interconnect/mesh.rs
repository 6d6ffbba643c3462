//! A two-dimensional mesh with dimension-order routing: along the row, and then along the column.

use super::{Hop, Interconnect, Nodes, Trip};
use crate::Gpu;
use crate::config::Network;

/// The links that leave a router.
#[derive(Clone, Copy)]
enum Direction {
    East,
    West,
    South,
    North,
}

const DIRECTIONS: u32 = 4;

pub struct Mesh {
    routers: Nodes,
    keys: Network,
}

impl Mesh {
    pub fn new(gpu: &Gpu) -> Self {
        let keys = gpu.interconnect;
        Self {
            routers: Nodes::new(gpu, keys.mesh_columns * keys.mesh_rows),
            keys,
        }
    }
}

impl Interconnect for Mesh {
    fn route(&mut self, trip: &Trip, hops: &mut Vec<Hop>) {
        let columns = self.keys.mesh_columns;
        let [mut router, target] = self.routers.ends(trip);
        while router != target {
            let (direction, next) = if router % columns < target % columns {
                (Direction::East, router + 1)
            } else if router % columns > target % columns {
                (Direction::West, router - 1)
            } else if router < target {
                (Direction::South, router + columns)
            } else {
                (Direction::North, router - columns)
            };
            hops.push(Hop {
                link: router * DIRECTIONS + direction as u32,
                latency: self.keys.hop_latency,
                bytes_per_cycle: self.keys.link_bytes,
            });
            router = next;
        }
    }
}
