//! What lies beyond the SMs: the crossbar, the slices of the L2 cache, and the DRAM channels behind them.

mod crossbar;
mod dram;
mod partition;

use std::ops::Range;

pub(crate) use self::crossbar::{Link, Reply, Request};
use self::partition::Partition;
use crate::cache::LINE_BYTES;
use crate::policy::AddressHash;
use crate::time::Tick;
use crate::{Counters, Gpu};

pub(crate) struct Memory {
    partitions: Vec<Partition>,
    hash: Box<dyn AddressHash>,
    slices: u32,
    slices_per_channel: u32,
    /// How many consecutive lines go to one slice.
    interleave: u64,
    capacity_lines: u64,
    /// The ticks from an SM's port to a slice's tags, and from a slice's port to an SM's.
    pub inward: u64,
    pub outward: u64,
}

impl Memory {
    pub fn new(gpu: &Gpu) -> Self {
        let outward = gpu.ticks(gpu.crossbar.clock_khz, gpu.crossbar.latency);
        Self {
            partitions: (0..gpu.dram.channels).map(|_| Partition::new(gpu)).collect(),
            hash: gpu.l2.slice_hash.build(&()),
            slices: gpu.l2_slices(),
            slices_per_channel: gpu.l2.slices_per_channel,
            interleave: u64::from(gpu.l2.interleave_bytes) / LINE_BYTES,
            capacity_lines: u64::from(gpu.l2.cache.bytes) / LINE_BYTES,
            // No answer may come within the SM cycle of its request, however fast the other clocks are.
            inward: (outward + gpu.ticks(gpu.l2.clock_khz, gpu.l2.latency)).max(Tick::PER_CYCLE),
            outward,
        }
    }

    /// A line's partition, its slice within that, and its number among the lines of that slice.
    fn locate(&mut self, line: u64) -> (&mut Partition, usize, u64) {
        let chunk = line / self.interleave;
        let slice = self.hash.index(chunk, self.slices);
        let own = chunk / u64::from(self.slices) * self.interleave + line % self.interleave;
        let partition = &mut self.partitions[(slice / self.slices_per_channel) as usize];
        (partition, (slice % self.slices_per_channel) as usize, own)
    }

    /// Takes a request that has left its SM's port at `sent`.
    pub fn send(&mut self, sent: Tick, request: Request) {
        let arrival = sent + self.inward;
        let (partition, slice, line) = self.locate(request.piece.line);
        partition.accept(arrival, slice, line, request);
    }

    /// When it next has work.
    pub fn next(&self) -> Tick {
        self.partitions.iter().map(Partition::next).min().unwrap_or(Tick::NEVER)
    }

    /// Does all that is due before `end`. Each answer goes to `deliver`, with when it reaches its SM's port.
    pub fn advance(&mut self, end: Tick, counters: &mut Counters, mut deliver: impl FnMut(Tick, Request)) {
        let outward = self.outward;
        for partition in &mut self.partitions {
            partition.advance(end, counters, &mut |sent, request| deliver(sent + outward, request));
        }
    }

    /// Leaves in the L2 cache what a copy through it would.
    pub fn copy_through(&mut self, bytes: Range<u64>) {
        let end = bytes.end.div_ceil(LINE_BYTES);
        for line in (bytes.start / LINE_BYTES).max(end.saturating_sub(self.capacity_lines))..end {
            let (partition, slice, line) = self.locate(line);
            partition.preload(slice, line);
        }
    }
}
