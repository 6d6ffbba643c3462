//! The loads that a step function cannot make by itself.

use warpstep_lowering::Sign;
use warpstep_lowering::abi::{Context, WARP_SIZE};
use warpstep_lowering::service::{Element, Loads, Service, Space};

use super::walk::{Spot, each};
use super::{Bound, Entry, Request, entry};
use crate::FaultKind;
use crate::machine::lanes;

pub(super) fn entry_for(loads: &Loads) -> Entry {
    match loads.elements[..] {
        [Element { width: 4, start: 0, .. }] => entry!(gather::<u32>),
        [Element { width: 8, start: 0, .. }] if loads.addressing.space != Space::Generic => {
            entry!(gather::<u64>)
        }
        _ => entry!(gather_elements),
    }
}

/// One value for each lane, as wide in the frame as in memory, and in one piece there.
#[inline(always)]
fn gather<T: Copy>(request: Request) {
    let output = request.pointer::<T>(request.bound.output);
    // SAFETY: the walk vouches for the source, and the output has every lane.
    let copy = |lane, spot: Spot| unsafe { output.add(lane).write(spot.pointer.cast::<T>().read()) };
    let refused = request.walk(request.mask(), copy);
    if refused != 0 {
        one_by_one(request, refused);
    }
}

/// Reads an element that starts at a distance from a spot.
///
/// # Safety
/// The element's bytes must exist and be aligned.
#[inline(always)]
unsafe fn read(spot: Spot, distance: usize, width: u32, sign: Sign) -> u64 {
    let pointer = spot.at(distance);
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        match (width, sign) {
            (1, Sign::Signed) => pointer.cast::<i8>().read() as u64,
            (1, _) => pointer.read().into(),
            (2, Sign::Signed) => pointer.cast::<i16>().read() as u64,
            (2, _) => pointer.cast::<u16>().read().into(),
            (4, _) => pointer.cast::<u32>().read().into(),
            _ if spot.space != Space::Local => pointer.cast::<u64>().read(),
            _ => {
                u64::from(pointer.cast::<u32>().read())
                    | u64::from(spot.at(distance + 4).cast::<u32>().read()) << 32
            }
        }
    }
}

fn loads<'a>(request: Request<'a>) -> &'a Loads {
    match &request.bound.site.service {
        Service::Load(loads) | Service::Resolve(loads) => loads,
        _ => unreachable!("only loads are bound to these entries"),
    }
}

fn gather_elements(request: Request) {
    let (mut pointers, mut local) = ([std::ptr::null_mut(); WARP_SIZE], 0);
    let refused = request.walk(request.mask(), |lane, spot| {
        pointers[lane] = spot.pointer;
        local |= u32::from(spot.space == Space::Local) << lane;
    });
    let plain = request.mask() & !refused & !local;
    for (element, &output) in loads(request).elements.iter().zip(&request.bound.site.outputs) {
        let (distance, sign) = ((element.offset() - request.bound.pattern.lowest) as usize, element.sign);
        let (words, doubles) = (request.pointer::<u32>(output), request.pointer::<u64>(output));
        // SAFETY: the walk vouches for the sources, and the output has every lane.
        unsafe {
            let value = |lane: usize, space, width| {
                read(Spot { pointer: pointers[lane], space }, distance, width, sign)
            };
            match element.width {
                8 => each(plain, |lane| doubles.add(lane).write(value(lane, Space::Global, 8))),
                4 => each(plain, |lane| words.add(lane).write(value(lane, Space::Global, 4) as u32)),
                2 => each(plain, |lane| words.add(lane).write(value(lane, Space::Global, 2) as u32)),
                _ => each(plain, |lane| words.add(lane).write(value(lane, Space::Global, 1) as u32)),
            }
            lanes(local).for_each(|lane| request.put(output, lane, value(lane, Space::Local, element.width)));
        }
    }
    if refused != 0 {
        one_by_one(request, refused);
    }
}

/// Reads one element for one lane, from the lowest address of its group. A fault is recorded and reads as 0.
fn read_checked(request: Request, element: &Element, lowest: u64, lane: usize) -> u64 {
    let Bound { pattern, slot, .. } = *request.bound;
    let address = lowest.wrapping_add_signed(element.access.offset - pattern.lowest);
    match request.machine().locate(pattern.addressing.space, address, element.access.size, slot) {
        Ok((window, position)) => {
            let spot = Spot { pointer: window.pointer(position, lane), space: window.space };
            // SAFETY: the whole access was just checked.
            unsafe { read(spot, element.start as usize, element.width, element.sign) }
        }
        Err(kind) => {
            request.fail(kind, lane, element.line);
            0
        }
    }
}

/// Checks each load by itself, to tell which is at fault.
#[cold]
fn one_by_one(request: Request, mask: u32) {
    for (element, &output) in loads(request).elements.iter().zip(&request.bound.site.outputs) {
        lanes(mask).for_each(|lane| {
            request.put(output, lane, read_checked(request, element, request.address(lane), lane))
        });
    }
}

/// See [`Service::Resolve`].
pub(super) unsafe extern "C" fn resolve(
    context: *mut Context,
    bound: &Bound,
    base: u64,
    index: u32,
    mask: u32,
) -> *const u8 {
    let request = Request { context, bound, frame: std::ptr::null_mut() };
    let (pattern, loads, row) = (bound.pattern, loads(request), bound.geometry.row as usize);
    let (first, extent, step) =
        (mask.trailing_zeros() as usize % WARP_SIZE, loads.row_extent(row as u32), pattern.addressing.step());
    // Where lane 0 would be if it lay in line with a given lane. They differ only where the index wraps.
    let address = |lane: usize| pattern.address(base, index, lane % row);
    let origin =
        |lane: usize| address(lane).wrapping_add_signed(-pattern.lowest - step * (lane % row) as i64);
    let in_line = origin(first) == origin(31 - mask.leading_zeros() as usize % WARP_SIZE);

    let (lowest, size) = (origin(first).wrapping_add_signed(extent.start), extent.end.abs_diff(extent.start));
    let aligned = address(first).is_multiple_of(pattern.align.into());
    let window = request
        .window(address(first))
        .filter(|window| window.space != Space::Local && window.holds(lowest, size));
    if let Some(window) = window.filter(|_| in_line && aligned) {
        return window.host.wrapping_add(origin(first).wrapping_sub(window.start) as usize);
    }

    // Some lane is out of range. Copy what the active ones read, so that the row can read as usual.
    if !in_line && !pattern.addressing.space.is_narrow() && pattern.span > step.unsigned_abs() {
        let problem =
            "neighbouring loads whose 32-bit index wraps between two active lanes are not supported";
        lanes(mask).for_each(|lane| _ = read_checked(request, &loads.elements[0], address(lane), lane));
        request.fail(FaultKind::Unsupported(problem.into()), first, bound.site.line);
    }
    let (spread, step) =
        if pattern.addressing.space == Space::Local { (WARP_SIZE as i64, 4) } else { (1, step) };
    let (machine, number) = (request.machine(), loads.group as usize * 8 + first / row);
    if machine.stand_ins.len() <= number {
        machine.stand_ins.resize_with(number + 1, Default::default);
    }
    machine.stand_ins[number].reserve(size as usize * spread as usize);
    let copy = machine.stand_ins[number].pointer().wrapping_offset(-(extent.start * spread) as isize);
    for element in &loads.elements {
        for lane in lanes(mask) {
            let bytes = read_checked(request, element, address(lane), lane).to_le_bytes();
            let target =
                copy.wrapping_offset((element.offset() * spread + step * (lane % row) as i64) as isize);
            // SAFETY: the copy has room for the row's extent.
            unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), element.width as usize) };
        }
    }
    copy
}
