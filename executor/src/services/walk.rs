//! Finds and checks each lane's address, for every service that touches memory.

use warpstep_lowering::abi::{KNOWN_RANGES, MAX_SPAN, WARP_SIZE};
use warpstep_lowering::service::{Access, Addressing, Service, Space};
use warpstep_lowering::{Level, Sign};

use super::Request;
use crate::machine::lanes;
use crate::memory::{Window, interleaved};

/// The addresses of a memory service, and the bytes that it touches around each.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    pub addressing: Addressing,
    /// The lowest offset, which must give an aligned address, and how many bytes follow it.
    pub lowest: i64,
    pub span: u64,
    pub align: u32,
}

impl Pattern {
    pub fn of(service: &Service) -> Self {
        let single = |addressing, Access { offset, size }| Self {
            addressing,
            lowest: offset,
            span: size.into(),
            align: size,
        };
        match *service {
            Service::Load(ref loads) | Service::Resolve(ref loads) => {
                let (extent, align) = (loads.extent(), loads.elements[0].access.size);
                Self {
                    addressing: loads.addressing,
                    lowest: extent.start,
                    span: extent.end.abs_diff(extent.start),
                    align,
                }
            }
            Service::Store(addressing, access)
            | Service::Atomic(addressing, access, ..)
            | Service::TraceAccess(addressing, access, _) => single(addressing, access),
            _ => single(Addressing::plain(Space::Generic), Access { offset: 0, size: 1 }),
        }
    }

    /// The lowest address that a lane touches, given its operands and its number within its row.
    #[inline(always)]
    pub fn address(&self, base: u64, index: u32, lane_in_row: usize) -> u64 {
        let Addressing { space, scale, sign, stride } = self.addressing;
        let index = index.wrapping_add(stride.wrapping_mul(lane_in_row as i32) as u32);
        let index = if sign == Sign::Signed { i64::from(index as i32) } else { index.into() };
        let address = base.wrapping_add_signed(index.wrapping_mul(scale).wrapping_add(self.lowest));
        if space.is_narrow() { address & 0xffff_ffff } else { address }
    }
}

/// Where the lowest byte that a lane touches is.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub pointer: *mut u8,
    pub space: Space,
}

impl Spot {
    /// Where the byte at a distance from it is.
    #[inline(always)]
    pub fn at(self, distance: usize) -> *mut u8 {
        if self.space == Space::Local {
            // Local memory is aligned, so the pointer tells the position within the word.
            let within = self.pointer.addr() & 3;
            self.pointer.wrapping_sub(within).wrapping_add(interleaved((within + distance) as u64, 0))
        } else {
            self.pointer.wrapping_add(distance)
        }
    }
}

impl Request<'_> {
    /// The lowest address that a lane touches.
    #[inline(always)]
    pub(super) fn address(self, lane: usize) -> u64 {
        let [base, index, ..] = self.bound.inputs;
        self.bound.pattern.address(
            self.get(base, lane),
            self.get(index, lane),
            lane & (self.bound.geometry.row as usize - 1),
        )
    }

    /// The window that an address is aimed at, if it exists.
    #[inline(always)]
    pub(super) fn window(self, address: u64) -> Option<Window> {
        let (space, slot) = (self.bound.pattern.addressing.space, self.bound.slot);
        // SAFETY: the context is the step's.
        let (narrow, known) = unsafe {
            (Window::narrow(self.context, space, address), (*self.context).known[slot % KNOWN_RANGES])
        };
        match narrow {
            Some(window) => Some(window),
            None if address.wrapping_sub(known.start) < known.count => {
                Some(Window::global(known.start..known.start + known.count + MAX_SPAN - 1))
            }
            None => self.machine().window(space, address, slot),
        }
    }

    /// Calls `visit` for each lane of the mask whose bytes all exist and are aligned, in order within each window.
    /// Gives the other lanes.
    #[inline(always)]
    pub(super) fn walk(self, mut mask: u32, mut visit: impl FnMut(usize, Spot)) -> u32 {
        let mut refused = 0;
        while mask != 0 {
            let first = mask & mask.wrapping_neg();
            if let Some(window) = self.window(self.address(mask.trailing_zeros() as usize % WARP_SIZE)) {
                mask = match window.space {
                    Space::Local => self.walk_window(window, Space::Local, mask, &mut visit),
                    _ => self.walk_window(window, Space::Global, mask, |lane, spot| {
                        visit(lane, Spot { space: window.space, ..spot })
                    }),
                };
            }
            refused |= mask & first;
            mask &= !first;
        }
        refused
    }

    /// Visits the lanes that lie in one window, and gives the rest. `layout` tells only whether it is local.
    #[inline(always)]
    fn walk_window(
        self,
        window: Window,
        layout: Space,
        mask: u32,
        mut visit: impl FnMut(usize, Spot),
    ) -> u32 {
        let Pattern { addressing, lowest, span, align } = self.bound.pattern;
        let start = window.start.next_multiple_of(align.into());
        let Some(last) = window.length.checked_sub(start - window.start + span) else { return mask };
        let window = Window {
            space: layout,
            host: window.host.wrapping_add((start - window.start) as usize),
            ..window
        };
        // Rotating moves misaligned bits to the top, so that one comparison checks both.
        let (shift, mut left) = (align.trailing_zeros(), 0);
        let last = last >> shift;
        let mut check = |lane: usize, position: u64| {
            if position.rotate_right(shift) <= last {
                visit(lane, Spot { pointer: window.pointer(position, lane), space: layout });
            } else {
                std::hint::cold_path();
                left |= 1 << lane;
            }
        };

        let [base, index, ..] = self.bound.inputs;
        let offset = (lowest as u64).wrapping_sub(start);
        if base.level == Level::Lane {
            let pointers = self.pointer::<u64>(base);
            // SAFETY: a place at this level has every lane.
            each(mask, |lane| check(lane, unsafe { pointers.add(lane).read() }.wrapping_add(offset)));
        } else if base.level == Level::Warp && index.level == Level::Lane {
            // Adding `bias` in 32 bits does the wrapping of a narrow space, or makes a signed index unsigned.
            let (indices, scale) = (self.pointer::<u32>(index), addressing.scale as u64);
            let bias = if addressing.sign == Sign::Signed { 1 << 31 } else { 0 };
            let (bias, origin) = match addressing.space.is_narrow() {
                true => (lowest as u32, 0),
                false => (
                    bias,
                    self.get::<u64>(base, 0)
                        .wrapping_add(offset)
                        .wrapping_sub(scale.wrapping_mul(bias.into())),
                ),
            };
            each(mask, |lane| {
                // SAFETY: a place at this level has every lane.
                let index = unsafe { indices.add(lane).read() }.wrapping_add(bias);
                check(lane, origin.wrapping_add(scale.wrapping_mul(index.into())));
            });
        } else {
            lanes(mask).for_each(|lane| check(lane, self.address(lane).wrapping_sub(start)));
        }
        left
    }

    /// Reports the fault of the first of some lanes that [`Self::walk`] refused, for a service with one access.
    #[cold]
    pub(super) fn refuse(self, refused: u32) {
        let (lane, pattern) = (refused.trailing_zeros() as usize, self.bound.pattern);
        let found = self.machine().locate(
            pattern.addressing.space,
            self.address(lane),
            pattern.align,
            self.bound.slot,
        );
        found.err().into_iter().for_each(|kind| self.fail(kind, lane, self.bound.site.line));
    }
}

/// Calls `visit` for each lane of a mask, with no search if it has them all.
#[inline(always)]
pub(super) fn each(mask: u32, mut visit: impl FnMut(usize)) {
    if mask == u32::MAX {
        for lane in 0..WARP_SIZE {
            visit(lane);
        }
    } else {
        for lane in lanes(mask) {
            visit(lane);
        }
    }
}
