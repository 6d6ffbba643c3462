//! Runs texture and surface operations, lane by lane.

use warpstep_lowering::service::{Service, Space};
use warpstep_lowering::texture::TextureOp;

use super::Request;
use crate::machine::lanes;
use crate::memory::Window;
use crate::texture::{Lookup, Reader, fetch, locate, query};
use crate::{FaultKind, Texture};

/// Reads global memory, and notes what it read if the launch is timed.
struct Memory<'a> {
    request: Request<'a>,
    window: Window,
    texels: Option<Vec<u64>>,
}

impl Memory<'_> {
    #[inline(always)]
    fn pointer(&mut self, address: u64, size: u64) -> Result<*const u8, FaultKind> {
        if !self.window.holds(address, size) {
            let window = self.request.machine().window(Space::Global, address, self.request.bound.slot);
            self.window = window
                .filter(|window| window.holds(address, size))
                .ok_or(FaultKind::IllegalAddress(address))?;
        }
        Ok(self.window.pointer(address - self.window.start, 0))
    }

    fn object(&mut self, handle: u64) -> Result<Texture, FaultKind> {
        let pointer = self.pointer(handle, size_of::<Texture>() as u64).ok();
        // SAFETY: the bytes exist, and any bits are a texture.
        let object = pointer.map(|pointer| unsafe { pointer.cast::<Texture>().read_unaligned() });
        object.filter(Texture::is_live).ok_or(FaultKind::InvalidObject(handle))
    }
}

impl Reader for Memory<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64, size: u64) -> Result<&[u8], FaultKind> {
        let pointer = self.pointer(address, size)?;
        self.texels.iter_mut().for_each(|texels| texels.push(address));
        // SAFETY: the bytes exist. Only a kernel with a race writes to a texel while it is being fetched.
        Ok(unsafe { std::slice::from_raw_parts(pointer, size as usize) })
    }
}

pub(super) fn texture(request: Request) {
    let (site, mut known) = (&request.bound.site, None::<(u64, Texture)>);
    let Service::Texture(op, instruction) = site.service else { return };
    let mut memory = Memory {
        request,
        window: Window::global(0..0),
        texels: request.machine().recorder.as_ref().map(|_| Vec::new()),
    };
    for lane in lanes(request.mask()) {
        let (handle, word) =
            (request.get(site.inputs[0], lane), |index: usize| request.get::<u32>(site.inputs[index], lane));
        let mut run = || {
            let (_, object) = match &mut known {
                Some(known) if known.0 == handle => known,
                other => other.insert((handle, memory.object(handle)?)),
            };
            Ok(match op {
                TextureOp::Fetch { shape, detail, gathers, is_indexed } => {
                    let operands = [2, 5, 8, 11].map(|first| [word(first), word(first + 1), word(first + 2)]);
                    let lookup = Lookup { shape, detail, gathers, is_indexed, layer: word(1), operands };
                    fetch(object, &lookup, &mut memory)?.map(u64::from)
                }
                TextureOp::Locate { shape, size, boundary, writes } => {
                    let position =
                        [2, 3, if shape.layered { 1 } else { 4 }].map(|index| i64::from(word(index) as i32));
                    [locate((handle, object), position, size, boundary, writes)?; 4]
                }
                TextureOp::Query(property) => [query(object, property, word(1)).into(); 4],
            })
        };
        match run() {
            Ok(results) => {
                let outputs = site.outputs.iter().zip(&site.output_numbers);
                outputs.for_each(|(&place, &number)| request.put(place, lane, results[number as usize]));
            }
            Err(kind) => return request.fail(kind, lane, site.line),
        }
    }
    request.trace_sectors(instruction, memory.texels.into_iter().flatten());
}
