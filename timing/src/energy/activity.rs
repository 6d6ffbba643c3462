//! How often a launch has done each action.

use enum_map::EnumMap;
use serde::Serialize;
use warpstep_machine_code::{Code, Data};

use super::work::Unit;
use super::{Action, randomness};
use crate::cache::{LINE_BYTES, SECTOR_BYTES};
use crate::counters::{Counters, Kind};
use crate::{Gpu, Program, Transfer};

/// The actions whose wires carry data of all kinds. The two integer pipes also move, select and compare floats.
const ON_ALL_DATA: [Action; 3] = [Action::RegisterAccess, Action::Int, Action::IntMultiply];

/// How often warps have gone through a basic block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Executions {
    pub warps: u64,
    /// Their active lanes, summed.
    pub lanes: u64,
}

/// How much there has been of one action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    /// How often it was done.
    pub count: u64,
    /// How often it would take on random data to toggle as many bits.
    pub toggling: u64,
}

/// All that has taken energy in a launch, or a transfer.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Activity(pub EnumMap<Action, Amount>);

impl Executions {
    #[inline]
    pub fn note(&mut self, lanes: u32) {
        self.warps += 1;
        self.lanes += u64::from(lanes.count_ones());
    }
}

/// What a launch's micro-operations have done.
#[derive(Default)]
struct Issued {
    all: u64,
    by_unit: EnumMap<Unit, u64>,
    /// Their active lanes, and their actions, by the kind of their data.
    lanes: EnumMap<Data, u64>,
    actions: EnumMap<Data, EnumMap<Action, u64>>,
}

impl Issued {
    fn count(program: &Program, blocks: impl Iterator<Item = Executions>) -> Self {
        let mut issued = Self::default();
        for (ops, Executions { warps, lanes }) in program.blocks.iter().zip(blocks) {
            if warps == 0 || *ops == Code::SKIPPED {
                continue;
            }
            issued.all += warps * ops.len() as u64;
            for work in &program.work[ops.start as usize..ops.end as usize] {
                let Some(data) = work.data else { continue };
                if let Some(unit) = work.unit {
                    issued.by_unit[unit] += warps;
                    issued.lanes[data] += lanes;
                }
                let actions = &mut issued.actions[data];
                if let Some((action, times)) = work.of_warp {
                    actions[action] += warps * u64::from(times);
                }
                if let Some((action, times)) = work.of_lane {
                    actions[action] += lanes * u64::from(times);
                }
                actions[Action::RegisterAccess] += lanes * u64::from(work.register_words);
            }
        }
        issued
    }
}

/// For how much of some time a unit is awake, if it is used at random moments and stays so for `hold` after each.
fn time_awake(uses: u64, hold: u32, time: u64) -> u64 {
    let uses_in_hold = uses as f64 * f64::from(hold) / time.max(1) as f64;
    (time as f64 * (1.0 - (-uses_in_hold).exp())) as u64
}

impl Activity {
    /// That of a launch, given how often it has gone through each block of its program.
    pub(crate) fn of_launch(
        gpu: &Gpu,
        program: &Program,
        blocks: impl Iterator<Item = Executions>,
        counters: &Counters,
    ) -> Self {
        let mut issued = Issued::count(program, blocks);
        issued.actions[Data::Shared][Action::SharedPass] +=
            counters.shared_passes - counters.shared_conflicts;
        for (action, count) in traffic(counters) {
            issued.actions[Data::Global][action] += count;
        }
        let by_kind = randomness::by_kind(&counters.toggles);
        let mixture = randomness::of_mixture(&by_kind, &issued.lanes);
        let mut activity = Self::default();
        for (data, actions) in &issued.actions {
            for (action, &count) in actions.iter().filter(|&(_, &count)| count > 0) {
                let randomness = if ON_ALL_DATA.contains(&action) {
                    mixture
                } else {
                    by_kind[data]
                };
                activity.add(action, count, randomness);
            }
        }
        for (action, count) in without_data(gpu, &issued, counters) {
            activity.add(action, count, 0.0);
        }
        activity
    }

    /// That of a copy or a fill, whose data is not sampled.
    pub(crate) fn of_transfer(transfer: &Transfer) -> Self {
        let sectors = transfer.bytes.div_ceil(SECTOR_BYTES);
        let mut activity = Self::default();
        let mut add = |actions: &[Action], count| {
            for &action in actions {
                activity.add(action, count, randomness::USUAL);
            }
        };
        if transfer.from.is_some() {
            add(
                &[Action::DramRead, Action::L2Read, Action::CrossbarSector],
                sectors,
            );
        }
        if transfer.to.is_some() {
            add(
                &[Action::DramWrite, Action::L2Write, Action::CrossbarSector],
                sectors,
            );
        }
        if transfer.crosses_link {
            add(&[Action::HostByte], transfer.bytes);
        }
        activity
    }

    fn add(&mut self, action: Action, count: u64, randomness: f64) {
        let amount = &mut self.0[action];
        amount.count += count;
        amount.toggling += (count as f64 * randomness) as u64;
    }
}

/// The actions that move the data of global memory.
fn traffic(counters: &Counters) -> [(Action, u64); 10] {
    let Counters {
        asynchronous,
        crossbar,
        dram,
        ..
    } = counters;
    let l2_sectors = |is_wanted: fn(Kind) -> bool| {
        let kinds = counters.l2.iter().filter(|&(kind, _)| is_wanted(kind));
        kinds.map(|(_, lookups)| lookups.total()).sum()
    };
    let crossbar_bytes =
        crossbar.request_bytes + crossbar.response_bytes + asynchronous.cluster_bytes;
    [
        (Action::SharedPass, asynchronous.bulk_bytes / LINE_BYTES),
        (Action::L1Pass, counters.l1_passes - counters.l1_conflicts),
        (Action::CrossbarSector, crossbar_bytes / SECTOR_BYTES),
        (Action::HopByte, counters.interconnect.bytes),
        (Action::L2Read, l2_sectors(|kind| !kind.is_write())),
        (
            Action::L2Write,
            l2_sectors(|kind| kind.is_write() || kind == Kind::Atomic),
        ),
        (Action::DramRead, dram.read_sectors),
        (Action::DramWrite, dram.write_sectors),
        (Action::HostByte, counters.links.host_bytes),
        (Action::PeerByte, counters.links.peer_bytes),
    ]
}

/// The actions that take the same energy whatever the data.
fn without_data(gpu: &Gpu, issued: &Issued, counters: &Counters) -> [(Action, u64); 11] {
    let keys = &gpu.energy;
    let sm_cycles = counters.active_cycles;
    let awake_cycles = |unit: Unit, of_sm: u32| {
        time_awake(
            issued.by_unit[unit],
            keys.awake_cycles,
            sm_cycles * u64::from(of_sm),
        )
    };
    let pipes = [Unit::Int, Unit::Multiply, Unit::Fp32, Unit::Fp64, Unit::Sfu];
    let pipe_cycles = pipes.map(|pipe| awake_cycles(pipe, gpu.sub_cores));
    let dram_sectors = counters.dram.read_sectors + counters.dram.write_sectors;
    let channel_time = gpu.nanoseconds(counters.duration()) * u64::from(gpu.dram.channels);
    [
        (Action::Issue, issued.all),
        (Action::WarpStart, counters.warps),
        (
            Action::InstructionSector,
            counters.l1[Kind::Instruction].total(),
        ),
        (Action::SharedReplay, counters.shared_conflicts),
        (Action::L1Replay, counters.l1_conflicts),
        (Action::Packet, counters.crossbar.requests),
        (Action::DramActivation, counters.dram.row_misses),
        (
            Action::DramAwake,
            time_awake(dram_sectors, keys.dram_awake_ns, channel_time),
        ),
        (Action::SmCycle, sm_cycles),
        (Action::PipeCycle, pipe_cycles.iter().sum()),
        (Action::LoadStoreCycle, awake_cycles(Unit::LoadStore, 1)),
    ]
}
