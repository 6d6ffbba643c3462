//! Step records: what a warp has done ahead of simulated time.
//!
//! Addresses are coalesced as they are recorded, so a record takes a few bytes however many lanes it has.

use std::ops::Range;

use warpstep_machine_code::Class;

use crate::WARP_SIZE;
use crate::cache::{LINE_BYTES, SECTOR_BYTES, Sectors};

/// Shared memory has this many banks, of one word each.
const BANKS: usize = 32;
const WORD: u32 = 4;

/// Where an access really goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Device memory. Addresses must be below 2^48.
    Global,
    /// The block's shared memory.
    Shared,
    /// The warp's local memory, in which word `w` of lane `l` is word `32 w + l`.
    Local,
}

/// What follows a trace's last block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// More steps.
    #[default]
    More,
    /// More steps of a loop that may be waiting for another warp, which must get its turn. If the trace is empty,
    /// the warp waits within an instruction, and issues its latest block again so that time passes.
    Polling,
    /// A barrier.
    Barrier,
    /// The warp's end.
    Exit,
    /// A fault, which ends the launch.
    Fault,
}

/// One machine block that a warp goes through.
#[derive(Clone, Copy)]
struct Step {
    block: u32,
    first_access: u32,
}

/// One instruction's access to one space.
#[derive(Clone)]
pub(crate) struct Access {
    instruction: u32,
    pub space: Space,
    /// The cycles that it takes shared memory, and how many of them are due to bank conflicts.
    pub passes: u8,
    pub conflicts: u8,
    lines: Range<u32>,
}

/// The part of an access that falls in one cache line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Piece {
    pub line: u64,
    pub sectors: Sectors,
    /// The sectors of which it touches every byte.
    pub whole: Sectors,
    /// How many lanes there are for each address.
    pub repeats: u8,
}

impl Piece {
    /// Every byte of some sectors.
    pub fn whole(line: u64, sectors: Sectors) -> Self {
        Self { line, sectors, whole: sectors, repeats: 1 }
    }
}

/// The step records of one warp.
#[derive(Default)]
pub struct Trace {
    steps: Vec<Step>,
    accesses: Vec<Access>,
    pieces: Vec<Piece>,
    /// What follows them.
    pub end: End,
}

impl Trace {
    /// Records that the warp enters a block of [`warpstep_machine_code::Code::blocks`].
    pub fn enter(&mut self, block: u32) {
        self.steps.push(Step { block, first_access: self.accesses.len() as u32 });
    }

    /// Records that an instruction of the latest block accesses `size` bytes, a power of two up to 32, at the
    /// aligned address of each of up to 32 lanes. Within a block, instructions must come in ascending order.
    pub fn access(&mut self, instruction: u32, class: Class, space: Space, size: u32, addresses: &[u64]) {
        let first = self.pieces.len() as u32;
        let (mut passes, mut conflicts) = (0, 0);
        match space {
            Space::Shared => {
                let broadcasts = !matches!(class, Class::Atomic | Class::SharedAtomic);
                (passes, conflicts) = bank_passes(size, addresses, broadcasts);
            }
            Space::Global => self.coalesce(size, addresses, 0),
            Space::Local => {
                for word in 0..size.div_ceil(WORD) {
                    self.coalesce(size.min(WORD), addresses, word.into());
                }
            }
        }
        let lines = first..self.pieces.len() as u32;
        self.accesses.push(Access { instruction, space, passes, conflicts, lines });
    }

    /// How many records it holds, by which a workload can bound how far it runs ahead.
    pub fn records(&self) -> usize {
        self.steps.len() + self.accesses.len() + self.pieces.len()
    }

    fn coalesce(&mut self, size: u32, addresses: &[u64], lines_on: u64) {
        const LANES: usize = WARP_SIZE as usize;
        let (mut lines, mut bytes, mut lanes) = ([0; LANES], [[0_u32; 4]; LANES], [0_u32; LANES]);
        let (mut count, mut at, own) = (0, 0, u32::MAX >> (32 - size));
        for &address in addresses {
            let line = address / LINE_BYTES;
            if count == 0 || lines[at] != line {
                at = lines[..count].iter().position(|&known| known == line).unwrap_or(count);
                (lines[at], count) = (line, count.max(at + 1));
            }
            bytes[at][(address % LINE_BYTES / SECTOR_BYTES) as usize] |= own << (address % SECTOR_BYTES);
            lanes[at] += 1;
        }
        self.pieces.extend((0..count).map(|at| {
            let touched: u32 = bytes[at].iter().map(|sector| sector.count_ones()).sum();
            Piece {
                line: lines[at] + lines_on,
                sectors: Sectors::from(bytes[at].map(|sector| sector != 0)),
                whole: Sectors::from(bytes[at].map(|sector| sector == u32::MAX)),
                repeats: (lanes[at] * size).div_ceil(touched) as u8,
            }
        }));
    }

    pub(crate) fn clear(&mut self) {
        self.steps.clear();
        self.accesses.clear();
        self.pieces.clear();
        self.end = End::More;
    }

    pub(crate) fn block(&self, step: usize) -> Option<u32> {
        self.steps.get(step).map(|step| step.block)
    }

    /// The accesses that an instruction makes in a step. There is none if no lane passes its guard.
    pub(crate) fn accesses(&self, step: usize, instruction: u32) -> impl Iterator<Item = &Access> {
        let end = self.steps.get(step + 1).map_or(self.accesses.len(), |next| next.first_access as usize);
        let all = &self.accesses[self.steps[step].first_access as usize..end];
        let from = all.partition_point(|access| access.instruction < instruction);
        all[from..].iter().take_while(move |access| access.instruction == instruction)
    }

    pub(crate) fn pieces(&self, access: &Access) -> &[Piece] {
        &self.pieces[access.lines.start as usize..access.lines.end as usize]
    }
}

/// How many passes an access to shared memory takes, and how many more that is than its bytes need. A bank gives
/// one word in a pass, to all the lanes that want it if it `broadcasts`.
fn bank_passes(size: u32, addresses: &[u64], broadcasts: bool) -> (u8, u8) {
    // An access of several words takes neighbouring banks, which then act as one wider bank.
    let shift = size.max(WORD).trailing_zeros();
    let banks = (BANKS * WORD as usize) >> shift;
    let (mut depths, mut latest) = ([0_u8; BANKS], [u64::MAX; BANKS]);
    let mut distinct = 0_usize;
    for (lane, &address) in addresses.iter().enumerate() {
        let item = address >> shift;
        let bank = item as usize & (banks - 1) & (BANKS - 1);
        let seen = || depths[bank] > 1 && addresses[..lane].iter().any(|earlier| earlier >> shift == item);
        let is_new = !broadcasts || latest[bank] != item && !seen();
        depths[bank] += u8::from(is_new);
        distinct += usize::from(is_new);
        latest[bank] = item;
    }
    let passes = depths.into_iter().max().unwrap_or(0);
    (passes, passes - distinct.div_ceil(banks) as u8)
}
