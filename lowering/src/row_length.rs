//! Finds the rows of a kernel that has blocks of one dimension, but treats them as having two.
//!
//! Tiled kernels often take a thread's row and column from `threadIdx.x / 16` and `threadIdx.x % 16`. Across a warp
//! neither is affine, so each load from the tile is a gather. Across a row of 16 lanes, both are.

use warpstep_frontend::Function;
use warpstep_ir::Options;
use warpstep_ir::abi::WARP_SIZE;
use warpstep_ir::service::{Service, Space};
use warpstep_ir::step::Code;

/// A kernel with fewer loads from shared memory, or fewer gathered values, is not worth lowering again.
const MANY_LOADS: usize = 16;
/// Shorter rows take more scalar work, so they must divide the gathered values by this.
const LEAST_GAIN: usize = 3;

/// The length of row with which `lower` makes the best code of a kernel. The options' geometry must be linear.
pub fn best_row(
    kernel: &Function,
    options: Options,
    lower: impl Fn(Options) -> Option<Code>,
) -> u32 {
    let whole_warp = WARP_SIZE as u32;
    let body = kernel.body.iter().flatten();
    let loads = body.filter(|instruction| {
        instruction.opcode == "ld" && instruction.modifiers.contains(&"shared")
    });
    if loads.count() < MANY_LOADS {
        return whole_warp;
    }
    let gathered_with = |row| {
        let geometry = options.geometry.with_row(row);
        lower(Options {
            geometry,
            ..options
        })
        .map(|code| gathered_values(&code))
    };
    let Some(gathered @ MANY_LOADS..) = gathered_with(whole_warp) else {
        return whole_warp;
    };
    let is_better =
        |&row: &u32| gathered_with(row).is_some_and(|fewer| fewer * LEAST_GAIN <= gathered);
    [16, 8].into_iter().find(is_better).unwrap_or(whole_warp)
}

/// How many values some code gathers from shared memory.
fn gathered_values(code: &Code) -> usize {
    let counts = code.sites.iter().map(|site| match &site.service {
        Service::Load(loads) if loads.addressing.space == Space::Shared => loads.elements.len(),
        _ => 0,
    });
    counts.sum()
}
