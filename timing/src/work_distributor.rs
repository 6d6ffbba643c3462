//! The work distributor, or thread block scheduler: places the blocks of all launches on SMs that have room.
//!
//! It serves one launch at a time: of those whose latency has passed, the oldest of the highest priority. A later one
//! gets what that one leaves over once all of its blocks are placed, so blocks of several launches can share an SM
//! unless `launch.shares_sms` is off.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use crate::cluster_placement::ClusterPlacement;
use crate::config::{CLUSTERED_BLOCKS_PER_SM, Resources};
use crate::hooks::{At, Hook, Hooks, at_launch, blame};
use crate::policy::{BlockScheduler, Checked};
use crate::seed::Chance;
use crate::sm::Assignment;
use crate::time::Port;
use crate::{Cycle, Gpu, Launch, LaunchId, SmId};

/// With a seed, a block starts later by fewer cycles than this.
const START_SPREAD: u64 = 4;

/// A launch that has blocks to place.
struct Waiting {
    id: LaunchId,
    priority: i32,
    /// When its latency has passed.
    ready: Cycle,
    /// From the first that has not been placed on, and those among them that a mechanism has had placed out of turn.
    blocks: Range<u64>,
    placed_early: BTreeSet<u64>,
    scheduler: Checked<dyn BlockScheduler>,
    clusters: Option<ClusterPlacement>,
    /// The latest mechanism that has taken room from it.
    limiter: Option<&'static str>,
}

impl Waiting {
    fn blocks_left(&self) -> u64 {
        self.blocks.end - self.blocks.start - self.placed_early.len() as u64
    }

    fn is_waiting(&self, block: u64) -> bool {
        self.blocks.contains(&block) && !self.placed_early.contains(&block)
    }
}

/// Where a launch's blocks are.
#[derive(Default)]
pub(crate) struct Placement {
    /// What one block takes, and how many fit on an SM that has no others.
    needs: Resources,
    blocks_per_sm: u32,
    /// By SM: how many it has, or has been sent; `None` if it has never had one.
    resident: Vec<Option<u32>>,
    /// The SMs that have had any.
    pub sms: Vec<SmId>,
    /// The blocks that have not ended, placed or not.
    pub unfinished: u64,
}

pub(crate) struct WorkDistributor {
    /// By priority, and then oldest first.
    waiting: Vec<Waiting>,
    /// By launch.
    placements: Vec<Placement>,
    /// What an SM has, and by SM what its blocks take.
    capacity: Resources,
    used: Vec<Resources>,
    resident_blocks: u64,
    shares_sms: bool,
    /// The launch that it serves, how many more of its blocks each SM can hold, and how many all of them can.
    served: Option<LaunchId>,
    room: Vec<u32>,
    total_room: u64,
    /// The latest cycle in which it has looked at the launches.
    now: Option<Cycle>,
    /// The blocks of the latest cluster that it has yet to hand over.
    rest_of_cluster: VecDeque<(SmId, Assignment)>,
    /// It sends one block in each interval, which starts on its SM after the latency.
    port: Port,
    interval: u64,
    latency: u32,
    /// The configuration's, and how often it has sent anything.
    seed: u64,
    sendings: u64,
    pub hooks: Hooks,
}

impl WorkDistributor {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            waiting: Vec::new(),
            placements: Vec::new(),
            capacity: gpu.sm_resources(),
            used: vec![Resources::default(); gpu.sms as usize],
            resident_blocks: 0,
            shares_sms: gpu.launch.shares_sms,
            served: None,
            room: vec![0; gpu.sms as usize],
            total_room: 0,
            now: None,
            rest_of_cluster: VecDeque::new(),
            port: Port::default(),
            interval: gpu.ticks(gpu.launch.clock_khz, gpu.launch.block_interval),
            latency: gpu.launch.block_latency,
            seed: gpu.seed,
            sendings: 0,
            hooks: Hooks::default(),
        }
    }

    /// Takes a launch whose first `blocks` blocks are to be placed, from cycle `ready` on.
    pub fn add(&mut self, gpu: &Gpu, id: LaunchId, launch: &Launch, blocks: u64, ready: Cycle) {
        let placement = crate::index::grown(&mut self.placements, id.index());
        placement.needs = gpu.block_resources(launch.warps, launch.registers, launch.shared_bytes);
        placement.blocks_per_sm = match launch.cluster {
            Some(cluster) if cluster.blocks > 1 => {
                launch.blocks_per_sm.min(CLUSTERED_BLOCKS_PER_SM)
            }
            _ => launch.blocks_per_sm,
        };
        placement.resident.clear();
        placement.resident.resize(self.used.len(), None);
        placement.sms.clear();
        placement.unfinished = blocks;
        if blocks == 0 {
            return;
        }
        let place = self
            .waiting
            .partition_point(|other| other.priority <= launch.priority);
        let scheduler = gpu.launch.block_scheduler.checked(&());
        self.waiting.insert(
            place,
            Waiting {
                id,
                priority: launch.priority,
                ready,
                blocks: 0..blocks,
                placed_early: BTreeSet::new(),
                scheduler,
                clusters: launch
                    .cluster
                    .map(|shape| ClusterPlacement::new(gpu, shape)),
                limiter: None,
            },
        );
        self.now = self.now.filter(|&now| now < ready);
    }

    pub fn placement(&self, launch: LaunchId) -> &Placement {
        &self.placements[launch.index()]
    }

    /// Whether any launch has blocks to place.
    pub fn has_blocks(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The next cycle in which a launch's latency ends.
    pub fn next(&self) -> Cycle {
        let later = self
            .waiting
            .iter()
            .map(|launch| launch.ready)
            .filter(|&ready| Some(ready) > self.now);
        later.min().unwrap_or(Cycle::NEVER)
    }

    /// Takes back what a block that has ended had of its SM.
    pub fn retire(&mut self, launch: LaunchId, sm: SmId) {
        let placement = &mut self.placements[launch.index()];
        placement.unfinished -= 1;
        self.resident_blocks -= 1;
        *placement.resident[sm.index()]
            .as_mut()
            .expect("the block was placed there") -= 1;
        self.used[sm.index()] = self.used[sm.index()].without(placement.needs);
        self.update_room(sm);
    }

    /// Places the next block, if it has one for which an SM has room.
    pub fn place_block(&mut self, now: Cycle) -> Option<(SmId, Assignment)> {
        if let Some(placed) = self.rest_of_cluster.pop_front() {
            return Some(placed);
        }
        self.now = Some(now);
        for position in 0..self.waiting.len() {
            if self.waiting[position].ready > now {
                continue;
            }
            let placed = self.place_block_of(position, now);
            // Only a launch whose share a mechanism decides lets later ones go by when it has no room.
            if placed.is_some() || self.waiting[position].limiter.is_none() {
                return placed;
            }
        }
        None
    }

    /// The same for the waiting launch at a position.
    fn place_block_of(&mut self, position: usize, now: Cycle) -> Option<(SmId, Assignment)> {
        let id = self.waiting[position].id;
        self.serve(id);
        let at = At {
            block: self.waiting[position].blocks.start,
            ..at_launch(now, id)
        };
        let limited = self
            .hooks
            .has(Hook::LimitRoom)
            .then(|| self.limited_room(position, at));
        let has_none = |room: &Vec<u32>| room.iter().all(|&blocks| blocks == 0);
        if self.total_room == 0 || limited.as_ref().is_some_and(has_none) {
            return None;
        }
        // The launch's block scheduler chooses among the SMs with room.
        let all_room = limited.as_ref().unwrap_or(&self.room);
        let unshared = self.room_while_sms_are_idle(&self.waiting[position], all_room);
        let unshared = unshared.filter(|room| !has_none(room));
        let room = unshared.as_ref().unwrap_or(all_room);
        let launch = &mut self.waiting[position];
        if let Some(clusters) = &launch.clusters {
            let mut choose = |room| clusters.choose(room, |offered| launch.scheduler.pick(offered));
            // The idle SMs may be too few for a cluster in each GPC.
            let sms = choose(room).or_else(|| unshared.as_ref().and_then(|_| choose(all_room)))?;
            return self.place_cluster(now, position, sms.into());
        }
        let sm = SmId::new(launch.scheduler.pick(room));
        let at = At {
            sm: sm.index(),
            ..at
        };
        let chosen = self
            .hooks
            .choose_block(at, |block| launch.is_waiting(block));
        let block = match chosen.filter(|&block| block != at.block) {
            Some(block) => {
                launch.placed_early.insert(block);
                block
            }
            None => self.take_blocks(position, 1),
        };
        let assignment = Assignment {
            launch: id,
            block,
            cluster: None,
            start: self.send(now, 1),
        };
        self.take_resources(id, sm);
        Some((sm, assignment))
    }

    /// What the mechanisms leave of the room for the waiting launch at a position, which it serves.
    #[cold]
    fn limited_room(&mut self, position: usize, at: At) -> Vec<u32> {
        let launch = &mut self.waiting[position];
        let resident = self.placements[launch.id.index()].resident.iter();
        let resident = Vec::from_iter(resident.map(|blocks| blocks.unwrap_or(0)));
        let mut room = self.room.clone();
        let limiter = self.hooks.limit_room(at, &mut room, &resident);
        launch.limiter = limiter.or(launch.limiter);
        room
    }

    /// A mechanism that has taken room from a launch which still has blocks to place.
    pub fn limiter(&self) -> Option<&'static str> {
        self.waiting.iter().find_map(|launch| launch.limiter)
    }

    /// Once nothing has any work left, blames the mechanism that keeps blocks off an empty GPU, if one does.
    pub fn check_for_starvation(&self) {
        if let Some(limiter) = self.limiter()
            && self.resident_blocks == 0
        {
            blame(
                limiter,
                "has starved a launch: it leaves no room for its blocks, and no others are running",
            );
        }
    }

    /// Places the next cluster of the waiting launch at a position on these SMs, and gives its first block.
    fn place_cluster(
        &mut self,
        now: Cycle,
        position: usize,
        sms: Arc<[SmId]>,
    ) -> Option<(SmId, Assignment)> {
        let launch = self.waiting[position].id;
        let blocks = sms.len() as u64;
        let first = self.take_blocks(position, blocks);
        // On an H100 a cluster takes one interval more than its blocks would. [cluster.blocks.*]
        let start = self.send(now, blocks + u64::from(blocks > 1));
        for (block, &sm) in (first..).zip(sms.iter()) {
            self.take_resources(launch, sm);
            let assignment = Assignment {
                launch,
                block,
                cluster: Some(sms.clone()),
                start,
            };
            self.rest_of_cluster.push_back((sm, assignment));
        }
        self.rest_of_cluster.pop_front()
    }

    /// Takes the next blocks of the waiting launch at a position, and gives the number of the first.
    fn take_blocks(&mut self, position: usize, count: u64) -> u64 {
        let Waiting {
            blocks,
            placed_early,
            ..
        } = &mut self.waiting[position];
        let first = blocks.start;
        blocks.start += count;
        while placed_early.remove(&blocks.start) {
            blocks.start += 1;
        }
        if blocks.is_empty() {
            self.waiting.remove(position);
            self.served = None;
        }
        first
    }

    /// Takes its port for some intervals, and gives the cycle in which what it sends in the last has come to its SM.
    fn send(&mut self, now: Cycle, intervals: u64) -> Cycle {
        let sent = self.port.occupy(now.tick(), intervals * self.interval) - self.interval;
        self.sendings += 1;
        let lateness = Chance::BlockStart.draw(self.seed, self.sendings, START_SPREAD);
        sent.cycle() + self.latency + lateness as u32
    }

    /// Makes `room` that of this launch.
    fn serve(&mut self, launch: LaunchId) {
        if self.served == Some(launch) {
            return;
        }
        self.served = Some(launch);
        for sm in 0..self.room.len() {
            self.update_room(SmId::new(sm));
        }
    }

    /// No SM is shared while another is idle. If that rule applies, gives the room less that beside other launches.
    fn room_while_sms_are_idle(&self, launch: &Waiting, room: &[u32]) -> Option<Vec<u32>> {
        let placement = &self.placements[launch.id.index()];
        let own_blocks = placement.unfinished - launch.blocks_left();
        if self.resident_blocks == own_blocks || self.used.iter().all(|used| used.blocks > 0) {
            return None;
        }
        let mut room = room.to_vec();
        for (sm, room) in room.iter_mut().enumerate() {
            if self.used[sm].blocks > placement.resident[sm].unwrap_or(0) {
                *room = 0;
            }
        }
        Some(room)
    }

    /// Gives a block of a launch its share of an SM.
    fn take_resources(&mut self, launch: LaunchId, sm: SmId) {
        let placement = &mut self.placements[launch.index()];
        let resident = placement.resident[sm.index()].get_or_insert_with(|| {
            placement.sms.push(sm);
            0
        });
        *resident += 1;
        self.resident_blocks += 1;
        self.used[sm.index()] = self.used[sm.index()].with(placement.needs);
        self.update_room(sm);
    }

    /// Finds how many more blocks of the launch that it serves an SM can hold.
    fn update_room(&mut self, sm: SmId) {
        let Some(launch) = self.served else {
            return;
        };
        let placement = &self.placements[launch.index()];
        let own = placement.resident[sm.index()].unwrap_or(0);
        let used = self.used[sm.index()];
        let mut room = placement.blocks_per_sm - own;
        let holds_others = used.blocks > own;
        if holds_others && self.shares_sms {
            room = room.min(self.capacity.without(used).holds(placement.needs));
        } else if holds_others {
            room = 0;
        }
        let before = std::mem::replace(&mut self.room[sm.index()], room);
        self.total_room = self.total_room + u64::from(room) - u64::from(before);
    }
}
