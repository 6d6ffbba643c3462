//! What the device tells the timing model of a launch, beyond its shape.

use std::sync::Arc;

use warpstep_executor::{TimingInputs, Unmodelled};
use warpstep_timing::{Persistence, Place};

use super::CheckedLaunch;
use crate::{Allocation, Device};

impl CheckedLaunch {
    /// Gives it what its context and its stream ask of the L2 cache. A window of its own goes before the stream's.
    pub fn inherit_persistence(&mut self, persistence: Persistence) {
        self.persistence = Persistence {
            window: self.shape.access_window.or(persistence.window),
            ..persistence
        };
    }

    /// Notes something that it is about to use, and that the model does not time.
    pub fn note_unmodelled(&mut self, used: Unmodelled) {
        self.unmodelled.insert(used);
    }

    pub(super) fn timing_inputs(&self, device: &Device, id: u64) -> TimingInputs {
        let mut unmodelled = self.unmodelled;
        if self.shape.may_start_early && !self.starts_early(device) {
            unmodelled.insert(Unmodelled::DependentLaunch);
        }
        let memory = device.memory.clone();
        let ordinal = device.ordinal();
        let locate = move |address| {
            let allocation = memory.find(address)?;
            Some((
                allocation.address..allocation.address + allocation.bytes,
                place_of(&allocation, ordinal),
            ))
        };
        TimingInputs {
            carveout: self.shape.carveout,
            spreads_clusters: self.function.spreads_clusters(&self.shape),
            spilled_registers: self.function.spilled_registers(device.gpu(), self.threads),
            persistence: self.persistence,
            unmodelled,
            sees_host_touches: device.memory.sees_host_touches(),
            locate: Arc::new(locate),
            observer: device.outputs.tracer(id),
        }
    }
}

/// What an allocation is to the device with this ordinal.
fn place_of(allocation: &Allocation, device: u32) -> Place {
    if allocation.kind.is_managed() {
        Place::Managed
    } else if allocation.kind.is_host() {
        Place::Host
    } else if allocation.device != device {
        Place::Peer
    } else {
        Place::Device
    }
}
