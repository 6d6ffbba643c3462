//! A stride prefetcher in software, for rows of global memory.
//!
//! A warp's next access at a site is in the next turn of its loop, or else is that of its successor in the next block.
//! Either is mostly as far from this access as this one is from the last. The host's own prefetchers miss that
//! pattern, since they see the accesses of all warps interleaved.

use std::collections::BTreeSet;
use std::mem::offset_of;

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, Mul, PtrToInt, Sub};
use warpstep_ir::Pattern;
use warpstep_ir::abi::{Context, STREAMS, WARP_SIZE};

use crate::builder::{Memory, Value};
use crate::emitter::Emitter;
use crate::relay::WARP;

const RECORD_BYTES: usize = size_of::<[u64; 2]>();
/// A turn of a loop is often far shorter than the way to memory.
const STRIDES_AHEAD: u64 = 4;
const HOST_LINE_BYTES: i64 = 64;
/// A row that touches more of the host's cache lines than this is not prefetched.
const MOST_LINES: usize = 8;

impl<'c> Emitter<'_, 'c> {
    /// Notes that the row from lane `first` on accesses `pointer + offset + step * lane`, for each of `offsets`.
    pub fn prefetch(
        &mut self,
        site: u32,
        first: u32,
        pattern: &Pattern,
        pointer: Value<'c>,
        step: i64,
        offsets: &[i32],
    ) {
        let geometry = self.plan.geometry;
        let lowest = offsets.iter().min().map_or(0, |&offset| i64::from(offset));
        let mut lines = BTreeSet::new();
        for &offset in offsets {
            let distances =
                (0..i64::from(geometry.row)).map(|lane| i64::from(offset) - lowest + step * lane);
            lines.extend(distances.map(|distance| distance.div_euclid(HOST_LINE_BYTES)));
        }
        if pattern.addressing.space.is_narrow()
            || !self.is_hot
            || step == 0
            || lines.len() > MOST_LINES
        {
            return;
        }

        let warp = self.read((WARP, 0));
        let b = &self.b;
        // A stream's records for all warps lie side by side, so that a kernel with few sites touches few cache lines.
        let stream = (site * geometry.rows + first / geometry.row) as usize % STREAMS;
        let records = offset_of!(Context, streams) + stream * WARP_SIZE * RECORD_BYTES;
        let own = b.imm(Mul, b.resize(warp, 64, false), RECORD_BYTES as u64);
        let record = b.at(b.offset(self.context, own), records as i64);
        let word = b.integer(64, None);
        let address = match pointer.is_pointer_value() {
            true => b.cast(PtrToInt, pointer, word),
            false => pointer,
        };
        let stride = b.binary(Sub, address, b.load(word, record, Memory::Streams));
        let is_steady = b.compare(EQ, stride, b.load(word, b.at(record, 8), Memory::Streams));
        b.store(record, address, Memory::Streams);
        b.store(b.at(record, 8), stride, Memory::Streams);
        // A wrong guess would cost as much of the memory's bandwidth as the access itself.
        let stride = b.select(is_steady, stride, b.like(stride, 0));
        let ahead = b.binary(Add, address, b.imm(Mul, stride, STRIDES_AHEAD));
        for line in lines {
            b.prefetch(b.at(ahead, lowest + line * HOST_LINE_BYTES));
        }
    }
}
