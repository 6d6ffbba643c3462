//! An SM's tensor memory accelerator, which turns bulk and tensor copies into requests for the L2 cache.
//!
//! It takes its copies in order. It first needs a copy's tensor map, and then sends a request for each piece of a row,
//! past the load/store unit and the L1 cache. A load is complete with its last reply. A store is complete once it has
//! left the SM, whether or not the warp asks only for its source to have been read: an H100 takes as long for either.

use std::collections::VecDeque;

use smallvec::SmallVec;
use warpstep_machine_code::Hints;

use super::cluster_port::{BlockId, ClusterPort, Peer};
use super::crossbar_port::{Request, Uplink};
use super::groups::GroupId;
use crate::cache::{LINE_BYTES, Sectors};
use crate::counters::Kind;
use crate::event::Origin;
use crate::index::WarpSlot;
use crate::memory::{Packet, Reply};
use crate::pool::Pool;
use crate::trace::LineAccess;
use crate::{BulkCopy, Cycle, Direction, Gpu, LaunchId, MapPlace};

/// It sends the requests of so many cycles at once, which spares the host. Other requests queue behind them.
const BATCH_CYCLES: u32 = 32;

/// A copy that it has taken.
pub(super) struct Job {
    pub copy: BulkCopy,
    pub hints: Hints,
    pub origin: Origin,
    pub block: BlockId,
    pub warp: WarpSlot,
    /// The warp's group of bulk copies that it belongs to, if it writes global memory.
    pub group: Option<GroupId>,
    /// The blocks that get its data.
    pub receivers: SmallVec<[Peer; 2]>,
    /// When the TMA can start on it.
    pub start: Cycle,
    /// How many of its lines are not yet requested, and how many of the others have had no reply.
    pub unsent: u32,
    pub unanswered: u32,
}

/// What the SM has to act on.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// A copy of this warp has left the queue.
    Sent(WarpSlot),
    /// The job with this number is complete in a cycle. It stays until [`Tma::remove`].
    Complete(u32, Cycle),
}

pub(super) struct Tma {
    jobs: Pool<Job>,
    /// The numbers of the jobs that have requests to send, oldest first, and the lines of all those.
    queue: VecDeque<u32>,
    lines: VecDeque<LineAccess>,
    /// The first cycle in which it can send.
    clock: Cycle,
    /// When it next has work; never while it waits for a reply.
    pub next: Cycle,
    /// The tensor maps that it has, least recently used first.
    maps: Vec<(LaunchId, MapPlace)>,
    awaits_map: bool,
    pub progress: Vec<Progress>,
}

impl Tma {
    pub fn new() -> Self {
        Self {
            jobs: Pool::default(),
            queue: VecDeque::new(),
            lines: VecDeque::new(),
            clock: Cycle(0),
            next: Cycle::NEVER,
            maps: Vec::new(),
            awaits_map: false,
            progress: Vec::new(),
        }
    }

    /// Takes a copy, with its lines of global memory.
    pub fn take(&mut self, job: Job, lines: &[LineAccess]) {
        if self.queue.is_empty() {
            self.next = self.clock.max(job.start);
        }
        self.lines.extend(lines);
        self.queue.push_back(self.jobs.insert(job));
    }

    pub fn job(&self, number: u32) -> &Job {
        &self.jobs[number]
    }

    pub fn remove(&mut self, number: u32) {
        self.jobs.remove(number);
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Forgets the tensor maps of a launch that has ended.
    pub fn forget(&mut self, launch: LaunchId) {
        self.maps.retain(|&(owner, _)| owner != launch);
    }

    /// A reply has come to the SM, so there may be room for another request.
    #[inline]
    pub fn rouse(&mut self, now: Cycle) {
        if self.next == Cycle::NEVER && !self.queue.is_empty() && !self.awaits_map {
            self.next = self.clock.max(now);
        }
    }

    /// Works on the oldest copy, in the cycle that [`Self::next`] names.
    pub fn advance(
        &mut self,
        gpu: &Gpu,
        now: Cycle,
        uplink: &mut Uplink,
        network: &mut ClusterPort,
    ) {
        let number = self.queue[0];
        self.clock = now;
        self.next = Cycle::NEVER;
        if !self.has_map(gpu, number, uplink) {
            return;
        }
        self.send_batch(gpu, number, uplink);
        let job = &self.jobs[number];
        if job.unsent > 0 {
            if uplink.port.has_room() {
                self.next = self.clock;
            } else {
                uplink.accounts.of(job.origin.launch).full_queues.crossbar += 1;
            }
            return;
        }

        if job.copy.direction == Direction::ToPeer {
            self.clock = network.transmit(now, job.copy.bytes.div_ceil(LINE_BYTES as u32));
        }
        self.queue.pop_front();
        self.progress.push(Progress::Sent(job.warp));
        if job.unanswered == 0 {
            self.progress.push(Progress::Complete(number, self.clock));
        }
        if let Some(&following) = self.queue.front() {
            self.next = self.clock.max(self.jobs[following].start);
        }
    }

    /// Tells whether it has a job's tensor map, and starts to fetch it if not.
    fn has_map(&mut self, gpu: &Gpu, number: u32, uplink: &mut Uplink) -> bool {
        let job = &self.jobs[number];
        let Some(place) = job.copy.map else {
            return true;
        };
        let key = (job.origin.launch, place);
        if let Some(position) = self.maps.iter().rposition(|&other| other == key) {
            self.maps[position..].rotate_left(1);
            return true;
        }
        if self.maps.len() == gpu.tma.maps as usize {
            self.maps.remove(0);
        }
        self.maps.push(key);
        uplink
            .accounts
            .of(job.origin.launch)
            .asynchronous
            .map_misses += 1;
        match place {
            MapPlace::Parameters(_) => self.next = self.clock + gpu.tma.parameter_map_latency,
            MapPlace::Global(address) => {
                self.awaits_map = true;
                let request = Request {
                    access: LineAccess::whole(address / LINE_BYTES, Sectors::ALL),
                    kind: Kind::GlobalRead,
                    origin: job.origin,
                    reply: Reply::TensorMap,
                    tag: 0,
                    hints: Hints::default(),
                };
                uplink.send(self.clock, request);
            }
        }
        false
    }

    /// Sends a job's next requests, as far as the port has room.
    fn send_batch(&mut self, gpu: &Gpu, number: u32, uplink: &mut Uplink) {
        let job = &mut self.jobs[number];
        let (kind, reply) = match job.copy.direction {
            Direction::Load => (Kind::GlobalRead, Reply::Bulk),
            Direction::Prefetch => (Kind::GlobalRead, Reply::Nothing),
            Direction::Store | Direction::ToPeer => (Kind::GlobalWrite, Reply::Nothing),
            Direction::Reduce => (Kind::Atomic, Reply::Nothing),
        };
        let batch_end = self.clock + BATCH_CYCLES;
        while job.unsent > 0 && self.clock < batch_end && uplink.port.has_room() {
            let request = Request {
                access: self.lines.pop_front().expect("a job's lines came with it"),
                kind,
                origin: job.origin,
                reply,
                tag: number,
                hints: job.hints,
            };
            uplink.send(self.clock, request);
            job.unsent -= 1;
            job.unanswered += u32::from(reply == Reply::Bulk);
            self.clock = (self.clock + gpu.tma.interval).max(uplink.port.all_sent());
        }
    }

    /// Takes a reply, which is through the port in cycle `through`.
    #[inline]
    pub fn receive(&mut self, gpu: &Gpu, through: Cycle, reply: &Packet) {
        if reply.reply == Reply::TensorMap {
            self.awaits_map = false;
            self.clock = through;
            return;
        }
        let job = &mut self.jobs[reply.tag];
        job.unanswered -= 1;
        if job.unanswered == 0 && job.unsent == 0 {
            let end = through + gpu.tma.completion_latency;
            self.progress.push(Progress::Complete(reply.tag, end));
        }
    }
}
