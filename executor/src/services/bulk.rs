//! The bulk and tensor copies of the TMA. Each has moved its data when its service returns.
//!
//! A functional run also tells the copy's `mbarrier` at once. A timed run records the copy for the model instead, and keeps
//! what it writes beyond its own SM in the store buffer.

use std::ops::Range;

use warpstep_lowering::abi::RANK_SHIFT;
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{Bulk, Service, Space};
use warpstep_lowering::{RowRun, TensorMap, mbarrier};
use warpstep_timing::{Command, Direction, MapPlace, MbarrierUpdate};

use super::inspect::CopyEnd;
use super::request::Request;
use super::tile::{PIECE, Tile, prefetch_for_reading, transfer};
use crate::cluster::OFFSET_IN_BLOCK;
use crate::fault::FaultKind;
use crate::store_buffer::PeerWrite;

/// What the address of a tensor map is a multiple of.
const MAP_ALIGNMENT: u64 = 64;
/// What the address of a tensor's tile in shared memory is a multiple of.
const TILE_ALIGNMENT: u64 = 128;

/// What a tensor copy reads outside the tensor in place of zeros, if asked: a NaN in every float format.
const NAN_FILL: [u8; 2] = 0x7ff7_u16.to_le_bytes();

/// One lane's bulk or tensor copy. In a tensor copy, the end in global memory is the address of the tensor map.
#[derive(Clone, Copy)]
struct BulkCopy {
    kind: Bulk,
    lane: usize,
    target: u64,
    source: u64,
    /// The bytes of a copy that has no tensor map.
    size: u64,
    /// The address of the `mbarrier` that counts the bytes, if the copy signals one.
    barrier: u64,
    /// A bit for the rank of each block that a multicast writes to.
    multicast_ranks: u16,
    /// The offsets of im2col mode.
    offsets: [i64; 3],
    /// The coordinates of the tile's first element in the tensor.
    corner: [i64; 5],
    /// Whether it reads global memory for the model. Of the parts of a multicast only the first does.
    is_traced: bool,
}

/// See [`Service::Bulk`].
pub(super) fn bulk(mut request: Request) {
    let Service::Bulk(kind) = request.bound.site.service else {
        return;
    };
    let is_idempotent = !kind.signals && kind.reduction.is_none();
    let mut previous = None;
    for lane in lanes(request.mask()) {
        let copy = BulkCopy::of_lane(&request, kind, lane);
        // Libraries let a whole warp give the same store, which hardware makes once.
        let operands = (
            copy.target,
            copy.source,
            copy.size,
            copy.corner,
            copy.offsets,
        );
        if is_idempotent && previous.replace(operands) == Some(operands) {
            continue;
        }
        if let Err(fault) = copy.run(&mut request) {
            request.fail(fault, lane);
            return;
        }
    }
}

impl BulkCopy {
    fn of_lane(request: &Request, kind: Bulk, lane: usize) -> Self {
        let inputs = &request.bound.site.inputs;
        let input = |index: usize| match inputs.get(index) {
            Some(&place) => request.bits(place, lane),
            None => 0,
        };
        Self {
            kind,
            lane,
            target: input(0),
            source: input(1),
            size: input(2),
            barrier: input(3),
            multicast_ranks: input(4) as u16,
            offsets: [5, 6, 7].map(|index| i64::from(input(index) as u16)),
            corner: [8, 9, 10, 11, 12].map(|index| i64::from(input(index) as i32)),
            is_traced: true,
        }
    }

    /// The part of a multicast that goes to one block: the same target and barrier, in that block's memory.
    fn aimed_at(self, rank: usize) -> Self {
        let block_start = (rank as u64 + 1) << RANK_SHIFT;
        Self {
            target: block_start | (self.target & OFFSET_IN_BLOCK),
            barrier: block_start | (self.barrier & OFFSET_IN_BLOCK),
            ..self
        }
    }

    fn run(&self, request: &mut Request) -> Result<(), FaultKind> {
        let mut record = warpstep_timing::BulkCopy {
            direction: self.direction(),
            map: None,
            bytes: 0,
            ranks: 0,
            update: MbarrierUpdate::default(),
        };
        if self.kind.multicast {
            for (number, rank) in lanes(self.multicast_ranks.into()).enumerate() {
                let part = Self {
                    is_traced: number == 0,
                    ..self.aimed_at(rank)
                };
                part.run_part(request, &mut record)?;
            }
        } else {
            self.run_part(request, &mut record)?;
        }
        if request.machine().recorder.is_some() {
            record.map = self.map_place(request);
            let owner = request.bound.owner;
            if let Some(recorder) = &mut request.machine().recorder {
                recorder.command(owner, self.kind.instruction, Command::Copy(record));
            }
        }
        Ok(())
    }

    fn direction(&self) -> Direction {
        match (self.kind.from, self.kind.to) {
            _ if self.kind.is_prefetch => Direction::Prefetch,
            (Space::Global, _) => Direction::Load,
            (_, Space::Global) if self.kind.reduction.is_some() => Direction::Reduce,
            (_, Space::Global) => Direction::Store,
            _ => Direction::ToPeer,
        }
    }

    /// The space and the address of a tensor copy's map.
    fn map_address(&self) -> (Space, u64) {
        match self.kind.to {
            _ if self.kind.rank == 0 => (self.kind.from, self.source),
            Space::Shared => (Space::Generic, self.source),
            _ => (Space::Generic, self.target),
        }
    }

    /// Where the model finds the copy's tensor map, if it has one.
    fn map_place(&self, request: &mut Request) -> Option<MapPlace> {
        if !self.kind.is_tensor {
            return None;
        }
        let (space, address) = self.map_address();
        let slot = request.bound.slot;
        let window = request.machine().window(space, address, slot)?;
        let memory = &request.machine().running().launch.memory;
        Some(match window.space {
            Space::Global => MapPlace::Global(memory.timed_address(address)),
            _ => MapPlace::Parameters((address - window.start) as u32),
        })
    }

    /// Moves the data for one block. Then tells its barrier how many bytes have come, or in a timed run, the `record`.
    fn run_part(
        &self,
        request: &mut Request,
        record: &mut warpstep_timing::BulkCopy,
    ) -> Result<(), FaultKind> {
        let bytes = match (self.kind.is_tensor, self.kind.is_prefetch) {
            (true, true) if self.kind.rank == 0 => 0,
            (true, _) => self.move_tile(request)?,
            (false, true) => self.prefetch(request, self.source, self.size),
            (false, false) => self.move_range(request)?,
        };
        record.bytes = bytes as u32;
        if !self.kind.signals {
            return Ok(());
        }
        let machine = request.machine();
        let place = machine.locate_mbarrier(Space::Shared, self.barrier)?;
        let change = (bytes as i32).wrapping_neg();
        if machine.recorder.is_some() {
            record.ranks |= 1 << place.rank;
            record.update.address = place.offset;
            record.update.bytes = change;
        } else {
            let state = machine.mbarrier(place);
            *state = mbarrier::advance(*state, 0, change, 0);
        }
        Ok(())
    }

    /// Records the prefetch of some bytes, unless they do not exist, which is no fault. Gives the 0 bytes that it moves.
    fn prefetch(&self, request: &mut Request, address: u64, size: u64) -> u64 {
        if request.bytes(Space::Global, address, size, 1).is_ok() {
            self.trace(request, address, size);
        }
        0
    }

    /// Whether its target is in another block, and has to wait in the store buffer.
    fn is_held_for_peer(&self, request: &mut Request) -> bool {
        self.kind.to == Space::Shared
            && request.machine().peer_at(self.target).is_some()
            && request.store_buffer().is_some()
    }

    /// Copies contiguous bytes, and gives their number.
    fn move_range(&self, request: &mut Request) -> Result<u64, FaultKind> {
        let size = self.size;
        self.report_read(request, self.source, size);
        self.report_write(request, self.target, size);
        if !size.is_multiple_of(PIECE) {
            return Err(FaultKind::MisalignedAddress(self.target.wrapping_add(size)));
        }
        if size == 0 {
            return Ok(0);
        }
        let target = request.bytes(self.kind.to, self.target, size, PIECE)?;
        let source = request.bytes(self.kind.from, self.source, size, PIECE)?;
        let mut staged = Vec::new();
        // SAFETY: both ends were just checked.
        unsafe {
            let source = match self.kind.from {
                Space::Global => as_seen_here(request, source, self.source, size, &mut staged),
                _ => source,
            };
            let bytes = std::slice::from_raw_parts(source, size as usize);
            if self.is_held_for_peer(request) {
                hold_for_peer(request, self.target, bytes.to_vec());
            } else if self.kind.to == Space::Global
                && let Some(buffer) = request.store_buffer()
            {
                buffer.write(self.target, bytes);
            } else {
                transfer(target, source, size, self.kind.to, self.kind.reduction);
            }
        }
        if self.kind.to == Space::Global {
            self.trace(request, self.target, size);
        } else if self.kind.from == Space::Global {
            self.trace(request, self.source, size);
        }
        Ok(size)
    }

    /// Moves the tile at `corner` between a tensor and shared memory, and gives its size.
    fn move_tile(&self, request: &mut Request) -> Result<u64, FaultKind> {
        let is_load = self.kind.to == Space::Shared;
        let tile_address = if is_load { self.target } else { self.source };
        let map = read_tensor_map(request, self.map_address().1)?;
        if let Some(objection) = map.objection(self.kind, self.corner) {
            return Err(FaultKind::IllegalTensorCopy(objection));
        }
        if map.interleave != 0 && map.im2col != 0 {
            let problem = "a tensor map that is both interleaved and im2col is not supported";
            return Err(FaultKind::Unsupported(problem.into()));
        }
        if self.kind.is_prefetch {
            for run in map.locate_rows(self.corner, self.offsets) {
                let size = run.inside.end - run.inside.start;
                for address in run.addresses() {
                    self.prefetch(request, address.wrapping_add(run.inside.start), size);
                }
            }
            return Ok(0);
        }
        let Some(element) = map.element() else {
            return Err(FaultKind::IllegalAddress(map.address));
        };

        let rows = map.rows();
        let swizzle_span: u32 = 16 << map.swizzle;
        let tile_bytes = rows.count * rows.pitch;
        let reach = tile_bytes.next_multiple_of(swizzle_span.into());
        let mut tile = Tile {
            host: request.bytes(Space::Shared, tile_address, reach, TILE_ALIGNMENT)?,
            address: tile_address,
            row_bytes: rows.bytes,
            pitch: rows.pitch,
            swizzle_span,
            element,
            fill: if map.fill == 0 { [0; 2] } else { NAN_FILL },
        };
        if is_load {
            self.report_write(request, tile_address, tile_bytes);
        } else {
            self.report_read(request, tile_address, tile_bytes);
        }
        let mut held = Vec::new();
        if self.is_held_for_peer(request) {
            held.resize(reach as usize, 0);
            tile.host = held.as_mut_ptr();
        }
        let mut first_row = 0;
        for run in map.locate_rows(self.corner, self.offsets) {
            self.move_run(request, &tile, first_row, &run)?;
            first_row += run.count;
        }
        if rows.bytes == rows.pitch && reach == tile_bytes {
            hold_for_peer(request, tile_address, held);
        } else if !held.is_empty() {
            // The tile has gaps, whose bytes must stay as they are.
            for row in 0..rows.count {
                for piece_start in (0..rows.bytes).step_by(PIECE as usize) {
                    let offset = tile.offset_of(row, piece_start);
                    let piece = held[offset..][..PIECE as usize].to_vec();
                    hold_for_peer(request, tile_address + offset as u64, piece);
                }
            }
        }
        Ok(rows.count * rows.bytes)
    }

    /// Moves a run of a tile's rows, from `first_row` on.
    fn move_run(
        &self,
        request: &mut Request,
        tile: &Tile,
        first_row: u64,
        run: &RowRun,
    ) -> Result<(), FaultKind> {
        if self.kind.to == Space::Shared && !run.inside.is_empty() {
            // Rows lie far apart, so the host would otherwise miss its caches on one after another.
            for address in run.addresses() {
                prefetch_for_reading(address, tile.row_bytes);
            }
        }
        // If nothing needs to hear of each row, one check does for all that lie in the same allocation.
        let is_watched = request.is_observed()
            || request.machine().inspector.is_some()
            || request.machine().recorder.is_some();
        let start = run.address.wrapping_add(run.inside.start);
        let span = (run.count - 1) * run.stride + run.inside.end - run.inside.start;
        if !is_watched
            && !run.inside.is_empty()
            && let Ok(first) =
                request.bytes(Space::Global, start, span, tile.element.bytes().into())
        {
            for row in 0..run.count {
                let in_tensor = first.wrapping_add((row * run.stride) as usize);
                // SAFETY: the caller has checked the tile, and the rows were just checked.
                unsafe { tile.move_row(self.kind, first_row + row, run.inside.clone(), in_tensor) };
            }
            return Ok(());
        }
        let mut staged = Vec::new();
        for (row, address) in (first_row..).zip(run.addresses()) {
            self.move_row(request, tile, row, address, run.inside.clone(), &mut staged)?;
        }
        Ok(())
    }

    /// Moves one row of a tile, which would start at `row_address` in the tensor and has its bytes `inside` there.
    #[inline]
    fn move_row(
        &self,
        request: &mut Request,
        tile: &Tile,
        row: u64,
        row_address: u64,
        inside: Range<u64>,
        staged: &mut Vec<u8>,
    ) -> Result<(), FaultKind> {
        if inside.is_empty() {
            // SAFETY: the caller has checked the tile.
            unsafe { tile.move_row(self.kind, row, inside, std::ptr::null_mut()) };
            return Ok(());
        }
        let is_load = self.kind.to == Space::Shared;
        let address = row_address.wrapping_add(inside.start);
        let size = inside.end - inside.start;
        if is_load {
            self.report_read(request, address, size);
        } else {
            self.report_write(request, address, size);
        }
        let in_tensor = request.bytes(Space::Global, address, size, tile.element.bytes().into())?;
        self.trace(request, address, size);
        // SAFETY: the caller has checked the tile, and the row was just checked.
        unsafe {
            if is_load {
                let source = as_seen_here(request, in_tensor, address, size, staged);
                tile.move_row(self.kind, row, inside, source);
            } else if let Some(buffer) = request.store_buffer() {
                staged.resize(size as usize, 0);
                tile.move_row(self.kind, row, inside, staged.as_mut_ptr());
                buffer.write(address, staged);
            } else {
                tile.move_row(self.kind, row, inside, in_tensor);
            }
        }
        Ok(())
    }

    /// Shows bytes that the copy reads to the checks, the footprint and the profile.
    fn report_read(&self, request: &mut Request, address: u64, size: u64) {
        self.report(request, CopyEnd::Source, self.kind.from, address, size);
    }

    /// Like [`Self::report_read`], for bytes that the copy writes.
    fn report_write(&self, request: &mut Request, address: u64, size: u64) {
        let end = if self.kind.reduction.is_some() {
            CopyEnd::Reduced
        } else {
            let awaited_at = self.kind.signals.then_some(self.barrier & OFFSET_IN_BLOCK);
            CopyEnd::Target { awaited_at }
        };
        self.report(request, end, self.kind.to, address, size);
    }

    fn report(&self, request: &mut Request, end: CopyEnd, space: Space, address: u64, size: u64) {
        request.inspect_copy(self.lane, end, space, address, size);
        if space == Space::Global && request.is_observed() {
            request.observe_range(end.operation(), address..address.saturating_add(size));
        }
    }

    /// In a timed run, reports bytes of global memory that the copy has touched.
    fn trace(&self, request: &mut Request, address: u64, size: u64) {
        if self.is_traced
            && size > 0
            && let Some(recorder) = &mut request.machine().recorder
        {
            recorder.add_row(address..address + size);
        }
    }
}

fn read_tensor_map(request: &mut Request, address: u64) -> Result<TensorMap, FaultKind> {
    let size = size_of::<TensorMap>() as u64;
    let pointer = request.bytes(Space::Generic, address, size, MAP_ALIGNMENT)?;
    let mut staged = Vec::new();
    // SAFETY: the bytes were just checked, and any bits are a map.
    Ok(unsafe {
        let pointer = as_seen_here(request, pointer, address, size, &mut staged);
        pointer.cast::<TensorMap>().read_unaligned()
    })
}

/// Where to read bytes of global memory as the running SM sees them. If its store buffer may have some, that is in `staged`.
///
/// # Safety
/// `pointer` must have the `size` bytes at `address`.
#[inline]
unsafe fn as_seen_here(
    request: &mut Request,
    pointer: *mut u8,
    address: u64,
    size: u64,
    staged: &mut Vec<u8>,
) -> *mut u8 {
    let Some(buffer) = request.store_buffer() else {
        return pointer;
    };
    if !buffer.may_overlap(address, address + size - 1) {
        return pointer;
    }
    staged.clear();
    // SAFETY: the caller vouches for the bytes.
    staged.extend_from_slice(unsafe { std::slice::from_raw_parts(pointer, size as usize) });
    buffer.forward_into(address, staged);
    staged.as_mut_ptr()
}

/// Keeps bytes for another block, if there are any, until the epoch ends. Their `shared::cluster` address has been checked.
fn hold_for_peer(request: &mut Request, address: u64, bytes: Vec<u8>) {
    if !bytes.is_empty()
        && let Some(cluster) = request.machine().cluster.clone()
        && let Some(buffer) = request.store_buffer()
    {
        buffer.peer_writes.push(PeerWrite {
            cluster,
            address,
            bytes,
        });
    }
}
