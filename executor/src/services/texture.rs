//! Runs texture and surface operations, for the lanes with one handle at a time.

use warpstep_lowering::mask::{lanes, lanes_among};
use warpstep_lowering::service::{Service, Space};
use warpstep_lowering::texture::{Detail, TextureOp};
use warpstep_lowering::{Level, inlined, with_host_vectors};
use warpstep_timing::Operation;

use super::request::Request;
use crate::fault::{FaultKind, LaneFault};
use crate::mask::{LaneMask, first};
use crate::memory::Window;
use crate::store_buffer::within_line;
use crate::texture::{Fetch, Lookup, Reader, Texture, locate, query};

/// Reads global memory, and notes what it read if the launch is timed or observed.
struct Memory<'a> {
    request: Request<'a>,
    /// The window that was read last.
    window: Window,
    /// The address of each texel that has been read, if anything wants them.
    texels: Option<Vec<u64>>,
    /// Their sizes together.
    texel_bytes: usize,
}

impl Memory<'_> {
    #[inline(always)]
    fn pointer(&mut self, address: u64, size: u64) -> Result<*const u8, FaultKind> {
        if !self.window.holds(address, size) {
            let slot = self.request.bound.slot;
            self.window = match self.request.machine().window(Space::Global, address, slot) {
                Some(window) if window.holds(address, size) => window,
                _ => return Err(FaultKind::IllegalAddress(address)),
            };
        }
        Ok(self.window.pointer(address - self.window.start, 0))
    }

    /// The texture or surface that a handle is the address of.
    fn object(&mut self, handle: u64) -> Result<Texture, FaultKind> {
        let Ok(pointer) = self.pointer(handle, size_of::<Texture>() as u64) else {
            return Err(FaultKind::InvalidObject(handle));
        };
        // SAFETY: the bytes exist, and any bits are a texture.
        let object = unsafe { pointer.cast::<Texture>().read_unaligned() };
        if !object.is_live() {
            return Err(FaultKind::InvalidObject(handle));
        }
        Ok(object)
    }
}

impl Reader for Memory<'_> {
    #[inline(always)]
    fn read<const BYTES: usize>(&mut self, address: u64) -> Result<[u8; BYTES], FaultKind> {
        let pointer = self.pointer(address, BYTES as u64)?;
        if let Some(texels) = &mut self.texels {
            texels.push(address);
            self.texel_bytes += BYTES;
        }
        if let Some(buffer) = self.request.store_buffer()
            && let Some(line) = buffer.forward(address)
            && let Some(bytes) = line[within_line(address)..].first_chunk()
        {
            return Ok(*bytes);
        }
        // SAFETY: the bytes exist. Only a kernel with a race writes to a texel while it is being fetched.
        Ok(unsafe { pointer.cast::<[u8; BYTES]>().read() })
    }
}

/// The positions of a site's inputs. A coordinate, a gradient and an offset take three each.
const HANDLE: usize = 0;
const LAYER: usize = 1;
const COORDINATES: usize = 2;
const FIRST_DETAIL: usize = 5;
const SECOND_DETAIL: usize = 8;
const OFFSETS: usize = 11;

/// See [`Service::Texture`].
pub(super) fn texture(mut request: Request) {
    let operands = request.operands();
    let Service::Texture(op, instruction) = operands.bound.site.service else {
        return;
    };
    let wants_texels = request.machine().recorder.is_some() || request.is_observed();
    let mut memory = Memory {
        request,
        window: Window::global(0..0),
        texels: wants_texels.then(Vec::new),
        texel_bytes: 0,
    };
    let handles = operands.bound.inputs[HANDLE];
    let mut left = operands.mask();
    while left != 0 {
        let handle = operands.get::<u64>(handles, first(left));
        let mask = match handles.level {
            Level::Warp => left,
            _ => lanes_among(left, |lane| operands.get::<u64>(handles, lane) == handle),
        };
        if let Err(fault) = run(op, handle, mask, &mut memory) {
            memory.request.fail(fault.kind, fault.lane);
            return;
        }
        left &= !mask;
    }
    if let Some(texels) = memory.texels {
        memory.request.observe_pieces(Operation::Read, 1, &texels);
        let owner = memory.request.bound.owner;
        if let Some(recorder) = &mut memory.request.machine().recorder {
            recorder.lookup(owner, instruction, texels, memory.texel_bytes);
        }
    }
}

/// Runs an operation for the lanes of `mask`, which all have this handle.
fn run(op: TextureOp, handle: u64, mask: LaneMask, memory: &mut Memory) -> Result<(), LaneFault> {
    let texture = &memory
        .object(handle)
        .map_err(|kind| kind.in_lane(first(mask)))?;
    let operands = memory.request.operands();
    let site = &operands.bound.site;
    let word = |index: usize, lane| operands.get::<u32>(site.inputs[index], lane);
    let put_result = |lane, value| {
        for &place in &site.outputs {
            operands.put(place, lane, value);
        }
    };
    match op {
        TextureOp::Fetch {
            shape,
            detail,
            gathers,
            is_indexed,
        } => {
            let words = inlined(
                #[inline(always)]
                |index: usize| operands.words(site.inputs[index]),
            );
            let three = inlined(
                #[inline(always)]
                |first: usize| [words(first), words(first + 1), words(first + 2)],
            );
            let details = if detail == Detail::Base {
                [[[0; _]; 3]; 2]
            } else {
                [three(FIRST_DETAIL), three(SECOND_DETAIL)]
            };
            let lookup = &Lookup {
                shape,
                detail,
                gathers,
                is_indexed,
                layers: words(LAYER),
                coordinates: three(COORDINATES),
                details,
                offsets: three(OFFSETS),
            };
            let results = with_host_vectors(
                #[inline(always)]
                || {
                    Fetch {
                        texture,
                        lookup,
                        memory,
                    }
                    .run(mask)
                },
            )?;
            for (&place, &number) in site.outputs.iter().zip(&site.output_numbers) {
                for lane in lanes(mask) {
                    operands.put(place, lane, results[number as usize][lane].into());
                }
            }
        }
        TextureOp::Locate {
            shape,
            size,
            boundary,
            writes,
        } => {
            let slice = if shape.layered {
                LAYER
            } else {
                COORDINATES + 2
            };
            let axes = [COORDINATES, COORDINATES + 1, slice];
            for lane in lanes(mask) {
                let position = axes.map(|index| i64::from(word(index, lane) as i32));
                let address = locate(handle, texture, position, size, boundary, writes);
                put_result(lane, address.map_err(|kind| kind.in_lane(lane))?);
            }
        }
        TextureOp::Query(property) => {
            for lane in lanes(mask) {
                let level = word(1, lane);
                put_result(lane, query(texture, property, level).into());
            }
        }
    }
    Ok(())
}
