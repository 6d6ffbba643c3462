//! The interface that `device` is written against.
#![allow(missing_docs, unused)]
use std::{ops::Range, sync::Arc, time::Duration};
use warpstep_frontend::{FunctionId, Module};

/// A module whose variables have been given device memory.
pub struct Image {
    pub module: Module,
    /// By `VariableId`: the address of each global and constant variable; 0 for shared or undefined ones.
    pub addresses: Vec<u64>,
}

/// The value of a pointer to a function or kernel, for initialisers.
pub fn function_address(function: FunctionId) -> u64 { 0x100 + 16 * u64::from(function.0) }
/// The inverse of [`function_address`].
pub fn function_at(address: u64) -> Option<FunctionId> { Some(FunctionId(u32::try_from(address.checked_sub(0x100)? / 16).ok()?)) }

/// The host memory that kernels may touch. A device address is the host address of the same byte.
pub struct MemoryMap(Vec<Range<u64>>);
impl MemoryMap {
    /// `ranges` may come in any order; adjacent ones are joined. `constant` lists the `.const` variables among
    /// them. The timing model sees addresses relative to `origin`.
    ///
    /// # Safety
    /// Every range must stay readable and writable during each launch that is given this map.
    pub unsafe fn new(ranges: Vec<Range<u64>>, constant: Vec<Range<u64>>, origin: u64) -> Self { Self(ranges) }
}

/// What a kernel needs, worked out from its PTX.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// An estimate of registers per thread.
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub local_bytes: u32,
}

/// A kernel and the code compiled for it so far. Creating one compiles nothing.
pub struct Kernel(Arc<Image>, FunctionId);
impl Kernel {
    pub fn new(image: Arc<Image>, function: FunctionId) -> Arc<Self> { Arc::new(Self(image, function)) }
    pub fn resources(&self) -> &Resources { unimplemented!() }
    /// Where each parameter lies in [`Launch::parameters`].
    pub fn parameters(&self) -> &[Range<usize>] { unimplemented!() }
}

/// One launch, already validated against the GPU's limits.
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// `cudaLimitStackSize`.
    pub stack_bytes: u32,
    /// Registers per thread, for occupancy.
    pub registers: u32,
    /// How many SMs the GPU has, and how many blocks of this launch each can hold.
    pub sms: u32,
    pub blocks_per_sm: u32,
    pub parameters: Vec<u8>,
    /// Reuse the same `Arc` while nothing is mapped or unmapped: workers keep their caches for it.
    pub memory: Arc<MemoryMap>,
    pub system: Arc<dyn System>,
}

/// The functions that PTX declares and the driver defines: `vprintf`, `__assertfail`, `malloc` and the like.
pub trait System: Send + Sync {
    /// Whether `name` is one of them. If so it is used even where the module has a body of that name.
    fn defines(&self, name: &str) -> bool;
    /// Runs one for one thread, with each argument's bytes. The lanes of a warp call in order.
    fn call(&self, name: &str, arguments: &[&[u8]], thread: &mut dyn Thread) -> Result<u64, FaultKind>;
}

/// The thread that makes a system call. Addresses are generic and checked.
pub trait Thread {
    fn block_index(&self) -> [u32; 3];
    fn thread_index(&self) -> [u32; 3];
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), FaultKind>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), FaultKind>;
}

/// Why a launch stopped early.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    #[error("illegal address {0:#x}")] IllegalAddress(u64),
    #[error("misaligned address {0:#x}")] MisalignedAddress(u64),
    #[error("call to {0:#x}, which is no function")] InvalidCall(u64),
    #[error("stack overflow")] StackOverflow,
    #[error("trap")] Trap,
    #[error("assertion failed")] Assert,
    #[error("deadlock: {0}")] Deadlock(String),
    /// Hardware would have run this, and warpstep cannot.
    #[error("{0}")] Unsupported(String),
}

/// A fault and its place. `Display` gives the whole message: kernel, block, thread and PTX line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{kind}")]
pub struct Fault { pub kind: FaultKind }

/// What a launch did, up to its fault if it had one.
#[derive(Debug, Default)]
pub struct Outcome {
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    /// `None` in a functional run.
    pub cycles: Option<u64>,
    pub compile_time: Duration,
    pub fault: Option<Fault>,
}

/// The host threads that run launches. Several threads may call it at once.
pub struct Executor(usize);
impl Executor {
    /// Starts no thread until a launch is large enough to share.
    pub fn new(threads: usize) -> Self { Self(threads) }
    /// The threads beside the caller's, for large copies; `None` with one thread.
    pub fn pool(&self) -> Option<&rayon::ThreadPool> { None }
    /// Runs a launch to its end, functionally.
    pub fn run(&self, launch: Launch) -> Outcome { unimplemented!() }
}
