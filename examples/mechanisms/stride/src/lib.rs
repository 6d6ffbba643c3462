//! An inter-warp stride prefetcher, after Lee, Lakshminarayana, Kim and Vuduc (MICRO 2010).
//!
//! A GPU's threads are often too short for a stride to show within one. But from one warp of a grid to the next, an
//! instruction's address moves by a constant. So each warp can fetch for one that has not started yet.

use std::collections::HashMap;

use warpstep_plugin::{
    Access, Collector, Counter, Launch, Level, Mechanism, Origin, Result, Setup, export,
};

/// How often in a row a stride must recur before it is used.
const CONFIDENT: u32 = 2;

/// What is known of one load instruction.
#[derive(Default)]
struct Entry {
    /// The latest warp, by its number in the grid, and the line that it read.
    warp: i64,
    line: i64,
    /// The lines from one warp to the next.
    stride: i64,
    recurrences: u32,
}

/// That of one SM.
struct Stride {
    /// For how many warps ahead it fetches.
    distance: u32,
    /// By launch: its warps in a block, and in the grid.
    sizes: HashMap<usize, [i64; 2]>,
    /// By launch and instruction.
    table: HashMap<(usize, u32), Entry>,
    suggested: Counter,
}

impl Mechanism for Stride {
    const NAME: &str = "stride";
    const IS_LOCAL: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            distance: setup.parameter("distance", 32)?,
            sizes: HashMap::new(),
            table: HashMap::new(),
            suggested: setup.counter("suggested", "lines"),
        })
    }

    fn launch_started(&mut self, at: &Origin, launch: &Launch) {
        let warps = i64::from(launch.warps);
        self.sizes.insert(
            at.launch,
            [warps, warps.saturating_mul(launch.blocks as i64)],
        );
        self.table.retain(|&(launch, _), _| launch != at.launch);
    }

    fn prefetch(&mut self, at: &Origin, access: &Access, lines: &mut Collector<u64>) {
        if access.line.cache.level != Level::L1 {
            return;
        }
        let [block_warps, grid_warps] = self.sizes[&at.launch];
        let warp = at.block as i64 * block_warps + i64::from(at.warp);
        let line = access.line.number as i64;
        let entry = self.table.entry((at.launch, at.instruction)).or_default();
        if warp == entry.warp {
            return;
        }

        let stride = (line - entry.line) / (warp - entry.warp);
        let recurs = stride == entry.stride && stride != 0;
        *entry = Entry {
            warp,
            line,
            stride,
            recurrences: if recurs {
                CONFIDENT.min(entry.recurrences + 1)
            } else {
                0
            },
        };

        let distance = i64::from(self.distance);
        if entry.recurrences == CONFIDENT
            && warp + distance < grid_warps
            && let Ok(ahead) = u64::try_from(line + distance * stride)
        {
            lines.push(ahead);
            self.suggested.add(at, 1);
        }
    }
}

export!(Stride);
