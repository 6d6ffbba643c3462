//! What users' mechanisms see of an SM's warps, and the check that they starve none.

use smallvec::SmallVec;
use warpstep_plugin::{self as plugin, CacheId, Level, WarpState, Warps};

use super::{Context, Sm};
use crate::counters::{Misses, Slot};
use crate::event::Origin;
use crate::hooks::{self, At, Hooks, blame};
use crate::index::WarpSlot;
use crate::{Cycle, Gpu, LaunchId, bits};

/// How many times `limits.held_cycles` one warp may be held back while others go on.
const PATIENCE_BESIDE_OTHERS: u64 = 100;

/// Since when nothing has happened on an SM, as far as was seen while warps were held back.
#[derive(Default)]
pub(super) struct Standstill {
    since: Cycle,
    /// How many micro-operations it had issued by then.
    issued: u64,
}

impl Sm {
    /// Gives it and its units their mechanisms, of which there may be none.
    pub fn attach(&mut self, gpu: &Gpu, hooks: Hooks) {
        let unit = self.id.index();
        let id = |level| CacheId { level, unit };
        self.load_store
            .data
            .lines
            .attach(gpu, id(Level::L1), &hooks);
        self.load_store
            .constants
            .lines
            .attach(gpu, id(Level::Constant), &hooks);
        self.fetch
            .cache
            .lines
            .attach(gpu, id(Level::Instruction), &hooks);
        self.port.map.hooks = hooks.clone();
        self.accounts.hooks = hooks;
    }

    /// See [`crate::cache::Cache::take_misses`].
    pub fn take_misses(&mut self, launch: LaunchId, totals: &mut Vec<Misses>) {
        self.load_store.data.lines.take_misses(launch, totals);
    }

    /// Those of a sub-core's `ready` warps that the mechanisms allow to issue. With none, it leaves the cycle unused.
    #[cold]
    pub(super) fn allowed_warps(&mut self, sub_core: usize, ready: u64, context: &Context) -> u64 {
        let mut all = SmallVec::<[plugin::Warp; 16]>::new();
        for (position, arrival, state) in self.sub_cores[sub_core].residents() {
            let warp = &self.warps[self.slot_at(sub_core, position).index()];
            let mut shown = plugin::Warp {
                origin: hooks::at(self.now, warp.origin),
                position,
                arrival,
                state,
                class: "".into(),
            };
            if ready >> position & 1 == 1 {
                let program = &context.grids[warp.launch.index()].program;
                shown.origin.instruction = program.ops[warp.op as usize].instruction;
                shown.state = WarpState::Ready;
                shown.class = program.class_name(warp.op).into();
            }
            all.push(shown);
        }

        // The call is for the launch of the first ready warp.
        let first = self.slot_at(sub_core, ready.trailing_zeros() as usize);
        let launch = self.warps[first.index()].launch;
        let at = At {
            sm: self.id.index(),
            ..hooks::at_launch(self.now, launch)
        };
        let warps = Warps {
            sub_core,
            all: all.as_slice().into(),
        };
        let mut holders = SmallVec::<[_; 2]>::new();
        let note_held = |mechanism, held| holders.push((mechanism, held));
        let allowed = self
            .accounts
            .hooks
            .allow_warps(at, &warps, ready, note_held);

        for (mechanism, held) in holders {
            self.check_for_starvation(mechanism, (sub_core, held), context.gpu);
        }
        if allowed == 0 {
            self.accounts.of(launch).declined_cycles += 1;
            self.sub_cores[sub_core].decline(self.now);
        }
        allowed
    }

    /// Ends the run if a mechanism has held back one of a mask of a sub-core's warps for too long.
    fn check_for_starvation(&mut self, mechanism: &str, (sub_core, held): (usize, u64), gpu: &Gpu) {
        let issued = self.slots.cycles[Slot::Issued];
        let is_still =
            issued == self.standstill.issued && self.arrival == Cycle::NEVER && self.port.is_idle();
        if !is_still {
            self.standstill = Standstill {
                since: self.now,
                issued,
            };
        }
        let limit = gpu.limits.held_cycles;
        for position in bits(held) {
            let warp = &self.warps[self.slot_at(sub_core, position).index()];
            let ready_since = warp.operands.cycle().max(warp.earliest);
            let waited = self.now - ready_since;
            let waited_alone = self.now - ready_since.max(self.standstill.since);
            if waited_alone > limit || waited > PATIENCE_BESIDE_OTHERS * limit {
                let Origin {
                    warp, block, sm, ..
                } = warp.origin;
                let problem = format!(
                    "has starved warp {warp} of block {block} on SM {} for {waited} cycles (if that is meant, raise `limits.held_cycles`)",
                    sm.index()
                );
                blame(mechanism, &problem);
            }
        }
    }

    /// Shows the mechanisms what a warp has written to registers in its latest step.
    #[cold]
    pub(super) fn show_registers(&mut self, slot: WarpSlot) {
        let warp = &mut self.warps[slot.index()];
        for (instruction, register) in warp.trace.registers.drain(..) {
            let origin = Origin {
                instruction,
                ..warp.origin
            };
            self.accounts
                .hooks
                .register_written(hooks::at(self.now, origin), &register);
        }
    }
}
