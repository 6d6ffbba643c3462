//! Keeps the statistics in the order in which launches start, and works out how far each overlaps earlier ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use warpstep_timing::Counters;

use super::time::Time;
use crate::launch::{Finished, Identity, Source};
use crate::{Device, Gpu, Refusal};

/// The most launches that wait for an earlier one to end. Beyond that they are recorded out of turn.
const MOST_HELD: usize = 1024;

/// A launch that has started and has not ended.
struct Open {
    device: u32,
    is_timed: bool,
    /// The latest end of a timed launch that started before it and ended after that.
    elders_end: Option<Time>,
}

enum Ended {
    Ran(Box<Finished>),
    Refused(Identity, Refusal),
}

pub(super) struct Ledger {
    totals_by_gpu: bool,
    /// Both are by the launch's number.
    open: BTreeMap<u64, Open>,
    held: BTreeMap<u64, (Arc<Device>, Ended)>,
}

impl Ledger {
    pub fn new(totals_by_gpu: bool) -> Self {
        Self {
            totals_by_gpu,
            open: BTreeMap::new(),
            held: BTreeMap::new(),
        }
    }

    pub fn open(&mut self, id: u64, device: u32, is_timed: bool) {
        let open = Open {
            device,
            is_timed,
            elders_end: None,
        };
        self.open.insert(id, open);
    }

    /// How many of a timed launch's cycles the run's total has already counted with an earlier launch.
    pub fn overlapped_cycles(
        &mut self,
        id: u64,
        time: Range<Time>,
        counters: &Counters,
        gpu: &Gpu,
    ) -> u64 {
        let cycles = counters.cycles;
        let device = self.open[&id].device;
        let totals_by_gpu = self.totals_by_gpu;
        let shares_total =
            |other: &Open| other.is_timed && (other.device == device || !totals_by_gpu);
        for (_, younger) in self.open.range_mut(id + 1..) {
            if shares_total(younger) {
                younger.elders_end = younger.elders_end.max(Some(time.end));
            }
        }
        if self.open.range(..id).any(|(_, elder)| shares_total(elder)) {
            return cycles;
        }
        match self.open[&id].elders_end {
            Some(elders_end) if elders_end > time.start => {
                // A lowered clock makes fewer of the launch's own cycles of that time.
                let alone = u128::from(time.end.cycle(gpu) - elders_end.cycle(gpu));
                let own_cycles =
                    alone * u128::from(cycles) / u128::from(counters.duration().max(1));
                cycles.saturating_sub(own_cycles as u64)
            }
            _ => 0,
        }
    }

    pub fn close(&mut self, device: Arc<Device>, finished: Finished) {
        let id = finished.identity().id;
        self.open.remove(&id);
        self.hold(id, device, Ended::Ran(Box::new(finished)));
    }

    /// Gives a launch that never starts the next number.
    pub fn refuse(&mut self, device: Arc<Device>, source: &Source, refusal: Refusal) {
        let identity = source.numbered(&device);
        self.hold(identity.id, device, Ended::Refused(identity, refusal));
    }

    fn hold(&mut self, id: u64, device: Arc<Device>, ended: Ended) {
        self.held.insert(id, (device, ended));
        let first_open = self.open.keys().next().copied().unwrap_or(u64::MAX);
        while self.held.keys().next().is_some_and(|&id| id < first_open)
            || self.held.len() > MOST_HELD
        {
            self.record_first();
        }
    }

    pub fn record_all_ended(&mut self) {
        while !self.held.is_empty() {
            self.record_first();
        }
    }

    fn record_first(&mut self) {
        let (_, (device, ended)) = self.held.pop_first().expect("one is held");
        match ended {
            Ended::Ran(finished) => finished.record(&device),
            Ended::Refused(identity, refusal) => refusal.record(&device, identity),
        }
    }
}
