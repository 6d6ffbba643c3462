//! Turns what traced code reports, in PTX instructions, into step records of machine blocks.

mod addresses;
mod following;
pub(crate) mod inspection;
mod places;
mod unmodelled;

use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use warpstep_frontend::FunctionId;
use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::machine::{Aggregation, UNROLLED_TURNS};
use warpstep_lowering::sass::Stop;
use warpstep_lowering::service::Clock;
use warpstep_timing::plugin::Register;
use warpstep_timing::{
    Addresses, Coalescer, Command, Cycle, DataSample, Flops, Gpu, LINE_BYTES, SECTOR_BYTES, Space,
    Trace, gather_distinct,
};

pub(crate) use self::addresses::PARAMETERS;
pub(crate) use self::following::Trail;
use self::following::Translator;
use self::inspection::Inspection;
use self::places::Places;
use self::unmodelled::Uses;
use crate::launch::Launch;
use crate::machine_code::MachineCode;
use crate::mask::LaneMask;
use crate::memory::MemoryMap;
use crate::store_buffer::StoreBuffer;

/// A warp that has made this many records stops at the end of its loop's turn, which bounds their memory.
const RUN_AHEAD: usize = 96;
const WORD_BYTES: u32 = 4;

/// One host thread has one for each launch.
pub(crate) struct Recorder {
    pub memory: Arc<MemoryMap>,
    /// The running warp's records.
    pub trace: Trace,
    /// The cycle that the running warp is at.
    pub now: Cycle,
    /// By how many cycles real time is ahead of that, since tensor cores have lowered the clock.
    pub lost_cycles: u64,
    /// That of the running warp's SM, unless the launch writes to memory at once.
    pub store_buffer: Option<Box<StoreBuffer>>,
    pub inspection: Option<Inspection>,
    /// The thread instructions whose guard was false.
    pub guarded_off: u64,
    pub flops: Flops,
    /// See [`Trace::registers`].
    registers: Vec<(u32, Register)>,
    /// See [`Trace::wants_samples`] and [`Trace::samples`].
    pub takes_samples: bool,
    pub samples: Vec<DataSample>,
    pub uses: Uses,
    pub places: Places,
    pub coalescer: Box<Coalescer>,
    /// The pieces of global memory that the next command touches, at the model's addresses.
    rows: Vec<Range<u64>>,
    code: Arc<MachineCode>,
    translator: Translator,
    /// How many records the running warp may have before it stops.
    most_records: usize,
    gpu: Arc<Gpu>,
    /// The machine blocks that the warp has been reported to go through, and that are not in its trace yet.
    unrecorded: Range<u32>,
    lanes: LaneMask,
}

impl Recorder {
    pub fn new(
        code: Arc<MachineCode>,
        gpu: Arc<Gpu>,
        launch: &Launch,
        coalescer: Box<Coalescer>,
    ) -> Self {
        Self {
            memory: launch.memory.clone(),
            uses: Uses::new(&code),
            places: Places::new(launch.timing.as_ref().map(|inputs| inputs.locate.clone())),
            trace: Trace::default(),
            now: Cycle(0),
            lost_cycles: 0,
            store_buffer: None,
            inspection: None,
            guarded_off: 0,
            flops: Flops::default(),
            registers: Vec::new(),
            takes_samples: false,
            samples: Vec::new(),
            coalescer,
            rows: Vec::new(),
            code,
            translator: Translator::default(),
            most_records: RUN_AHEAD,
            gpu,
            unrecorded: 0..0,
            lanes: 0,
        }
    }

    /// A warp starts a step, whose records are to go to an empty `trace`.
    #[inline]
    pub fn begin(&mut self, now: Cycle, trace: &mut Trace, trail: &mut Trail) {
        self.now = now;
        self.takes_samples = trace.wants_samples;
        if self.code.guide.is_none() {
            return std::mem::swap(&mut self.trace, trace);
        }
        trail.resume(&mut self.trace);
        self.most_records = self.trace.records() + RUN_AHEAD;
    }

    /// Some lanes are about to execute these instructions. Tells whether the warp may run further ahead.
    pub fn block(
        &mut self,
        function: FunctionId,
        instructions: Range<u32>,
        lanes: LaneMask,
    ) -> bool {
        self.record_before(u32::MAX);
        self.lanes = lanes;
        let first = self.code.listing.first_instruction(function);
        let numbers = first + instructions.start..first + instructions.end;
        self.uses.execute(numbers.clone());
        if let Some(table) = &self.code.flops {
            self.flops
                .add(table.of(numbers.clone()), lanes.count_ones().into());
        }
        self.unrecorded = self.code.listing.blocks_in(numbers.clone());
        if self.trace.records() < self.most_records {
            return true;
        }
        // It goes on to the last of the turns that will be joined, which this may be.
        let block = self.code.listing.instruction(numbers.start).block;
        let turns = self.trace.run_of(block) + usize::from(self.unrecorded.contains(&block));
        self.code.listing.unrolled(block).is_some() && !turns.is_multiple_of(UNROLLED_TURNS)
    }

    /// One of them makes an access of `size` bytes for each lane.
    #[inline]
    pub fn access(
        &mut self,
        function: FunctionId,
        index: u32,
        space: Space,
        size: u32,
        addresses: Addresses,
    ) {
        let number = self.code.listing.first_instruction(function) + index;
        let instruction = self.code.listing.instruction(number);
        self.record_before(instruction.block + 1);
        let Some(class) = instruction.access else {
            return;
        };
        if instruction.joined_bytes.is_none() && instruction.aggregation.is_none() {
            return self
                .coalescer
                .record(&mut self.trace, number, class, space, size, addresses);
        }

        let size = instruction.joined_bytes.map_or(size, u32::from);
        let mut adjusted = [0; WARP_SIZE];
        // Neighbouring words that are one access of the machine code start at a multiple of its size.
        let within = match space {
            // Each word of a thread's local memory is in a line of its own.
            Space::Local if size >= WORD_BYTES => u64::from(size / WORD_BYTES - 1) * LINE_BYTES,
            _ => u64::from(size - 1),
        };
        let align = |adjusted: &mut [u64], given: &[u64]| {
            for (adjusted, address) in adjusted.iter_mut().zip(given) {
                *adjusted = address & !within;
            }
            given.len()
        };
        let addresses = match addresses {
            Addresses::Rows(mut rows)
                if instruction.aggregation.is_none() && rows.step % size as i32 == 0 =>
            {
                let count = align(&mut adjusted, rows.starts);
                rows.starts = &adjusted[..count];
                Addresses::Rows(rows)
            }
            _ => {
                let lanes = align(&mut adjusted, addresses.listed(&mut [0; WARP_SIZE]));
                let count = match instruction.aggregation {
                    Some(Aggregation::Always) => lanes.min(1),
                    Some(Aggregation::IfWarpIsWhole) if lanes == WARP_SIZE => 1,
                    Some(Aggregation::ByAddress) => gather_distinct(&mut adjusted[..lanes]),
                    _ => lanes,
                };
                Addresses::Each(&adjusted[..count])
            }
        };
        self.coalescer
            .record(&mut self.trace, number, class, space, size, addresses);
    }

    /// The latest access that an instruction has made is to the shared memory of another block, with this rank.
    pub fn aim_at_peer(&mut self, function: FunctionId, index: u32, rank: u32) {
        let number = self.code.listing.first_instruction(function) + index;
        if self.code.listing.instruction(number).access.is_some() {
            self.trace.aim_at_peer(rank as u8);
        }
    }

    /// Some lanes take the slow path of an instruction, such as a division, which only real machine code has.
    pub fn slow_path(&mut self, function: FunctionId, index: u32, lanes: LaneMask) {
        if self.code.guide.is_some() {
            let number = self.code.listing.first_instruction(function) + index;
            self.record_before(self.code.listing.instruction(number).block + 1);
            self.trace.push_lanes(number, lanes);
        }
    }

    /// An instruction has written a register.
    pub fn register(&mut self, function: FunctionId, index: u32, written: Register) {
        let number = self.code.listing.first_instruction(function) + index;
        self.registers.push((number, written));
    }

    /// An instruction looks up texels at these addresses, which have so many bytes together.
    pub fn lookup(&mut self, function: FunctionId, index: u32, mut texels: Vec<u64>, bytes: usize) {
        let number = self.code.listing.first_instruction(function) + index;
        let instruction = self.code.listing.instruction(number);
        self.record_before(instruction.block + 1);
        if instruction.access.is_none() {
            return;
        }
        for address in &mut texels {
            *address = self.timed_address(*address) & !(SECTOR_BYTES - 1);
        }
        texels.sort_unstable();
        texels.dedup();
        let passes = bytes.div_ceil(self.gpu.l1.texel_bytes_per_cycle as usize);
        self.trace
            .push_lookup(number, &texels, passes.try_into().unwrap_or(u8::MAX));
    }

    fn timed_address(&mut self, address: u64) -> u64 {
        self.places
            .of(address)
            .address(self.memory.timed_address(address))
    }

    /// The next command touches these bytes of global memory.
    pub fn add_row(&mut self, bytes: Range<u64>) {
        let start = self.timed_address(bytes.start);
        self.rows.push(start..start + (bytes.end - bytes.start));
    }

    /// An instruction gives a command to an asynchronous unit.
    pub fn command(&mut self, function: FunctionId, index: u32, command: Command) {
        let number = self.code.listing.first_instruction(function) + index;
        self.record_before(self.code.listing.instruction(number).block + 1);
        self.trace.push_command(number, command, &self.rows);
        self.rows.clear();
    }

    /// Completes the trace that [`Self::begin`] was given.
    #[inline]
    pub fn finish(&mut self, stop: Stop, trace: &mut Trace, trail: &mut Trail) {
        self.record_before(u32::MAX);
        if let Some(guide) = &self.code.guide {
            let traces = (&mut self.trace, &mut *trace);
            self.translator.translate(guide, trail, stop, traces);
        } else {
            self.join_turns();
            std::mem::swap(&mut self.trace, trace);
        }
        if !self.registers.is_empty() {
            trace.registers.append(&mut self.registers);
        }
        if self.takes_samples {
            trace.samples.append(&mut self.samples);
        }
    }

    /// Replaces the latest turns of a loop with its unrolled block, if there have been enough.
    #[inline]
    fn join_turns(&mut self) {
        if let Some(block) = self.trace.latest()
            && let Some(unrolled) = self.code.listing.unrolled(block)
            && self.trace.run_of(block) == UNROLLED_TURNS
        {
            let renumber = |turn, number| unrolled.instruction(turn, number);
            self.trace.join(UNROLLED_TURNS, unrolled.block, renumber);
        }
    }

    /// Puts the reported machine blocks before `end` in the trace.
    #[inline]
    fn record_before(&mut self, end: u32) {
        while self.unrecorded.start < end
            && let Some(block) = self.unrecorded.next()
        {
            self.join_turns();
            self.trace.enter(block, self.lanes);
        }
    }

    /// What the running warp reads from a clock.
    pub fn time(&mut self, clock: Clock) -> u64 {
        if let Some(inspection) = &mut self.inspection {
            inspection.evidence.write_u64(self.now.0);
        }
        match clock {
            Clock::Cycles => self.now.0,
            Clock::Nanoseconds => self.gpu.nanoseconds(self.now.0 + self.lost_cycles),
        }
    }
}
