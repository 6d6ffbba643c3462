//! Hands a launch's blocks to the SMs, one at a time, as they have room.

use crate::Cycle;
use crate::launch::Run;
use crate::policy::BlockScheduler;
use crate::sm::Sm;

pub(crate) struct Dispatcher {
    scheduler: Box<dyn BlockScheduler>,
    /// The blocks that have not started.
    blocks: std::ops::Range<u64>,
    /// How many more blocks each SM can hold, and all of them together.
    room: Vec<u32>,
    total_room: u64,
    /// When it can send the next.
    free: Cycle,
}

impl Dispatcher {
    /// It will start the first `blocks` blocks.
    pub fn new(run: &Run, blocks: u64) -> Self {
        let (sms, room) = (run.gpu.sms, run.launch.blocks_per_sm);
        Self {
            scheduler: run.gpu.launch.block_scheduler.build(&()),
            blocks: 0..blocks,
            room: vec![room; sms as usize],
            total_room: u64::from(sms) * u64::from(room),
            free: Cycle(0),
        }
    }

    pub fn is_done(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Notes that blocks have ended on an SM.
    pub fn vacate(&mut self, sm: usize, blocks: u32) {
        self.room[sm] += blocks;
        self.total_room += u64::from(blocks);
    }

    /// Starts as many blocks as there is room for.
    pub fn dispatch(&mut self, now: Cycle, sms: &mut [Sm], run: &mut Run) {
        while self.total_room > 0
            && let Some(block) = self.blocks.next()
        {
            let (sm, sent) = (self.scheduler.pick(&self.room), self.free.max(now));
            self.free = sent + run.gpu.launch.block_interval;
            self.room[sm] -= 1;
            self.total_room -= 1;
            sms[sm].admit(block, sent + run.gpu.launch.block_latency, run);
        }
    }
}
