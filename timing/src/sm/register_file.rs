//! The banks of a sub-core's register file, from which all of its pipes read their operands.
//!
//! A micro-operation has a few cycles to read them in. So a bank can fall behind for a while, as when all three operands
//! of an `FFMA` lie in it, and the sub-core stalls only once that is more than those cycles make up for.

use warpstep_machine_code::{MicroOp, SOURCES};
use wide::u8x16;

use crate::Cycle;
use crate::config::Core;

/// Any further banks count as these again.
const MOST_BANKS: usize = 8;

/// How many registers of each bank something reads.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
pub(crate) struct Reads([u8; MOST_BANKS]);

impl Reads {
    /// Those of a mask of a micro-operation's sources.
    pub fn of(core: &Core, op: &MicroOp, sources: u8) -> Self {
        let mut reads = Self::default();
        for source in (0..SOURCES).filter(|source| sources >> source & 1 == 1) {
            let first = u32::from(op.sources[source].0);
            let is_pair = op.paired >> source & 1 == 1;
            for register in first..=first + u32::from(is_pair) {
                reads.0[(register % core.register_banks) as usize % MOST_BANKS] += 1;
            }
        }
        reads
    }
}

pub(super) struct RegisterFile {
    /// By bank: the reads that were left to do when the latest micro-operation had issued.
    backlog: u8x16,
    /// The cycle of that issue.
    latest: Cycle,
    /// What each bank reads in a cycle, and how much can be left without a stall.
    ports: u8,
    slack: u8x16,
}

impl RegisterFile {
    pub fn new(core: &Core) -> Self {
        // No micro-operation reads more than this from a bank.
        let ports = core.bank_ports.min(2 * SOURCES as u32);
        Self {
            backlog: u8x16::splat(0),
            latest: Cycle(0),
            ports: ports as u8,
            slack: u8x16::splat((ports * core.read_cycles) as u8),
        }
    }

    /// Starts a micro-operation's reads. Gives the cycles by which they hold back the sub-core's next issue.
    #[inline(always)]
    pub fn read(&mut self, now: Cycle, reads: Reads) -> u32 {
        let elapsed = now.0 - std::mem::replace(&mut self.latest, now).0;
        let done = (elapsed * u64::from(self.ports)).min(u8::MAX.into()) as u8;
        let added = u8x16::from_array(u128::from(u64::from_le_bytes(reads.0)).to_le_bytes());
        self.backlog = self.backlog.saturating_sub(u8x16::splat(done)) + added;
        let excess = self.backlog.saturating_sub(self.slack).to_array();
        if u128::from_ne_bytes(excess) == 0 {
            return 0;
        }
        excess
            .into_iter()
            .fold(0, u8::max)
            .div_ceil(self.ports)
            .into()
    }
}
