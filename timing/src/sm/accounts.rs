//! What an SM keeps for each launch that it has worked for.

use enum_map::EnumMap;

use super::sampling::Sampler;
use crate::counters::{ByLaunch, Counters, Slot};
use crate::event::EventLog;
use crate::hooks::Hooks;
use crate::index::grown;
use crate::{AccessWindow, Cycle, LaunchId};

/// One launch's presence on one SM.
#[derive(Default)]
pub(crate) struct Tenant {
    /// Whether any of its blocks has started here.
    pub(super) has_started: bool,
    /// How many of its blocks are here.
    pub(super) blocks: u32,
    /// When the first of those started, and what the SM and the launch had counted by then.
    pub(super) active_since: Cycle,
    pub(super) slots_before: EnumMap<Slot, u64>,
    pub(super) issued_before: u64,
    /// Its access policy window.
    pub(super) window: Option<AccessWindow>,
    pub(super) sampler: Sampler,
    /// Its requests that have had no reply.
    pub unanswered: u32,
    /// The latest cycle that it is known to take here.
    pub last_cycle: Cycle,
}

/// Every unit of an SM writes to these, and none of them reads them.
#[derive(Default)]
pub(crate) struct Accounts {
    pub counters: ByLaunch,
    pub log: EventLog,
    pub hooks: Hooks,
    tenants: Vec<Tenant>,
}

impl Accounts {
    #[inline]
    pub fn of(&mut self, launch: LaunchId) -> &mut Counters {
        self.counters.of(launch)
    }

    #[inline]
    pub fn tenant(&mut self, launch: LaunchId) -> &mut Tenant {
        grown(&mut self.tenants, launch.index())
    }

    /// A launch's sampler, with the counters that it adds to.
    pub(super) fn sampler(&mut self, launch: LaunchId) -> (&mut Sampler, &mut Counters) {
        let tenant = grown(&mut self.tenants, launch.index());
        (&mut tenant.sampler, self.counters.of(launch))
    }

    /// The cycles up to `now` that a launch's `active_cycles` lack, since it still has blocks here.
    pub fn open_cycles(&self, launch: LaunchId, now: Cycle) -> u64 {
        let tenant = self.tenants.get(launch.index());
        let resident = tenant.filter(|tenant| tenant.blocks > 0);
        resident.map_or(0, |tenant| now - tenant.active_since)
    }

    /// Notes that a launch is not over before a cycle.
    #[inline]
    pub(super) fn extend(&mut self, launch: LaunchId, cycle: Cycle) {
        let tenant = self.tenant(launch);
        tenant.last_cycle = tenant.last_cycle.max(cycle);
    }

    /// Forgets a launch that has ended.
    pub fn clear(&mut self, launch: LaunchId) {
        self.counters.clear(launch);
        *self.tenant(launch) = Tenant::default();
    }
}
