//! The load/store unit, with shared memory and the SM's data and constant caches.
//!
//! The unit makes one pass in a cycle through the 32 banks that shared memory and the L1 cache have in common, and
//! looks up a few lines' tags. An access books its passes when it issues, and the sub-cores hold back further ones
//! while too many are booked. A line that can have no request or MSHR blocks those behind it until a reply comes.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::SmallVec;
use warpstep_machine_code::{Class, Spill};

use super::Wakeup;
use super::crossbar_port::{Request, Uplink};
use super::l1_cache::L1Cache;
use super::pending_loads::{Load, PendingLoads};
use super::sub_core::Gates;
use super::swap_loops::SwapLoops;
use super::warp::Warp;
use crate::cache::{FirstLevel, LINE_BYTES, Read, Sectors};
use crate::config::WritePolicy;
use crate::counters::{Kind, Stall};
use crate::event::{CacheId, Origin};
use crate::hooks::{self, Hook};
use crate::index::{LoadId, WarpSlot};
use crate::memory::{Packet, Reply};
use crate::program::Op;
use crate::trace::{Access, LineAccess, Passes, Route};
use crate::{Cycle, Gpu, SmId, Space, WARP_SIZE};

/// Where local memory starts, and the lines from one warp's to the next: the 512 KiB that a thread can have, and
/// a few more so that warps do not all use the same sets.
const LOCAL_LINES: u64 = (1 << 50) / LINE_BYTES;
const LINES_PER_WARP: u64 = (512 << 10) * WARP_SIZE as u64 / LINE_BYTES + 37;
/// Where spilled registers lie in a thread's local memory, in words. That is beyond any frame that fits on a GPU.
const FIRST_SPILL_WORD: u64 = 1 << 16;
/// The first level of the constant cache has lines of this many sectors.
const CONSTANT_SECTORS: u32 = 2;

/// What is known of a micro-operation's accesses when it issues.
pub(super) struct Issued {
    /// When its result is there; `None` if [`Wakeup::Loaded`] will tell.
    pub ready: Option<Cycle>,
    /// How many passes it takes.
    pub passes: u32,
}

/// A micro-operation while it issues.
struct Issuing<'a> {
    now: Cycle,
    slot: WarpSlot,
    op: &'a Op,
    origin: Origin,
    /// Its entry among the pending loads, once it has a line to wait for.
    load: Option<LoadId>,
    /// What its accesses so far have come to.
    passes: u32,
    ready: Cycle,
    stores: u32,
    has_local_store: bool,
    /// Until when its warp goes round a loop that the micro-operation stands for.
    held_until: Cycle,
}

/// One line of an access.
#[derive(Clone, Copy)]
struct Pass {
    request: Request,
    /// Whether a read goes through a cache.
    is_cached: bool,
    /// Its share of the access's passes.
    cycles: u32,
}

/// An access to the shared memory of another block of the cluster.
pub(super) struct PeerAccess {
    pub rank: u8,
    pub passes: u32,
    /// When it has had the last of them here.
    pub last_pass: Cycle,
    /// What waits for its result, if it has one.
    pub load: Option<LoadId>,
}

pub(super) struct LoadStoreUnit {
    pub gates: Gates,
    /// What replies mean for warps, until the SM tells them.
    pub wakeups: Vec<(WarpSlot, Wakeup)>,
    /// The accesses that it has issued for other SMs, until the SM sends them.
    pub peer_accesses: Vec<PeerAccess>,
    /// How many passes it has booked in all.
    pub passes: u64,
    /// The first cycle with no pass booked, and how far ahead passes can be booked.
    free: Cycle,
    depth: u64,
    /// Lines that have had no pass yet.
    blocked: VecDeque<Pass>,
    loads: PendingLoads,
    pub data: L1Cache<LoadId>,
    first_constants: FirstLevel,
    pub constants: L1Cache<LoadId>,
    /// The warps of stores that have merged with others. They count as answered with the next store that is.
    merged_stores: Vec<WarpSlot>,
    swap_loops: SwapLoops,
    first_local_line: u64,
}

impl LoadStoreUnit {
    pub fn new(gpu: &Gpu, sm: SmId) -> Self {
        let warps_before = sm.index() as u64 * u64::from(gpu.threads_per_sm / WARP_SIZE);
        Self {
            gates: Gates {
                shared: Cycle(0),
                global: Cycle(0),
            },
            wakeups: Vec::new(),
            peer_accesses: Vec::new(),
            passes: 0,
            free: Cycle(0),
            depth: gpu.l1.queue.into(),
            blocked: VecDeque::new(),
            loads: PendingLoads::default(),
            data: L1Cache::new(CacheId::L1, &gpu.l1.cache),
            first_constants: FirstLevel::new(
                gpu.first_levels.constant_bytes,
                gpu.first_levels.constant_latency,
            ),
            constants: L1Cache::new(CacheId::Constant, &gpu.constant_cache),
            merged_stores: Vec::new(),
            swap_loops: SwapLoops::default(),
            first_local_line: LOCAL_LINES + warps_before * LINES_PER_WARP,
        }
    }

    /// Empties its caches. The data cache gets what shared memory leaves of it.
    pub fn empty_caches(&mut self, gpu: &Gpu, l1_bytes: u32) {
        self.data.lines.reset(l1_bytes);
        self.first_constants.clear();
        self.constants.lines.reset(gpu.constant_cache.bytes);
    }

    /// Puts lines in the constant cache that have come with a launch.
    pub fn preload_constants(&mut self, lines: Range<u64>) {
        for line in lines {
            self.constants.lines.preload(line);
        }
    }

    /// Tells the host that a window starts, for which so many replies have come.
    pub fn expect_window(&mut self, replies: usize) {
        self.data.lines.expect_window();
        self.loads.expect_uses(replies);
    }

    fn update_gates(&mut self) {
        self.gates.shared = Cycle(self.free.0.saturating_sub(self.depth));
        self.gates.global = if self.blocked.is_empty() {
            self.gates.shared
        } else {
            Cycle::NEVER
        };
    }

    /// The cycle of the last pass that is booked.
    #[inline]
    pub fn last_pass(&self) -> Cycle {
        Cycle(self.free.0.saturating_sub(1))
    }

    /// Books passes, and gives the cycle of the last.
    fn book(&mut self, now: Cycle, passes: u32) -> Cycle {
        let last = self.free.max(now) + passes.saturating_sub(1);
        self.free = last + 1;
        self.passes += u64::from(passes);
        last
    }

    /// Starts a shuffle, an operation on an `mbarrier`, or the accesses that a warp's micro-operation makes.
    pub fn issue(
        &mut self,
        gpu: &Gpu,
        now: Cycle,
        slot: WarpSlot,
        warp: &mut Warp,
        op: &Op,
        uplink: &mut Uplink,
    ) -> Issued {
        if matches!(op.class, Class::Shuffle | Class::Mbarrier) {
            let ready = self.book(now, 1) + op.latency;
            self.update_gates();
            return Issued {
                ready: Some(ready),
                passes: 1,
            };
        }
        let origin = Origin {
            instruction: op.instruction,
            ..warp.origin
        };
        let mut issuing = Issuing {
            now,
            slot,
            op,
            origin,
            load: None,
            passes: 0,
            ready: now + 1,
            held_until: now,
            stores: 0,
            has_local_store: false,
        };
        if let Some(spill) = op.spill {
            self.access_spill(gpu, warp, spill, &mut issuing, uplink);
        } else {
            for access in warp.trace.accesses(warp.step(), op.instruction) {
                match access.route {
                    Route::Own(Space::Shared) => {
                        self.access_shared(gpu, warp, access, &mut issuing, uplink)
                    }
                    Route::Own(space) => {
                        let lines = warp.trace.lines(access);
                        self.access_lines(
                            gpu,
                            warp,
                            (space, access.passes, lines),
                            &mut issuing,
                            uplink,
                        );
                    }
                    Route::Peer(rank) => self.access_peer(warp, access, rank, &mut issuing),
                    Route::Command => {}
                }
            }
        }
        self.update_gates();
        if op.hides_retries {
            warp.hold(issuing.held_until, Stall::ShortScoreboard);
        }
        warp.stores += issuing.stores;
        if issuing.has_local_store {
            warp.stores_complete = warp.stores_complete.max(now + op.latency);
            uplink.accounts.extend(origin.launch, warp.stores_complete);
        }

        let Some(id) = issuing.load else {
            return Issued {
                ready: Some(issuing.ready),
                passes: issuing.passes,
            };
        };
        let load = self.loads.get(id);
        load.replay = issuing.passes - 1;
        load.ready = load.ready.max(issuing.ready);
        let ready = self.loads.drop_part(id).map(|load| load.ready);
        if let Some(ready) = ready {
            uplink
                .accounts
                .of(origin.launch)
                .latencies
                .load
                .note(ready - now);
        }
        Issued {
            ready,
            passes: issuing.passes,
        }
    }

    fn access_shared(
        &mut self,
        gpu: &Gpu,
        warp: &Warp,
        access: &Access,
        issuing: &mut Issuing,
        uplink: &mut Uplink,
    ) {
        let class = match issuing.op.class {
            Class::SharedAtomic => Class::SharedAtomic,
            _ => Class::Shared,
        };
        let passes = u32::from(access.passes.all);
        issuing.passes += passes;
        let mut last_pass = self.book(issuing.now, passes).max(issuing.last_pass(gpu));
        if issuing.op.adds_floats
            && let Some(word) = warp.trace.lines(access).first()
        {
            let cycles = u32::from(word.repeats) * gpu.l1.swap_cycles;
            last_pass = self.swap_loops.take_turn(
                last_pass,
                warp.cta,
                word.line << u32::BITS | u64::from(word.words),
                cycles,
            );
        }
        issuing.ready = last_pass + gpu.operations[class].latency;
        if issuing.op.hides_retries {
            issuing.ready = issuing.ready + u32::from(access.passes.conflicts) * gpu.l1.swap_cycles;
            issuing.held_until = issuing.ready;
        }
        let counters = uplink.accounts.of(issuing.origin.launch);
        counters.shared_accesses += 1;
        counters.shared_passes += u64::from(passes);
        counters.shared_conflicts += u64::from(access.passes.conflicts);
    }

    /// Starts an access to another block's shared memory, which takes passes both here and there.
    #[cold]
    fn access_peer(&mut self, warp: &Warp, access: &Access, rank: u8, issuing: &mut Issuing) {
        let passes = u32::from(access.passes.all);
        issuing.passes += passes;
        let last_pass = self.book(issuing.now, passes);
        let load = issuing
            .op
            .has_result
            .then(|| self.add_parts(warp, issuing, 1));
        self.peer_accesses.push(PeerAccess {
            rank,
            passes,
            last_pass,
            load,
        });
    }

    /// Gives another SM's access its passes, and tells the cycle of the last.
    pub fn serve_peer(&mut self, now: Cycle, passes: u32) -> Cycle {
        let last_pass = self.book(now, passes);
        self.update_gates();
        last_pass
    }

    /// Takes the result of an access to another block's shared memory.
    pub fn receive_from_peer(&mut self, now: Cycle, load: LoadId) {
        self.loads
            .complete_part(load, now, false, &mut self.wakeups);
    }

    /// Starts the access of a spill, in which each word is a line of the warp's local memory.
    #[inline(never)]
    fn access_spill(
        &mut self,
        gpu: &Gpu,
        warp: &Warp,
        spill: Spill,
        issuing: &mut Issuing,
        uplink: &mut Uplink,
    ) {
        let first = FIRST_SPILL_WORD + u64::from(spill.first_word);
        let line_of = |word| LineAccess::of_words(first + u64::from(word), warp.lanes);
        let lines: SmallVec<[LineAccess; 8]> = (0..spill.words).map(line_of).collect();
        let passes = Passes {
            all: spill.words,
            conflicts: 0,
        };
        self.access_lines(gpu, warp, (Space::Local, passes, &lines), issuing, uplink);
    }

    /// Starts an access to global, constant or local memory, line by line.
    #[inline(always)]
    fn access_lines(
        &mut self,
        gpu: &Gpu,
        warp: &Warp,
        (space, bank_passes, lines): (Space, Passes, &[LineAccess]),
        issuing: &mut Issuing,
        uplink: &mut Uplink,
    ) {
        let op = issuing.op;
        let is_local = space == Space::Local;
        let kind = kind_of(op.class, is_local);
        let has_result = match op.class {
            Class::Store | Class::Prefetch => false,
            Class::Atomic => op.has_result,
            _ => true,
        };
        let line_count = (lines.len() as u32).max(1);
        let (all_passes, least_passes) = match op.class {
            Class::Texture => {
                let passes = op.interval.max(bank_passes.all.into());
                (passes, passes)
            }
            _ => (
                bank_passes.all.into(),
                (bank_passes.all - bank_passes.conflicts).into(),
            ),
        };
        let passes = all_passes.max(line_count.div_ceil(gpu.l1.lines_per_cycle));
        let least_passes = least_passes.max(1);
        let counters = uplink.accounts.of(issuing.origin.launch);
        counters.l1_passes += u64::from(passes);
        counters.l1_conflicts += u64::from(passes - least_passes);
        issuing.passes += passes;
        issuing.ready = issuing
            .ready
            .max(issuing.last_pass(gpu) + if has_result { op.latency } else { 0 });

        let (reply, tag) = if op.class == Class::Prefetch {
            (Reply::Nothing, 0)
        } else if kind == Kind::LocalWrite && gpu.l1.local_write_back {
            issuing.has_local_store = true;
            (Reply::Nothing, 0)
        } else if has_result {
            (
                Reply::Load,
                self.add_parts(warp, issuing, lines.len() as u32).index(),
            )
        } else {
            issuing.stores += lines.len() as u32;
            (Reply::Store, issuing.slot.index())
        };
        let is_cached = is_local
            || matches!(op.class, Class::Constant | Class::Texture)
            || op.class == Class::Load && gpu.l1.global_loads;
        let may_bypass =
            uplink.accounts.hooks.has(Hook::BypassL1) && is_cached && kind == Kind::GlobalRead;
        let first_line = if is_local {
            self.first_local_line + issuing.slot.index() as u64 * LINES_PER_WARP
        } else {
            0
        };

        // The lines share the passes evenly.
        let mut shared_out = 0;
        for (number, line) in (1..).zip(lines) {
            let access = LineAccess {
                line: first_line + line.line,
                adds_floats: op.adds_floats,
                ..*line
            };
            let cycles = passes * number / line_count - shared_out;
            shared_out += cycles;
            let request = Request {
                access,
                kind,
                origin: issuing.origin,
                reply,
                tag: tag as u32,
                hints: op.hints,
            };
            let is_bypassed = may_bypass && bypasses_l1(issuing.now, &request, uplink);
            let pass = Pass {
                request,
                is_cached: is_cached && !is_bypassed,
                cycles,
            };
            if !self.blocked.is_empty() || !self.try_pass(gpu, issuing.now, &pass, uplink) {
                self.blocked.push_back(pass);
            }
        }
    }

    /// Gives the issuing load so many more parts. It has one besides until it has issued, so that a hit wakes no warp.
    fn add_parts(&mut self, warp: &Warp, issuing: &mut Issuing, parts: u32) -> LoadId {
        let id = *issuing.load.get_or_insert_with(|| {
            self.loads.add(Load {
                warp: issuing.slot,
                target: warp.target(issuing.op),
                stall: issuing.op.result_stall,
                issued: issuing.now,
                latency: issuing.op.latency,
                replay: 0,
                parts: 1,
                ready: issuing.now,
            })
        });
        self.loads.get(id).parts += parts;
        id
    }

    /// Gives a line its passes, unless it needs a request or an MSHR and there is none. Tells whether it has had them.
    #[inline]
    fn try_pass(&mut self, gpu: &Gpu, now: Cycle, pass: &Pass, uplink: &mut Uplink) -> bool {
        let start = self.free.max(now);
        let last = start + pass.cycles.saturating_sub(1);
        let request = &pass.request;
        if pass.is_cached && request.reply == Reply::Load {
            if !self.read_cached(last, request, uplink) {
                return false;
            }
        } else if uplink.port.has_room() {
            self.write_or_bypass(gpu, last, request, uplink);
        } else {
            uplink
                .accounts
                .of(request.origin.launch)
                .full_queues
                .crossbar += 1;
            return false;
        }
        // Accesses go through the unit in order, so even hits wait behind requests that the port has no room for.
        let has_room = Cycle(
            uplink
                .port
                .all_sent()
                .0
                .saturating_sub(gpu.l1.request_queue.into()),
        );
        self.free = (start + pass.cycles).max(has_room);
        self.passes += u64::from(pass.cycles);
        true
    }

    /// Looks a line of a load up in its cache. Tells whether the cache has taken it.
    #[inline]
    fn read_cached(&mut self, at: Cycle, request: &Request, uplink: &mut Uplink) -> bool {
        let id = LoadId::new(request.tag as usize);
        let mut hit_at = at;
        let cache = if request.kind == Kind::Constant {
            let LineAccess { line, sectors, .. } = request.access;
            hit_at = self
                .first_constants
                .access(at, line, sectors.widened(CONSTANT_SECTORS));
            &mut self.constants
        } else {
            &mut self.data
        };
        match cache.read(at, request, id, uplink) {
            Read::Refused => return false,
            Read::Hit => self
                .loads
                .complete_part(id, hit_at, false, &mut self.wakeups),
            Read::Miss(_) => {
                // An earlier miss may bring its sectors even before this pass.
                let load = self.loads.get(id);
                load.ready = load.ready.max(at + load.latency);
            }
        }
        true
    }

    /// Takes a line of a store, an atomic, a prefetch, or a load that goes past the cache.
    fn write_or_bypass(&mut self, gpu: &Gpu, at: Cycle, request: &Request, uplink: &mut Uplink) {
        let access = request.access;
        if request.kind.is_write() {
            self.data.look_up_write(at, request, uplink);
        } else if request.reply == Reply::Nothing {
            // On an H100 a prefetch brings a whole line, and only as far as the L2 cache even if it names the L1.
            let access = LineAccess::whole(access.line, Sectors::ALL);
            return uplink.send(at, Request { access, ..*request });
        }
        // A thread reads only the local memory that it has written, so the rest of a sector is never needed.
        if request.reply == Reply::Nothing {
            return self
                .data
                .install(at, request, access.sectors, access.sectors, uplink);
        }
        if request.kind == Kind::GlobalWrite
            && uplink.port.merge_store(at, access, request.origin.launch)
        {
            return self.merged_stores.push(WarpSlot::new(request.tag as usize));
        }
        uplink.send(at, *request);
        if request.kind.is_write() && gpu.l1.write_policy == WritePolicy::Through {
            let is_local = request.kind == Kind::LocalWrite;
            let valid = if is_local {
                access.sectors
            } else {
                access.whole
            };
            self.data.install(at, request, valid, Sectors::NONE, uplink);
        } else {
            self.data.lines.invalidate(access.line, access.sectors);
        }
    }

    /// Takes a reply, which is through the port in cycle `through`.
    #[inline]
    pub fn receive(
        &mut self,
        gpu: &Gpu,
        now: Cycle,
        through: Cycle,
        reply: &Packet,
        uplink: &mut Uplink,
    ) {
        let mut complete = |&id: &LoadId| {
            self.loads
                .complete_part(id, through, true, &mut self.wakeups)
        };
        match reply.reply {
            Reply::Fill if reply.kind == Kind::Constant => {
                self.constants.fill(now, reply, uplink, complete)
            }
            Reply::Fill => {
                self.data.fill(now, reply, uplink, complete);
                // The banks are taken from other accesses only if those are waiting.
                if self.free > now {
                    self.free = self.free + gpu.l1.fill_passes;
                }
            }
            Reply::Load => complete(&LoadId::new(reply.tag as usize)),
            Reply::Store => {
                let class = if reply.kind == Kind::Atomic {
                    Class::Atomic
                } else {
                    Class::Store
                };
                let done = now + gpu.operations[class].latency;
                uplink.accounts.extend(reply.origin.launch, done);
                while let Some(warp) = self.merged_stores.pop() {
                    self.wakeups.push((warp, Wakeup::Stored(done)));
                }
                let warp = WarpSlot::new(reply.tag as usize);
                self.wakeups.push((warp, Wakeup::Stored(done)));
            }
            Reply::Nothing => {}
            Reply::Bulk | Reply::TensorMap => unreachable!("the TMA takes those"),
            Reply::Prefetched => unreachable!("a slice keeps those"),
        }
    }

    /// Gives blocked lines their passes, in order, until one cannot have it. Tells whether that has opened a gate.
    #[inline]
    pub fn retry_blocked(&mut self, gpu: &Gpu, now: Cycle, uplink: &mut Uplink) -> bool {
        if self.blocked.is_empty() {
            return false;
        }
        while let Some(&pass) = self.blocked.front()
            && self.try_pass(gpu, now, &pass, uplink)
        {
            self.blocked.pop_front();
        }
        self.update_gates();
        self.blocked.is_empty()
    }
}

impl Issuing<'_> {
    /// However idle the unit is, one sub-core's passes are `core.pass_interval` apart.
    fn last_pass(&self, gpu: &Gpu) -> Cycle {
        self.now + self.passes.saturating_sub(1) * gpu.core.pass_interval
    }
}

/// Asks the mechanisms whether a load's line goes past the L1 cache.
#[cold]
fn bypasses_l1(now: Cycle, request: &Request, uplink: &mut Uplink) -> bool {
    let at = hooks::at(now, request.origin);
    uplink
        .accounts
        .hooks
        .bypass_l1(at, request.access.line * LINE_BYTES)
}

fn kind_of(class: Class, is_local: bool) -> Kind {
    match class {
        Class::Atomic | Class::SharedAtomic => Kind::Atomic,
        Class::Constant => Kind::Constant,
        Class::Store if is_local => Kind::LocalWrite,
        Class::Store => Kind::GlobalWrite,
        _ if is_local => Kind::LocalRead,
        _ => Kind::GlobalRead,
    }
}
