//! Checks what a policy returns, so that a wrong choice cannot pass for a result.
//!
//! Policies are called deep within the hottest loops, so a wrong choice is not handed back through every caller. It
//! unwinds to [`catch`], and the model then ends its launches with [`crate::Ending::BadPolicy`].

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{
    AddressHash, BlockScheduler, Candidates, DramRequest, DramScheduler, Hop, Interconnect,
    Prefetcher, Replacement, Trip, WarpScheduler,
};

/// The most lines that a prefetcher may suggest at once, and the first line that no memory has.
const MOST_SUGGESTED: u64 = 4096;
const END_OF_LINES: u64 = 1 << 54;

/// The bounds of a [`Hop`].
const MOST_LINKS: u32 = 1 << 20;
const LONGEST_HOP: u32 = 1 << 20;

/// What was wrong with a policy's choice.
struct Violation(String);

/// Runs a part of the model. If a policy makes a wrong choice, gives a message that names it.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<Violation>() {
        Ok(violation) => violation.0,
        Err(other) => resume_unwind(other),
    })
}

/// Leaves the model for [`catch`], with a message that names a policy or a mechanism.
#[cold]
pub(crate) fn violate(message: String) -> ! {
    resume_unwind(Box::new(Violation(message)))
}

/// Says what is wrong with a packet's links, if anything is.
pub(crate) fn check_route(hops: &[Hop]) -> Result<(), String> {
    let is_wrong = |hop: &&Hop| {
        hop.link >= MOST_LINKS || hop.latency > LONGEST_HOP || hop.bytes_per_cycle == 0
    };
    match hops.iter().find(is_wrong) {
        Some(hop) => Err(format!(
            "routed a packet over {hop:?}, which no link can be"
        )),
        None => Ok(()),
    }
}

/// An instance of a policy, with its name.
pub(crate) struct Checked<P: ?Sized> {
    pub(super) name: &'static str,
    pub policy: Box<P>,
}

impl<P: ?Sized> Checked<P> {
    #[cold]
    fn refuse(&self, kind: &str, what: fmt::Arguments) -> ! {
        violate(format!("the {kind} `{}` {what}", self.name))
    }
}

impl Checked<dyn WarpScheduler> {
    #[inline]
    pub fn pick(&mut self, warps: &Candidates) -> usize {
        let warp = self.policy.pick(warps);
        if warp >= u64::BITS as usize || warps.ready >> warp & 1 == 0 {
            self.refuse(
                "warp scheduler",
                format_args!("chose warp {}, which is not ready", { warp }),
            );
        }
        warp
    }
}

impl Checked<dyn BlockScheduler> {
    pub fn pick(&mut self, room: &[u32]) -> usize {
        let sm = self.policy.pick(room);
        if room.get(sm).is_none_or(|&blocks| blocks == 0) {
            self.refuse(
                "block scheduler",
                format_args!("chose SM {sm}, which has no room"),
            );
        }
        sm
    }
}

impl Checked<dyn DramScheduler> {
    #[inline]
    pub fn pick(&mut self, queue: &VecDeque<DramRequest>, open_row: Option<u64>) -> usize {
        let position = self.policy.pick(queue, open_row);
        if position >= queue.len() {
            self.refuse(
                "DRAM scheduler",
                format_args!("chose request {} of {}", { position }, queue.len()),
            );
        }
        position
    }
}

impl Checked<dyn Replacement> {
    #[inline]
    pub fn victim(&mut self, set: Range<usize>) -> usize {
        let slot = self.policy.victim(set.clone());
        if !set.contains(&slot) {
            self.refuse(
                "replacement policy",
                format_args!("chose slot {}, which is not in the set {set:?}", { slot }),
            );
        }
        slot
    }
}

impl Checked<dyn AddressHash> {
    #[inline]
    pub fn index(&self, number: u64, count: u32) -> u32 {
        let place = self.policy.index(number, count);
        if place >= count {
            self.refuse(
                "address hash",
                format_args!("chose place {} of {}", { place }, { count }),
            );
        }
        place
    }
}

impl Checked<dyn Prefetcher> {
    #[inline]
    pub fn suggest(&mut self, line: u64, hit: bool) -> Range<u64> {
        let lines = self.policy.suggest(line, hit);
        if !lines.is_empty()
            && (lines.end - lines.start > MOST_SUGGESTED || lines.end > END_OF_LINES)
        {
            let limit = format!("at most {MOST_SUGGESTED} lines that exist");
            self.refuse(
                "prefetcher",
                format_args!("suggested the lines {:?}, and not {limit}", lines.clone()),
            );
        }
        lines
    }
}

impl Checked<dyn Interconnect> {
    pub fn route(&mut self, trip: &Trip, hops: &mut Vec<Hop>) {
        self.policy.route(trip, hops);
        if let Err(problem) = check_route(hops) {
            self.refuse("topology", format_args!("{problem}"));
        }
    }
}
