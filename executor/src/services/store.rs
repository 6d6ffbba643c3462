//! Stores. They touch only the bytes of active lanes, since other host threads may own the rest.

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::service::Space;
use warpstep_lowering::step::Site;
use warpstep_lowering::{Level, Ty, with_host_vectors};

use super::walk::{Pattern, Spot, each};
use super::{Entry, Request, entry};
use crate::machine::lanes;

pub(super) fn entry_for(site: &Site, pattern: Pattern) -> Entry {
    let (address, values) = site.inputs.split_at(2);
    let (scalar, space) = (address.iter().all(|place| place.level < Level::Lane), pattern.addressing.space);
    let whole = values.iter().all(|value| u64::from(value.ty.bytes()) * values.len() as u64 == pattern.span);
    let contiguous = scalar && space != Space::Local && pattern.addressing.step() == pattern.span as i64;
    let uniform = address.iter().all(|place| place.level == Level::Warp) && pattern.addressing.step() == 0;
    match (values.len(), values[0].ty) {
        _ if whole && uniform && space == Space::Local => entry!(store_local_words),
        (1, Ty::B32) if whole && contiguous => entry!(store_rows::<u32>),
        (1, Ty::B64) if whole && contiguous => entry!(store_rows::<u64>),
        (1, Ty::B32) if whole => entry!(scatter::<u32>),
        (1, Ty::B64) if whole && space != Space::Generic => entry!(scatter::<u64>),
        _ => entry!(|request: Request| scatter_elements(request, request.mask())),
    }
}

/// Copies the lanes of a mask, counted from the start of both arrays.
///
/// # Safety
/// Both must have the lanes of the mask, and the source all lanes of a warp.
#[inline(always)]
unsafe fn copy_lanes<T: Copy>(source: *const T, target: *mut T, mask: u32) {
    // SAFETY: the caller vouches for these lanes.
    unsafe {
        match mask {
            u32::MAX => target.cast::<[T; WARP_SIZE]>().write(source.cast::<[T; WARP_SIZE]>().read()),
            0xffff => target.cast::<[T; 16]>().write(source.cast::<[T; 16]>().read()),
            _ if mask & (mask - 1) == 0 => {
                lanes(mask).for_each(|lane| target.add(lane).write(source.add(lane).read()))
            }
            _ => with_host_vectors(
                #[inline(always)]
                move || copy_masked(source, target, mask),
            ),
        }
    }
}

/// Becomes masked vector moves where the host has them.
#[inline(always)]
unsafe fn copy_masked<T: Copy>(source: *const T, target: *mut T, mask: u32) {
    // SAFETY: as for `copy_lanes`. The copy tells the compiler that the two do not overlap.
    unsafe {
        let values = source.cast::<[T; WARP_SIZE]>().read();
        for (lane, value) in values.into_iter().enumerate() {
            if mask & (1 << lane) != 0 {
                target.wrapping_add(lane).write(value);
            }
        }
    }
}

/// Each row's lanes lie next to each other.
#[inline(always)]
fn store_rows<T: Copy>(request: Request) {
    let (geometry, mut mask) = (request.bound.geometry, request.mask());
    let values = request.pointer::<T>(request.bound.inputs[2]);
    while mask != 0 {
        let first = mask.trailing_zeros() as usize % WARP_SIZE;
        let row_start = first & !(geometry.row as usize - 1);
        let active = mask & geometry.row_mask() << row_start;
        let last = 31 - active.leading_zeros() as usize % WARP_SIZE;
        let (address, reach) = (request.address(first), ((last - first) * size_of::<T>()) as u64);
        let in_line = request.address(last).wrapping_sub(address) == reach
            && address.is_multiple_of(size_of::<T>() as u64);
        let window =
            request.window(address).filter(|window| window.holds(address, reach + size_of::<T>() as u64));
        let Some(window) = window.filter(|window| in_line && window.space != Space::Local) else {
            return scatter_elements(request, mask);
        };
        let target =
            window.host.wrapping_add((address - window.start) as usize).cast::<T>().wrapping_sub(first);
        // SAFETY: the window holds the active lanes, and the values have every lane.
        unsafe {
            match active >> row_start {
                0xffff => copy_lanes(values.add(row_start), target.wrapping_add(row_start), 0xffff),
                _ => copy_lanes(values, target, active),
            }
        }
        mask &= !active;
    }
}

/// Every lane stores words to the same local address, so each word of all lanes is one run.
fn store_local_words(request: Request) {
    let (address, pattern) = (request.address(0), request.bound.pattern);
    let window = request.window(address).filter(|window| window.holds(address, pattern.span));
    let Some(window) = window.filter(|_| address.is_multiple_of(pattern.align.into())) else {
        return request.refuse(request.mask());
    };
    for (address, &value) in (address..).step_by(4).zip(&request.bound.site.inputs[2..]) {
        // SAFETY: local memory has each word for every lane, and so does the value.
        unsafe {
            copy_lanes(request.pointer::<u32>(value), window.pointer(address, 0).cast(), request.mask())
        };
    }
}

/// One value for each lane, as wide in the frame as in memory, and in one piece there.
#[inline(always)]
fn scatter<T: Copy>(request: Request) {
    let values = request.pointer::<T>(request.bound.inputs[2]);
    // SAFETY: the walk vouches for the target, and the values have every lane.
    let copy = |lane, spot: Spot| unsafe { spot.pointer.cast::<T>().write(values.add(lane).read()) };
    let refused = request.walk(request.mask(), copy);
    if refused != 0 {
        request.refuse(refused);
    }
}

#[inline(never)]
fn scatter_elements(request: Request, mask: u32) {
    let (mut pointers, mut local) = ([std::ptr::null_mut(); WARP_SIZE], 0);
    let refused = request.walk(mask, |lane, spot| {
        pointers[lane] = spot.pointer;
        local |= u32::from(spot.space == Space::Local) << lane;
    });
    let (values, plain) = (&request.bound.site.inputs[2..], mask & !refused & !local);
    let width = request.bound.pattern.span as usize / values.len();
    for (distance, &value) in (0..).step_by(width).zip(values) {
        let (words, doubles) = (request.pointer::<u32>(value), request.pointer::<u64>(value));
        let target = |lane: usize| pointers[lane].wrapping_add(distance);
        // SAFETY: the walk vouches for the targets, and the value has every lane.
        unsafe {
            match width {
                8 => each(plain, |lane| target(lane).cast::<u64>().write(doubles.add(lane).read())),
                4 => each(plain, |lane| target(lane).cast::<u32>().write(words.add(lane).read())),
                2 => each(plain, |lane| target(lane).cast::<u16>().write(words.add(lane).read() as u16)),
                _ => each(plain, |lane| target(lane).write(words.add(lane).read() as u8)),
            }
            for lane in lanes(local) {
                let (spot, bytes) = (
                    Spot { pointer: pointers[lane], space: Space::Local },
                    request.bits(value, lane).to_le_bytes(),
                );
                for (start, word) in (distance..).step_by(4).zip(bytes[..width].chunks(4)) {
                    spot.at(start).copy_from_nonoverlapping(word.as_ptr(), word.len());
                }
            }
        }
    }
    if refused != 0 {
        request.refuse(refused);
    }
}
