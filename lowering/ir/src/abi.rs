//! What generated code and the executor agree on: the context, the frame and the generic address space.

use warpstep_ptx_types::FunctionId;

pub use warpstep_numerics::WARP_SIZE;

/// Where the generic address space shows the block's shared memory. Each window is 4 GiB long.
pub const SHARED_WINDOW: u64 = 0x0f00_0000_0000;
/// Where it shows the thread's local memory.
pub const LOCAL_WINDOW: u64 = 0x0f01_0000_0000;
/// Where it shows the kernel's parameters.
pub const PARAM_WINDOW: u64 = 0x0f02_0000_0000;

/// In a shared address, the bits from this one up are 0 for the block's own memory, else one more than the rank of
/// a block of its cluster.
pub const RANK_SHIFT: u32 = 24;

/// The barriers that a block's threads can name. One more for each group of four warps follows them.
pub const NAMED_BARRIERS: usize = 16;

/// The first shared address that variables get. The driver keeps what lies below, as it does since Ampere.
pub const SHARED_START: u32 = 1024;
/// The most that a kernel's parameters may take.
pub const PARAM_BYTES: usize = 32768;
/// The most local memory that a thread may use, over all its calls.
pub const LOCAL_BYTES: u32 = 512 * 1024;
/// The room for values that do not outlive their block. Blocks are cut short enough to fit.
pub const SCRATCH_BYTES: usize = 2 << 20;

/// A frame starts at a multiple of this, which is the host's cache line.
pub const FRAME_ALIGNMENT: u32 = 64;

/// The most bytes that the loads behind one check may cover.
pub const MAX_SPAN: u64 = 8192;
/// How many ranges of global memory a context remembers.
pub const KNOWN_RANGES: usize = 64;

/// How many accesses of each warp a context remembers, in order to prefetch for them.
pub const STREAMS: usize = 32;

/// What each turn of a loop takes from [`Context::fuel`] if it polls memory. Other loops take 1.
pub const POLL_COST: u32 = 1024;

/// The value of a pointer to a function or kernel.
pub fn function_address(function: FunctionId) -> u64 {
    0x100 + 16 * u64::from(function.0)
}

/// The inverse of [`function_address`].
pub fn function_at(address: u64) -> Option<FunctionId> {
    let offset = address
        .checked_sub(0x100)
        .filter(|offset| offset % 16 == 0)?;
    u32::try_from(offset / 16).ok().map(FunctionId)
}

/// One value for each lane.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
pub struct Lanes<T>(pub [T; WARP_SIZE]);

/// Mapped global memory: [`MAX_SPAN`] bytes can be used from any of the `count` addresses from `start` on.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct KnownRange {
    /// The first address.
    pub start: u64,
    /// How many addresses there are.
    pub count: u64,
}

/// The host memory behind a space with 32-bit addresses.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Region {
    /// Where address 0 is.
    pub base: *mut u8,
    /// The first address that does not exist.
    pub limit: u64,
}

/// Lets one call of a step function run several warps, each from the same entry. Only a function with a
/// [`crate::step::Plan::relay`] may do so, and none has to.
///
/// When a warp ends, or all its lanes come to `__syncthreads()`, the function can *pass* it and go on with the next. The
/// call's result is that of the first warp that it does not pass.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Relay {
    /// How many warps it may pass. They and the one after them have all 32 lanes.
    pub followers: u32,
    /// How many it has passed.
    pub passed: u32,
    /// The result that each of those had.
    pub result: u32,
}

/// What a host thread shares with the step functions that it calls. All zeros is a valid value.
#[repr(C)]
pub struct Context {
    /// PTX instructions that warps have executed.
    pub warp_instructions: u64,
    /// The same, times their active lanes.
    pub thread_instructions: u64,
    /// `%gridid`
    pub grid_id: u64,
    /// A loop pauses when it takes this below zero.
    pub fuel: i32,
    /// `%ctaid`
    pub block_index: [u32; 3],
    /// `%ntid`
    pub block_size: [u32; 3],
    /// `%nctaid`
    pub grid_size: [u32; 3],
    /// `%cluster_nctaid`
    pub cluster_size: [u32; 3],
    /// `%cluster_ctarank`
    pub cluster_rank: u32,
    /// `%is_explicit_cluster`
    pub explicit_cluster: u32,
    /// `%dynamic_smem_size`
    pub dynamic_shared: u32,
    /// `%envreg1` and `%envreg2`: the high and low half of the address of a cooperative grid's barrier.
    pub workspace: [u32; 2],
    /// `%smid`
    pub sm: u32,
    /// `%nsmid`
    pub sms: u32,
    /// By variable of the kernel's module: its address. Code that held them could not be used by another run.
    pub variables: *const u64,
    /// The executor's own state for this thread.
    pub owner: *mut (),
    /// The lanes of the running warp that have not exited.
    pub alive: u32,
    /// The warps that may run after it.
    pub relay: Relay,
    /// The block's shared memory.
    pub shared: Region,
    /// The warp's local memory, in which word `w` of lane `l` is word `32 w + l`.
    pub local: Region,
    /// Each lane's number within its row.
    pub lane_in_row: Lanes<u32>,
    /// Each lane's bit in a mask.
    pub lane_bit: Lanes<u32>,
    /// The two results of the latest collective operation or barrier.
    pub exchange: [Lanes<u32>; 2],
    /// Where accesses to global memory have gone lately.
    pub known: [KnownRange; KNOWN_RANGES],
    /// By stream and by warp of a block: the address of its latest access, and its distance from the one before. Any
    /// values are harmless.
    pub streams: [[[u64; 2]; WARP_SIZE]; STREAMS],
    /// Values that do not outlive their block.
    pub scratch: [Lanes<u32>; SCRATCH_BYTES / size_of::<Lanes<u32>>()],
    /// The kernel's parameters.
    pub parameters: [u8; PARAM_BYTES],
}

/// `%tid` for each lane of one warp, by axis.
pub type ThreadIndices = [Lanes<u32>; 3];

/// The start of a frame. The masks of waiting lanes follow it, and then the registers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FrameHeader {
    /// A pointer for each of [`crate::step::Code::sites`], to a record that starts with the function to call. That
    /// gets the context, the record and the frame; for a resolution, the context, the record and its operands.
    pub sites: *const *const (),
    /// The warp's thread indices.
    pub threads: *const ThreadIndices,
    /// The warp's number in its block.
    pub warp: u32,
    /// The local address of the function's first variable.
    pub stack: u32,
    /// The lanes that are running.
    pub mask: u32,
    /// Keeps the masks that follow next to `mask`, as one array.
    pub first_waiting: u32,
}
