//! The simulated GPU as a safe Rust API. The runtime API, the driver API and the command are thin faces of
//! it.
//!
//! The [`Device`]s of a process share one address space, host threads and statistics. A [`Context`] on one owns
//! allocations, loaded [`Module`]s and limits, and a kernel's fault stays in it. [`Work`] goes through a [`Stream`].
//!
//! Invariants:
//! - A device address is the host address of the same byte, and nothing that a kernel can reach is unmapped
//!   while it runs.
//! - Requests are checked when they are submitted; a kernel's fault is reported at the next wait.
//! - In a functional run, work runs in the order of submission, except that what waits is overtaken. In a timed run,
//!   it all overlaps in one simulated time, which follows from the program's calls and not from their pace.
//! - Nothing is decompressed, parsed or compiled before it is needed.
//! - Memory use does not grow with the number of calls.
//!
//! This is `examples/own_scheduler.rs`, which loads PTX and times it with a warp scheduler of its own:
//!
//! ```ignore
#![doc = include_str!("../examples/own_scheduler.rs")]
//! ```

pub mod abi;
mod annotations;
mod checking;
mod clock;
mod code;
mod console;
mod context;
mod device;
mod ending;
mod error;
mod event;
mod focus;
mod graph;
mod launch;
mod limits;
mod memory;
mod nested;
mod output;
mod place;
mod pool;
mod queue;
mod settings;
mod stream;
mod system;
mod texture;
mod variables;
mod verdict;
mod work;

pub use annotations::{Annotations, NvtxRange};
pub use checking::Vigilance;
pub use code::{
    Attributes, CachePreference, Function, KernelSurvey, Library, Linker, Module, ModuleSurvey,
    Origin, PtxSurvey, kernels_in, read_file, survey,
};
pub use console::{Console, Terminal};
pub use context::Context;
pub use device::Device;
pub use error::{Error, Result};
pub use event::Event;
pub use focus::{Focus, Ranges};
pub use graph::{
    Branch, BranchKind, Capture, CaptureFault, CaptureMode, Condition, Graph, Mismatch, Plan,
    UserObject,
};
pub use launch::{Refusal, Shape, volume};
pub use limits::Limit;
pub use memory::{
    Address, Advice, Allocation, Extent, GRANULARITY, Kind, Pattern, Physical, Rows, Transfer,
    is_mapped,
};
pub use output::{Editable, Signature, head_of, start_files};
pub use place::Place;
pub use pool::{Lease, Pool, Usage};
pub use settings::{Extractor, GPGPUSIM_CONFIG, MachineCode, Settings};
pub use stream::Stream;
pub use texture::{Array, Resource};
pub use verdict::Verdict;
pub use warpstep_common::{LIBRARY_LOG, replace_file};
pub use warpstep_executor::checker::Checks;
pub use warpstep_executor::jit::Engine;
pub use warpstep_executor::{Fault, FaultKind, Number, Sampler, TensorMap, TexelFormat};
pub use warpstep_gpgpusim::load_gpu;
pub use warpstep_timing::config::{DEFAULT_PRESET, preset_names};
pub use warpstep_timing::{AccessWindow, PowerReading, Priority};
pub use warpstep_timing::{
    Gpu, LaunchId, WARP_SIZE, counters, event as model_events, plugin, policy,
};
pub use work::{HostCall, KernelLaunch, WordOperation, WordTest, Work, WorkKind};
