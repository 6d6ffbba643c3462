//! What the model counts during one launch. Nothing in the model reads these.
//!
//! A counter is a field of one of these structures, and its name is its path, such as `dram.read_sectors`. Declaring
//! the field is all that it takes: it is then summed over the units, and reaches the statistics, the CSV and the report.

use std::collections::BTreeMap;

use enum_map::{Enum, EnumArray, EnumMap};
use serde::{Serialize, Serializer};
use warpstep_machine_code::{Class, Data};

use crate::index::{LaunchId, grown};

/// What a sub-core does with a cycle. If it issues nothing, the first reason that holds counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// It issues a micro-operation.
    Issued,
    /// A warp is ready, and the load/store unit cannot take its access.
    MemoryQueue,
    /// A warp is ready, and its pipe is busy, or another launch's warp issues.
    Pipe,
    /// More warps wait for a result whose time is known, or for a branch to resolve, than for memory.
    Dependency,
    /// A warp waits for an answer from beyond the SM.
    Memory,
    /// A warp waits for the instruction cache.
    Fetch,
    /// A warp waits at a barrier, or sleeps.
    Barrier,
    /// It has no warp.
    Idle,
}

/// What a warp does with a cycle, under the name that Nsight Compute gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Enum, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stall {
    /// It waits for a result of fixed latency, or for its own next turn.
    #[default]
    Wait,
    /// It waits for a result from shared memory, the constant cache, a shuffle or the special function unit.
    ShortScoreboard,
    /// It waits for a result from global or local memory.
    LongScoreboard,
    /// It waits at a fence.
    Membar,
    /// It waits at a barrier.
    Barrier,
    /// It sleeps: in `nanosleep`, on an `mbarrier`, at its cluster's barrier, for registers or for another launch.
    Sleeping,
    /// It waits for its `wgmma`s, or for the tensor core to take another.
    Gmma,
    /// It waits for a branch to resolve, or for its lanes to part or to meet.
    BranchResolving,
    /// It waits for the instruction cache, or for its start.
    NoInstruction,
    /// It has its operands, and its arithmetic pipe is busy.
    MathPipeThrottle,
    /// It has its operands, and the load/store unit cannot take its shuffle or its access to shared memory.
    MioThrottle,
    /// The same, for an access to global or local memory.
    LgThrottle,
    /// It could issue, and the scheduler chooses another warp.
    NotSelected,
    /// It issues.
    Selected,
    /// It has issued its last micro-operation, and waits for its loads.
    Drain,
}

/// What an access to a cache is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Enum, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A load from global memory.
    #[default]
    GlobalRead,
    /// A store to global memory.
    GlobalWrite,
    /// A load from local memory.
    LocalRead,
    /// A store to local memory, or the write-back of one.
    LocalWrite,
    /// An atomic.
    Atomic,
    /// A load from constant memory.
    Constant,
    /// An instruction fetch.
    Instruction,
}

impl Kind {
    /// Whether it goes through an SM's data cache, rather than its instruction or constant cache.
    pub fn is_data(self) -> bool {
        !matches!(self, Kind::Constant | Kind::Instruction)
    }

    pub(crate) fn is_write(self) -> bool {
        matches!(self, Kind::GlobalWrite | Kind::LocalWrite)
    }
}

/// Counters that can be summed over units.
pub trait Accumulate {
    /// Adds another unit's.
    fn add(&mut self, other: &Self);
}

impl Accumulate for u64 {
    fn add(&mut self, other: &Self) {
        *self += other;
    }
}

impl<K: EnumArray<V>, V: Accumulate> Accumulate for EnumMap<K, V> {
    fn add(&mut self, other: &Self) {
        for (own, other) in self.values_mut().zip(other.values()) {
            own.add(other);
        }
    }
}

/// Declares structures whose fields are all counters.
macro_rules! counters {
    ($($(#[$doc:meta])* pub struct $name:ident { $($(#[$meta:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct $name {
            $($(#[$meta])* pub $field: $type,)*
        }

        impl Accumulate for $name {
            fn add(&mut self, other: &Self) {
                $(Accumulate::add(&mut self.$field, &other.$field);)*
            }
        }
    )*};
}

counters! {
    /// The counters of one launch, or one unit's share of them.
    pub struct Counters {
        /// SM cycles from the start of the launch latency until the last access has completed.
        #[serde(skip)]
        pub cycles: u64,
        /// Those of them in which a launch that started earlier was under way too.
        pub overlapped_cycles: u64,
        /// Those of its cycles in which tensor cores had lowered the SM clock.
        pub lowered_clock_cycles: u64,
        /// Those in which the power limit or a mechanism had lowered it.
        pub throttled_cycles: u64,
        /// How much longer it took for both reasons, in cycles of `sm_clock_khz`.
        pub lost_cycles: u64,
        /// Blocks that were started.
        pub blocks: u64,
        /// Their warps that have ended.
        pub warps: u64,
        /// Cycles in which an SM held a block, summed over SMs.
        pub active_cycles: u64,
        /// Cycles from a warp's start to its end, summed over warps.
        pub warp_cycles: u64,
        /// Each cycle of each sub-core.
        pub slots: EnumMap<Slot, u64>,
        /// Each cycle of each warp. They add up to `warp_cycles`.
        pub stalls: EnumMap<Stall, u64>,
        /// Micro-operations issued.
        pub mix: EnumMap<Class, u64>,
        /// Extra cycles spent reading operands from one register bank.
        pub register_conflicts: u64,
        /// Warp-wide accesses to shared memory.
        pub shared_accesses: u64,
        /// Their passes through its banks.
        pub shared_passes: u64,
        /// Passes through shared memory beyond those that the bytes of each access need.
        pub shared_conflicts: u64,
        /// The passes of accesses to global, local and constant memory.
        pub l1_passes: u64,
        /// Passes through the L1 tags beyond the first of each access.
        pub l1_conflicts: u64,
        /// The SMs' data, constant and instruction caches.
        pub l1: EnumMap<Kind, Lookups>,
        /// The L2 cache.
        pub l2: EnumMap<Kind, Lookups>,
        /// What the asynchronous units did.
        pub asynchronous: Asynchronous,
        /// The crossbar.
        pub crossbar: Crossbar,
        /// DRAM.
        pub dram: Dram,
        /// Address translation.
        pub tlb: Tlb,
        /// The links to other memories.
        pub links: Links,
        /// Managed memory.
        pub managed: Managed,
        /// How long things took.
        pub latencies: Latencies,
        /// How often a unit had to hold something back.
        pub full_queues: FullQueues,
        /// The links of a mesh or a package.
        pub interconnect: Interconnect,
        /// Cycles in which a sub-core had a ready warp and a mechanism let none issue.
        pub declined_cycles: u64,
        /// Samples of the data.
        pub toggles: EnumMap<Data, Toggles>,
    }

    /// How much values differ from those before them.
    pub struct Toggles {
        /// The bits that were compared, each as often as there were values that it stands for.
        pub bits: u64,
        /// Those of them that differed.
        pub flipped: u64,
    }

    /// What has crossed links, counted at each.
    pub struct Interconnect {
        /// Packets.
        pub hops: u64,
        /// Their bytes, with headers.
        pub bytes: u64,
        /// The SM cycles for which they waited for their links.
        pub queue_cycles: u64,
    }

    /// What came of accesses to data, a line at a time. See `statistics.misses`.
    pub struct Misses {
        /// At the SMs' data caches.
        pub l1: Outcomes,
        /// At the L2 slices.
        pub l2: Outcomes,
    }

    /// Those at one level. The last four are the reasons for misses.
    pub struct Outcomes {
        /// All sectors were there.
        pub hits: u64,
        /// An earlier miss was fetching the others.
        pub pending: u64,
        /// The cache had not been asked for some sector since it was last emptied, nor been given it.
        pub cold: u64,
        /// A fully associative cache of the same size, with LRU, would have lost the line too.
        pub capacity: u64,
        /// Such a cache would have kept it.
        pub conflict: u64,
        /// The line was there without some sector that it had been asked for: that was invalidated, only partly written, or
        /// lost in an earlier eviction.
        pub sector: u64,
    }

    /// Sectors of 32 bytes that were looked up in a cache.
    pub struct Lookups {
        /// Those that were there.
        pub hits: u64,
        /// Those that an earlier miss was already fetching.
        pub pending: u64,
        /// The others.
        pub misses: u64,
    }

    /// What the DRAM channels did.
    pub struct Dram {
        /// Sectors read.
        pub read_sectors: u64,
        /// Sectors written.
        pub write_sectors: u64,
        /// Requests, of up to a line each, that found their row open.
        pub row_hits: u64,
        /// Requests that had to open it.
        pub row_misses: u64,
    }

    /// What the TLBs could not translate.
    pub struct Tlb {
        /// Requests whose page was not in their SM's.
        pub sm_misses: u64,
        /// Page walks, for pages that were not in the shared one either.
        pub walks: u64,
    }

    /// The data that accesses have moved over the links, in both directions.
    pub struct Links {
        /// That of the host's memory.
        pub host_bytes: u64,
        /// That of other GPUs' memory.
        pub peer_bytes: u64,
    }

    /// What the driver did for page faults.
    pub struct Managed {
        /// Pages that it was asked for.
        pub faults: u64,
        /// The batches that it served them in.
        pub batches: u64,
        /// What it copied to the GPU, prefetched pages included.
        pub migrated_bytes: u64,
        /// What it copied back to make room.
        pub evicted_bytes: u64,
    }

    /// What the TMAs, the tensor cores and the clusters' network did.
    pub struct Asynchronous {
        /// Bulk and tensor copies, with prefetches.
        pub bulk_copies: u64,
        /// Their bytes, for each block that got them.
        pub bulk_bytes: u64,
        /// Tensor maps that a TMA did not have.
        pub map_misses: u64,
        /// Cycles in which a tensor core worked on a `wgmma`, summed over sub-cores.
        pub wgmma_cycles: u64,
        /// Bytes that went to or came from another block's shared memory, multicasts included.
        pub cluster_bytes: u64,
    }

    /// What went through the crossbar.
    pub struct Crossbar {
        /// Packets from SMs, of up to a line each.
        pub requests: u64,
        /// Packets to SMs: one for each request.
        pub responses: u64,
        /// The data in the requests.
        pub request_bytes: u64,
        /// The data in the responses.
        pub response_bytes: u64,
    }

    /// Some things that took time. Their mean latency is `cycles / count`.
    pub struct Latency {
        /// How many there were.
        pub count: u64,
        /// Their SM cycles, summed.
        pub cycles: u64,
    }

    /// The latencies that are measured.
    pub struct Latencies {
        /// Warp-wide loads from global, local or constant memory, and atomics with a result: from issue to result.
        pub load: Latency,
        /// Requests at an L2 slice: from arrival until the slice serves them.
        pub l2_queue: Latency,
        /// Requests at a DRAM channel: from arrival to their column command.
        pub dram_queue: Latency,
    }

    /// The times that the request at the head of a queue found no room to go on.
    pub struct FullQueues {
        /// A cache of an SM had no MSHR for a miss, or no room in the line's.
        pub l1_mshrs: u64,
        /// An SM had `crossbar.requests_per_sm` unanswered.
        pub crossbar: u64,
        /// An L2 slice had no MSHR for a miss, or no room in the line's.
        pub l2_mshrs: u64,
        /// A DRAM channel had `dram.queue` requests.
        pub dram: u64,
    }
}

impl Counters {
    /// The time that its cycles took, in cycles of `sm_clock_khz`.
    pub fn duration(&self) -> u64 {
        self.cycles + self.lost_cycles
    }

    /// The mean share of an SM's warp slots that were in use while it held a block.
    pub fn occupancy(&self, gpu: &crate::Gpu) -> f64 {
        let slots = self.active_cycles * u64::from(gpu.threads_per_sm / crate::WARP_SIZE);
        self.warp_cycles as f64 / slots.max(1) as f64
    }
}

impl Lookups {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.hits + self.pending + self.misses
    }
}

impl Outcomes {
    /// Those that missed, for any reason.
    pub fn misses(&self) -> u64 {
        self.cold + self.capacity + self.conflict + self.sector
    }
}

impl Latency {
    #[inline]
    pub(crate) fn note(&mut self, cycles: u64) {
        self.count += 1;
        self.cycles += cycles;
    }
}

/// The sectors of data among a cache's lookups.
pub fn data_sectors(lookups: &EnumMap<Kind, Lookups>) -> u64 {
    let data = lookups.iter().filter(|(kind, _)| kind.is_data());
    data.map(|(_, lookups)| lookups.total()).sum()
}

/// Each unit's share of a launch's counters, by the unit's number. See `statistics.units`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Units {
    /// The SMs'.
    #[serde(serialize_with = "by_name")]
    pub sm: Vec<Counters>,
    /// The L2 slices'.
    #[serde(serialize_with = "by_name")]
    pub l2_slice: Vec<Counters>,
    /// The DRAM channels'.
    #[serde(serialize_with = "by_name")]
    pub dram_channel: Vec<Counters>,
}

/// Writes each counter that some unit has used under its name, with a value for every unit.
fn by_name<S: Serializer>(units: &[Counters], serializer: S) -> Result<S::Ok, S::Error> {
    let mut columns = BTreeMap::<String, Vec<i64>>::new();
    for (unit, counters) in units
        .iter()
        .enumerate()
        .filter(|(_, counters)| **counters != Counters::default())
    {
        let table = toml::Table::try_from(counters).map_err(serde::ser::Error::custom)?;
        for (name, value) in crate::config::leaves(&table) {
            if let Some(count) = value.as_integer().filter(|&count| count > 0) {
                columns.entry(name).or_insert_with(|| vec![0; units.len()])[unit] = count;
            }
        }
    }
    columns.serialize(serializer)
}

/// Where warps spent their time, for one micro-operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// How often it was issued.
    pub issued: u64,
    /// The cycles that warps waited with it as their next, summed over warps.
    pub stalls: EnumMap<Stall, u64>,
}

impl Profile {
    /// Those cycles, for all reasons.
    pub fn stalled(&self) -> u64 {
        self.stalls.values().sum()
    }
}

impl Accumulate for Profile {
    fn add(&mut self, other: &Self) {
        self.issued += other.issued;
        self.stalls.add(&other.stalls);
    }
}

/// One unit's counters for each launch that is under way.
#[derive(Default)]
pub(crate) struct ByLaunch(Vec<Option<Box<Counters>>>);

impl ByLaunch {
    #[inline(always)]
    pub fn of(&mut self, launch: LaunchId) -> &mut Counters {
        if self.get(launch).is_none() {
            self.open(launch);
        }
        self.0[launch.index()]
            .as_mut()
            .expect("it has just been opened")
    }

    #[cold]
    #[inline(never)]
    fn open(&mut self, launch: LaunchId) {
        *grown(&mut self.0, launch.index()) = Some(Box::default());
    }

    /// A launch's counters, if the unit has done anything for it.
    #[inline(always)]
    pub fn get(&self, launch: LaunchId) -> Option<&Counters> {
        self.0.get(launch.index())?.as_deref()
    }

    /// Forgets a launch that has ended.
    pub fn clear(&mut self, launch: LaunchId) {
        if let Some(counters) = self.0.get_mut(launch.index()) {
            *counters = None;
        }
    }
}
