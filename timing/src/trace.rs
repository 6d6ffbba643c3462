//! Step records: what a warp has done ahead of simulated time.
//!
//! A [`crate::Coalescer`] takes addresses as they are recorded, so a record takes a few bytes however many lanes it has.

use std::cell::Cell;
use std::ops::Range;

use warpstep_machine_code::Data;

use crate::WARP_SIZE;
use crate::cache::{LINE_BYTES, SECTOR_BYTES, Sectors};
use crate::command::Command;
use crate::host_cache::prefetch_index;

/// Where an access really goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Global memory. Addresses are those of [`crate::Place::address`].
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
    /// More steps of a loop that may be waiting for another warp, which must get its turn.
    Polling,
    /// More steps, once [`crate::SmWorkload::wait`] allows them.
    Wait,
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
    lanes: u32,
    first_access: u32,
}

/// The cycles that an access takes the banks of shared memory and the L1 cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct Passes {
    pub all: u8,
    /// Those of them that are due to bank conflicts.
    pub conflicts: u8,
}

/// Which unit an access is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The load/store unit.
    Own(Space),
    /// That too, and then the shared memory of the cluster's block with this rank.
    Peer(u8),
    /// An asynchronous unit: see [`Trace::commands`].
    Command,
}

/// One instruction's access to one space, or its command.
#[derive(Clone)]
pub(crate) struct Access {
    instruction: u32,
    pub route: Route,
    pub passes: Passes,
    /// Whether another trace has taken it over.
    is_spent: bool,
    lines: Range<u32>,
}

/// The part of an access that falls in one cache line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LineAccess {
    pub line: u64,
    pub sectors: Sectors,
    /// The sectors of which it touches every byte.
    pub whole: Sectors,
    /// The words of which it does.
    pub words: u32,
    /// How many lanes there are for each address.
    pub repeats: u8,
    /// See [`warpstep_machine_code::MicroOp::adds_floats`]. It is set when the access issues.
    pub adds_floats: bool,
}

impl LineAccess {
    /// Those of a range of addresses.
    fn covering(bytes: Range<u64>) -> impl Iterator<Item = Self> {
        (bytes.start / LINE_BYTES..bytes.end.div_ceil(LINE_BYTES)).map(move |line| {
            let start = bytes.start.saturating_sub(line * LINE_BYTES);
            let end = (bytes.end - line * LINE_BYTES).min(LINE_BYTES);
            let below = |sector: u64| Sectors::from_bits((1 << sector) - 1);
            let sectors = below(end.div_ceil(SECTOR_BYTES)).without(below(start / SECTOR_BYTES));
            let whole = below(end / SECTOR_BYTES).without(below(start.div_ceil(SECTOR_BYTES)));
            Self {
                whole,
                ..Self::whole(line, sectors)
            }
        })
    }

    /// Every byte of the words in a mask.
    pub fn of_words(line: u64, words: u32) -> Self {
        Self {
            whole: Sectors::filled_by(words),
            words,
            ..Self::whole(line, Sectors::touched_by(words))
        }
    }

    /// Every byte of some sectors.
    pub fn whole(line: u64, sectors: Sectors) -> Self {
        Self {
            line,
            sectors,
            whole: sectors,
            words: 0,
            repeats: 1,
            adds_floats: false,
        }
    }
}

/// A value of each of a warp's lanes, by which the model tells how much data toggles.
#[derive(Clone, Copy, Debug)]
pub struct DataSample {
    /// Its kind.
    pub data: Data,
    /// How many of each word's low bits count.
    pub bits: u8,
    /// How many values it stands for.
    pub weight: u32,
    /// The mask of the lanes that have one.
    pub lanes: u32,
    /// By lane.
    pub words: [u32; WARP_SIZE as usize],
}

/// The step records of one warp.
#[derive(Default)]
pub struct Trace {
    steps: Vec<Step>,
    accesses: Vec<Access>,
    lines: Vec<LineAccess>,
    /// Each with the position of its access.
    commands: Vec<(u32, Command)>,
    /// About where the model has come to in the accesses and the lines, as a hint for the host.
    latest_access: Cell<u32>,
    latest_line: Cell<u32>,
    /// What PTX instructions have written to registers, each with its number, if a mechanism asks for that. The model
    /// takes these at once.
    pub registers: Vec<(u32, warpstep_plugin::Register)>,
    /// Whether the workload is to give `samples` in this step.
    pub wants_samples: bool,
    /// Some of the values that the step has computed. The model takes these at once too.
    pub samples: Vec<DataSample>,
    /// What follows them.
    pub end: End,
}

impl Trace {
    /// Records that a mask of the warp's lanes enter a block of [`warpstep_machine_code::Code::blocks`].
    #[inline]
    pub fn enter(&mut self, block: u32, lanes: u32) {
        self.steps.push(Step {
            block,
            lanes,
            first_access: self.accesses.len() as u32,
        });
    }

    /// Records an access of an instruction of the latest block. Within a block, instructions must come in ascending
    /// order.
    #[inline]
    pub(crate) fn push_access(
        &mut self,
        instruction: u32,
        space: Space,
        passes: Passes,
        lines: impl Iterator<Item = LineAccess>,
    ) {
        let first = self.lines.len() as u32;
        self.lines.extend(lines);
        let lines = first..self.lines.len() as u32;
        self.accesses.push(Access {
            instruction,
            route: Route::Own(space),
            passes,
            is_spent: false,
            lines,
        });
    }

    /// Makes the latest access one to the shared memory of the cluster's block with this rank.
    pub fn aim_at_peer(&mut self, rank: u8) {
        if let Some(access) = self.accesses.last_mut() {
            access.route = Route::Peer(rank);
        }
    }

    /// Records that an instruction of the latest block gives a command, in the same order as accesses. `rows` are the
    /// pieces of global memory that a copy touches.
    pub fn push_command(&mut self, instruction: u32, command: Command, rows: &[Range<u64>]) {
        let position = self.accesses.len();
        let lines = rows.iter().cloned().flat_map(LineAccess::covering);
        self.push_access(instruction, Space::Global, Passes::default(), lines);
        self.accesses[position].route = Route::Command;
        self.commands.push((position as u32, command));
    }

    /// Records a texture lookup of the latest block, which reads these sectors in so many passes. They are in order.
    pub fn push_lookup(&mut self, instruction: u32, sector_addresses: &[u64], passes: u8) {
        let line_of = |address: u64| address / LINE_BYTES;
        let lines = sector_addresses
            .chunk_by(|&a, &b| line_of(a) == line_of(b))
            .map(|addresses| {
                let bit_of = |address: &u64| 1 << (address % LINE_BYTES / SECTOR_BYTES);
                let sectors = addresses.iter().map(bit_of).fold(0, |all, bit| all | bit);
                LineAccess::whole(line_of(addresses[0]), Sectors::from_bits(sectors))
            });
        let passes = Passes {
            all: passes,
            conflicts: 0,
        };
        self.push_access(instruction, Space::Global, passes, lines);
    }

    /// Notes a mask of lanes for an instruction of the latest block that makes no access. That is not for the model.
    pub fn push_lanes(&mut self, instruction: u32, lanes: u32) {
        let note = LineAccess {
            words: lanes,
            ..LineAccess::default()
        };
        self.push_access(
            instruction,
            Space::Global,
            Passes::default(),
            std::iter::once(note),
        );
    }

    /// The mask that has been noted for an instruction in a step; 0 if there is none.
    #[inline]
    pub fn noted_lanes(&self, step: usize, instruction: u32) -> u32 {
        let note = self.accesses(step, instruction).first();
        note.map_or(0, |note| self.lines(note)[0].words)
    }

    /// How many passes an instruction's accesses in a step take beyond the least, because of bank conflicts.
    pub fn conflicts(&self, step: usize, instruction: u32) -> u32 {
        let accesses = self.accesses(step, instruction).iter();
        accesses
            .map(|access| u32::from(access.passes.conflicts))
            .sum()
    }

    /// The commands that an instruction gives in a step, each with its lines.
    pub(crate) fn commands(
        &self,
        step: usize,
        instruction: u32,
    ) -> impl Iterator<Item = (Command, &[LineAccess])> {
        let positions = self.positions(step, instruction);
        let first = self
            .commands
            .partition_point(|&(position, _)| (position as usize) < positions.start);
        self.commands[first..]
            .iter()
            .take_while(move |&&(position, _)| (position as usize) < positions.end)
            .map(|&(position, command)| (command, self.lines(&self.accesses[position as usize])))
    }

    /// The block and the lanes of each step.
    pub fn steps(&self) -> impl Iterator<Item = (u32, u32)> {
        self.steps.iter().map(|step| (step.block, step.lanes))
    }

    /// Gives the instruction with this `number` in the latest block the accesses that an instruction makes in a step of
    /// another trace. A command is given only once.
    #[inline]
    pub fn take_over(&mut self, number: u32, other: &mut Self, step: usize, instruction: u32) {
        for position in other.positions(step, instruction) {
            self.take_access(number, other, position);
        }
    }

    /// Repeats a step of another trace, for some lanes.
    pub fn take_step(&mut self, other: &mut Self, step: usize, lanes: u32) {
        self.enter(other.steps[step].block, lanes);
        for position in other.accesses_of(step) {
            self.take_access(other.accesses[position].instruction, other, position);
        }
    }

    #[inline]
    fn take_access(&mut self, number: u32, other: &mut Self, position: usize) {
        let access = &mut other.accesses[position];
        let was_spent = std::mem::replace(&mut access.is_spent, true);
        if access.route == Route::Command {
            if was_spent {
                return;
            }
            let found = other
                .commands
                .partition_point(|&(at, _)| (at as usize) < position);
            self.commands
                .push((self.accesses.len() as u32, other.commands[found].1));
        }
        let first = self.lines.len() as u32;
        self.lines.extend_from_slice(
            &other.lines[access.lines.start as usize..access.lines.end as usize],
        );
        self.accesses.push(Access {
            instruction: number,
            is_spent: false,
            lines: first..self.lines.len() as u32,
            ..*access
        });
    }

    /// The step and the instruction of the first access or command that no other trace has taken over, among those from
    /// a position on. Moves the position past it.
    #[inline]
    pub fn next_unspent(&self, position: &mut usize) -> Option<(usize, u32)> {
        *position += self.accesses[*position..]
            .iter()
            .position(|access| !access.is_spent)?
            + 1;
        let steps = self
            .steps
            .partition_point(|step| (step.first_access as usize) < *position);
        Some((
            steps.checked_sub(1)?,
            self.accesses[*position - 1].instruction,
        ))
    }

    /// The block of the latest step.
    #[inline]
    pub fn latest(&self) -> Option<u32> {
        self.steps.last().map(|step| step.block)
    }

    /// How many of the latest steps are of this block.
    #[inline]
    pub fn run_of(&self, block: u32) -> usize {
        self.steps
            .iter()
            .rev()
            .take_while(|step| step.block == block)
            .count()
    }

    /// Makes the latest `count` steps into one of `block`. `renumber` gives the instruction there for an access of
    /// one of those steps, and must keep their order.
    pub fn join(&mut self, count: usize, block: u32, renumber: impl Fn(u32, u32) -> u32) {
        let first = self.steps.len() - count;
        let mut end = self.accesses.len();
        for (number, step) in self.steps[first..].iter().enumerate().rev() {
            let own = &mut self.accesses[step.first_access as usize..end];
            own.iter_mut().for_each(|access| {
                access.instruction = renumber(number as u32, access.instruction)
            });
            end = step.first_access as usize;
        }
        self.steps.truncate(first + 1);
        self.steps[first].block = block;
    }

    /// How many records it holds, by which a workload can bound how far it runs ahead.
    #[inline]
    pub fn records(&self) -> usize {
        self.steps.len() + self.accesses.len() + self.lines.len()
    }

    /// Drops all of its records.
    #[inline]
    pub fn clear(&mut self) {
        self.steps.clear();
        self.accesses.clear();
        self.lines.clear();
        self.commands.clear();
        self.latest_access.set(0);
        self.latest_line.set(0);
        self.end = End::More;
    }

    /// A step's block and lanes.
    #[inline]
    pub(crate) fn block(&self, step: usize) -> Option<(u32, u32)> {
        self.steps.get(step).map(|step| (step.block, step.lanes))
    }

    /// The accesses that an instruction makes in a step. There is none if no lane passes its guard.
    #[inline]
    pub(crate) fn accesses(&self, step: usize, instruction: u32) -> &[Access] {
        &self.accesses[self.positions(step, instruction)]
    }

    /// The positions of a step's accesses.
    #[inline]
    fn accesses_of(&self, step: usize) -> Range<usize> {
        let next = self.steps.get(step + 1);
        let end = next.map_or(self.accesses.len(), |next| next.first_access as usize);
        self.steps[step].first_access as usize..end
    }

    #[inline]
    fn positions(&self, step: usize, instruction: u32) -> Range<usize> {
        let Range { start: first, end } = self.accesses_of(step);
        let from = first
            + self.accesses[first..end].partition_point(|access| access.instruction < instruction);
        self.latest_access.set(from as u32);
        let is_own = |access: &&Access| access.instruction == instruction;
        from..from + self.accesses[from..end].iter().take_while(is_own).count()
    }

    /// Tells the host that the step with this number will likely be entered soon, or the one before it go on.
    #[inline]
    pub(crate) fn expect_step(&self, step: usize) {
        prefetch_index(&self.steps, step);
        prefetch_index(&self.accesses, self.latest_access.get() as usize);
        prefetch_index(&self.lines, self.latest_line.get() as usize);
    }

    #[inline]
    pub(crate) fn lines(&self, access: &Access) -> &[LineAccess] {
        self.latest_line.set(access.lines.end);
        &self.lines[access.lines.start as usize..access.lines.end as usize]
    }
}
