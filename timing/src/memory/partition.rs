//! One DRAM channel and the L2 slices in front of it.
//!
//! A slice serves its requests in order. It writes back, and allocates on a write without fetching: a sector that
//! is only partly written is fetched if it is read.

use super::dram::Channel;
use super::{Link, Request};
use crate::cache::{Cache, Evicted, Read, Sectors};
use crate::counters::Kind;
use crate::time::{Tick, Timeline};
use crate::{Counters, Gpu};

struct Slice {
    /// Requests, each with the number of its line within the slice.
    input: Timeline<(u64, Request)>,
    /// When it can start on the next; never while it waits for the channel.
    free: Tick,
    cache: Cache<Request>,
    output: Link,
}

impl Slice {
    fn next(&self) -> Tick {
        self.input.next().max(self.free)
    }
}

pub(super) struct Partition {
    slices: Vec<Slice>,
    channel: Channel,
    next: Tick,
    /// The ticks that a slice takes for a sector, and for each turn of an atomic.
    sector_ticks: u64,
    atomic_ticks: u64,
}

impl Partition {
    pub fn new(gpu: &Gpu) -> Self {
        let slice = |_| {
            let mut cache = Cache::new(&gpu.l2.cache);
            cache.reset(gpu.l2.cache.bytes / gpu.l2_slices());
            let output = Link::new(gpu, gpu.crossbar.response_flit_bytes);
            Slice { input: Timeline::default(), free: Tick(0), cache, output }
        };
        Self {
            slices: (0..gpu.l2.slices_per_channel).map(slice).collect(),
            channel: Channel::new(gpu),
            next: Tick::NEVER,
            sector_ticks: gpu.ticks(gpu.l2.clock_khz, 1) / u64::from(gpu.l2.sectors_per_cycle),
            atomic_ticks: gpu.ticks(gpu.l2.clock_khz, gpu.l2.atomic_interval),
        }
    }

    pub fn next(&self) -> Tick {
        self.next
    }

    pub fn accept(&mut self, arrival: Tick, slice: usize, line: u64, request: Request) {
        self.slices[slice].input.push(arrival, (line, request));
        self.next = self.next.min(self.slices[slice].next());
    }

    /// What this displaces is taken to be written back during the copy.
    pub fn preload(&mut self, slice: usize, line: u64) {
        self.slices[slice].cache.install(line, Sectors::ALL, Sectors::NONE);
    }

    pub fn advance(&mut self, end: Tick, counters: &mut Counters, answer: &mut impl FnMut(Tick, Request)) {
        while self.next < end {
            let now = self.next;
            if self.channel.next() == now {
                if let Some((line, sectors)) = self.channel.step(now, counters) {
                    self.fill(now, line, sectors, answer);
                }
                self.slices
                    .iter_mut()
                    .filter(|slice| slice.free == Tick::NEVER)
                    .for_each(|slice| slice.free = now);
            }
            for slice in 0..self.slices.len() {
                if self.slices[slice].next() == now {
                    self.serve(now, slice, counters, answer);
                }
            }
            self.next = self.slices.iter().map(Slice::next).fold(self.channel.next(), Tick::min);
        }
    }

    fn serve(
        &mut self,
        now: Tick,
        index: usize,
        counters: &mut Counters,
        answer: &mut impl FnMut(Tick, Request),
    ) {
        let (count, has_room) = (self.slices.len() as u64, self.channel.has_room());
        let (slice, in_channel) = (&mut self.slices[index], |line: u64| line * count + index as u64);
        let Some(&(line, request)) = slice.input.first() else { return };
        let (Request { piece, kind, .. }, lookups) = (request, &mut counters.l2[request.kind]);
        let read = match kind.is_write() {
            true if has_room => Read::Hit,
            true => Read::Refused,
            false => slice.cache.read(line, piece.sectors, request, has_room, lookups),
        };
        match read {
            Read::Refused => return slice.free = Tick::NEVER,
            Read::Hit => answer(slice.output.answer(now, &request), request),
            Read::Miss(fetch) => self.channel.push(now, in_channel(line), fetch, false),
        }
        slice.input.pop();
        let turns = if kind == Kind::Atomic { u64::from(piece.repeats) * piece.sectors.count() } else { 0 };
        slice.free = now + (piece.sectors.count() * self.sector_ticks).max(turns * self.atomic_ticks);

        let evicted = if kind.is_write() {
            slice.cache.count_write(line, piece.sectors, lookups);
            slice.cache.install(line, piece.whole, piece.sectors)
        } else if kind == Kind::Atomic {
            slice.cache.install(line, Sectors::NONE, piece.sectors)
        } else {
            for ahead in slice.cache.suggestions(line, &read) {
                if let Some(fetch) = self.channel.has_room().then(|| slice.cache.prefetch(ahead)).flatten() {
                    self.channel.push(now, in_channel(ahead), fetch, false);
                }
            }
            None
        };
        self.write_back(now, index, evicted);
    }

    fn fill(&mut self, now: Tick, line: u64, sectors: Sectors, answer: &mut impl FnMut(Tick, Request)) {
        let count = self.slices.len() as u64;
        let index = (line % count) as usize;
        let Slice { cache, output, .. } = &mut self.slices[index];
        let evicted =
            cache.fill(line / count, sectors, |request| answer(output.answer(now, &request), request));
        self.write_back(now, index, evicted);
    }

    /// A write-back never waits for room: there is at most one for each fill or write that was let through.
    fn write_back(&mut self, now: Tick, slice: usize, evicted: Option<Evicted>) {
        if let Some(Evicted { line, dirty }) = evicted {
            self.channel.push(now, line * self.slices.len() as u64 + slice as u64, dirty, true);
        }
    }
}
