//! Stores. They touch only the bytes of active lanes, since other host threads may own the rest.

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::service::Space;
use warpstep_lowering::step::Site;
use warpstep_lowering::{Geometry, Level, Ty};

use super::rows::{self, Mover, Row, copy_masked};
use super::walk::{Found, Spot, each};
use super::{Entry, Pattern, Request, entry};
use crate::machine::lanes;

pub(super) fn entry_for(site: &Site, pattern: &Pattern, geometry: Geometry) -> Entry {
    let ((address, values), space) = (site.inputs.split_at(2), pattern.addressing.space);
    let whole = u64::from(values[0].ty.bytes()) * values.len() as u64 == pattern.span;
    let uniform = address.iter().all(|place| place.level == Level::Warp) && pattern.addressing.step() == 0;
    match (values.len(), values[0].ty) {
        _ if whole && uniform && space == Space::Local => entry!(store_local_words),
        (1, Ty::B32) if whole => rows::entry_for::<Store, u32>(site, pattern, geometry),
        // Local memory has no room for 64 bits in one piece.
        (1, Ty::B64) if space != Space::Generic => rows::entry_for::<Store, u64>(site, pattern, geometry),
        (2, Ty::B32) if whole => entry!(store_vector::<u32, 2>),
        (4, Ty::B32) if whole => entry!(store_vector::<u32, 4>),
        (2, Ty::B64) if space != Space::Generic => entry!(store_vector::<u64, 2>),
        _ => entry!(scatter_elements),
    }
}

struct Store;

impl Mover for Store {
    #[inline(always)]
    fn row<T: Copy, const ROW: usize>(request: Request, Row { start, memory, active }: Row<T>) {
        let values = request.pointer::<T>(request.bound.inputs[2]);
        // SAFETY: the whole row exists, and the values have every lane.
        unsafe {
            if active == u32::MAX >> (WARP_SIZE - ROW) {
                memory.copy_from_nonoverlapping(values.add(start), ROW);
            } else {
                copy_masked(values, memory.wrapping_sub(start), active << start);
            }
        }
    }

    #[inline(always)]
    fn lanes<T: Copy>(request: Request, mask: u32) {
        scatter(request, [request.pointer::<T>(request.bound.inputs[2])], mask);
    }
}

fn store_vector<T: Copy, const N: usize>(request: Request) {
    let values = std::array::from_fn(|element| request.pointer::<T>(request.bound.site.inputs[2 + element]));
    scatter::<T, N>(request, values, request.mask());
}

#[inline(never)]
fn scatter<T: Copy, const N: usize>(request: Request, values: [*mut T; N], mask: u32) {
    let copy = move |lane, spot: Spot| {
        for (element, values) in values.iter().enumerate() {
            // SAFETY: the walk vouches for the target, and the values have every lane.
            unsafe { spot.at(element * size_of::<T>()).cast::<T>().write(values.add(lane).read()) };
        }
    };
    let refused = request.walk(mask, copy);
    if refused != 0 {
        request.refuse(refused);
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
        let (source, target) = (request.pointer::<u32>(value), window.pointer(address, 0).cast());
        // SAFETY: local memory has each word for every lane, and so does the value.
        unsafe {
            match request.mask() {
                u32::MAX => source.copy_to_nonoverlapping(target, WARP_SIZE),
                mask => copy_masked(source, target, mask),
            }
        }
    }
}

/// Any store at all.
fn scatter_elements(request: Request) {
    let mask = request.mask();
    let Found { pointers, local, refused, .. } = request.find_all(mask);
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
