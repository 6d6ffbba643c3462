//! Atomics. Lanes take their turns in order, and neighbours with one address share a single host atomic.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use warpstep_frontend::Type;
use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::service::{AtomicOp, Service, Space};
use warpstep_lowering::{Format, Rounding};

use super::{Entry, Request, entry};
use crate::FaultKind;
use crate::machine::lanes;

pub(super) fn entry_for(op: AtomicOp, ty: Type) -> Entry {
    match (op, ty) {
        (AtomicOp::Add, Type::U32 | Type::S32) => entry!(|request| atomic(request, AtomicOp::Add, Type::U32)),
        (AtomicOp::Add, Type::F32) => entry!(|request| atomic(request, AtomicOp::Add, Type::F32)),
        _ => entry!(|request: Request| {
            if let Service::Atomic(_, _, op, ty) = request.bound.site.service {
                atomic(request, op, ty);
            }
        }),
    }
}

/// The result of an operation on integers of a type. Bits above the type's may be set.
#[inline(always)]
pub(super) fn on_integers(op: AtomicOp, ty: Type, old: u64, operand: u64, second: u64) -> u64 {
    // With the values at the top, comparisons need no extension.
    let order = |value: u64| (value << (64 - ty.bits())) ^ u64::from(ty.is_signed()) << 63;
    match op {
        AtomicOp::Add => old.wrapping_add(operand),
        AtomicOp::And => old & operand,
        AtomicOp::Or => old | operand,
        AtomicOp::Xor => old ^ operand,
        AtomicOp::Min if order(operand) < order(old) => operand,
        AtomicOp::Max if order(operand) > order(old) => operand,
        AtomicOp::Inc if order(old) < order(operand) => old + 1,
        AtomicOp::Inc => 0,
        AtomicOp::Dec if order(old) == 0 || order(old) > order(operand) => operand,
        AtomicOp::Dec => old - 1,
        AtomicOp::Exch => operand,
        AtomicOp::Cas if order(old) == order(operand) => second,
        AtomicOp::Min | AtomicOp::Max | AtomicOp::Cas => old,
    }
}

#[inline(always)]
fn apply(op: AtomicOp, ty: Type, space: Space, old: u64, operand: u64, second: u64) -> u64 {
    match ty {
        Type::F64 => (f64::from_bits(old) + f64::from_bits(operand)).to_bits(),
        Type::F32 => {
            // The adder in the L2 cache has no subnormals; that of shared memory has.
            let flush =
                |value: f32| if space == Space::Global && value.is_subnormal() { value * 0.0 } else { value };
            flush(flush(f32::from_bits(old as u32)) + flush(f32::from_bits(operand as u32))).to_bits().into()
        }
        _ if ty.is_float() => on_halves(op, ty, old as u32, operand as u32).into(),
        _ => on_integers(op, ty, old, operand, second),
    }
}

fn on_halves(op: AtomicOp, ty: Type, old: u32, operand: u32) -> u32 {
    let Some(format) = Format::of(ty) else { return old };
    (0..ty.bits()).step_by(16).fold(0, |result, start| {
        let (a, b) = (format.decode(old >> start), format.decode(operand >> start));
        let value = match op {
            AtomicOp::Add => a + b,
            _ if a.is_nan() || !b.is_nan() && b.total_cmp(&a).is_lt() == (op == AtomicOp::Min) => b,
            _ => a,
        };
        result | format.encode(value, Rounding::Nearest) << start
    })
}

/// Replaces a value with a function of it. Only global memory can be reached by other host threads.
///
/// # Safety
/// The pointer must be valid and aligned for `size` bytes.
#[inline(always)]
unsafe fn update(pointer: *mut u8, size: u32, space: Space, mut change: impl FnMut(u64) -> u64) {
    macro_rules! update {
        ($atomic:ty, $word:ty) => {{
            // SAFETY: the caller vouches for the pointer.
            let cell = unsafe { <$atomic>::from_ptr(pointer.cast()) };
            let mut old = cell.load(Ordering::Acquire);
            loop {
                let new = change(old.into()) as $word;
                if space != Space::Global {
                    break cell.store(new, Ordering::Relaxed);
                }
                // Leaving a value as it is needs no write, which spares other threads' caches.
                match (new != old)
                    .then(|| cell.compare_exchange_weak(old, new, Ordering::SeqCst, Ordering::Acquire))
                {
                    Some(Err(changed)) => old = changed,
                    _ => break,
                }
            }
        }};
    }
    match size {
        2 => update!(AtomicU16, u16),
        4 => update!(AtomicU32, u32),
        _ => update!(AtomicU64, u64),
    }
}

#[inline(always)]
fn atomic(request: Request, op: AtomicOp, ty: Type) {
    let (mut pointers, mut global, mut local) = ([std::ptr::null_mut(); WARP_SIZE], 0, 0);
    let mut mask = request.mask();
    let refused = request.walk(mask, |lane, spot| {
        pointers[lane] = spot.pointer;
        global |= u32::from(spot.space == Space::Global) << lane;
        local |= u32::from(spot.space == Space::Local) << lane;
    });
    if refused != 0 {
        return request.refuse(refused);
    } else if let Some(lane) = lanes(local).next() {
        return request.fail(FaultKind::IllegalAddress(request.address(lane)), lane, request.bound.site.line);
    }
    let ([_, _, operand, second], mut olds) = (request.bound.inputs, [0; WARP_SIZE]);
    let mut turn = |lane: usize, space: Space, old: u64| {
        olds[lane] = old;
        apply(op, ty, space, old, request.bits(operand, lane), request.bits(second, lane))
    };
    if global == 0 {
        // SAFETY: the walk vouches for the pointers.
        lanes(mask).for_each(|lane| unsafe {
            update(pointers[lane], ty.bytes(), Space::Shared, |old| turn(lane, Space::Shared, old))
        });
        mask = 0;
    }
    while let Some(first) = lanes(mask).next() {
        let alike = lanes(mask)
            .take_while(|&lane| pointers[lane] == pointers[first])
            .fold(0, |alike, lane| alike | 1 << lane);
        let space = if global >> first & 1 == 1 { Space::Global } else { Space::Shared };
        // SAFETY: the walk vouches for the pointer.
        unsafe {
            update(pointers[first], ty.bytes(), space, |old| {
                lanes(alike).fold(old, |old, lane| turn(lane, space, old))
            })
        };
        mask &= !alike;
    }
    if !request.bound.site.outputs.is_empty() {
        lanes(request.mask()).for_each(|lane| request.put(request.bound.output, lane, olds[lane]));
    }
}
