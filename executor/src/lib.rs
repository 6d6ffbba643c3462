//! Runs one launch by calling step functions: their memory accesses, barriers, calls and host threads.
//!
//! Invariants: a kernel touches only its [`MemoryMap`], its shared and local memory and its parameters; anything
//! else is a [`Fault`]. A block is on one host thread at a time. Every thread that can make progress on a GPU does so
//! here, with any number of host threads. The host's floating-point mode neither matters nor changes.
//!
//! The modules are listed in seven layers. Each uses its own layer and earlier ones, and no two use each other.
//! Only generated code calls upwards: a step function reaches the services through the pointers in a `BoundSite`.

#![deny(unsafe_code)]

// 1. Values and algorithms that know of no kernel.
mod atomic_ops;
mod collective;
mod fault;
#[allow(unsafe_code, reason = "calls the C library")]
mod float_mode;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod host_atomics;
mod mask;
#[allow(unsafe_code, reason = "hands out pointers to device memory")]
mod memory;
mod polling;
mod range_set;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod reductions;
#[allow(unsafe_code, reason = "lends a borrowed job to other threads")]
mod team;
mod texture;

// 2. Compiled code, from one call site up to a kernel.
#[allow(unsafe_code, reason = "lays out frames for generated code")]
mod native;
mod program;
mod register_map;
mod site;

mod kernel;
mod machine_code;

// 3. A launch, and what observes it.
mod footprint;
mod profile;
mod report;
mod watch;

mod cluster;
mod launch;
mod random_order;
mod recording;
mod running;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod store_buffer;

// 4. A host thread's state.
#[allow(unsafe_code, reason = "shares its context with generated code")]
mod machine;

// 5. What step functions call, and the compiling that binds them to it.
mod compile;
mod services;

// 6. What calls step functions, from some lanes of a warp up to a block.
#[allow(unsafe_code, reason = "calls generated code")]
mod split;

mod call;
#[allow(unsafe_code, reason = "calls generated code")]
mod convoy;
mod warp;

mod block;

// 7. The two ways to run a launch.
mod functional;
mod timed;

pub use fault::{Fault, FaultKind};
pub use footprint::Footprint;
pub use functional::Executor;
pub use kernel::{Assembler, Image, Kernel, Resources};
pub use launch::{Allocations, Launch, MakeObserver, Outcome, System, Thread, TimingInputs};
pub use machine_code::{CodeTable, ListedOp, MachineCodeKind};
pub use memory::MemoryMap;
pub use profile::{Profile, Profiler};
pub use report::{HostTime, Line, MachineInstruction, Report};
pub use texture::{Number, Sampler, TexelFormat, Texels, Texture};
pub use timed::{Notice, OperationId, Registers, Start, Timer};
pub use warpstep_checker as checker;
pub use warpstep_jit as jit;
pub use warpstep_lowering::abi::{function_address, function_at};
pub use warpstep_lowering::{Options, TensorMap, Variant, sass};
pub use warpstep_timing::{Cycle, Unmodelled, UnmodelledSet};
pub use watch::{Progress, Watch, variant_for};
