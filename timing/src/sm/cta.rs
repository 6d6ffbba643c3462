//! An SM's thread blocks, or CTAs: their start, their barriers and their end. These call the workload.

use std::sync::Arc;

use enum_map::EnumMap;

use super::cluster_port::{BlockId, Peer};
use super::scoreboard::Readiness;
use super::sub_core::Wait;
use super::timers::Timer;
use super::{Context, Sm};
use crate::counters::{Kind, Slot, Stall};
use crate::event::{Event, Origin};
use crate::hooks;
use crate::index::{WarpSlot, grown};
use crate::{Cta, CtaSlot, Cycle, End, LaunchId, SmId, bits};

/// A block that the work distributor has sent.
pub(crate) struct Assignment {
    pub launch: LaunchId,
    /// Its number in the grid.
    pub block: u64,
    /// The SMs of its cluster's blocks, by rank.
    pub cluster: Option<Arc<[SmId]>>,
    pub start: Cycle,
}

/// A block that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Retirement {
    pub launch: LaunchId,
    /// The cycle after its last.
    pub cycle: Cycle,
}

/// What a CTA slot holds. The masks are of the block's warps.
#[derive(Default)]
pub(super) struct ResidentBlock {
    /// The slot is free if there are none.
    live: u32,
    at_barrier: u32,
    /// Those that sleep, and that nothing has woken yet.
    pub sleeping: u32,
    pub id: BlockId,
    /// See [`Assignment::cluster`].
    pub cluster: Option<Arc<[SmId]>>,
    start: Cycle,
    /// By their numbers in the block.
    pub warps: Vec<WarpSlot>,
}

impl ResidentBlock {
    pub fn is(&self, id: BlockId) -> bool {
        self.live != 0 && self.id == id
    }

    /// The block of its cluster that has a rank. With no cluster that is itself, which is on `own_sm`.
    pub fn peer(&self, own_sm: SmId, rank: usize) -> Peer {
        let sms = self
            .cluster
            .as_deref()
            .unwrap_or(std::slice::from_ref(&own_sm));
        let first = self.id.number - self.id.number % sms.len() as u64;
        let block = BlockId {
            number: first + rank as u64,
            ..self.id
        };
        Peer {
            sm: sms[rank],
            block,
        }
    }
}

/// Which of an SM's warp slots are taken.
#[derive(Default)]
pub(super) struct WarpSlots(Vec<u64>);

impl WarpSlots {
    /// Takes the first that is free.
    fn take(&mut self) -> WarpSlot {
        let word = self
            .0
            .iter()
            .position(|&taken| taken != u64::MAX)
            .unwrap_or(self.0.len());
        let taken = grown(&mut self.0, word);
        let bit = taken.trailing_ones() as usize;
        *taken |= 1 << bit;
        WarpSlot::new(64 * word + bit)
    }

    fn free(&mut self, slot: WarpSlot) {
        self.0[slot.index() / 64] &= !(1 << (slot.index() % 64));
    }
}

impl Sm {
    /// Gives a block the first free CTA slot, and its warps the first free warp slots.
    pub(super) fn start_block(&mut self, assignment: Assignment, context: &mut Context) {
        let Assignment { launch, block, .. } = assignment;
        let now = self.now;
        let grid = &context.grids[launch.index()];
        self.welcome(launch, context);
        let free = self.blocks.iter().position(|block| block.live == 0);
        let cta = CtaSlot::new(free.unwrap_or(self.blocks.len()));
        let resident = grown(&mut self.blocks, cta.index());
        resident.live = u32::MAX >> (u32::BITS - grid.warps);
        resident.id = BlockId {
            launch,
            number: block,
        };
        resident.cluster = assignment.cluster;
        resident.start = now;
        resident.warps.clear();
        let origin = Origin {
            launch,
            sm: self.id,
            block: block as u32,
            warp: 0,
            instruction: Origin::NO_INSTRUCTION,
        };
        self.accounts
            .log
            .emit(now, origin, Event::BlockStart { slot: cta });
        self.accounts.hooks.block_started(hooks::at(now, origin));
        context.workload.start(Cta { launch, slot: cta }, block);

        for number in 0..grid.warps {
            let slot = self.warp_slots.take();
            resident.warps.push(slot);
            let warp = grown(&mut self.warps, slot.index());
            warp.sub_core = (slot.index() % self.sub_cores.len()) as u8;
            warp.position = (slot.index() / self.sub_cores.len()) as u8;
            warp.launch = origin.launch;
            warp.origin = Origin {
                warp: number as u8,
                ..origin
            };
            warp.cta = cta;
            warp.start(
                now,
                now + number * context.gpu.launch.warp_interval,
                grid.program.registers,
            );
            let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];
            sub_core.count(now, &mut self.slots);
            sub_core.arrive(warp.position.into());
            self.at_trace_end.push_back(slot);
        }
    }

    /// Gets the caches and the counters ready for another block of a launch.
    fn welcome(&mut self, launch: LaunchId, context: &Context) {
        let grid = &context.grids[launch.index()];
        if !std::mem::replace(&mut self.accounts.tenant(launch).has_started, true) {
            // A launch that joins others leaves their lines alone, unless it needs more shared memory carved out.
            if self.resident_blocks == 0 || grid.l1_bytes < self.l1_bytes {
                self.l1_bytes = grid.l1_bytes;
                self.load_store.empty_caches(context.gpu, grid.l1_bytes);
                self.fetch.empty_cache();
            }
            self.fetch.preload(&grid.program);
            if grid.program.has_constant_loads {
                self.load_store
                    .preload_constants(grid.parameter_lines.clone());
            }
            self.accounts.tenant(launch).window = grid.window;
        }
        if self.accounts.tenant(launch).blocks == 0 {
            self.count_slots(self.now);
            let issued = self.accounts.of(launch).stalls[Stall::Selected];
            let tenant = self.accounts.tenant(launch);
            tenant.active_since = self.now;
            tenant.slots_before = self.slots.cycles;
            tenant.issued_before = issued;
        }
        self.resident_blocks += 1;
        self.accounts.tenant(launch).blocks += 1;
        self.accounts.of(launch).blocks += 1;
    }

    fn count_slots(&mut self, now: Cycle) {
        for sub_core in &mut self.sub_cores {
            sub_core.count(now, &mut self.slots);
        }
    }

    /// Does what the end of a warp's trace calls for.
    pub(super) fn follow_trace(&mut self, slot: WarpSlot, context: &mut Context) {
        let warp = &mut self.warps[slot.index()];
        let launch = warp.origin.launch;
        let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];
        let position = usize::from(warp.position);
        let fetched_sectors =
            std::mem::take(&mut warp.fetches) * context.gpu.instruction_cache.fetch_sectors;
        self.accounts.of(launch).l1[Kind::Instruction].hits += u64::from(fetched_sectors);
        let cta = Cta {
            launch,
            slot: warp.cta,
        };
        let number = usize::from(warp.origin.warp);
        match warp.trace.end {
            End::More => {}
            End::Wait => {
                if let Some(until) = context
                    .workload
                    .wait(cta, number, self.now.max(warp.earliest))
                {
                    self.blocks[cta.slot.index()].sleeping |= 1 << number;
                    sub_core.wait(position, Wait::Barrier);
                    return self.timers.set(until, Timer::Wake(slot));
                }
            }
            End::Polling => sub_core.arrive(position),
            End::Fault => return self.fault(launch, context),
            End::Barrier => {
                warp.trace.end = End::More;
                self.blocks[warp.cta.index()].at_barrier |= 1 << warp.origin.warp;
                sub_core.wait(position, Wait::Barrier);
                return self.reach(slot, context);
            }
            End::Exit if warp.loads > 0 => return sub_core.wait(position, Wait::Memory),
            End::Exit => {
                self.end_warp(slot);
                return self.reach(slot, context);
            }
        }
        let earliest = warp.earliest;
        let is_sampled = self.accounts.tenant(launch).sampler.wants_step(self.id);
        warp.refill(is_sampled, |trace| {
            context.workload.step(cta, number, earliest, trace)
        });
        let executions = &mut context.executions[launch.index()];
        for (block, lanes) in warp.trace.steps() {
            executions[block as usize].note(lanes);
        }
        if !warp.trace.registers.is_empty() {
            self.show_registers(slot);
        }
        if is_sampled {
            self.take_samples(slot);
        }
        self.spread_news(cta, earliest.max(self.now), context);
        let program = &*context.grids[launch.index()].program;
        self.prepare(slot, program, Readiness::default(), context);
    }

    /// Has a warp that has slept ask the workload again whether it can go on.
    pub(super) fn end_sleep(&mut self, slot: WarpSlot, context: &mut Context) {
        let warp = &mut self.warps[slot.index()];
        self.blocks[warp.cta.index()].sleeping &= !(1 << warp.origin.warp);
        warp.hold(self.now, Stall::Sleeping);
        self.resume(slot, Wait::Barrier, Readiness::default(), context);
    }

    /// Tells the workload that a warp is at a barrier or has ended, and lets go the warps that this releases.
    fn reach(&mut self, slot: WarpSlot, context: &mut Context) {
        let warp = &self.warps[slot.index()];
        let cta = Cta {
            launch: warp.origin.launch,
            slot: warp.cta,
        };
        let release = warp.earliest.max(self.now);
        let Some(free) = context
            .workload
            .reach(cta, warp.origin.warp.into(), self.now)
        else {
            return self.fault(cta.launch, context);
        };
        self.spread_news(cta, release, context);
        let block = &mut self.blocks[cta.slot.index()];
        let released = block.at_barrier & free;
        block.at_barrier &= !free;
        for number in bits(released.into()) {
            let other = self.blocks[cta.slot.index()].warps[number];
            self.warps[other.index()].hold(release, Stall::Barrier);
            self.resume(other, Wait::Barrier, Readiness::default(), context);
        }
    }

    /// Stops for good. The model ends the launch at the end of this epoch.
    #[cold]
    fn fault(&mut self, launch: LaunchId, context: &mut Context) {
        self.has_faulted = true;
        self.at_trace_end.clear();
        context.faults.push(launch);
    }

    fn end_warp(&mut self, slot: WarpSlot) {
        let end = self.now + 1;
        let warp = &self.warps[slot.index()];
        let counters = self.accounts.of(warp.origin.launch);
        counters.warps += 1;
        counters.warp_cycles += end - warp.started;
        counters.stalls[Stall::Drain] += end - warp.stalled_since;
        let block = &mut self.blocks[warp.cta.index()];
        block.live &= !(1 << warp.origin.warp);
        if block.live != 0 {
            return;
        }

        // A block keeps all of its warp slots until its last warp ends.
        for &slot in &block.warps {
            self.warp_slots.free(slot);
        }
        let launch = warp.origin.launch;
        let origin = Origin {
            warp: 0,
            ..warp.origin
        };
        self.accounts.log.emit(
            self.now,
            origin,
            Event::BlockEnd {
                slot: warp.cta,
                since: block.start,
            },
        );
        self.accounts.hooks.block_ended(hooks::at(self.now, origin));
        self.accounts.extend(launch, self.now);
        self.retirements.push(Retirement { launch, cycle: end });
        self.unreplaced.push_back(end);
        self.resident_blocks -= 1;
        self.accounts.tenant(launch).blocks -= 1;
        if self.accounts.tenant(launch).blocks == 0 {
            self.close_account(launch);
        }
    }

    /// Counts for a launch the cycles since it has had blocks here, up to this one.
    fn close_account(&mut self, launch: LaunchId) {
        self.count_slots(self.now);
        let tenant = self.accounts.tenant(launch);
        let active_cycles = self.now + 1 - tenant.active_since;
        let issued_before = tenant.issued_before;
        let mut slots =
            EnumMap::from_fn(|slot| self.slots.cycles[slot] - tenant.slots_before[slot]);
        let counters = self.accounts.of(launch);
        counters.active_cycles += active_cycles;
        // Other launches' issues are cycles in which this one's warps could not have their pipes.
        let issued = counters.stalls[Stall::Selected] - issued_before;
        slots[Slot::Pipe] += slots[Slot::Issued] - issued;
        slots[Slot::Issued] = issued;
        // The launch's idle cycles are whatever is left at its end.
        slots[Slot::Idle] = 0;
        for (slot, cycles) in slots {
            counters.slots[slot] += cycles;
        }
    }

    /// The same, for a launch that is cut short.
    pub(crate) fn abandon(&mut self, launch: LaunchId) {
        self.accounts.extend(launch, self.now);
        if std::mem::take(&mut self.accounts.tenant(launch).blocks) > 0 {
            self.close_account(launch);
        }
    }
}
