//! Atomics. Lanes take their turns in order, and neighbours with one address share a single host atomic.

use std::sync::atomic::Ordering;

use portable_atomic::AtomicU128;
use warpstep_frontend::Type;
use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{Access, AtomicOp, Service, Space};
use warpstep_lowering::step::{Place, Site};
use warpstep_lowering::{Ty, inlined, with_host_vectors};

use super::request::{Operands, Request, entry};
use super::walk::LanePointer;
use crate::atomic_ops::apply;
use crate::fault::FaultKind;
use crate::host_atomics::{prefetch_for_writing, update};
use crate::mask::{LaneMask, first};
use crate::site::Entry;

/// The commonest operations have entries of their own, in which the operation and the type are constants.
pub(super) fn entry_for(op: AtomicOp, ty: Type) -> Entry {
    macro_rules! entry_with {
        ($op:ident, $ty:ident) => {
            entry!(
                #[inline(always)]
                |request| atomic(request, AtomicOp::$op, Type::$ty)
            )
        };
    }
    match (op, ty) {
        (_, Type::B128) => entry!(atomic_128),
        (AtomicOp::Add, Type::U32 | Type::S32) => entry_with!(Add, U32),
        (AtomicOp::Add, Type::U64 | Type::S64) => entry_with!(Add, U64),
        (AtomicOp::Add, Type::F32) => entry_with!(Add, F32),
        (AtomicOp::Add, Type::F64) => entry_with!(Add, F64),
        (AtomicOp::Cas, Type::B32) => entry_with!(Cas, B32),
        (AtomicOp::Cas, Type::B64) => entry_with!(Cas, B64),
        _ => entry!(|request: Request| {
            if let Service::Atomic(_, _, op, ty) = request.bound.site.service {
                atomic(request, op, ty);
            }
        }),
    }
}

/// Whether a site's atomic can go to a [`crate::reductions::ReductionLog`].
fn is_reduction(site: &Site, op: AtomicOp) -> bool {
    site.outputs.is_empty() && op != AtomicOp::Cas
}

/// An atomic of 16 to 64 bits.
#[inline(always)]
fn atomic(mut request: Request, op: AtomicOp, ty: Type) {
    let operands = request.operands();
    let site = &operands.bound.site;
    let is_shared = operands.bound.pattern.addressing.space == Space::Shared;
    if !is_shared
        && is_reduction(site, op)
        && request.machine().reductions.is_open()
        && log(&mut request, op, ty)
    {
        return;
    }
    let [_, _, value, second] = operands.bound.inputs;
    let output = site.outputs.first().copied();
    let input = inlined(
        #[inline(always)]
        |place, lane| match ty.bytes() {
            8 => operands.get::<u64>(place, lane),
            _ => operands.get::<u32>(place, lane).into(),
        },
    );
    let apply_lane = inlined(
        #[inline(always)]
        |lane: usize, space: Space, old: u64| {
            if let Some(output) = output {
                operands.put(output, lane, old);
            }
            apply(op, ty, space, old, input(value, lane), input(second, lane))
        },
    );

    // Shared memory is updated at once. Lanes in global memory first all ask for their cache lines.
    let is_buffered = request.store_buffer().is_some();
    let mut pointers = [std::ptr::null_mut(); WARP_SIZE];
    let mut global: LaneMask = 0;
    let mut local: LaneMask = 0;
    let refused = request.walk(
        operands.mask(),
        #[inline(always)]
        |lane, LanePointer { pointer, space }| match space {
            Space::Local => local |= 1 << lane,
            Space::Global => {
                if !is_buffered {
                    prefetch_for_writing(pointer);
                }
                pointers[lane % WARP_SIZE] = pointer;
                global |= 1 << lane;
            }
            _ => {
                let change = inlined(
                    #[inline(always)]
                    |old| apply_lane(lane, Space::Shared, old),
                );
                // SAFETY: the walk vouches for the pointer.
                unsafe { update(pointer, ty.bytes(), false, change) };
            }
        },
    );
    if refused | local != 0 {
        fail(&mut request, refused, local);
        return;
    }
    if global == 0 {
        return;
    }
    if let Some(buffer) = request.store_buffer() {
        // A launch has a store buffer only if nothing reads the results of its atomics on global memory.
        for lane in lanes(global) {
            let address = pointers[lane].expose_provenance() as u64;
            // SAFETY: the walk has found the address, aligned, in the launch's memory map, which outlasts the epoch.
            unsafe { buffer.reduce(address, op, ty, [input(value, lane), input(second, lane)]) };
        }
        return;
    }
    request.machine().reductions.go_direct();
    while global != 0 {
        let pointer = pointers[first(global) % WARP_SIZE];
        let before = global;
        while global != 0 && pointers[first(global) % WARP_SIZE] == pointer {
            global &= global - 1;
        }
        let neighbours = before & !global;
        let change = inlined(
            #[inline(always)]
            |mut value| {
                for lane in lanes(neighbours) {
                    value = apply_lane(lane, Space::Global, value);
                }
                value
            },
        );
        // SAFETY: the walk vouches for the pointer.
        unsafe { update(pointer, ty.bytes(), true, change) };
    }
}

/// Logs a reduction, if all its lanes are aligned and in one allocation that can be logged. Tells whether it has.
#[inline(never)]
fn log(request: &mut Request, op: AtomicOp, ty: Type) -> bool {
    let operands = request.operands();
    let pattern = &operands.bound.pattern;
    let mask = operands.mask();
    let access = Access {
        offset: pattern.lowest,
        size: pattern.align,
    };
    let addresses = operands.addresses(access);
    let address = addresses[first(mask) % WARP_SIZE];
    if operands
        .narrow_window(pattern.addressing.space, address)
        .is_some()
    {
        return false;
    }
    let machine = request.machine();
    let Some(target) = machine.reduction_target(address) else {
        return false;
    };
    let starts = (target.end - target.start + 1).saturating_sub(access.size.into());
    let low_bits = u64::from(access.size - 1);
    with_host_vectors(
        #[inline(always)]
        || {
            let mut refused: LaneMask = 0;
            for (lane, &address) in addresses.iter().enumerate() {
                let is_outside = address.wrapping_sub(target.start) >= starts;
                refused |= u32::from(is_outside | (address & low_bits != 0)) << lane;
            }
            if refused & mask != 0 {
                return false;
            }
            let values = values_of(operands, operands.bound.inputs[2]);
            // SAFETY: each address is aligned, and in a target, which is in the launch's memory map.
            unsafe { machine.reductions.push((op, ty), mask, &addresses, &values) };
            true
        },
    )
}

#[inline(always)]
fn values_of(operands: Operands, place: Place) -> [u64; WARP_SIZE] {
    let mut values = [0; WARP_SIZE];
    if place.ty == Ty::B64 {
        for (lane, value) in values.iter_mut().enumerate() {
            *value = operands.get(place, lane);
        }
    } else {
        for (value, word) in values.iter_mut().zip(operands.words(place)) {
            *value = word.into();
        }
    }
    values
}

/// An exchange or a compare-and-swap of 128 bits. Any other operation only loads.
fn atomic_128(mut request: Request) {
    let site = &request.bound.site;
    let Service::Atomic(_, _, op, _) = site.service else {
        return;
    };
    let mask = request.mask();
    let found = request.find_all(mask);
    if found.refused | found.local != 0 {
        fail(&mut request, found.refused, found.local);
        return;
    }
    for lane in lanes(mask) {
        let half = |input: usize| u128::from(request.bits(site.inputs[input], lane));
        let value = half(2) | (half(3) << 64);
        let second = half(4) | (half(5) << 64);
        // SAFETY: the walk vouches for the pointer.
        let cell = unsafe { AtomicU128::from_ptr(found.pointers[lane].cast()) };
        let old = match op {
            AtomicOp::Exch => cell.swap(value, Ordering::SeqCst),
            AtomicOp::Cas => cell
                .compare_exchange(value, second, Ordering::SeqCst, Ordering::Acquire)
                .unwrap_or_else(|old| old),
            _ => cell.load(Ordering::Acquire),
        };
        for (&output, half) in site.outputs.iter().zip(&site.output_numbers) {
            request.put(output, lane, (old >> (64 * half)) as u64);
        }
    }
}

/// Reports the lanes that a walk has refused, or else those in local memory, which has no atomics.
#[cold]
fn fail(request: &mut Request, refused: LaneMask, local: LaneMask) {
    if refused != 0 {
        request.fail_refused(refused);
    } else {
        let lane = first(local);
        let address = request.address(lane);
        request.fail(FaultKind::IllegalAddress(address), lane);
    }
}

/// One element of a bulk reduction, which keeps subnormals as shared memory does.
///
/// # Safety
/// As for [`update`].
pub(super) unsafe fn reduce(pointer: *mut u8, space: Space, op: AtomicOp, ty: Type, operand: u64) {
    let change = |old| apply(op, ty, Space::Shared, old, operand, 0);
    // SAFETY: the caller vouches for the pointer.
    unsafe { update(pointer, ty.bytes(), space == Space::Global, change) };
}
