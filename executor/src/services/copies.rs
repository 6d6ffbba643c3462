//! `cp.async`, which has moved its data when its service returns.

use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::Space;
use warpstep_lowering::with_host_vectors;
use warpstep_timing::Operation;

use super::inspect::CopyEnd;
use super::request::Request;
use super::tile::prefetch_byte;
use super::walk::LanePointer;
use crate::fault::FaultKind;
use crate::mask::{LaneMask, first};

/// How far along its row a product's next tile usually starts.
const NEXT_TILE: u64 = 128;

impl Request<'_> {
    /// Where the host has `size` bytes of global or shared memory, which must be aligned as given.
    pub(super) fn bytes(
        &mut self,
        space: Space,
        address: u64,
        size: u64,
        align: u64,
    ) -> Result<*mut u8, FaultKind> {
        if !address.is_multiple_of(align) {
            return Err(FaultKind::MisalignedAddress(address));
        }
        let slot = self.bound.slot;
        match self.machine().window(space, address, slot) {
            Some(window) if window.space != Space::Local && window.holds(address, size) => {
                Ok(window.pointer(address - window.start, 0))
            }
            _ => Err(FaultKind::IllegalAddress(address)),
        }
    }
}

/// `cp.async`: each lane copies up to `size` bytes from global to shared memory, and fills the rest with zeros. See
/// [`warpstep_lowering::service::Service::Copy`].
pub(super) fn per_thread(request: Request) {
    with_host_vectors(
        #[inline(always)]
        || copy_lanes(request),
    );
}

#[inline(always)]
fn copy_lanes(mut request: Request) {
    let operands = request.operands();
    let [_, _, target, length] = operands.bound.inputs;
    let size = operands.bound.pattern.span as usize;
    let targets = operands.words(target);
    let lengths = operands.words(length);
    let target_of = |lane: usize| targets[lane] as usize;
    let length_of = |lane: usize| size.min(lengths[lane] as usize);
    let shared = operands.shared_region();

    let mask = operands.mask();
    let is_bad = |target: usize| target & (size - 1) != 0 || target + size > shared.limit as usize;
    // Nearly always all lanes copy whole pieces to good targets, which a few vector instructions can tell.
    let any_bits = targets.iter().fold(0, |bits, target| bits | target);
    let highest = targets.iter().copied().fold(0, u32::max);
    let shortest = lengths.iter().copied().fold(u32::MAX, u32::min);
    let are_aligned = any_bits as usize & (size - 1) == 0;
    let is_plain = are_aligned && !is_bad(highest as usize) && shortest as usize >= size;

    let mut bad_targets: LaneMask = 0;
    let mut reading = mask;
    let lanes_to_check = if is_plain { 0 } else { mask };
    for lane in lanes(lanes_to_check) {
        if is_bad(target_of(lane)) {
            bad_targets |= 1 << lane;
        } else if length_of(lane) < size {
            // SAFETY: the target was just checked.
            unsafe { shared.base.add(target_of(lane)).write_bytes(0, size) };
        }
        // A source that is not read need not exist.
        if length_of(lane) == 0 {
            reading &= !(1 << lane);
        }
    }
    if request.machine().inspector.is_some() {
        for lane in lanes(mask) {
            let source = operands.address(lane);
            let target = target_of(lane) as u64;
            let length = length_of(lane) as u64;
            let written = CopyEnd::Target {
                awaited_at: Some(0),
            };
            request.inspect_copy(lane, CopyEnd::Source, Space::Global, source, length);
            request.inspect_copy(lane, written, Space::Shared, target, size as u64);
        }
    }
    if bad_targets != 0 {
        let lane = first(bad_targets);
        let address = target_of(lane) as u64;
        let kind = match request.bytes(Space::Shared, address, size as u64, size as u64) {
            Err(kind) => kind,
            // The address is in another block of the cluster, which this copy cannot reach.
            Ok(_) => FaultKind::IllegalAddress(address),
        };
        request.fail(kind, lane);
        return;
    }
    if request.is_observed() {
        let sources: Vec<u64> = lanes(reading).map(|lane| operands.address(lane)).collect();
        request.observe_pieces(Operation::Read, size as u64, &sources);
    }

    let copy = |lane: usize, source: LanePointer, length: usize| {
        prefetch_byte(source.pointer.addr() as u64 + NEXT_TILE);
        let target = shared.base.wrapping_add(target_of(lane));
        // SAFETY: the walk vouches for the source, which is in global memory. The target, in shared memory, was
        // checked above.
        unsafe { target.copy_from_nonoverlapping(source.pointer, length) };
    };
    let refused = request.walk(
        reading,
        #[inline(always)]
        |lane, source| match length_of(lane) {
            // The usual length is a constant here, which needs no call.
            16 => copy(lane, source, 16),
            length => copy(lane, source, length),
        },
    );
    if refused != 0 {
        return request.fail_refused(refused);
    }

    // In a timed run, the SM's own latest stores may not be in memory yet.
    let Some(buffer) = request.store_buffer().filter(|buffer| !buffer.is_empty()) else {
        return;
    };
    for lane in lanes(reading) {
        let target = shared.base.wrapping_add(target_of(lane));
        // SAFETY: the target was checked above.
        let bytes = unsafe { std::slice::from_raw_parts_mut(target, length_of(lane)) };
        buffer.forward_into(operands.address(lane), bytes);
    }
}
