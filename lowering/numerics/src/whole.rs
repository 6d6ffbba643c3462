//! Operations in which all 32 lanes' registers form one operand, such as a matrix.

use std::sync::Arc;

use crate::WARP_SIZE;
use crate::matrix::Planes;
use crate::panels::Panels;
use crate::registers::Registers;

/// One register of each lane.
pub type Words = [u32; WARP_SIZE];

/// Memory that a host thread keeps for these operations.
#[derive(Default)]
pub struct Workspace {
    inputs: Vec<Words>,
    outputs: Vec<Words>,
    planes: Planes,
    panels: Option<Box<Panels>>,
}

impl Workspace {
    /// Room for the packed operands of a product.
    #[inline(always)]
    pub(crate) fn panels(&mut self) -> &mut Panels {
        match &mut self.panels {
            Some(panels) => panels,
            none => none.insert(Panels::allocate()),
        }
    }
}

/// What an operation works on if it uses the registers where they are.
pub struct InPlace<'a> {
    /// Its operands and results.
    pub registers: Registers<'a>,
    /// The warp's number in its block.
    pub number: usize,
    /// The block's shared memory.
    pub shared: &'a mut [u8],
    /// The host thread's.
    pub workspace: &'a mut Workspace,
}

/// What an operation works on if it is given copies of the registers.
pub struct Warp<'a> {
    /// Its operands.
    pub inputs: &'a [Words],
    /// Its results.
    pub outputs: &'a mut [Words],
    /// The block's shared memory.
    pub shared: &'a mut [u8],
    /// Room for the elements of a matrix product.
    pub planes: &'a mut Planes,
}

/// A lane's shared address is out of range or misaligned, for an access of 16 bytes.
#[derive(Debug)]
pub struct Refusal {
    /// The lane.
    pub lane: usize,
    /// Its address.
    pub address: u32,
}

impl Refusal {
    /// The same fault, for an address that no one lane has given.
    pub(crate) fn of_whole_warp(self) -> Self {
        Self { lane: 0, ..self }
    }
}

type Run = dyn Fn(&mut InPlace<'_>) -> Result<(), Refusal> + Send + Sync;

/// A function from the warp's registers, and perhaps shared memory, to other registers.
#[derive(Clone)]
pub struct WarpRoutine {
    run: Arc<Run>,
    outputs: usize,
    accumulates: bool,
    /// What it reads in memory and what it writes, as sets of the warp IR's `effects`.
    pub effects: (u8, u8),
}

impl std::fmt::Debug for WarpRoutine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("WarpRoutine")
    }
}

impl WarpRoutine {
    /// A routine with this many results, which works on copies of its registers.
    pub fn new(
        outputs: usize,
        effects: (u8, u8),
        run: impl Fn(Warp<'_>) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self::in_place(outputs, effects, move |warp| {
            let workspace = &mut *warp.workspace;
            workspace.inputs.clear();
            for index in 0..warp.registers.input_count() {
                workspace.inputs.push(*warp.registers.input(index));
            }
            workspace.outputs.resize(outputs, [0; WARP_SIZE]);
            run(Warp {
                inputs: &workspace.inputs,
                outputs: &mut workspace.outputs,
                shared: warp.shared,
                planes: &mut workspace.planes,
            })?;
            for (index, &words) in workspace.outputs.iter().enumerate() {
                *warp.registers.output(index) = words;
            }
            Ok(())
        })
    }

    /// A routine that is too frequent for those copies. A result may take the place of any operand, so the routine
    /// must read all of them before it writes one.
    pub fn in_place(
        outputs: usize,
        effects: (u8, u8),
        run: impl Fn(&mut InPlace<'_>) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self {
            run: Arc::new(run),
            outputs,
            accumulates: false,
            effects,
        }
    }

    /// Makes the results new values of the last operands. The routine then need read each of those only before it
    /// writes that one's result.
    pub fn accumulating(self) -> Self {
        Self {
            accumulates: true,
            ..self
        }
    }

    /// How many of its last operands are accumulators.
    #[inline]
    pub fn accumulators(&self) -> usize {
        if self.accumulates { self.outputs } else { 0 }
    }

    /// How many results it has.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Computes the results.
    #[inline]
    pub fn run(&self, warp: &mut InPlace) -> Result<(), Refusal> {
        (self.run)(warp)
    }
}
