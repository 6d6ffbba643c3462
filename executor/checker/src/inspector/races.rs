//! Finds accesses that nothing orders.

use warpstep_lowering::mask::lanes;
use warpstep_lowering::{inlined, with_host_vectors};

use super::{Accesses, Inspector, Signal, Who};
use crate::block::{Block, Release};
use crate::shadow::{Record, Shadow};

impl Inspector {
    /// A strong read learns what strong writes to its address have passed on, and a strong write passes on its fence.
    pub(super) fn signal(
        &mut self,
        who: Who,
        Accesses {
            addresses, touch, ..
        }: &Accesses,
        owner: Option<usize>,
    ) {
        let (order, number) = (&mut self.order, self.residents[self.running].block.number);
        for lane in lanes(who.mask) {
            let warp = &self.residents[self.running].block.warps[who.warp];
            let (mut view, own) = (
                warp.view,
                warp.releases
                    .as_ref()
                    .map_or(Release::default(), |releases| releases[lane]),
            );
            let signals = owner.map_or(&mut self.signals, |owner| {
                &mut self.residents[owner].signals
            });
            let old = signals.get(&addresses[lane]).copied().unwrap_or_default();
            let within_block = if old.block == number {
                old.release.within_block
            } else {
                0
            };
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
                    Signal {
                        release: Release {
                            anywhere,
                            within_block,
                        },
                        block: number,
                    },
                );
            }
            self.residents[self.running].block.warps[who.warp].view = view;
            if let Some(owner) = owner.filter(|_| !touch.writes) {
                let Block {
                    bulk_copies,
                    shared,
                    ..
                } = &mut self.residents[owner].block;
                bulk_copies
                    .extract_if(.., |(barrier, _)| *barrier == addresses[lane])
                    .for_each(|(_, bytes)| Block::land(shared, bytes, 0));
            }
        }
    }

    pub(super) fn find_races(
        &mut self,
        who: Who,
        accesses: &Accesses,
        shadow: &Shadow,
        owner: Option<usize>,
    ) {
        let &Accesses {
            addresses,
            size,
            touch,
            awaited_at,
            ..
        } = accesses;
        let flags = [0, Record::STRONG | Record::NARROW, Record::STRONG][touch.strength as usize]
            | if awaited_at.is_some() {
                Record::IN_FLIGHT
            } else {
                0
            };
        let since = owner.map_or(self.order.launch_start, |owner| {
            self.residents[owner].block.start
        });
        let (cells, first, mut races) = (shadow.cells(), self.record(who, 0), Vec::new());
        let (block, order) = (&self.residents[self.running].block, &mut self.order);
        // A cell keeps two reads, so a third of the same bytes adds nothing.
        let mask = if touch.writes {
            who.mask
        } else {
            let repeats = repeated_addresses(addresses) & who.mask << 1;
            who.mask & !(repeats & repeats << 1)
        };
        let mut visit = inlined(
            #[inline(always)]
            |lane: usize, word: usize, bytes: u32, writes: bool| {
                let (new, thread) = (
                    Record {
                        tag: first.tag | Record::tag(0, lane) | flags | bytes,
                        ..first
                    },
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
            },
        );
        let origin = shadow.range.start / 4;
        let word = |lane: usize| (addresses[lane] / 4 - origin) as usize;
        // Each loop is compiled for its own case.
        match (size, touch.writes) {
            (4, false) => {
                for lane in lanes(mask) {
                    visit(lane, word(lane), Record::BYTES, false)
                }
            }
            (4, true) => {
                for lane in lanes(mask) {
                    visit(lane, word(lane), Record::BYTES, true)
                }
            }
            (_, writes) => {
                for lane in lanes(mask) {
                    for (word, bytes) in shadow.words(addresses[lane], size) {
                        visit(lane, word, bytes, writes)
                    }
                }
            }
        }
        for (word, new, earlier) in races {
            if self.is_harmless(who, accesses, new, earlier) {
                // Whichever thread reads next may have written it too.
                cells[word].make_unanimous();
            }
        }
        let Some((barrier, owner)) = awaited_at.zip(owner) else {
            return;
        };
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
        let (lane, other, address) = (
            new.thread() % 32,
            old.thread() % 32,
            accesses.addresses[new.thread() % 32],
        );
        let is_same_instruction = (old.site(), old.block, old.thread() / 32)
            == (new.site(), new.block, who.warp)
            && other < lane
            && who.mask >> other & 1 == 1
            && accesses.addresses[other] == address;
        let is_in_flight = old.tag & Record::IN_FLIGHT != 0;
        if wrote
            && !is_in_flight
            && accesses
                .alike
                .is_some_and(|alike| alike(lane, is_same_instruction.then_some(other)))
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
            (
                self.sites[new.site()].line,
                Some(self.sites[old.site()].line),
            ),
            |inspector| {
                (
                    vec![inspector.side(new), inspector.side(old)],
                    Some(inspector.describe(accesses, address)),
                )
            },
        );
        false
    }
}

/// The lanes whose address is that of the lane before.
#[inline(always)]
fn repeated_addresses(addresses: &[u64; 32]) -> u32 {
    with_host_vectors(
        #[inline(always)]
        || {
            let mut before = [!addresses[0]; 32];
            before[1..].copy_from_slice(&addresses[..31]);
            let mut repeats = 0;
            for lane in 0..32 {
                repeats |= u32::from(addresses[lane] == before[lane]) << lane;
            }
            repeats
        },
    )
}
