//! The cycle-level model of a GPU, and the configuration that describes one.
//!
//! A [`Model`] issues a kernel's machine code. Which blocks of it each warp goes through, and with which
//! addresses, it learns from the step records that a [`Workload`] writes into a [`Trace`].
//!
//! | layer | modules |
//! |---|---|
//! | time, and what is under way | `model`, `epoch`, `launch`, `program`, `workload`, `trace`, `command` |
//! | hardware, a file for each unit | `work_distributor`, `cluster_placement`, `copy_engine`, `coalescer`, `tlb`, `sm/`, `memory/`, `cache/`, [`policy`] |
//! | whose memory an address is in | `place`, `page_table` |
//! | energy, and the clock that follows from it | [`energy`], `governor`, `clock` |
//! | users' mechanisms | `hooks/` |
//! | host threads | `shards`, `mail`, `host_cache` |
//! | what it tells of itself | [`counters`], [`event`], [`history`], `observation` |
//!
//! Invariants:
//! - Results depend only on the configuration and the step records: never on host time, host threads, the length of a
//!   window, addresses or hash order.
//! - Nothing polls. Each unit knows the next time at which it has work, or is woken by the unit that it waits for.
//! - Every request is answered exactly once, and whatever is blocked waits for a reply that is on its way.
//! - Nothing is allocated per request, and memory does not grow with simulated time.

#![forbid(unsafe_code)]

mod cache;
mod clock;
mod cluster_placement;
mod coalescer;
mod command;
pub mod config;
mod copy_engine;
pub mod counters;
pub mod energy;
mod epoch;
pub mod event;
mod governor;
pub mod history;
mod hooks;
mod host_cache;
mod index;
mod launch;
mod mail;
mod memory;
mod model;
mod observation;
mod page_table;
mod place;
pub mod policy;
mod pool;
mod program;
mod seed;
mod shards;
mod sm;
mod stall_counts;
mod time;
mod tlb;
mod trace;
mod work_distributor;
mod workload;

pub use cache::{LINE_BYTES, SECTOR_BYTES};
pub use coalescer::{Addresses, Coalescer, Rows, bank_passes, constant_passes, gather_distinct};
pub use command::{BulkCopy, Command, Direction, MapPlace, MbarrierUpdate};
pub use config::{ConfigError, Gpu};
pub use copy_engine::{Transfer, TransferId};
pub use counters::Counters;
pub use index::{CtaSlot, LaunchId, SmId};
pub use launch::{AccessWindow, ClusterShape, Ended, Ending, Launch, Persistence};
pub use memory::{LineUse, Operation, half_of_sm};
pub use model::{Model, Notice, PowerReading, Skipped};
pub use page_table::{Holder, PageAdvice, PageTable};
pub use place::Place;
pub use program::{OP_BYTES, Program};
pub use shards::{HostThreads, OneThread};
pub use time::Cycle;
pub use trace::{DataSample, End, Space, Trace};
pub use warpstep_machine_code::{Class, Data, Flops, Priority, Unmodelled, UnmodelledSet};
pub use warpstep_plugin as plugin;
pub use workload::{Contents, Cta, Signal, SmWorkload, Workload};

/// Threads in a warp.
pub const WARP_SIZE: u32 = 32;

/// The positions of a mask's bits, lowest first.
#[inline(always)]
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize % 64);
        mask &= mask.wrapping_sub(1);
        position
    })
}
