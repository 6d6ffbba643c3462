//! Finds reads of memory that nothing wrote.
//!
//! A load that comes with [doubts](ORIGIN_BITS) is only a suspect, until its value turns out to matter.

use std::ops::Range;

use warpstep_lowering::mask::lanes;
use warpstep_lowering::probe::{ORIGIN_BITS, Touch};

use super::{Accesses, Inspector, Who};
use crate::shadow::{Record, Shadow};

const PROBLEM: (&str, &str) = ("init", "read of memory that nothing wrote");
const ORIGIN: u32 = (1 << ORIGIN_BITS) - 1;

/// A load of unwritten shared memory.
#[derive(Clone, Copy)]
pub(super) struct Suspect {
    record: Record,
    address: u64,
}

impl Inspector {
    /// Checks what some lanes read, and marks what they write. `owner` is the position of the block that has the memory.
    #[inline]
    pub(super) fn track_writes(
        &mut self,
        who: Who,
        accesses: &Accesses,
        extent: &Range<u64>,
        shadow: &Shadow,
        owner: Option<usize>,
    ) {
        let &Accesses {
            addresses,
            size,
            touch,
            doubts,
            ..
        } = accesses;
        for lane in lanes(shadow.incomplete(who.mask, addresses, size, extent)) {
            let (address, read) = (addresses[lane], touch.used | touch.carried);
            let missing = if read == 0 {
                0
            } else {
                shadow.unwritten(address, size.min(32)) & read
            };
            if missing != 0 {
                self.read_unwritten(who, accesses, (shadow, owner), lane, missing);
            }
            if touch.writes {
                shadow.mark(address..address + size);
            }
        }
        let Some((doubts, owner)) = doubts.zip(owner).filter(|_| touch.writes) else {
            return;
        };
        let width = size / u64::from(touch.elements);
        for lane in lanes(who.mask) {
            for element in lanes(doubts[lane].get() >> ORIGIN_BITS) {
                let start = addresses[lane] + element as u64 * width;
                shadow.unmark(start, width);
                let origins = shadow
                    .words(start, width)
                    .map(|(word, _)| (word, doubts[lane].get() & ORIGIN));
                self.residents[owner].origins.extend(origins);
            }
        }
    }

    /// `missing` has a bit for each unwritten byte that a lane reads.
    #[cold]
    fn read_unwritten(
        &mut self,
        who: Who,
        accesses: &Accesses,
        (shadow, owner): (&Shadow, Option<usize>),
        lane: usize,
        missing: u32,
    ) {
        let (
            start,
            Touch {
                used,
                structure,
                elements,
                ..
            },
        ) = (accesses.addresses[lane], accesses.touch);
        let (address, record) = (
            start + u64::from(missing.trailing_zeros()),
            self.record(who, lane),
        );
        let stored = owner.and_then(|owner| {
            shadow
                .words(address, 1)
                .find_map(|(word, _)| self.residents[owner].origins.get(&word).copied())
        });
        let around = start.saturating_add_signed(structure.start)
            ..start.saturating_add_signed(structure.end);
        let is_padding = missing & used == 0 && shadow.is_any_written(around);
        match (accesses.doubts, stored) {
            (None, _) | (_, None) if is_padding => {}
            (Some(doubts), _) => {
                let origin = stored.unwrap_or(1 + (record.site() * 1024 + record.thread()) as u32);
                self.suspects.extend(
                    stored
                        .is_none()
                        .then_some((origin, Suspect { record, address })),
                );
                let width = accesses.size as usize / *elements as usize;
                let doubted = lanes(missing).fold(0, |all, byte| all | 1 << (byte / width));
                doubts[lane].set(doubted << ORIGIN_BITS | origin);
            }
            (None, Some(origin)) => self.report_use(who, lane, origin),
            (None, None) => self.report(PROBLEM, (self.sites[who.site].line, None), |inspector| {
                (
                    vec![inspector.side(record)],
                    Some(inspector.describe(accesses, address)),
                )
            }),
        }
    }

    /// A lane does something with a value that has this doubt.
    #[cold]
    pub fn report_use(&mut self, who: Who, lane: usize, doubt: u32) {
        let Some(&Suspect { record, address }) = self.suspects.get(&(doubt & ORIGIN)) else {
            return;
        };
        self.report(
            PROBLEM,
            (self.sites[record.site()].line, None),
            |inspector| {
                let mut sides =
                    [record, inspector.record(who, lane)].map(|record| inspector.side(record));
                sides[1].action = "value used".into();
                (
                    sides.into(),
                    Some(inspector.subject.describe_shared(address, None)),
                )
            },
        );
    }
}
