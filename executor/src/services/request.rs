//! A call from a step function, through which a service reaches its operands and the machine.

use std::ops::Deref;

use warpstep_lowering::abi::{
    Context, FrameHeader, KNOWN_RANGES, KnownRange, Lanes, Region, WARP_SIZE,
};
use warpstep_lowering::service::{Service, Space};
use warpstep_lowering::step::{Area, Place};
use warpstep_lowering::{InPlace, Level, Registers, Ty, with_host_vectors};

use crate::collective::{Exchange, Words};
use crate::fault::FaultKind;
use crate::machine::Machine;
use crate::mask::LaneMask;
use crate::memory::Window;
use crate::site::BoundSite;

/// Makes an [`Entry`](crate::site::Entry) of a safe function that takes a [`Request`].
macro_rules! entry {
    ($service:expr) => {{
        #[allow(unsafe_code, reason = "generated code calls it")]
        unsafe extern "C" fn entry(
            context: *mut warpstep_lowering::abi::Context,
            bound: &$crate::site::BoundSite,
            frame: *mut u8,
        ) {
            // SAFETY: only a step function calls an entry, with its own context, site and frame.
            let request = unsafe { $crate::services::request::Request::new(context, bound, frame) };
            warpstep_lowering::inlined($service)(request)
        }
        entry as $crate::site::Entry
    }};
}
pub(super) use entry;

/// A call from a step function. There is one for each call, so borrowing it borrows the machine.
pub(super) struct Request<'a>(Operands<'a>);

/// The part of a [`Request`] that reads and writes the site's operands. It can be copied, for use while the machine
/// is borrowed.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    context: *mut Context,
    pub bound: &'a BoundSite,
    frame: *mut u8,
}

impl<'a> Deref for Request<'a> {
    type Target = Operands<'a>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> Request<'a> {
    /// # Safety
    /// A step function must have made the call with these arguments, and there must be no other request for it.
    #[inline(always)]
    pub unsafe fn new(context: *mut Context, bound: &'a BoundSite, frame: *mut u8) -> Self {
        Self(Operands {
            context,
            bound,
            frame,
        })
    }

    #[inline(always)]
    pub fn operands(&self) -> Operands<'a> {
        self.0
    }

    /// The machine that is running the warp.
    #[inline(always)]
    pub fn machine(&mut self) -> &mut Machine {
        // SAFETY: the machine that entered this warp waits for its step to return, and only this request reaches it.
        unsafe { &mut *(*self.context).owner.cast() }
    }

    /// Has the handler that goes straight to memory do the work of a load or a store.
    #[inline(always)]
    pub fn call_direct(&mut self) {
        debug_assert!(matches!(
            self.bound.site.service,
            Service::Load(_) | Service::Store(..)
        ));
        // SAFETY: such a site's handler is an entry. This request is not used until that has returned.
        unsafe { (self.bound.handlers.direct.entry)(self.context, self.bound, self.frame) };
    }

    /// Records a fault of a lane at the site's line.
    #[cold]
    pub fn fail(&mut self, kind: FaultKind, lane: usize) {
        self.fail_at(kind, lane, self.bound.site.line);
    }

    /// Records a fault at one of the lines of a site that stands for several instructions.
    #[cold]
    pub fn fail_at(&mut self, kind: FaultKind, lane: usize, line: u32) {
        let function = self.bound.owner;
        self.machine().fail(kind, lane, function, line);
    }

    /// All that the site's warp routine works on, if it has one.
    #[inline(always)]
    pub fn in_place(&mut self) -> Option<InPlace<'_>> {
        let operands = self.operands();
        let map = operands.bound.registers.as_deref()?;
        let region = operands.shared_region();
        let machine = self.machine();
        let number = machine.running_warp();
        let spare = &mut machine.spare_registers;
        if spare.len() < map.spare_count() {
            spare.resize(map.spare_count(), Lanes::default());
        }
        if !map.spread.is_empty() {
            // Writing in the widest vectors lets the routine read in them without a stall.
            with_host_vectors(
                #[inline(always)]
                || {
                    for (register, &place) in spare.iter_mut().zip(&map.spread) {
                        register.0 = operands.words(place);
                    }
                },
            );
        }
        let areas = [
            operands.context.cast(),
            operands.frame,
            spare.as_mut_ptr().cast(),
        ];
        Some(InPlace {
            // SAFETY: the map has the site's places for whole registers, and spare ones, in these areas. Only the
            // routine uses them while the request is borrowed.
            registers: unsafe { Registers::new(areas, &map.inputs, &map.outputs) },
            number,
            // SAFETY: the block's shared memory has this size, and nothing else uses it during the call.
            shared: unsafe { std::slice::from_raw_parts_mut(region.base, region.limit as usize) },
            workspace: &mut machine.workspace,
        })
    }

    /// Where a collective operation leaves its results.
    #[inline(always)]
    pub fn exchange(&mut self) -> &mut Exchange {
        // SAFETY: the context is the step's.
        unsafe { &mut (*self.0.context).exchange }
    }

    /// Gives each lane the local addresses below `top`.
    pub fn reserve_local(&mut self, top: u32) -> Result<(), FaultKind> {
        // SAFETY: this call is part of the warp's step.
        unsafe { self.machine().reserve_local(top) }
    }

    /// See [`Service::Routine`].
    #[inline(always)]
    pub fn run_routine(self) {
        let bound = self.bound;
        let Service::Routine(routine) = &bound.site.service else {
            return;
        };
        let mask = match bound.output.level {
            Level::Warp => 1,
            Level::Row => bound.geometry.row_leaders(),
            Level::Lane => self.mask(),
        };
        let inputs = [0, 1, 2].map(|index| self.pointer::<u8>(bound.inputs[index]).cast_const());
        // SAFETY: these are the site's places, all of one level, and only lanes can number more than eight.
        unsafe {
            routine
                .function
                .run(self.pointer(bound.output), inputs, mask)
        };
    }
}

impl Operands<'_> {
    /// The active lanes.
    #[inline(always)]
    pub fn mask(self) -> LaneMask {
        // SAFETY: a frame starts with its header.
        unsafe { (*self.frame.cast::<FrameHeader>()).mask }
    }

    /// The local address of the running function's variables.
    pub fn stack(self) -> u32 {
        // SAFETY: a frame starts with its header.
        unsafe { (*self.frame.cast::<FrameHeader>()).stack }
    }

    /// The warp's lanes that have not exited.
    #[inline(always)]
    pub fn alive(self) -> LaneMask {
        // SAFETY: the context is the step's.
        unsafe { (*self.context).alive }
    }

    /// The running block's rank in its cluster.
    pub fn cluster_rank(self) -> u32 {
        // SAFETY: the context is the step's.
        unsafe { (*self.context).cluster_rank }
    }

    /// Where the host keeps the running block's shared memory.
    #[inline(always)]
    pub fn shared_region(self) -> Region {
        // SAFETY: the context is the step's.
        unsafe { (*self.context).shared }
    }

    /// The range of global memory that the site found last.
    #[inline(always)]
    pub fn known_range(self) -> KnownRange {
        // SAFETY: the context is the step's.
        unsafe { (*self.context).known[self.bound.slot % KNOWN_RANGES] }
    }

    /// See [`Window::narrow`].
    #[inline(always)]
    pub fn narrow_window(self, space: Space, address: u64) -> Option<Window> {
        // SAFETY: the context is the step's.
        unsafe { Window::narrow(self.context, space, address) }
    }

    /// The address of lane 0's value.
    #[inline(always)]
    pub fn pointer<T>(self, place: Place) -> *mut T {
        let base = match place.area {
            Area::Frame => self.frame,
            Area::Context => self.context.cast(),
        };
        base.wrapping_add(place.offset as usize).cast()
    }

    /// A lane's value at one of the site's places, whose type has the size of `T`.
    #[inline(always)]
    pub fn get<T: Copy>(self, place: Place, lane: usize) -> T {
        debug_assert_eq!(size_of::<T>(), place.ty.bytes() as usize);
        let element = lane & place.lanes as usize;
        // SAFETY: the place is the site's, and has this element.
        unsafe { self.pointer::<T>(place).add(element).read() }
    }

    /// Like [`Self::get`], for a place of 32 or 64 bits.
    #[inline(always)]
    pub fn bits(self, place: Place, lane: usize) -> u64 {
        if place.ty == Ty::B64 {
            self.get(place, lane)
        } else {
            self.get::<u32>(place, lane).into()
        }
    }

    /// The low 32 bits of each lane's value.
    #[inline(always)]
    pub fn words(self, place: Place) -> Words {
        match (place.level, place.ty) {
            (Level::Warp, Ty::B32) => [self.get(place, 0); WARP_SIZE],
            // SAFETY: a place at this level has every lane.
            (Level::Lane, Ty::B32) => unsafe { self.pointer::<Words>(place).read() },
            (Level::Row, Ty::B32) => {
                let mut words = [0; WARP_SIZE];
                let row = self.bound.geometry.row as usize;
                for start in (0..WARP_SIZE).step_by(row) {
                    words[start..start + row].fill(self.get(place, start));
                }
                words
            }
            _ => std::array::from_fn(|lane| self.bits(place, lane) as u32),
        }
    }

    /// Sets a lane's value at one of the site's outputs.
    #[inline(always)]
    pub fn put(self, place: Place, lane: usize, bits: u64) {
        let element = lane & place.lanes as usize;
        // SAFETY: the place is the site's, and has this element.
        unsafe {
            match place.ty {
                Ty::B64 => self.pointer::<u64>(place).add(element).write(bits),
                _ => self.pointer::<u32>(place).add(element).write(bits as u32),
            }
        }
    }

    /// Sets every lane's value at an output that has one `T` for each.
    #[inline(always)]
    pub fn put_all<T>(self, place: Place, values: [T; WARP_SIZE]) {
        debug_assert!(place.level == Level::Lane);
        debug_assert_eq!(size_of::<T>(), place.ty.bytes() as usize);
        // SAFETY: a place at this level has every lane.
        unsafe { self.pointer::<[T; WARP_SIZE]>(place).write(values) };
    }
}
