//! Step code: what an emitter turns into one native function.
//!
//! Masks, divergence, checks and counting are all spelt out here as ordinary operations, so an emitter knows
//! nothing of PTX or of warps beyond the two loops of [`Step`].

mod body;
mod control;
mod frame;
mod outline;
mod text;
mod writer;

use std::ops::Range;

pub(crate) use control::assemble;
pub use outline::{Native, Outline, Shortcut};

use serde::{Deserialize, Serialize};

use crate::service::{Pause, Service};
use crate::{Geometry, Level, Pure, Sign, Ty};

/// One lowered function.
#[derive(Debug)]
pub struct Code {
    /// What to emit.
    pub plan: Plan,
    /// The services that it calls.
    pub sites: Vec<Site>,
    /// The places at which it can pause.
    pub pauses: Vec<PausePoint>,
    /// The size of its frame.
    pub frame_bytes: u32,
    /// The part of the frame that is an array of masks: the running lanes', then those of lanes that wait.
    pub masks: Range<u32>,
}

/// All that an emitter needs. Equal plans give equal native code, whatever function they came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// How it groups lanes.
    pub geometry: Geometry,
    /// Its blocks, by [`Label`].
    pub blocks: Vec<Block>,
    /// Where it starts, and then where it goes on after each pause.
    pub entries: Vec<Label>,
    /// By site.
    pub calls: Vec<Outline>,
    /// By pause: its [`PausePoint::operands`].
    pub pause_operands: Vec<Vec<Place>>,
    /// What a call needs in order to run several warps, if it is likely to be asked to.
    pub relay: Option<RelayPlan>,
}

/// See [`crate::abi::Relay`].
#[derive(Debug, Serialize, Deserialize)]
pub struct RelayPlan {
    /// By pause: whether it is `__syncthreads()`.
    pub barriers: Vec<bool>,
    /// The distance from a warp's frame to the next one's, which is ready. It is 0 for a function with no such barrier:
    /// a warp that ends then leaves its frame to the next, so that it stays in the nearest cache.
    pub frame_stride: u32,
}

/// An index into [`Plan::blocks`].
pub type Label = usize;

/// The result of an instruction, numbered within its block.
pub type Var = u32;

/// Steps, and where to go after them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Block {
    /// What it does.
    pub steps: Vec<Step>,
    /// One more than its highest [`Var`].
    pub vars: u32,
    /// Where it goes.
    pub exit: Exit,
    /// Whether it counts PTX instructions, and does not only steer lanes.
    pub counts: bool,
    /// Whether it seldom runs.
    pub cold: bool,
    /// Blocks that run together have positions that are close.
    pub position: usize,
    /// The PTX line at which it ends.
    pub line: u32,
}

/// The end of a block.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Exit {
    /// Goes to a block.
    Jump(Label),
    /// Goes to the first block if the scalar is not zero, else to the second.
    Branch(Var, Label, Label),
    /// Returns from the step function.
    Return(u32),
}

impl Exit {
    /// The blocks that it can go to.
    pub fn targets(self) -> impl Iterator<Item = Label> {
        let targets = match self {
            Exit::Jump(next) => [Some(next), None],
            Exit::Branch(_, yes, no) => [Some(yes), Some(no)],
            Exit::Return(_) => [None, None],
        };
        targets.into_iter().flatten()
    }
}

impl Default for Exit {
    fn default() -> Self {
        Exit::Return(0)
    }
}

/// An instruction or a loop.
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// Runs once.
    Inst(Inst),
    /// Runs for each row with a lane in the mask. Outside it, the current row is the first.
    Rows(Var, Vec<Step>),
    /// Runs over the current row's lanes, a group at a time. The range, counted within the row, is not empty; the
    /// groups may start before it and end after it. Results are vectors, unless they say otherwise.
    Lanes(Range<Var>, Vec<Inst>),
}

/// An operation on scalars, or on vectors within [`Step::Lanes`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Inst {
    /// Names the result.
    pub var: Var,
    /// The type of the result, or of the value written.
    pub ty: Ty,
    /// What it does.
    pub op: Op,
    /// Its operands.
    pub args: smallvec::SmallVec<[Var; 4]>,
}

/// What an [`Inst`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// These bits.
    Const(u64),
    /// See [`Pure`].
    Pure(Pure),
    /// The value at a place, for the current row or lanes.
    Read(Place),
    /// Stores its operand likewise.
    Write(Place),
    /// Reads through a scalar pointer that has been checked.
    Load(HostLoad),
    /// Outside the lanes: a scalar as a vector, for use among them.
    Splat,
    /// Among the lanes: gathers a predicate into a scalar mask of the row, which can be used after the loop.
    Collect,
    /// The number of the current row's first lane.
    RowStart,
    /// The address of the context.
    Context,
    /// Calls a site.
    Call(u32),
    /// `(valid, pointer, base, index, lanes)`: the pointer if valid, else the site's answer to the other three.
    Resolve(u32),
}

/// A read of `pointer + offset + step * lane`, with the lane counted within its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostLoad {
    /// Bytes from the pointer to the first lane's value.
    pub offset: i32,
    /// Bytes from each lane's value to the next.
    pub step: i32,
    /// Bytes in a value.
    pub width: u32,
    /// How a narrow value is extended to 32 bits.
    pub sign: Sign,
}

/// The two blocks of memory that a step function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Area {
    /// The host thread's [`crate::abi::Context`].
    Context,
    /// The warp's frame, which starts with a [`crate::abi::FrameHeader`].
    Frame,
}

/// Where a value is kept. Lane `l`'s is at `offset + ty.bytes() * (l & lanes)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// What the offset is from.
    pub area: Area,
    /// The offset of lane 0's value.
    pub offset: u32,
    /// The type of the value.
    pub ty: Ty,
    /// Its level.
    pub level: Level,
    /// The bits of a lane's number that choose its value: none, those of its row, or all.
    pub lanes: u32,
}

impl Place {
    /// A scalar at a fixed offset.
    pub const fn scalar(area: Area, offset: usize, ty: Ty) -> Self {
        Self {
            area,
            offset: offset as u32,
            ty,
            level: Level::Warp,
            lanes: 0,
        }
    }
}

/// A call to the executor.
#[derive(Debug)]
pub struct Site {
    /// What it asks for.
    pub service: Service,
    /// Where its operands are.
    pub inputs: Vec<Place>,
    /// Where those of its results go that something reads.
    pub outputs: Vec<Place>,
    /// Which of its results those are.
    pub output_numbers: Vec<u32>,
    /// Its PTX line.
    pub line: u32,
}

/// A place at which a step function returns, to be called again.
#[derive(Debug)]
pub struct PausePoint {
    /// Why it returns.
    pub pause: Pause,
    /// Where the operands are, until the next step of any warp on this thread.
    pub operands: Vec<Place>,
    /// The registers that the running lanes still need.
    pub live: Vec<Place>,
    /// Its PTX line.
    pub line: u32,
}
