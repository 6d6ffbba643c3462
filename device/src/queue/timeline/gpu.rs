//! One GPU on the timeline: its timing model, and the operations that it is carrying out.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_executor::{Notice, OperationId, Timer};

use super::operations::Key;
use super::time::Time;
use crate::abi::Code;
use crate::{Device, Gpu, Transfer};

pub(super) struct SimulatedGpu {
    pub description: Gpu,
    pub timer: Timer,
    /// The launches and transfers that the timer has.
    pub under_way: FxHashMap<OperationId, Key>,
    /// What the timer has stopped at, until the other GPUs have come as far.
    pub notice: Option<Notice>,
    /// When its front end can take the next launch.
    pub front_end_free: Time,
    /// The launches that wait for the timer to have room, by priority.
    pub waiting: BTreeSet<(i32, Key)>,
    /// The latest fault or limit that has ended a launch, and with it those that were under way beside it.
    pub latest_error: Option<Code>,
    pub latest_fault: Option<crate::Fault>,
}

impl SimulatedGpu {
    pub fn new(device: &Device) -> Self {
        let mut description = device.gpu().clone();
        // What no output would show is not worth counting.
        if !device.outputs.has_statistics() {
            description.statistics.lines = 0;
        }
        let mut timer = Timer::sharing(
            &description,
            &device.model_executor,
            device.memory.page_table(),
            device.ordinal(),
        );
        if !device.outputs.has_statistics() {
            timer.skip_details();
        }
        if device.outputs.has_timeline() {
            timer.keep_history();
        }
        Self {
            description,
            timer,
            under_way: FxHashMap::default(),
            notice: None,
            front_end_free: Time::default(),
            waiting: BTreeSet::new(),
            latest_error: None,
            latest_fault: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// How far it has been simulated.
    pub fn time(&self) -> Time {
        Time::cycles(self.timer.now().0, &self.description)
    }

    /// Simulates until the timer has something to tell, or else until this time.
    pub fn advance(&mut self, until: Time) {
        self.notice = self.timer.advance(Some(until.cycle(&self.description)));
    }

    /// The timer, for starting something now. That of an idle GPU has been left behind.
    pub fn timer_at(&mut self, now: Time) -> &mut Timer {
        if !self.is_busy() && self.time() < now {
            self.advance(now);
        }
        &mut self.timer
    }

    pub fn start_transfer(&mut self, key: Key, device: &Device, transfer: &Transfer, now: Time) {
        let (bytes, mut ends) = transfer.footprint();
        let to = ends.pop();
        let from = ends.pop();
        let is_on_device = |end: &Range<u64>| {
            let found = device.allocation_at(end.start);
            found.is_some_and(|found| {
                let is_managed = found.kind.is_managed();
                !found.kind.is_host_accessible()
                    || is_managed && !device.memory.is_on_host(end.start)
            })
        };
        let transfer = warpstep_timing::Transfer {
            bytes,
            crosses_link: !to.iter().chain(&from).all(is_on_device),
            from: from.filter(is_on_device),
            to: to.filter(is_on_device),
        };
        self.start_timed_transfer(key, device, transfer, now);
    }

    pub fn start_timed_transfer(
        &mut self,
        key: Key,
        device: &Device,
        transfer: warpstep_timing::Transfer,
        now: Time,
    ) {
        let memory = device.memory.map(device.ordinal());
        let id = self.timer_at(now).start_transfer(&memory, transfer);
        self.under_way.insert(id, key);
    }
}
