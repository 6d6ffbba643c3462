//! Instruction fetch: fills the warps' instruction buffers from the instruction cache.

use warpstep_machine_code::Hints;

use super::Wakeup;
use super::crossbar_port::{Request, Uplink};
use super::l1_cache::L1Cache;
use crate::cache::{FirstLevel, Read};
use crate::counters::Kind;
use crate::event::{CacheId, Origin};
use crate::index::WarpSlot;
use crate::memory::{Packet, Reply};
use crate::program::Program;
use crate::trace::LineAccess;
use crate::{Cycle, Gpu};

pub(super) struct FetchUnit {
    first_level: FirstLevel,
    pub cache: L1Cache<WarpSlot>,
    /// The warps for whose misses the cache had no MSHR.
    refused: Vec<WarpSlot>,
    config: crate::config::Cache,
}

impl FetchUnit {
    pub fn new(gpu: &Gpu) -> Self {
        let keys = &gpu.first_levels;
        Self {
            first_level: FirstLevel::new(keys.instruction_bytes, keys.instruction_latency),
            cache: L1Cache::new(CacheId::Instruction, &gpu.instruction_cache),
            refused: Vec::new(),
            config: gpu.instruction_cache,
        }
    }

    pub fn empty_cache(&mut self) {
        self.first_level.clear();
        self.cache.lines.reset(self.config.bytes);
    }

    /// Puts the code in the cache that a launch has fetched ahead.
    pub fn preload(&mut self, program: &Program) {
        if !program.always_hits {
            for line in program.prefetched_code() {
                self.cache.lines.preload(line);
            }
        }
    }

    /// Gives the cycle in which a warp has a micro-operation. With `None`, a [`Wakeup`] for it will follow.
    #[inline(never)]
    pub fn fetch(
        &mut self,
        now: Cycle,
        warp: WarpSlot,
        origin: Origin,
        program: &Program,
        op: u32,
        uplink: &mut Uplink,
    ) -> Option<Cycle> {
        let (line, sector) = program.address_of(op);
        let access = LineAccess::whole(line, sector.widened(self.config.fetch_sectors));
        let request = Request {
            access,
            kind: Kind::Instruction,
            origin,
            reply: Reply::Fill,
            tag: 0,
            hints: Hints::default(),
        };
        let read = self.cache.read(now, &request, warp, uplink);
        if matches!(read, Read::Refused) {
            self.refused.push(warp);
        }
        let fetched = self.first_level.access(now, line, access.sectors);
        matches!(read, Read::Hit).then_some(fetched)
    }

    /// Takes a reply, which is through the port in cycle `through`.
    pub fn receive(
        &mut self,
        now: Cycle,
        through: Cycle,
        reply: &Packet,
        uplink: &mut Uplink,
        wakeups: &mut Vec<(WarpSlot, Wakeup)>,
    ) {
        self.cache.fill(now, reply, uplink, |&warp| {
            wakeups.push((warp, Wakeup::Fetched(through)))
        });
        wakeups.extend(
            self.refused
                .drain(..)
                .map(|warp| (warp, Wakeup::FetchAgain)),
        );
    }
}
