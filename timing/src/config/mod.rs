//! The description of a GPU: what programs can learn about it, and how it is timed.
//!
//! The `h100` preset has every key, with what it means. Other presets and files change some of them.
//! A [`Description`] gathers the values, `check` refuses those that the model cannot run, and a [`Gpu`] is the result.

mod asynchronous;
mod beyond;
mod check;
mod costs;
mod description;
mod error;
mod file;
mod mechanisms;
mod migration;
mod occupancy;
mod operations;
mod peaks;
mod power;
mod presets;

use std::collections::BTreeMap;

use enum_map::EnumMap;
use serde::{Deserialize, Serialize};
use warpstep_machine_code::{Class, Subclass};

pub use self::asynchronous::{Clusters, Tma, Wgmma};
pub use self::beyond::{Link, Links, Managed, Tlb};
pub use self::costs::{HostCosts, StreamCosts};
pub use self::description::Description;
pub use self::error::ConfigError;
pub use self::file::{leaves, read_file};
pub use self::mechanisms::Mechanisms;
pub use self::occupancy::BlockNeeds;
pub(crate) use self::occupancy::{CLUSTERED_BLOCKS_PER_SM, Resources};
pub use self::operations::{Exception, Operation, OwnClass, Pipe, PipeName};
pub use self::power::{Energies, Power, Price};
pub use self::presets::{DEFAULT_PRESET, is_preset, nearest_preset, preset_names};
use crate::policy::{
    AddressHash, BlockScheduler, Choice, DramScheduler, Interconnect, Prefetcher, Replacement,
    WarpScheduler,
};
use crate::time::{Cycle, Tick};

/// A GPU. [`Gpu::load`] gives only valid ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Gpu {
    /// The preset or file that it came from, as in the statistics.
    #[serde(skip)]
    pub preset: String,
    /// The options of a `gpgpusim.config` that would change results there, and do not here.
    #[serde(skip)]
    pub unmodelled: Vec<String>,
    /// The main options that a `gpgpusim.config` lacks, so that those parts are the default preset's.
    #[serde(skip)]
    pub left_out: Vec<&'static str>,
    pub name: String,
    pub capability: u32,
    pub sms: u32,
    pub gpc_sms: Vec<u32>,
    pub sm_clock_khz: u32,
    pub memory_bytes: u64,
    pub constant_bytes: u32,
    pub max_grid: [u32; 3],
    pub max_block: [u32; 3],
    pub threads_per_block: u32,
    pub threads_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub sub_cores: u32,
    pub shared_per_sm: u32,
    pub shared_per_block: u32,
    pub reserved_shared_per_block: u32,
    pub seed: u64,
    pub pipes: Vec<String>,
    pub launch: Launching,
    pub core: Core,
    pub operations: EnumMap<Class, Operation>,
    pub classes: BTreeMap<String, OwnClass>,
    pub subclasses: EnumMap<Subclass, Exception>,
    pub instruction_cache: Cache,
    pub constant_cache: Cache,
    pub first_levels: FirstLevels,
    pub l1: L1,
    pub wgmma: Wgmma,
    pub tma: Tma,
    pub cluster: Clusters,
    pub crossbar: Crossbar,
    pub interconnect: Network,
    pub l2: L2,
    pub dram: Dram,
    pub tlb: Tlb,
    pub links: Links,
    pub managed: Managed,
    pub copy: Copying,
    pub stream: StreamCosts,
    pub host: HostCosts,
    pub power: Power,
    pub energy: Energies,
    pub limits: Limits,
    pub statistics: Statistics,
    /// Those of its plug-ins, whose parameters are under their names.
    #[serde(flatten, skip_deserializing)]
    pub mechanisms: Mechanisms,
}

/// How launches and blocks start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Launching {
    pub latency: u32,
    pub latency_per_block: u32,
    pub prefetchers: u32,
    pub prefetch_bytes: u32,
    pub description_bytes: u32,
    pub flushes_l2: bool,
    pub concurrent: u32,
    pub shares_sms: bool,
    pub clock_khz: u32,
    pub block_latency: u32,
    pub block_interval: u32,
    pub warp_interval: u32,
    pub block_scheduler: Choice<dyn BlockScheduler>,
}

/// How a sub-core issues.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Core {
    pub scheduler: Choice<dyn WarpScheduler>,
    pub active_warps: u32,
    pub warp_interval: u32,
    pub jump_latency: u32,
    pub guard_latency: u32,
    pub divergence_latency: u32,
    pub bypass_latency: u32,
    pub read_latency: u32,
    pub barrier_interval: u32,
    pub pass_interval: u32,
    pub register_banks: u32,
    pub bank_ports: u32,
    pub read_cycles: u32,
    pub wide_multiply_stall: u32,
    pub wake_latency: u32,
    pub try_wait_ns: u32,
    pub tensor_clock_percent: u32,
    pub tensor_clock_cycles: u32,
}

/// What every cache has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Cache {
    pub bytes: u32,
    pub ways: u32,
    pub fetch_sectors: u32,
    pub misses: u32,
    pub merges: u32,
    pub set_hash: Choice<dyn AddressHash>,
    pub replacement: Choice<dyn Replacement>,
    pub prefetcher: Choice<dyn Prefetcher>,
    pub prefetch_lines: u32,
    pub perfect: bool,
}

/// The small caches in front of an SM's instruction and constant caches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct FirstLevels {
    pub instruction_bytes: u32,
    pub instruction_latency: u32,
    pub constant_bytes: u32,
    pub constant_latency: u32,
}

/// What a store does to the L1 cache on its way to the L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WritePolicy {
    /// The sectors that it fills can be read there afterwards.
    Through,
    /// The sectors that it touches cannot.
    Evict,
}

/// An SM's data cache and load/store unit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct L1 {
    pub carveouts: Vec<u32>,
    pub queue: u32,
    pub request_queue: u32,
    pub fill_passes: u32,
    pub lines_per_cycle: u32,
    pub texel_bytes_per_cycle: u32,
    pub swap_cycles: u32,
    pub global_loads: bool,
    pub write_policy: WritePolicy,
    pub write_buffer: u32,
    pub write_combining: u32,
    pub write_merge_cycles: u32,
    pub local_write_back: bool,
    pub cache: Cache,
}

/// The network between SMs and L2 slices.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Crossbar {
    pub clock_khz: u32,
    pub latency: u32,
    pub request_flit_bytes: u32,
    pub response_flit_bytes: u32,
    pub mask_flits: u32,
    pub groups: u32,
    pub merge_cycles: u32,
    pub merges: u32,
    pub requests_per_sm: u32,
}

/// The links that packets cross between the crossbar's ports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Network {
    pub topology: Choice<dyn Interconnect>,
    pub header_bytes: u32,
    pub mesh_columns: u32,
    pub mesh_rows: u32,
    pub hop_latency: u32,
    pub link_bytes: u32,
    pub chips: u32,
    pub chip_latency: u32,
    pub chip_link_bytes: u32,
}

/// The L2 cache.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct L2 {
    pub clock_khz: u32,
    pub latency: u32,
    pub halves: bool,
    pub far_latency: u32,
    pub slices_per_channel: u32,
    pub interleave_bytes: u32,
    pub slice_hash: Choice<dyn AddressHash>,
    pub sectors_per_cycle: u32,
    pub partial_lines: u32,
    pub atomic_interval: u32,
    pub atomic_latency: u32,
    pub cache: Cache,
}

/// Device memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Dram {
    pub clock_khz: u32,
    pub channels: u32,
    pub channel_bits: u32,
    pub transfers_per_cycle: u32,
    pub burst_cycles: u32,
    pub latency: u32,
    pub banks: u32,
    pub bank_groups: u32,
    pub row_bytes: u32,
    pub bank_hash: Choice<dyn AddressHash>,
    pub scheduler: Choice<dyn DramScheduler>,
    pub queue: u32,
    pub refreshes_by_bank: bool,
    pub bus_percent: u32,
    pub timing: DramTiming,
}

/// DRAM's timing constraints, in its own cycles.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct DramTiming {
    pub cl: u32,
    pub wl: u32,
    pub rcd: u32,
    pub rp: u32,
    pub ras: u32,
    pub rc: u32,
    pub rrd: u32,
    pub ccd: u32,
    pub ccdl: u32,
    pub rtp: u32,
    pub wr: u32,
    pub wtr: u32,
    pub rtw: u32,
    pub refi: u32,
    pub rfc: u32,
}

/// Copies and fills.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Copying {
    pub latency: u32,
    pub link_mb_per_second: u32,
    pub fills_l2: bool,
}

/// When to stop a timed program early.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Limits {
    pub cycles: u64,
    pub instructions: u64,
    pub blocks: u64,
    pub held_cycles: u64,
}

/// Which optional statistics to keep.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Statistics {
    pub lines: u32,
    pub units: bool,
    pub misses: bool,
    pub pipeline_blocks: u32,
    pub host_time: bool,
    pub actions: bool,
    pub accelwattch: bool,
}

impl Gpu {
    /// A preset or a TOML file, with `KEY=VALUE` changes.
    pub fn load(source: &str, changes: &[&str]) -> Result<Self, ConfigError> {
        Description::read(source)?.changed(changes)
    }

    /// Every value, as a TOML file that loads as the same GPU.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("every value came from TOML")
    }

    /// A line for each way in which this GPU is not what its `gpgpusim.config` means to GPGPU-Sim.
    pub fn differences_from_file(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.unmodelled.is_empty() {
            lines.push(format!("not modelled: {}", self.unmodelled.join("; ")));
        }
        if !self.left_out.is_empty() {
            lines.push(format!(
                "left out, and taken from {DEFAULT_PRESET}: {}",
                self.left_out.join(", ")
            ));
        }
        lines
    }

    /// The slices of the L2 cache.
    pub fn l2_slices(&self) -> u32 {
        self.dram.channels * self.l2.slices_per_channel
    }

    /// The width of all DRAM channels together.
    pub fn memory_bus_bits(&self) -> u32 {
        self.dram.channels * self.dram.channel_bits
    }

    /// How long this many SM cycles take, in whole nanoseconds.
    pub fn nanoseconds(&self, cycles: u64) -> u64 {
        (u128::from(cycles) * 1_000_000 / u128::from(self.sm_clock_khz)) as u64
    }

    /// The cycle in which a sleep ends that starts `now`. The timer has a period for each power of two, and a sleep
    /// lasts until the shortest that covers it next comes round.
    pub fn end_of_sleep(&self, now: Cycle, nanoseconds: u32) -> Cycle {
        let period = u64::from(nanoseconds).next_power_of_two();
        let end = (self.nanoseconds(now.0) + 1).next_multiple_of(period);
        let cycles = (u128::from(end) * u128::from(self.sm_clock_khz)).div_ceil(1_000_000);
        Cycle(cycles as u64)
    }

    /// How long this many SM cycles take, in seconds.
    pub fn seconds(&self, cycles: u64) -> f64 {
        cycles as f64 / (f64::from(self.sm_clock_khz) * 1000.0)
    }

    /// The ticks of so many nanoseconds.
    pub(crate) fn ticks_of_ns(&self, nanoseconds: u32) -> u64 {
        let ticks_per_millisecond = u128::from(Tick::PER_CYCLE) * u128::from(self.sm_clock_khz);
        (u128::from(nanoseconds) * ticks_per_millisecond / 1_000_000) as u64
    }

    /// The ticks that a byte takes at a rate.
    pub(crate) fn ticks_per_byte(&self, mb_per_second: u32) -> f64 {
        Tick::PER_CYCLE as f64 * f64::from(self.sm_clock_khz) / (1000.0 * f64::from(mb_per_second))
    }

    /// How long some cycles of another clock take.
    pub(crate) fn ticks(&self, clock_khz: u32, cycles: u32) -> u64 {
        let period = (Tick::PER_CYCLE * u64::from(self.sm_clock_khz)).div_ceil(clock_khz.into());
        period * u64::from(cycles)
    }
}
