//! What a step function asks of the executor: services that it calls, and reasons for which it pauses.

use std::ops::Range;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};
pub use warpstep_machine_code::Data;
use warpstep_numerics::whole::WarpRoutine;
use warpstep_ptx_types::{FunctionId, Type};

use crate::probe::{Event, Probe};
use crate::texture::TextureOp;
use crate::{Routine, Sign};

/// The address space of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    /// Global and constant memory.
    Global,
    /// The block's shared memory.
    Shared,
    /// The thread's local memory, which also holds the arguments of calls.
    Local,
    /// The kernel's parameters.
    Param,
    /// Whichever of those the address falls in.
    Generic,
}

/// Sets of the things that an operation reads or writes, to keep those that conflict in order.
pub mod effects {
    /// The empty set.
    pub const NONE: u8 = 0;
    /// Global memory.
    pub const GLOBAL: u8 = 1;
    /// Shared memory.
    pub const SHARED: u8 = 2;
    /// Local memory.
    pub const LOCAL: u8 = 4;
    /// The results of the latest collective operation.
    pub const EXCHANGE: u8 = 8;
    /// All of those.
    pub const ALL: u8 = 15;
    pub(crate) const KINDS: usize = 4;

    /// The position of each member of a set.
    pub(crate) fn members(set: u8) -> impl Iterator<Item = usize> + Clone {
        (0..KINDS).filter(move |kind| set >> kind & 1 == 1)
    }
}

impl Space {
    /// Whether its addresses have 32 bits.
    #[inline]
    pub fn is_narrow(self) -> bool {
        !matches!(self, Space::Global | Space::Generic)
    }

    fn effects(self) -> u8 {
        match self {
            Space::Global => effects::GLOBAL,
            Space::Shared => effects::SHARED,
            Space::Local => effects::LOCAL,
            Space::Param => effects::NONE,
            Space::Generic => effects::GLOBAL | effects::SHARED | effects::LOCAL,
        }
    }
}

/// How each lane's address follows from the two operands that every memory service starts with:
/// `base + scale * extend(index + stride * lane)`, with `lane` counted within its row and the sum in brackets
/// wrapping at 32 bits. In a narrow space the whole address wraps at 32 bits too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Addressing {
    /// The space.
    pub space: Space,
    /// What the index is multiplied by.
    pub scale: i64,
    /// How the index is extended.
    pub sign: Sign,
    /// How much the index grows from lane to lane, beyond what its operand holds.
    pub stride: i32,
}

impl Addressing {
    /// Addresses that are just their operand.
    pub fn plain(space: Space) -> Self {
        Self {
            space,
            scale: 1,
            sign: Sign::Unsigned,
            stride: 0,
        }
    }

    /// The distance in bytes from one lane's address to the next, if the operands are scalars.
    #[inline]
    pub fn step(self) -> i64 {
        self.scale.wrapping_mul(self.stride.into())
    }
}

/// The bytes that one PTX instruction touches for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Their distance from the lane's address.
    pub offset: i64,
    /// How many there are, which is also the alignment that they need.
    pub size: u32,
}

/// One element of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// The whole load.
    pub access: Access,
    /// Where the element starts within it.
    pub start: u32,
    /// Its size in bytes.
    pub width: u32,
    /// How an element below 32 bits is extended to them.
    pub sign: Sign,
    /// The load's PTX line.
    pub line: u32,
}

impl Element {
    /// Its distance from the lane's address.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.access.offset.wrapping_add(self.start.into())
    }
}

/// Loads from the same addresses at different constant offsets, which need one check between them. All have the
/// same size, and if one is aligned then all are.
#[derive(Clone, Debug)]
pub struct Loads {
    /// Their addresses.
    pub addressing: Addressing,
    /// What they read.
    pub elements: Vec<Element>,
    /// Whether no store of the kernel can change what they read.
    pub read_only: bool,
    /// Their number among the groups of their block.
    pub group: u32,
    /// Which of the context's known ranges they are checked against.
    pub range: usize,
}

impl Loads {
    pub(crate) fn reads(&self) -> u8 {
        if self.read_only {
            effects::NONE
        } else {
            self.addressing.space.effects()
        }
    }

    /// The offsets that they cover for one lane.
    pub fn extent(&self) -> Range<i64> {
        let accesses = self.elements.iter().map(|element| element.access);
        let start = accesses
            .clone()
            .map(|access| access.offset)
            .min()
            .unwrap_or(0);
        start
            ..accesses
                .map(|access| access.offset + i64::from(access.size))
                .max()
                .unwrap_or(0)
    }

    /// The offsets that they cover for a row of `lanes` lanes, from the first lane's address.
    pub fn row_extent(&self, lanes: u32) -> Range<i64> {
        let (extent, reach) = (self.extent(), self.addressing.step() * i64::from(lanes - 1));
        extent.start + reach.min(0)..extent.end + reach.max(0)
    }
}

/// What an atomic does to the value in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is PTX's own name")]
pub enum AtomicOp {
    Add,
    And,
    Or,
    Xor,
    Min,
    Max,
    Inc,
    Dec,
    Exch,
    Cas,
}

/// Which lane a shuffle reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is PTX's own name")]
pub enum Shuffle {
    Up,
    Down,
    Bfly,
    Idx,
}

/// An operation in which lanes of a warp meet. The first operand is the mask of the lanes to meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// Only waits.
    Sync,
    /// `(value, source lane)` gives that lane's value, or 0 if it is not there. Only shuffles of one mode meet.
    Shuffle(Shuffle),
    /// `(ballot)` gives the lanes that voted yes, and those that voted.
    Vote,
    /// `(value)` gives the lanes with the same value, and those that took part.
    Match,
    /// `(value)` gives the reduction over the lanes.
    Reduce(AtomicOp, Sign),
}

/// A bulk or tensor copy.
#[derive(Clone, Copy, Debug)]
pub struct Bulk {
    /// The space of the target.
    pub to: Space,
    /// The space of the source.
    pub from: Space,
    /// Whether the global end is the generic address of a tensor map, with coordinates.
    pub is_tensor: bool,
    /// Whether it only fetches into a cache. That of a tensor's box is checked as a load is. With no coordinates, it is
    /// of the tensor map itself.
    pub is_prefetch: bool,
    /// How many coordinates it has.
    pub rank: u8,
    /// Whether its mode is `im2col`, and not `tile`.
    pub is_im2col: bool,
    /// How elements are combined with those at the target, if they are. A tensor's type comes from its map.
    pub reduction: Option<(AtomicOp, Type)>,
    /// Whether it tells an `mbarrier` how many bytes it has moved.
    pub signals: bool,
    /// Whether it goes to several blocks of the cluster.
    pub multicast: bool,
    /// The index of its instruction.
    pub instruction: u32,
}

/// A change to an `mbarrier`: see [`crate::mbarrier::advance`].
#[derive(Clone, Copy, Debug)]
pub struct MbarrierChange {
    /// The space of its address.
    pub space: Space,
    /// Whether it happens only once the thread's `cp.async` copies so far are complete. The phase then waits for it, even
    /// if it has no arrivals.
    pub follows_copies: bool,
    /// The index of its instruction.
    pub instruction: u32,
}

/// A value that stands for others of its block, when the toggling of a kernel's data is sampled.
#[derive(Clone, Copy, Debug)]
pub struct Specimen {
    /// Its kind.
    pub data: Data,
    /// How many of its bits count.
    pub bits: u8,
    /// How many values it stands for.
    pub weight: u32,
}

/// A time that a thread can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// `%clock64`
    Cycles,
    /// `%globaltimer`
    Nanoseconds,
}

/// Something that the executor does for a whole warp, in the middle of a block.
///
/// A service that faults records the fault, empties the fuel and returns: the step function goes on harmlessly
/// to its next pause, so that no call needs a branch after it.
#[derive(Clone, Debug)]
pub enum Service {
    /// A pure function of its operands, which all have the level of its output.
    Routine(Routine),
    /// A function of 32-bit operands that needs every lane of the warp.
    Warp(WarpRoutine),
    /// `(base, index)` gives one output for each element.
    Load(Loads),
    /// Called with a row's `base`, `index` and active lanes when the inline check fails. Gives a pointer that stands
    /// for the first lane's address: from it, the row can read each element at the usual distances.
    Resolve(Loads),
    /// `(base, index, values...)`; each value fills an equal part of the access. Only a single one can be narrow.
    Store(Addressing, Access),
    /// `(base, index, operand, second operand)` gives the old value, if anything reads it. Each `b128` is two
    /// values, the low half first.
    Atomic(Addressing, Access, AtomicOp, Type),
    /// `(base, index, target, length)` copies to a shared address. What the length leaves of the access is zeroed.
    Copy(Addressing, Access),
    /// `(target, source, size, barrier, mask of blocks, three offsets of a pixel, coordinates...)`
    Bulk(Bulk),
    /// `(address, arrivals, bytes, drops)` gives the state before.
    Mbarrier(MbarrierChange),
    /// A texture or surface operation, for the instruction with this index.
    Texture(TextureOp, u32),
    /// The active lanes arrive at the cluster's barrier.
    ArriveInCluster,
    /// Gives 1 if any active lane has arrived at a cluster barrier that is not complete.
    PollCluster,
    /// Leaves its results in the context. Gives 0, or 1 if it must wait for other lanes in [`Pause::Meet`].
    Collective(Collective),
    /// Orders this thread's accesses for other host threads.
    Fence(Ordering),
    /// Gives the time.
    Clock(Clock),
    /// `(top)` makes sure that local memory exists up to that address.
    Reserve,
    /// `(address)` gives 1 if it is that of a constant variable.
    IsConstant,
    /// The active lanes are about to execute these PTX instructions, by index in the function's body.
    TraceBlock(Range<u32>),
    /// `(mask)`: of the active lanes, only these pass an instruction's guard.
    TraceGuard,
    /// `(mask)`: of the active lanes, these have an operand for which the instruction with this index has a slow path.
    TraceSlowPath(u32),
    /// `(mask, value)`: of the active lanes, these have written a register.
    TraceRegister {
        /// The index of the instruction.
        instruction: u32,
        /// The register's number in the PTX.
        register: u32,
        /// Its width.
        bits: u32,
    },
    /// `(values...)`: the active lanes have had these values in this block.
    TraceData(Vec<Specimen>),
    /// `(base, index)`: the active lanes make this access, for the instruction with this index.
    TraceAccess(Addressing, Access, u32),
    /// `(base, index, values...)`: in checked code, the active lanes are about to make these accesses, which the first
    /// spans. A plain store has its values. See [`crate::probe::Touch::elements`] for a last operand or an output.
    Inspect(Addressing, Access, Vec<Probe>),
    /// In checked code, the active lanes come to this event.
    Notice(Event),
}

impl Service {
    /// Whether it must run, and in order, even if nothing reads its outputs.
    pub(crate) fn has_effect(&self) -> bool {
        match self {
            Service::Warp(routine) => routine.effects.1 != effects::NONE,
            Service::Routine(_) | Service::Load(_) | Service::Resolve(_) | Service::IsConstant => {
                false
            }
            _ => true,
        }
    }

    pub(crate) fn reads(&self) -> u8 {
        match self {
            Service::Load(loads) | Service::Resolve(loads) => loads.reads(),
            Service::Warp(routine) => routine.effects.0,
            Service::Copy(..) | Service::Texture(..) => effects::GLOBAL,
            _ => effects::NONE,
        }
    }

    pub(crate) fn writes(&self) -> u8 {
        match self {
            Service::Store(addressing, _) | Service::Atomic(addressing, ..) => {
                addressing.space.effects()
            }
            Service::Warp(routine) => routine.effects.1,
            Service::Copy(..) | Service::Mbarrier(_) => effects::SHARED,
            Service::Collective(_)
            | Service::Fence(_)
            | Service::Reserve
            | Service::Bulk(_)
            | Service::ArriveInCluster
            | Service::PollCluster => effects::ALL,
            _ => effects::NONE,
        }
    }

    /// The addresses of a memory service.
    pub(crate) fn addressing_mut(&mut self) -> Option<&mut Addressing> {
        match self {
            Service::Load(loads) | Service::Resolve(loads) => Some(&mut loads.addressing),
            Service::Store(addressing, _)
            | Service::Atomic(addressing, ..)
            | Service::Copy(addressing, _)
            | Service::Inspect(addressing, ..)
            | Service::TraceAccess(addressing, ..) => Some(addressing),
            _ => None,
        }
    }
}

/// A call, with its arguments and results as offsets in the caller's local memory.
#[derive(Clone, Debug)]
pub struct Call {
    /// The function, unless each lane's comes from an operand.
    pub callee: Option<FunctionId>,
    /// Where the arguments are.
    pub arguments: Vec<Range<u32>>,
    /// Where the results go.
    pub results: Vec<Range<u32>>,
}

/// Why a step function returns before its lanes have finished.
#[derive(Clone, Debug)]
pub enum Pause {
    /// A loop ran out of fuel. If it polls memory, it may be waiting for another thread.
    Yield {
        /// Whether the loop polls.
        polls: bool,
    },
    /// `(barrier, threads or 0 for all, ballot)`. Afterwards the context's exchange holds how many threads voted
    /// yes and how many voted.
    Barrier {
        /// The first two operands, if they are constants and there is no ballot. Then there are no operands.
        fixed: Option<(u32, u32)>,
        /// False if the threads only arrive.
        waits: bool,
        /// Whether anything reads the votes.
        counts: bool,
    },
    /// The collective operation just called needs lanes that are not active.
    Meet,
    /// `(top of the stack, function pointer)`
    Call(Call),
    /// The active lanes end, from within a device function.
    Exit,
    /// `trap`
    Trap,
    /// The next instruction's result depends on order or time. Only traced code pauses for that.
    Ordered,
    /// `griddepcontrol.wait`. Only traced code pauses for this and the next, since only timed launches start early.
    AwaitPredecessor,
    /// `griddepcontrol.launch_dependents`
    LaunchDependents,
    /// `(address, parity, nanoseconds or 0, ballot)`: those lanes have tried to wait for the end of an `mbarrier`'s phase.
    /// Only traced code pauses for this and the following, which let a warp sleep in simulated time.
    AwaitPhase(Space),
    /// The active lanes have arrived at the cluster's barrier, which is not complete.
    AwaitCluster,
    /// `(nanoseconds)`
    Sleep,
    /// `setmaxnreg`, to so many registers.
    SetRegisters(u32),
}

impl Pause {
    /// Whether it is `__syncthreads()`.
    pub fn is_block_barrier(&self) -> bool {
        matches!(
            self,
            Self::Barrier {
                fixed: Some((0, 0)),
                waits: true,
                ..
            }
        )
    }
}
