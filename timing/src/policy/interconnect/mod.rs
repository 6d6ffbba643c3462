//! Which links a packet crosses between an SM's port and an L2 slice's.

mod crossbar;
mod mesh;
mod package;

pub use warpstep_plugin::{Hop, Trip};

use super::{Named, Policy};
use crate::Gpu;

/// A topology. A GPU has one.
pub trait Interconnect: Send {
    /// Adds a packet's links, in the order in which it crosses them.
    fn route(&mut self, trip: &Trip, hops: &mut Vec<Hop>);

    /// Whether it ever adds one. If not, packets go straight to their ports, which is quicker to simulate.
    fn has_links(&self) -> bool {
        true
    }
}

impl Policy for dyn Interconnect {
    type Settings = Gpu;
    const ALL: &'static [Named<Self>] = &[
        ("crossbar", |_| Box::new(crossbar::Crossbar)),
        ("mesh", |gpu| Box::new(mesh::Mesh::new(gpu))),
        ("package", |gpu| Box::new(package::Package::new(gpu))),
    ];
}

/// Which of some places a unit is at, if so many units are shared out among those in order.
pub(crate) fn share_of(unit: usize, units: u32, places: u32) -> u32 {
    unit as u32 * places / units
}

/// The routers or chips, with SMs and slices spread over them.
struct Nodes {
    count: u32,
    sms: u32,
    slices: u32,
}

impl Nodes {
    fn new(gpu: &Gpu, count: u32) -> Self {
        Self {
            count,
            sms: gpu.sms,
            slices: gpu.l2_slices(),
        }
    }

    /// The nodes at which a packet starts and ends.
    fn ends(&self, trip: &Trip) -> [u32; 2] {
        let sm = share_of(trip.sm, self.sms, self.count);
        let slice = share_of(trip.slice, self.slices, self.count);
        if trip.is_request {
            [sm, slice]
        } else {
            [slice, sm]
        }
    }
}
