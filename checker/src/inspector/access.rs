//! Checks a warp's access.

use std::ops::Range;
use std::sync::Arc;

use warpstep_lowering::probe::{Owner, Strength, Touch};
use warpstep_lowering::with_host_vectors;

use super::{Inspector, RESERVED_SHARED, Signal, Who};
use crate::allocations::relative;
use crate::block::{Block, Release};
use crate::lanes;
use crate::shadow::{Record, Shadow};

/// The memory that some addresses are in.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    /// Global or constant memory.
    Global,
    /// The shared memory of the block with this rank in the cluster.
    Shared(u32),
    /// Local memory, in which the running function's variables start at this address.
    Local(u32),
}

/// Whether a lane stores what an earlier lane of the same instruction does, or with `None`, what is there already.
pub type Alike<'a> = &'a dyn Fn(usize, Option<usize>) -> bool;

/// A shadow, and for shared memory the position of the block that has it.
type Held = (Arc<Shadow>, Option<usize>);

/// What some lanes do to one kind of memory.
pub struct Accesses<'a> {
    /// Which kind.
    pub location: Location,
    /// By lane.
    pub addresses: &'a [u64; 32],
    /// The bytes from each.
    pub size: u64,
    /// What they do.
    pub touch: &'a Touch,
    /// For a plain store.
    pub alike: Option<Alike<'a>>,
    /// For the target of an asynchronous copy: the shared address of its `mbarrier`, or 0 for `cp.async`.
    pub awaited_at: Option<u64>,
}

impl Inspector {
    /// Whether these bytes are where a site's accesses went last. If only bounds are checked, nothing else matters.
    #[inline]
    pub fn is_as_before(&self, site: usize, bytes: Range<u64>) -> bool {
        let is_inside = |bounds: &Range<u64>| bounds.start <= bytes.start && bytes.end <= bounds.end;
        is_inside(&self.sites[site].bounds) && self.generation == self.checker.generation()
    }

    /// Checks the accesses of some lanes, and remembers them.
    pub fn access(&mut self, who: Who, accesses: &Accesses) {
        if self.checks.sync {
            let line = self.sites[who.site].line;
            self.ask_meetings(|meetings, leads_to| meetings.pass(who.warp, who.mask, line, leads_to));
        }
        if self.checks.race && accesses.touch.releases {
            self.fence(who, accesses.touch.strength);
        }
        let mut left = who.mask;
        while let Some(first) = lanes(left).next() {
            let (bounds, shadow) = self.find(who.site, accesses, accesses.addresses[first]);
            let room = (bounds.end - bounds.start).saturating_sub(accesses.size - 1);
            let is_inside = |lane: usize| accesses.addresses[lane].wrapping_sub(bounds.start) < room;
            let inside = with_host_vectors(
                #[inline(always)]
                || (0..32).fold(0, |inside, lane| inside | u32::from(is_inside(lane)) << lane),
            ) & left;
            if inside >> first & 1 == 0 {
                self.report_outside(who, accesses, first, &bounds);
            }
            if let Some((shadow, owner)) = shadow {
                self.follow(Who { mask: inside, ..who }, accesses, &shadow, owner);
            }
            left &= !(inside | 1 << first);
        }
    }

    /// The bytes that an access near this address may touch, and their shadow.
    fn find(&mut self, site: usize, accesses: &Accesses, address: u64) -> (Range<u64>, Option<Held>) {
        let (bounds, shadow) = match (accesses.location, &accesses.touch.variable) {
            (Location::Local(stack), Some(Owner::Local(place))) => {
                return ((stack + place.start).into()..(stack + place.end).into(), None);
            }
            (Location::Local(_), _) => return (0..u64::MAX, None),
            (Location::Shared(rank), variable) => {
                let own = if let &Some(Owner::Shared(id)) = variable {
                    self.subject.shared_variable(id)
                } else {
                    None
                };
                let owner = self.position(self.residents[self.running].block.number - self.rank + rank);
                let shadow = owner.map(|owner| (self.residents[owner].block.shared.clone(), Some(owner)));
                let is_reserved = RESERVED_SHARED.contains(&address);
                (
                    own.unwrap_or_else(|| if is_reserved { RESERVED_SHARED } else { self.subject.shared() }),
                    shadow,
                )
            }
            (Location::Global, _) => {
                if std::mem::replace(&mut self.generation, self.checker.generation()) != self.generation {
                    self.sites.iter_mut().for_each(|site| (site.latest, site.bounds) = (None, 0..0));
                }
                let latest = &mut self.sites[site].latest;
                *latest = latest
                    .take()
                    .filter(|shadow| shadow.holds(address, 1))
                    .or_else(|| self.checker.shadow(address));
                latest.clone().map_or((0..0, None), |shadow| (shadow.range.clone(), Some((shadow, None))))
            }
        };
        self.sites[site].bounds = bounds.clone();
        (bounds, shadow)
    }

    fn describe(&self, accesses: &Accesses, address: u64) -> String {
        match (accesses.location, &accesses.touch.variable) {
            (Location::Shared(_), &Some(Owner::Shared(id))) => {
                self.subject.describe_shared(address, Some(id))
            }
            (Location::Shared(_), _) => self.subject.describe_shared(address, None),
            _ => self.checker.describe(address),
        }
    }

    fn record(&self, who: Who, lane: usize) -> Record {
        // Sites beyond what a record can name are blamed as the last that it can.
        let tag = Record::tag(who.site.min(Record::SITES - 1), 32 * who.warp + lane);
        Record { time: self.order.now, block: self.residents[self.running].block.number, tag }
    }

    #[cold]
    fn report_outside(&mut self, who: Who, accesses: &Accesses, lane: usize, bounds: &Range<u64>) {
        let (address, location) = (accesses.addresses[lane], accesses.location);
        let is_freed = location == Location::Global && self.checker.is_freed(address);
        if self.checks.memory {
            let problem = if is_freed { "use after free" } else { "out of bounds" };
            self.report(("memory", problem), (self.sites[who.site].line, None), |inspector| {
                let memory = match location {
                    Location::Local(_) => {
                        relative(address as i32 as u64, bounds, "the function's local variables")
                    }
                    _ => inspector.describe(accesses, address),
                };
                (vec![inspector.side(inspector.record(who, lane))], Some(memory))
            });
        }
    }

    /// Does the checks that need a shadow, for lanes that are within it.
    fn follow(&mut self, who: Who, accesses: &Accesses, shadow: &Shadow, owner: Option<usize>) {
        let &Accesses { addresses, size, touch, .. } = accesses;
        if shadow.written().is_some() {
            for lane in lanes(shadow.incomplete(who.mask, addresses, size)) {
                let (address, read) = (addresses[lane], touch.used | touch.carried);
                let missing = if read == 0 { 0 } else { shadow.unwritten(address, size.min(32)) & read };
                if missing != 0 {
                    self.report_unwritten(who, accesses, shadow, lane, missing);
                }
                if touch.writes {
                    shadow.mark(address..address + size);
                }
            }
        }
        if self.checks.race {
            if touch.strength != Strength::Weak {
                self.signal(who, accesses, owner);
            }
            self.find_races(who, accesses, shadow, owner);
        }
    }

    #[cold]
    fn report_unwritten(
        &mut self,
        who: Who,
        accesses: &Accesses,
        shadow: &Shadow,
        lane: usize,
        missing: u32,
    ) {
        let (address, Touch { used, structure, .. }) = (accesses.addresses[lane], accesses.touch);
        if missing & used != 0
            || !shadow.is_any_written(
                address.saturating_add_signed(structure.start)..address.saturating_add_signed(structure.end),
            )
        {
            self.report(
                ("init", "read of memory that nothing wrote"),
                (self.sites[who.site].line, None),
                |inspector| {
                    let memory = inspector.describe(accesses, address + u64::from(missing.trailing_zeros()));
                    (vec![inspector.side(inspector.record(who, lane))], Some(memory))
                },
            );
        }
    }

    /// A strong read learns what strong writes to its address have passed on, and a strong write passes on its fence.
    fn signal(&mut self, who: Who, Accesses { addresses, touch, .. }: &Accesses, owner: Option<usize>) {
        let (order, number) = (&mut self.order, self.residents[self.running].block.number);
        for lane in lanes(who.mask) {
            let warp = &self.residents[self.running].block.warps[who.warp];
            let (mut view, own) =
                (warp.view, warp.releases.as_ref().map_or(Release::default(), |releases| releases[lane]));
            let signals = owner.map_or(&mut self.signals, |owner| &mut self.residents[owner].signals);
            let old = signals.get(&addresses[lane]).copied().unwrap_or_default();
            let within_block = if old.block == number { old.release.within_block } else { 0 };
            if touch.reads {
                view = [old.release.anywhere, within_block]
                    .into_iter()
                    .fold(view, |view, other| order.join(view, other));
            }
            if touch.writes && own != Release::default() {
                let anywhere = order.join(old.release.anywhere, own.anywhere);
                let within_block = if own.anywhere == own.within_block {
                    within_block
                } else {
                    order.join(within_block, own.within_block)
                };
                signals.insert(
                    addresses[lane],
                    Signal { release: Release { anywhere, within_block }, block: number },
                );
            }
            self.residents[self.running].block.warps[who.warp].view = view;
            if let Some(owner) = owner.filter(|_| !touch.writes) {
                let Block { bulk_copies, shared, .. } = &mut self.residents[owner].block;
                bulk_copies
                    .extract_if(.., |(barrier, _)| *barrier == addresses[lane])
                    .for_each(|(_, bytes)| Block::land(shared, bytes, 0));
            }
        }
    }

    fn find_races(&mut self, who: Who, accesses: &Accesses, shadow: &Shadow, owner: Option<usize>) {
        let &Accesses { addresses, size, touch, awaited_at, .. } = accesses;
        let flags = [0, Record::STRONG | Record::NARROW, Record::STRONG][touch.strength as usize]
            | if awaited_at.is_some() { Record::IN_FLIGHT } else { 0 };
        let since = owner.map_or(self.order.launch_start, |owner| self.residents[owner].block.start);
        let (cells, first, mut races) = (shadow.cells(), self.record(who, 0), Vec::new());
        let (block, order) = (&self.residents[self.running].block, &mut self.order);
        // A cell keeps two reads, so a third of the same bytes adds nothing.
        let repeats = (1..32)
            .fold(0, |all, lane| all | u32::from(addresses[lane] == addresses[lane - 1]) << lane)
            & who.mask << 1;
        let mask = if touch.writes { who.mask } else { who.mask & !(repeats & repeats << 1) };
        let mut visit = |lane: usize, word: usize, bytes: u32, writes: bool| {
            let (new, thread) = (
                Record { tag: first.tag | Record::tag(0, lane) | flags | bytes, ..first },
                32 * who.warp + lane,
            );
            if let Some(earlier) = cells[word].visit(
                new,
                writes,
                #[inline(always)]
                |old| block.precedes(order, since, old, thread),
            ) {
                races.push((word, new, earlier));
            }
        };
        let word = |lane: usize| (addresses[lane] / 4 - shadow.range.start / 4) as usize;
        match (size, touch.writes) {
            (4, false) => lanes(mask).for_each(|lane| visit(lane, word(lane), Record::BYTES, false)),
            (4, true) => lanes(mask).for_each(|lane| visit(lane, word(lane), Record::BYTES, true)),
            (_, writes) => lanes(mask).for_each(|lane| {
                shadow.words(addresses[lane], size).for_each(|(word, bytes)| visit(lane, word, bytes, writes))
            }),
        }
        for (word, new, earlier) in races {
            if self.is_harmless(who, accesses, new, earlier) {
                // Whichever thread reads next may have written it too.
                cells[word].make_unanimous();
            }
        }
        let Some((barrier, owner)) = awaited_at.zip(owner) else { return };
        for bytes in lanes(who.mask).map(|lane| addresses[lane]..addresses[lane] + size) {
            let block = &mut self.residents[owner].block;
            let warp = &mut block.warps[who.warp];
            if barrier == 0 {
                warp.copies.push_back((warp.groups, bytes))
            } else {
                block.bulk_copies.push((barrier, bytes))
            }
        }
    }

    /// Whether two writes in a race store the same value. Reports the race if not.
    #[cold]
    fn is_harmless(
        &mut self,
        who: Who,
        accesses: &Accesses,
        new: Record,
        (old, wrote): (Record, bool),
    ) -> bool {
        let (lane, other, address) =
            (new.thread() % 32, old.thread() % 32, accesses.addresses[new.thread() % 32]);
        let is_same_instruction = (old.site(), old.block, old.thread() / 32)
            == (new.site(), new.block, who.warp)
            && other < lane
            && who.mask >> other & 1 == 1
            && accesses.addresses[other] == address;
        let is_in_flight = old.tag & Record::IN_FLIGHT != 0;
        if wrote
            && !is_in_flight
            && accesses.alike.is_some_and(|alike| alike(lane, is_same_instruction.then_some(other)))
        {
            return true;
        }
        let problem = match (is_in_flight, old.block == new.block) {
            (true, _) => "access to the target of a copy that nothing has waited for",
            (_, true) => "data race within a block",
            (_, false) => "data race between blocks",
        };
        self.report(
            ("race", problem),
            (self.sites[new.site()].line, Some(self.sites[old.site()].line)),
            |inspector| {
                (vec![inspector.side(new), inspector.side(old)], Some(inspector.describe(accesses, address)))
            },
        );
        false
    }
}
