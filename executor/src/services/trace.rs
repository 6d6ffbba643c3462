//! The probes of traced code, which tell the recorder of a timed run what a warp does.

use std::hash::Hasher;

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{Access, Data, Service, Space};
use warpstep_timing::plugin::Register;
use warpstep_timing::{Addresses, DataSample, Rows, Space as TimedSpace};

use super::load::MAX_ROWS;
use super::request::{Operands, Request};
use crate::mask::{ALL_LANES, LaneMask, first};
use crate::memory::{Window, interleaved};
use crate::recording::{PARAMETERS, Recorder};
use crate::site::BoundSite;

pub(super) fn block(mut request: Request) {
    let bound = request.bound;
    let mask = request.mask();
    let machine = request.machine();
    if let Service::TraceBlock(instructions) = &bound.site.service
        && let Some(recorder) = &mut machine.recorder
        && !recorder.block(bound.owner, instructions.clone(), mask)
    {
        // The warp has run far enough ahead, and pauses at the end of its loop's turn.
        machine.context().fuel = -1;
    }
}

pub(super) fn guard(mut request: Request) {
    let passing = request.get::<u32>(request.bound.inputs[0], 0);
    let failing = request.mask() & !passing;
    if let Some(recorder) = &mut request.machine().recorder {
        recorder.guarded_off += u64::from(failing.count_ones());
    }
}

pub(super) fn slow_path(mut request: Request) {
    let bound = request.bound;
    let lanes = request.mask() & request.get::<u32>(bound.inputs[0], 0);
    if lanes != 0
        && let Service::TraceSlowPath(index) = bound.site.service
        && let Some(recorder) = &mut request.machine().recorder
    {
        recorder.slow_path(bound.owner, index, lanes);
    }
}

pub(super) fn register(mut request: Request) {
    let bound = request.bound;
    let Service::TraceRegister {
        instruction,
        register,
        bits,
    } = bound.site.service
    else {
        return;
    };
    let mut written = Register {
        number: register,
        bits,
        lanes: request.mask() & request.get::<u32>(bound.inputs[0], 0),
        values: [0; WARP_SIZE],
    };
    for lane in lanes(written.lanes) {
        written.values[lane] = request.bits(bound.inputs[1], lane) & u64::MAX >> (u64::BITS - bits);
    }
    if written.lanes != 0
        && let Some(recorder) = &mut request.machine().recorder
    {
        recorder.register(bound.owner, instruction, written);
    }
}

#[inline(always)]
pub(super) fn data(mut request: Request) {
    let operands = request.operands();
    if let Some(recorder) = &mut request.machine().recorder
        && recorder.takes_samples
    {
        take_samples(operands, recorder);
    }
}

#[inline(never)]
fn take_samples(operands: Operands, recorder: &mut Recorder) {
    let site = &operands.bound.site;
    let Service::TraceData(specimens) = &site.service else {
        return;
    };
    for (specimen, &place) in specimens.iter().zip(&site.inputs) {
        let mut words = operands.words(place);
        // Emitters differ in the bits of a NaN that no instruction looks at.
        match specimen.data {
            Data::Fp32 => {
                for word in &mut words {
                    *word = if f32::from_bits(*word).is_nan() {
                        u32::MAX
                    } else {
                        *word
                    };
                }
            }
            // Every other lane gives the upper half of its value.
            Data::Fp64 => {
                for (lane, word) in words.iter_mut().enumerate() {
                    let bits = operands.bits(place, lane);
                    let bits = if f64::from_bits(bits).is_nan() {
                        u64::MAX
                    } else {
                        bits
                    };
                    *word = (bits >> (lane % 2 * 32)) as u32;
                }
            }
            _ => {}
        }
        recorder.samples.push(DataSample {
            data: specimen.data,
            bits: specimen.bits.min(32),
            weight: specimen.weight,
            lanes: operands.mask(),
            words,
        });
    }
}

/// Records an access, window by window. Lanes whose address does not exist are left out: the access itself will fault.
pub(super) fn access(mut request: Request) {
    let operands = request.operands();
    let Service::TraceAccess(_, access, index) = operands.bound.site.service else {
        return;
    };
    let mut left = operands.mask();
    while left != 0 {
        let address = operands.address(first(left));
        let Some(window) = request.window(address) else {
            return;
        };
        let peer = match window.space {
            Space::Shared => request.machine().peer_at(window.start),
            _ => None,
        };
        let Some(recorder) = &mut request.machine().recorder else {
            return;
        };
        let (space, timed_start) = match window.space {
            Space::Shared => (TimedSpace::Shared, 0),
            Space::Local => (TimedSpace::Local, 0),
            Space::Param => (TimedSpace::Global, PARAMETERS),
            Space::Global | Space::Generic => {
                let place = recorder.places.of(address);
                let start = recorder.memory.timed_address(window.start);
                (TimedSpace::Global, place.address(start))
            }
        };
        let mut record = |addresses: Addresses| {
            recorder.access(operands.bound.owner, index, space, access.size, addresses)
        };
        let mut starts = [0; MAX_ROWS];
        let inside =
            if let Some(rows) = operands.rows_within(window, timed_start, left, &mut starts) {
                record(Addresses::Rows(Rows {
                    starts: &starts[..rows],
                    step: operands.step(),
                    mask: left,
                }));
                left
            } else {
                let mut list = [0; WARP_SIZE];
                let inside = operands.lanes_within(window, timed_start, left, access, &mut list);
                if inside == 0 {
                    left &= !(1 << first(left));
                    continue;
                }
                record(Addresses::Each(&list[..inside.count_ones() as usize]));
                inside
            };
        if let Some(rank) = peer {
            recorder.aim_at_peer(operands.bound.owner, index, rank);
        }
        if recorder.inspection.is_some() {
            testify(recorder, operands, window, inside, access.size);
        }
        left &= !inside & !(1 << first(left));
    }
}

impl Operands<'_> {
    /// The distance from one lane's address to the next in an affine row, if that fits.
    #[inline(always)]
    fn step(self) -> i32 {
        self.bound.pattern.addressing.step() as i32
    }

    /// If the rows that have lanes of `mask` are affine and wholly within a window, lists where each row starts for the
    /// model, and gives how many rows there are.
    #[inline(always)]
    fn rows_within(
        self,
        window: Window,
        timed_start: u64,
        mask: LaneMask,
        starts: &mut [u64; MAX_ROWS],
    ) -> Option<usize> {
        if !self.has_affine_rows() || window.space == Space::Local {
            return None;
        }
        let BoundSite {
            inputs: [base, index, ..],
            pattern,
            geometry,
            ..
        } = self.bound;
        let row_lanes = geometry.row as usize;
        let index_reach = i64::from(pattern.addressing.stride) * (row_lanes as i64 - 1);
        let reach = i64::from(self.step()) * (row_lanes as i64 - 1);
        if i64::from(self.step()) != pattern.addressing.step() {
            return None;
        }
        // An idle row's operands may be anything, so it stands where the first active one does.
        let first_row = first(mask) & !(row_lanes - 1);
        let rows = geometry.rows as usize;
        for (row, start) in starts[..rows].iter_mut().enumerate() {
            let is_idle = (mask >> (row * row_lanes)) & geometry.row_mask() == 0;
            let lane = if is_idle { first_row } else { row * row_lanes };
            let first_index = pattern.index(self.get(*index, lane), 0);
            let first = pattern
                .address(self.get(*base, lane), first_index)
                .wrapping_sub(window.start);
            let last = first.wrapping_add_signed(reach);
            let wraps = u32::try_from(i64::from(first_index) + index_reach).is_err();
            if wraps || first.max(last) >= window.length {
                return None;
            }
            *start = timed_start + first;
        }
        Some(rows)
    }

    /// Lists the model's addresses for the lanes of `mask` that are within a window, and gives the mask of those.
    #[inline]
    fn lanes_within(
        self,
        window: Window,
        timed_start: u64,
        mask: LaneMask,
        access: Access,
        list: &mut [u64; WARP_SIZE],
    ) -> LaneMask {
        let positions = self
            .addresses(access)
            .map(|address| address.wrapping_sub(window.start));
        let is_local = window.space == Space::Local;
        // Nearly always a whole warp is within one window, which takes no branch for each lane.
        if mask == ALL_LANES
            && !is_local
            && positions.iter().copied().fold(0, u64::max) < window.length
        {
            *list = positions.map(|position| timed_start + position);
            return mask;
        }
        let mut inside = 0;
        let within = lanes(mask).filter(|&lane| positions[lane] < window.length);
        for (lane, address) in within.zip(list) {
            let position = positions[lane];
            *address = if is_local {
                interleaved(position, lane) as u64
            } else {
                timed_start + position
            };
            inside |= 1 << lane;
        }
        inside
    }
}

/// Shows the launch's inspection what is in the memory that some lanes are about to access.
#[cold]
fn testify(recorder: &mut Recorder, operands: Operands, window: Window, mask: LaneMask, size: u32) {
    let Some(inspection) = &mut recorder.inspection else {
        return;
    };
    for lane in lanes(mask) {
        let address = operands.address(lane);
        if !window.holds(address, size.into()) {
            continue;
        }
        let position = address - window.start;
        for byte in position..position + u64::from(size) {
            // SAFETY: the window holds this byte.
            inspection
                .evidence
                .write_u8(unsafe { window.pointer(byte, lane).read_volatile() });
        }
        if window.space == Space::Global {
            inspection.addresses.insert(address);
        }
    }
}
