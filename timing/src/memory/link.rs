//! A link to memory that is not the GPU's own: PCIe to the host's, or NVLink to a peer's.
//!
//! Each direction carries one packet at a time, which is a header and the data of up to a line. The far memory is taken
//! to keep up with it, and the L2 cache keeps none of that memory's lines.

use std::collections::VecDeque;

use super::Packet;
use crate::cache::SECTOR_BYTES;
use crate::time::{Port, Tick};
use crate::{Gpu, config};

pub(super) struct Link {
    outward: Port,
    inward: Port,
    keys: config::Link,
    ticks_per_byte: f64,
    round_trip: u64,
    /// When each of the latest reads is answered. A new one waits for the oldest if there are as many as can be.
    reads: VecDeque<Tick>,
}

impl Link {
    pub fn new(gpu: &Gpu, keys: config::Link) -> Self {
        Self {
            outward: Port::default(),
            inward: Port::default(),
            keys,
            ticks_per_byte: gpu.ticks_per_byte(keys.mb_per_second),
            round_trip: gpu.ticks_of_ns(keys.latency_ns),
            reads: VecDeque::new(),
        }
    }

    pub fn retime(&mut self, gpu: &Gpu) {
        self.ticks_per_byte = gpu.ticks_per_byte(self.keys.mb_per_second);
        self.round_trip = gpu.ticks_of_ns(self.keys.latency_ns);
    }

    /// Takes a request that comes `now`, and gives when it is answered.
    pub fn access(&mut self, now: Tick, request: &Packet) -> Tick {
        let sent_sectors = request.request_sectors();
        if request.kind.is_write() {
            // A write is posted: nothing comes back for it.
            let ticks = self.packet_ticks(self.keys.write_header_bytes, sent_sectors);
            return self.outward.occupy(now, ticks);
        }
        let is_full = self.reads.len() == self.keys.reads as usize;
        let start = self.reads.pop_front_if(|_| is_full).unwrap_or(now).max(now);
        let asking = self.packet_ticks(self.keys.header_bytes, sent_sectors);
        let answering = self.packet_ticks(self.keys.header_bytes, request.access.sectors.count());
        let sent = self.outward.occupy(start, asking);
        let answered = self.inward.occupy(sent + self.round_trip, answering);
        self.reads.push_back(answered);
        answered
    }

    fn packet_ticks(&self, header_bytes: u32, sectors: u64) -> u64 {
        let bytes = u64::from(header_bytes) + sectors * SECTOR_BYTES;
        (bytes as f64 * self.ticks_per_byte) as u64
    }
}
