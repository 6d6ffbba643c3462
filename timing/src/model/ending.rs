//! Tells when a launch has ended, and gathers what it has done.

use super::{Model, Notice, Running, left};
use crate::counters::Slot;
use crate::epoch::Hardware;
use crate::hooks::at_launch;
use crate::{Cycle, Ended, Ending, Workload, policy};

impl Model {
    /// Ends the launches that have nothing more to do. If one cannot go on, all end, and the hardware starts afresh.
    pub(super) fn end_launches(&mut self, is_stalled: bool, workload: &mut dyn Workload) {
        let position_of =
            |running: &[Running], id| running.iter().position(|launch: &Running| launch.id == id);
        for id in self.hardware.memory.take_prefetched() {
            let position = position_of(&self.running, id).expect("a launch waits for its code");
            self.running[position].prefetches -= 1;
        }
        for id in self
            .hardware
            .shards
            .iter_mut()
            .flat_map(|shard| shard.faults.drain(..))
        {
            let position =
                position_of(&self.running, id).expect("only a launch under way has warps");
            self.running[position].has_faulted = true;
        }
        let is_spent = self.gpu.limits.instructions > 0 && {
            let running: u64 = self
                .running
                .iter()
                .map(|launch| workload.instructions(launch.id))
                .sum();
            running >= left(self.gpu.limits.instructions, self.spent.instructions)
        };

        let mut is_broken = false;
        let mut position = 0;
        while position < self.running.len() {
            match self.ending(position, is_stalled, is_spent) {
                Some(ending) => {
                    is_broken |= ending != Ending::Complete;
                    self.end_launch(position, ending, workload);
                }
                None => position += 1,
            }
        }
        if is_broken {
            while !self.running.is_empty() {
                self.end_launch(0, Ending::Dropped, workload);
            }
            workload.drop_blocks();
            self.hardware = Hardware::new(
                &self.gpu,
                self.threads.count(),
                self.pages.clone(),
                &self.mechanisms,
            );
            self.restart_clock();
            self.observers.subscribe(&mut self.hardware);
        }
    }

    /// How a launch ends now, if it does. `is_stalled` tells that no unit has any work left.
    fn ending(&mut self, position: usize, is_stalled: bool, is_spent: bool) -> Option<Ending> {
        let launch = &self.running[position];
        if let Some(violation) = &self.violation {
            return Some(Ending::BadPolicy(violation.clone()));
        }
        if launch.has_faulted {
            return Some(Ending::Fault);
        }
        let placement = self.hardware.distributor.placement(launch.id);
        let is_answered = |sm: &crate::SmId| {
            self.hardware.sms[sm.index()]
                .accounts
                .tenant(launch.id)
                .unanswered
                == 0
        };
        if placement.unfinished == 0
            && launch.prefetches == 0
            && placement.sms.iter().all(is_answered)
        {
            return Some(if launch.is_whole {
                Ending::Complete
            } else {
                Ending::Limit
            });
        }
        if self.horizon >= launch.deadline || is_spent {
            return Some(Ending::Limit);
        }
        // One that has had no room is not the cause.
        (is_stalled && !placement.sms.is_empty()).then_some(Ending::Stuck)
    }

    fn end_launch(&mut self, position: usize, mut ending: Ending, workload: &mut dyn Workload) {
        let launch = self.running.remove(position);
        let id = launch.id;
        let hardware = &mut self.hardware;
        let mut last_cycle = launch.ready;
        for sm in &hardware.distributor.placement(id).sms {
            let sm = &mut hardware.sms[sm.index()];
            if ending != Ending::Complete {
                sm.abandon(id);
            }
            last_cycle = last_cycle.max(sm.accounts.tenant(id).last_cycle);
        }
        let is_late = ending == Ending::Limit && self.horizon >= launch.deadline;
        let end = if is_late {
            launch.deadline
        } else {
            last_cycle + 1
        };

        let mut counters = hardware.total_counters(id);
        counters.cycles = (end - launch.start) + u64::from(launch.hidden_latency);
        // An older one that is still under way has been there all along.
        let elders_end = if position > 0 {
            Cycle::NEVER
        } else {
            launch.elders_end
        };
        counters.overlapped_cycles = end.min(elders_end) - launch.start;
        let odometer = self.clock.odometer(&self.gpu, end) - launch.odometer;
        counters.lowered_clock_cycles = odometer.lowered;
        counters.throttled_cycles = odometer.throttled;
        counters.lost_cycles = odometer.lost();
        let slots = counters.cycles * u64::from(self.gpu.sms * self.gpu.sub_cores);
        counters.slots[Slot::Idle] = slots.saturating_sub(counters.slots.values().sum());
        for younger in &mut self.running[position..] {
            younger.elders_end = younger.elders_end.max(end);
        }
        let end_cycle = end;
        let end = Cycle(launch.start_time.0 + (end - launch.start) + counters.lost_cycles);
        self.spent.cycles += counters.cycles;
        self.spent.instructions += workload.instructions(id);

        // Its user learns of a launch that was dropped only after the cause.
        let time = match ending {
            Ending::Dropped => self.notices.back().map_or(end, |&(time, _)| time.max(end)),
            _ => end,
        };
        let at = at_launch(end, id);
        if let Err(violation) = policy::catch(|| self.mechanisms.end_launch(at))
            && ending == Ending::Complete
        {
            ending = Ending::BadPolicy(self.violation.insert(violation).clone());
        }
        let mut observed = self.observers.end_launch(id, hardware);
        observed.extend(self.mechanisms.forget_launch(at));
        let misses = if self.gpu.statistics.misses {
            hardware.take_misses(id)
        } else {
            Vec::new()
        };
        let units = self
            .gpu
            .statistics
            .units
            .then(|| hardware.unit_counters(id));
        let profile = hardware.take_profile(id);
        let consumption = self.close_account(&launch, end, &counters, &observed);
        let history = self.observers.history(id).map(|kept| {
            let mut history = std::mem::take(kept);
            // The latency that has passed behind earlier work is no part of its course.
            let hidden_share = f64::from(launch.hidden_latency) / counters.duration() as f64;
            let energy = &consumption.energy;
            history.sample(
                end_cycle,
                &counters,
                energy.total() - energy.static_part() * hidden_share,
            );
            history.convert_to_time(launch.start, launch.start_time);
            Box::new(history)
        });
        let ended = Ended {
            id,
            start: launch.start_time,
            end,
            ending,
            counters,
            consumption,
            units,
            observed,
            misses,
            profile,
            history,
        };
        self.hardware.clear_counters(id);
        // That would keep the memory map of its time alive.
        self.grids[id.index()].contents = None;
        self.notify(time, Notice::LaunchEnded(Box::new(ended)));
    }
}
