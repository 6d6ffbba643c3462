//! The packets that go between SMs and L2 slices, and the ports that they go through.
//!
//! Each SM and each slice has a port in each direction. An SM may have only so many requests unanswered, so a
//! slice that stalls soon stalls the SMs that use it.

use crate::counters::Kind;
use crate::time::{Port, Tick};
use crate::trace::Piece;
use crate::{Counters, Gpu};

/// What an SM does with an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    /// Fills the cache for the request's kind.
    Fill,
    /// Completes a part of the load with this number.
    Load(u32),
    /// Completes a store or reduction of the warp with this number.
    Store(u32),
    /// Nothing: it was a write-back.
    Nothing,
}

/// A request, which comes back as its own answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub piece: Piece,
    pub kind: Kind,
    pub sm: u16,
    pub reply: Reply,
}

impl Request {
    fn bytes_out(&self) -> u64 {
        if self.kind.is_write() || self.kind == Kind::Atomic { self.piece.sectors.bytes() } else { 0 }
    }

    fn bytes_back(&self) -> u64 {
        if matches!(self.reply, Reply::Fill | Reply::Load(_)) { self.piece.sectors.bytes() } else { 0 }
    }
}

/// One port of the crossbar.
pub(crate) struct Link {
    port: Port,
    /// The ticks that a packet takes, by how many sectors it carries.
    ticks: [u64; 5],
}

impl Link {
    pub fn new(gpu: &Gpu, flit_bytes: u32) -> Self {
        let flits = [0, 32, 64, 96, 128].map(|bytes: u32| bytes.div_ceil(flit_bytes).max(1));
        Self { port: Port::default(), ticks: flits.map(|flits| gpu.ticks(gpu.crossbar.clock_khz, flits)) }
    }

    /// When it can start on another packet.
    pub fn free(&self) -> Tick {
        self.port.free()
    }

    /// Passes a request, and gives when it is through.
    pub fn request(&mut self, earliest: Tick, request: &Request, counters: &mut Counters) -> Tick {
        counters.crossbar.requests += 1;
        counters.crossbar.request_bytes += request.bytes_out();
        self.pass(earliest, request.bytes_out())
    }

    /// Passes an answer out of a slice, and gives when its first flit leaves.
    pub fn answer(&mut self, earliest: Tick, request: &Request) -> Tick {
        let bytes = request.bytes_back();
        Tick(self.pass(earliest, bytes).0 - self.ticks_for(bytes))
    }

    /// Passes an answer into an SM, and gives when it is through.
    pub fn receive(&mut self, earliest: Tick, request: &Request, counters: &mut Counters) -> Tick {
        counters.crossbar.responses += 1;
        counters.crossbar.response_bytes += request.bytes_back();
        self.pass(earliest, request.bytes_back())
    }

    fn ticks_for(&self, bytes: u64) -> u64 {
        self.ticks[(bytes / crate::cache::SECTOR_BYTES) as usize]
    }

    fn pass(&mut self, earliest: Tick, bytes: u64) -> Tick {
        self.port.occupy(earliest, self.ticks_for(bytes))
    }
}
