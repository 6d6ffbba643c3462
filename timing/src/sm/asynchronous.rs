//! Joins an SM's warps to its asynchronous units: hands over their commands, and brings the news back at its cycle.

use warpstep_machine_code::Queue;

use super::cluster_port::{BlockId, Content, Message, Peer};
use super::crossbar_port::Uplink;
use super::scoreboard::Readiness;
use super::sub_core::Wait;
use super::timers::Timer;
use super::tma::{Job, Progress};
use super::{Context, Sm};
use crate::cache::LINE_BYTES;
use crate::counters::Stall;
use crate::event::Origin;
use crate::index::WarpSlot;
use crate::program::Op;
use crate::{Command, Cta, CtaSlot, Cycle, Direction, Gpu, LaunchId, Signal, bits};

impl Sm {
    /// Hands a `wgmma` to its warp's tensor core.
    pub(super) fn start_product(&mut self, gpu: &Gpu, slot: WarpSlot, op: &Op) {
        let warp = &mut self.warps[slot.index()];
        let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];
        let other_passes = self.load_store.passes;
        let booking = sub_core
            .tensor_core
            .take(&gpu.wgmma, self.now, op.product, other_passes);
        sub_core.multiply_until(self.now, booking.end);
        warp.hold(booking.has_room, Stall::Gmma);
        let fetch_latency = match op.product.a_registers {
            0 => gpu.wgmma.fetch_latency,
            _ => 0,
        };
        warp.products.add(booking.end + op.latency + fetch_latency);
        self.accounts
            .of(warp.origin.launch)
            .asynchronous
            .wgmma_cycles += booking.cycles;
    }

    /// Closes a warp's open group.
    pub(super) fn commit_group(&mut self, slot: WarpSlot, queue: Queue) {
        let warp = &mut self.warps[slot.index()];
        match queue {
            Queue::Copies => warp.copies.commit(),
            Queue::BulkCopies => warp.bulk_copies.commit(),
            Queue::Products => return warp.products.commit(),
        }
        self.retire_groups(slot);
    }

    /// Forgets a warp's groups of copies that are complete, and lets go the updates that have waited for them.
    pub(super) fn retire_groups(&mut self, slot: WarpSlot) {
        let warp = &mut self.warps[slot.index()];
        warp.bulk_copies.retire();
        while let Some((end, update)) = warp.copies.retire() {
            let block = self.blocks[warp.cta.index()].id;
            let timer = Timer::Signal(block, Signal::Mbarrier(update));
            self.timers.set(end.max(self.now + 1), timer);
        }
        self.arrival = self.arrival.min(self.timers.next());
    }

    /// Carries out the commands of a micro-operation that has issued.
    pub(super) fn give_commands(&mut self, gpu: &Gpu, slot: WarpSlot, op: &Op) {
        let warp = &mut self.warps[slot.index()];
        let block = &self.blocks[warp.cta.index()];
        let origin = Origin {
            instruction: op.instruction,
            ..warp.origin
        };
        for (command, lines) in warp.trace.commands(warp.step(), op.instruction) {
            match command {
                Command::UpdateAfterCopies(update) => warp.copies.update_after(update),
                Command::Update(rank, update) => {
                    // It must not overtake the stores that it tells of.
                    let sent = self.network.transmit(self.now, 0);
                    let content = Content::Signal(Signal::Mbarrier(update));
                    self.network
                        .send(sent, block.peer(self.id, rank.into()), content);
                }
                Command::Copy(copy) => {
                    let writes_global =
                        matches!(copy.direction, Direction::Store | Direction::Reduce);
                    let group = writes_global.then(|| warp.bulk_copies.open());
                    if writes_global {
                        warp.bulk_copies.add();
                    }
                    let ranks = bits(copy.ranks.into());
                    let job = Job {
                        copy,
                        hints: op.hints,
                        origin,
                        block: block.id,
                        warp: slot,
                        group,
                        receivers: ranks.map(|rank| block.peer(self.id, rank)).collect(),
                        start: self.now + op.latency.max(1),
                        unsent: lines.len() as u32,
                        unanswered: 0,
                    };
                    self.tma.take(job, lines);
                    warp.queued_bulk_copies += 1;
                    warp.has_filled_tma = warp.queued_bulk_copies >= gpu.tma.queue;
                    // The launch does not end before the copy, even if its warp does.
                    self.accounts.tenant(origin.launch).unanswered += 1;
                    let counters = &mut self.accounts.of(origin.launch).asynchronous;
                    counters.bulk_copies += 1;
                    counters.bulk_bytes += u64::from(copy.bytes * copy.ranks.count_ones().max(1));
                }
            }
        }
        self.arrival = self.arrival.min(self.tma.next);
        self.retire_groups(slot);
    }

    /// Sends on the accesses to other blocks' shared memory that a warp has just issued.
    pub(super) fn send_peer_accesses(&mut self, slot: WarpSlot) {
        let warp = &mut self.warps[slot.index()];
        let block = &self.blocks[warp.cta.index()];
        for access in self.load_store.peer_accesses.drain(..) {
            let sent = self.network.transmit(access.last_pass, access.passes);
            let content = Content::Access(access.passes, access.load.map(|load| (self.id, load)));
            let arrival = self
                .network
                .send(sent, block.peer(self.id, access.rank.into()), content);
            warp.stores_complete = warp.stores_complete.max(arrival);
            self.accounts.extend(block.id.launch, arrival);
            let bytes = u64::from(access.passes) * LINE_BYTES;
            self.accounts.of(block.id.launch).asynchronous.cluster_bytes += bytes;
        }
    }

    /// Lets the TMA work, if its cycle has come, and acts on what has come of its copies.
    pub(super) fn run_tma(&mut self, context: &mut Context) {
        while self.tma.next <= self.now {
            let mut uplink = Uplink {
                port: &mut self.port,
                accounts: &mut self.accounts,
                mail: context.mail,
            };
            self.tma
                .advance(context.gpu, self.now, &mut uplink, &mut self.network);
        }
        for index in 0..self.tma.progress.len() {
            match self.tma.progress[index] {
                Progress::Complete(job, end) => self.timers.set(end, Timer::CopyComplete(job)),
                Progress::Sent(slot) => {
                    let warp = &mut self.warps[slot.index()];
                    warp.queued_bulk_copies -= 1;
                    warp.has_filled_tma = warp.queued_bulk_copies >= context.gpu.tma.queue;
                    let floor = Readiness::new(self.now, Stall::LgThrottle);
                    self.resume(slot, Wait::Memory, floor, context);
                }
            }
        }
        self.tma.progress.clear();
    }

    /// Tells those who wait for a bulk copy that it is complete.
    pub(super) fn complete_copy(&mut self, number: u32, context: &mut Context) {
        let now = self.now;
        let job = self.tma.job(number);
        let launch = job.origin.launch;
        let signal = Signal::Mbarrier(job.copy.update);
        let content = match job.copy.direction {
            Direction::Load => {
                Content::Multicast(signal, job.copy.bytes.div_ceil(LINE_BYTES as u32))
            }
            _ => Content::Signal(signal),
        };
        for &peer in &job.receivers {
            // Another block has the data only from the next epoch on, even if it shares this SM.
            if peer.block == job.block {
                self.timers.set(now, Timer::Signal(peer.block, signal));
            } else {
                self.network.send(now, peer, content);
                self.accounts.of(launch).asynchronous.cluster_bytes += u64::from(job.copy.bytes);
            }
        }
        if let Some(group) = job.group {
            let slot = job.warp;
            self.warps[slot.index()].bulk_copies.complete(group, now);
            self.retire_groups(slot);
            self.resume(
                slot,
                Wait::Memory,
                Readiness::new(now, Stall::LongScoreboard),
                context,
            );
        }
        self.tma.remove(number);
        self.accounts.tenant(launch).unanswered -= 1;
        self.accounts.extend(launch, now);
    }

    /// Acts on a message from an SM of its GPC.
    pub(super) fn take_message(&mut self, message: Message, context: &mut Context) {
        let now = self.now;
        let block = message.to.block;
        match message.content {
            Content::Signal(signal) => self.deliver(block, signal, context),
            Content::Multicast(signal, lines) => {
                let through = self.port.receive_multicast(now, lines);
                self.timers.set(through, Timer::Signal(block, signal));
            }
            Content::Access(passes, reader) => {
                let last_pass = self.load_store.serve_peer(now, passes);
                let served = self.network.serve(now, passes).max(last_pass);
                if let Some((sm, load)) = reader {
                    let at = served + context.gpu.cluster.access_latency;
                    self.network
                        .send(at, Peer { sm, block }, Content::Data(load));
                }
            }
            Content::Data(load) => self.load_store.receive_from_peer(now, load),
        }
    }

    /// Gives a block a signal, unless it has ended.
    pub(super) fn deliver(&mut self, id: BlockId, signal: Signal, context: &mut Context) {
        let Some(position) = self.blocks.iter().position(|block| block.is(id)) else {
            return;
        };
        let cta = Cta {
            launch: id.launch,
            slot: CtaSlot::new(position),
        };
        context.workload.signal(cta, signal);
        self.wake_sleepers(cta, self.now, context);
    }

    /// Passes on what a warp's step, or its end, means for others in cycle `at`: it may have ended a phase of an
    /// `mbarrier`, or have been the last to come to its cluster's barrier.
    #[inline]
    pub(super) fn spread_news(&mut self, cta: Cta, at: Cycle, context: &mut Context) {
        self.wake_sleepers(cta, at, context);
        let block = &self.blocks[cta.slot.index()];
        if let Some(sms) = &block.cluster
            && let Some(completion) = context.workload.take_cluster_completion(cta)
        {
            for rank in 0..sms.len() {
                self.network
                    .send_release(completion, block.peer(self.id, rank));
            }
        }
    }

    /// Cuts short the sleep of a block's warps for which what they wait for has happened, in cycle `at`.
    #[inline]
    fn wake_sleepers(&mut self, cta: Cta, at: Cycle, context: &mut Context) {
        let block = &mut self.blocks[cta.slot.index()];
        if block.sleeping == 0 {
            return;
        }
        let woken = context.workload.woken(cta, block.sleeping);
        block.sleeping &= !woken;
        for number in bits(woken.into()) {
            let wake = at + context.gpu.core.wake_latency;
            self.timers
                .bring_forward(Timer::Wake(block.warps[number]), wake);
        }
    }

    /// Takes a message that is on its way here.
    pub(crate) fn expect(&mut self, message: Message) {
        self.network.expect(message);
    }

    /// Takes the messages that it has sent.
    pub(crate) fn take_outbox(&mut self) -> impl Iterator<Item = Message> {
        self.network.outbox.drain(..)
    }

    /// Whether a copy or a signal is under way, which may yet end a warp's wait.
    pub(crate) fn has_news_under_way(&self) -> bool {
        let awaits_copies = self.warps.iter().any(|warp| warp.copies.has_update());
        awaits_copies
            || !self.tma.is_idle()
            || self.timers.has_signal()
            || self.network.next_arrival() != Cycle::NEVER
    }

    /// Drops what is left of a launch that has ended.
    pub(crate) fn forget(&mut self, launch: LaunchId) {
        self.accounts.clear(launch);
        self.tma.forget(launch);
        self.network.forget(launch);
        self.timers.forget(launch);
    }
}
