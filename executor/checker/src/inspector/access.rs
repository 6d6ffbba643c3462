//! Checks a warp's access.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use warpstep_lowering::mask::{lanes, lanes_among};
use warpstep_lowering::probe::{Owner, Strength, Touch};
use warpstep_lowering::with_host_vectors;

use super::{Inspector, RESERVED_SHARED, Who};
use crate::allocations::relative;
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
    /// By lane: the doubts that a store takes along, or that a load is to give. See [`Touch::elements`].
    pub doubts: Option<&'a [Cell<u32>; 32]>,
}

impl Accesses<'_> {
    /// The bytes that some lanes touch between them.
    #[inline(always)]
    fn extent(&self, mask: u32) -> Range<u64> {
        let (low, high) = with_host_vectors(
            #[inline(always)]
            || {
                let mut low = u64::MAX;
                let mut high = 0;
                for lane in 0..32 {
                    let kept = 0_u64.wrapping_sub((mask >> lane & 1).into());
                    low = low.min(self.addresses[lane] | !kept);
                    high = high.max(self.addresses[lane] & kept);
                }
                (low, high)
            },
        );
        low..high.saturating_add(self.size)
    }

    /// Those of some lanes whose bytes are all within some bounds.
    fn lanes_inside(&self, mask: u32, bounds: &Range<u64>) -> u32 {
        let room = (bounds.end - bounds.start).saturating_sub(self.size - 1);
        lanes_among(mask, |lane| {
            self.addresses[lane].wrapping_sub(bounds.start) < room
        })
    }
}

fn contains(bounds: &Range<u64>, bytes: &Range<u64>) -> bool {
    bounds.start <= bytes.start && bytes.end <= bounds.end
}

impl Inspector {
    /// Whether these bytes are where a site's accesses went last. If only bounds are checked, nothing else matters.
    #[inline]
    pub fn is_as_before(&self, site: usize, bytes: Range<u64>) -> bool {
        contains(&self.sites[site].bounds, &bytes) && self.generation == self.checker.generation()
    }

    /// Checks the accesses of some lanes, and remembers them.
    pub fn access(&mut self, who: Who, accesses: &Accesses) {
        if self.checks.sync {
            let line = self.sites[who.site].line;
            self.ask_meetings(|meetings, leads_to| {
                meetings.pass(who.warp, who.mask, line, leads_to)
            });
        }
        if self.checks.race && accesses.touch.releases {
            self.fence(who, accesses.touch.strength);
        }
        let mut left = who.mask;
        while let Some(first) = lanes(left).next() {
            let (bounds, shadow) = self.find(who.site, accesses, accesses.addresses[first]);
            let mut inside = left;
            let mut extent = accesses.extent(left);
            // An extent that ends at the last address may have been cut short.
            if !contains(&bounds, &extent) || extent.end == u64::MAX {
                inside = accesses.lanes_inside(left, &bounds);
                extent = accesses.extent(inside);
            }
            if inside >> first & 1 == 0 {
                self.report_outside(who, accesses, first, &bounds);
            }
            if let Some((shadow, owner)) = shadow {
                if inside != 0 {
                    let who = Who {
                        mask: inside,
                        ..who
                    };
                    self.follow(who, accesses, &extent, &shadow, owner);
                }
                let site = &mut self.sites[who.site];
                match owner {
                    Some(_) => site.latest_shared = Some(shadow),
                    None => site.latest = Some(shadow),
                }
            }
            left &= !(inside | 1 << first);
        }
    }

    /// The bytes that an access near this address may touch, and their shadow. That is taken from the site, to which
    /// the caller gives it back, since counting references would take a tenth of a checked run.
    fn find(
        &mut self,
        site: usize,
        accesses: &Accesses,
        address: u64,
    ) -> (Range<u64>, Option<Held>) {
        let (bounds, shadow) = match (accesses.location, &accesses.touch.variable) {
            (Location::Local(stack), Some(Owner::Local(place))) => {
                return (
                    (stack + place.start).into()..(stack + place.end).into(),
                    None,
                );
            }
            (Location::Local(_), _) => return (0..u64::MAX, None),
            (Location::Shared(rank), variable) => {
                let owner =
                    self.position(self.residents[self.running].block.number - self.rank + rank);
                let site = &mut self.sites[site];
                let shadow = owner.map(|owner| {
                    let shared = &self.residents[owner].block.shared;
                    let latest = site.latest_shared.take();
                    let latest = latest.filter(|latest| Arc::ptr_eq(latest, shared));
                    (latest.unwrap_or_else(|| shared.clone()), Some(owner))
                });
                // A site's variable is always the same.
                let own = site.variable.get_or_init(|| match variable {
                    &Some(Owner::Shared(id)) => self.subject.shared_variable(id),
                    _ => None,
                });
                let bounds = match own {
                    Some(bytes) => bytes.clone(),
                    None if RESERVED_SHARED.contains(&address) => RESERVED_SHARED,
                    None => self.subject.shared(),
                };
                (bounds, shadow)
            }
            (Location::Global, _) => {
                if std::mem::replace(&mut self.generation, self.checker.generation())
                    != self.generation
                {
                    self.sites
                        .iter_mut()
                        .for_each(|site| (site.latest, site.bounds) = (None, 0..0));
                }
                let latest = self.sites[site].latest.take();
                let shadow = latest
                    .filter(|shadow| shadow.holds(address, 1))
                    .or_else(|| self.checker.shadow(address));
                shadow.map_or((0..0, None), |shadow| {
                    (shadow.range.clone(), Some((shadow, None)))
                })
            }
        };
        self.sites[site].bounds = bounds.clone();
        (bounds, shadow)
    }

    pub(super) fn describe(&self, accesses: &Accesses, address: u64) -> String {
        match (accesses.location, &accesses.touch.variable) {
            (Location::Shared(_), &Some(Owner::Shared(id))) => {
                self.subject.describe_shared(address, Some(id))
            }
            (Location::Shared(_), _) => self.subject.describe_shared(address, None),
            _ => self.checker.describe(address),
        }
    }

    pub(super) fn record(&self, who: Who, lane: usize) -> Record {
        // Sites beyond what a record can name are blamed as the last that it can.
        let tag = Record::tag(who.site.min(Record::SITES - 1), 32 * who.warp + lane);
        Record {
            time: self.order.now,
            block: self.residents[self.running].block.number,
            tag,
        }
    }

    #[cold]
    fn report_outside(&mut self, who: Who, accesses: &Accesses, lane: usize, bounds: &Range<u64>) {
        let (address, location) = (accesses.addresses[lane], accesses.location);
        let is_freed = location == Location::Global && self.checker.is_freed(address);
        if self.checks.memory {
            let problem = if is_freed {
                "use after free"
            } else {
                "out of bounds"
            };
            self.report(
                ("memory", problem),
                (self.sites[who.site].line, None),
                |inspector| {
                    let memory = match location {
                        Location::Local(_) => relative(
                            address as i32 as u64,
                            bounds,
                            "the function's local variables",
                        ),
                        _ => inspector.describe(accesses, address),
                    };
                    (
                        vec![inspector.side(inspector.record(who, lane))],
                        Some(memory),
                    )
                },
            );
        }
    }

    /// Does the checks that need a shadow, for lanes that are within it. `extent` has all their bytes.
    fn follow(
        &mut self,
        who: Who,
        accesses: &Accesses,
        extent: &Range<u64>,
        shadow: &Shadow,
        owner: Option<usize>,
    ) {
        if shadow.written().is_some() {
            self.track_writes(who, accesses, extent, shadow, owner);
        }
        if self.checks.race {
            if accesses.touch.strength != Strength::Weak {
                self.record_deferred_reads();
                self.signal(who, accesses, owner);
            }
            if owner.is_some() && self.defer(who, accesses, extent) {
                return;
            }
            self.find_races(who, accesses, shadow, owner);
        }
    }
}
