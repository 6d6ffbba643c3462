//! What a running block's threads know of each other's accesses.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use warpstep_lowering::mask::lanes;

use crate::order::{Local, Order, View};
use crate::shadow::{Record, Shadow};

/// What a fence has made ready for the next strong write to pass on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Release {
    /// To any thread, and to those of the same block.
    pub anywhere: View,
    pub within_block: View,
}

#[derive(Default)]
pub(crate) struct Warp {
    /// Each lane has seen all the others' accesses before this time.
    floor: u32,
    /// By lane and then other lane, likewise; only once some of the lanes have met without the rest.
    known: Option<Box<[[u32; 32]; 32]>>,
    /// What any of its lanes has learnt from other warps, apart from the block's barrier.
    pub view: View,
    /// By lane, once any has passed a fence.
    pub releases: Option<Box<[Release; 32]>>,
    /// Its `cp.async` copies that nothing has waited for: the group and the shared bytes of each.
    pub copies: VecDeque<(u32, Range<u64>)>,
    pub groups: u32,
}

pub(crate) struct Block {
    pub number: u32,
    pub start: u32,
    /// The time of the latest barrier for all its threads.
    floor: u32,
    pub warps: Vec<Warp>,
    pub shared: Arc<Shadow>,
    /// By barrier: what the threads that have arrived know, if it is for only some.
    pub arrivals: [View; 16],
    /// Bulk copies that nothing has waited for: the address of the `mbarrier` and the shared bytes of each.
    pub bulk_copies: Vec<(u64, Range<u64>)>,
}

impl Block {
    pub fn new(number: u32, warps: usize, shared: Arc<Shadow>, start: u32) -> Self {
        let warps = (0..warps).map(|_| Warp::default()).collect();
        Self {
            number,
            start,
            floor: start,
            warps,
            shared,
            arrivals: [0; 16],
            bulk_copies: Vec::new(),
        }
    }

    /// Whether an access happened before whatever one of its threads does now. Records before `since` are stale.
    #[inline(always)]
    pub fn precedes(&self, order: &mut Order, since: u32, record: Record, thread: usize) -> bool {
        if record.block != self.number {
            return record.time < since
                || self.warps[thread / 32].view != 0 && self.is_known(order, record, thread);
        }
        record.time < self.floor.max(since)
            || record.thread() == thread
            || self.is_known(order, record, thread)
    }

    fn is_known(&self, order: &mut Order, record: Record, thread: usize) -> bool {
        let (warp, other) = (&self.warps[thread / 32], record.thread());
        let met = || {
            warp.known
                .as_ref()
                .map_or(0, |known| known[thread % 32][other % 32])
                .max(warp.floor)
        };
        record.block == self.number && other / 32 == thread / 32 && record.time < met()
            || warp.view != 0 && order.sees(warp.view, record)
    }

    /// Some lanes of a warp synchronise. `is_all` says that it has no others.
    pub fn meet(&mut self, order: &mut Order, warp: usize, mask: u32, is_all: bool) {
        pool_releases(&mut self.warps[warp..=warp], mask, order);
        let (warp, now) = (&mut self.warps[warp], order.tick());
        if is_all {
            warp.floor = now;
            return;
        }
        let known = warp.known.get_or_insert_default();
        let mut joined = [0; 32];
        for lane in lanes(mask) {
            joined = std::array::from_fn(|other| joined[other].max(known[lane][other]));
            joined[lane] = now;
        }
        lanes(mask).for_each(|lane| known[lane] = joined);
    }

    /// All that some lanes of a warp have done or seen.
    pub fn snapshot(&self, order: &mut Order, warp: usize, mask: u32) -> View {
        let (own, now) = (&self.warps[warp], order.tick());
        let mut times = [own.floor; 32];
        for (known, lane) in own
            .known
            .iter()
            .flat_map(|known| lanes(mask).map(move |lane| (known, lane)))
        {
            times = std::array::from_fn(|other| times[other].max(known[lane][other]));
        }
        lanes(mask).for_each(|lane| times[lane] = now);
        let leaf = order.leaf(Local {
            block: self.number,
            floor: self.floor,
            warp,
            lanes: times,
        });
        order.join(leaf, own.view)
    }

    /// All its threads pass a barrier.
    pub fn pass_barrier(&mut self, order: &mut Order) {
        pool_releases(&mut self.warps, u32::MAX, order);
        self.floor = order.tick();
        let mut views: Vec<View> = self
            .warps
            .iter()
            .map(|warp| warp.view)
            .filter(|&view| view != 0)
            .collect();
        views.dedup();
        let view = views.into_iter().fold(0, |all, view| order.join(all, view));
        self.warps.iter_mut().for_each(|warp| warp.view = view);
    }

    /// The shared bytes of each copy that nothing has waited for.
    pub fn copies_in_flight(&self) -> impl Iterator<Item = &Range<u64>> {
        let copies = self.warps.iter().flat_map(|warp| &warp.copies);
        let bulk_copies = self.bulk_copies.iter().map(|(_, bytes)| bytes);
        copies.map(|(_, bytes)| bytes).chain(bulk_copies)
    }

    /// Some copies to its shared memory are complete, as of this time.
    pub fn land(shared: &Shadow, bytes: Range<u64>, time: u32) {
        shared
            .words(bytes.start, bytes.end - bytes.start)
            .for_each(|(word, _)| shared.cells()[word].settle(time));
    }
}

/// Once some lanes of some warps have met, a strong write by any of them passes on the fences of all.
fn pool_releases(warps: &mut [Warp], mask: u32, order: &mut Order) {
    let releases = warps.iter().filter_map(|warp| warp.releases.as_deref());
    let mut views: Vec<View> = releases
        .flat_map(|own| lanes(mask).map(|lane| own[lane].anywhere))
        .filter(|&view| view != 0)
        .collect();
    views.dedup();
    let Some(all) = views.into_iter().reduce(|all, view| order.join(all, view)) else {
        return;
    };
    for releases in warps
        .iter_mut()
        .map(|warp| warp.releases.get_or_insert_default())
    {
        for lane in lanes(mask) {
            let Release {
                anywhere,
                within_block,
            } = releases[lane];
            releases[lane] = Release {
                anywhere: all,
                within_block: if within_block == anywhere {
                    all
                } else {
                    within_block
                },
            };
        }
    }
}
