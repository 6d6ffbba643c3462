//! The latencies and rates of `wgmma`, of the TMA and of the network within a GPC, and where clusters go.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use warpstep_machine_code::{Class, MicroOp, Product, Queue};
use warpstep_timing::counters::{Kind, Stall};
use warpstep_timing::event::Event;
use warpstep_timing::{BulkCopy, ClusterShape, Command, Direction, Gpu, MapPlace, MbarrierUpdate};

use crate::support::{At, Kernel, Order, Recorder, assert_near, idle, op, plain, run_together};

pub const PAIR: Option<ClusterShape> = spread(2);

const fn spread(blocks: u32) -> Option<ClusterShape> {
    Some(ClusterShape {
        blocks,
        spreads: true,
    })
}

/// Where a `wgmma` has its A.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Shared,
    Registers,
}

/// `m64nNk16`, with sums of 32 bits.
pub fn wgmma(columns: u32, a: Operand) -> MicroOp {
    let (a_lines, a_registers) = match a {
        Operand::Shared => (16, 0),
        Operand::Registers => (0, 4),
    };
    let product = Product {
        steps: (columns / 8) as u8,
        operand_lines: (a_lines + columns / 4) as u8,
        sum_registers: (columns / 2) as u8,
        a_registers,
    };
    MicroOp {
        product,
        ..op(Class::Wgmma, 0, &[])
    }
}

/// In each turn, an operation is committed as a group, and the warp waits for all groups but the latest `left`.
fn in_groups(operation: MicroOp, queue: Queue, left: u8) -> Kernel<'static> {
    let of_queue = |class| MicroOp {
        queue,
        groups: left,
        ..op(class, 0, &[])
    };
    let [commit, wait] = [Class::CommitCopies, Class::AwaitCopies].map(of_queue);
    Kernel::of(&[operation, commit, wait], 20)
}

pub fn product_groups(product: MicroOp, left: u8) -> Kernel<'static> {
    in_groups(product, Queue::Products, left)
}

fn copy(direction: Direction, bytes: Range<u64>, ranks: u16, map: Option<MapPlace>) -> Order {
    let copy = BulkCopy {
        direction,
        map,
        bytes: (bytes.end - bytes.start) as u32,
        ranks,
        update: MbarrierUpdate::default(),
    };
    (Command::Copy(copy), bytes)
}

/// A load for the blocks that have their bits in `ranks`.
pub fn load(bytes: Range<u64>, ranks: u16) -> Option<Order> {
    Some(copy(Direction::Load, bytes, ranks, None))
}

pub fn tensor_load(map: MapPlace) -> Option<Order> {
    Some(copy(Direction::Load, 0..128, 1, Some(map)))
}

pub fn store(bytes: Range<u64>) -> Option<Order> {
    Some(copy(Direction::Store, bytes, 0, None))
}

/// In each turn, the warp starts a load and sleeps until that has come.
pub fn awaited_loads(commands: &(dyn Fn(At) -> Option<Order> + Sync)) -> Kernel<'_> {
    Kernel {
        commands,
        signals: Some(|at| at.turn + 1),
        ..Kernel::of(&[op(Class::BulkCopy, 0, &[])], 20)
    }
}

/// In each turn, the warp starts a store and waits for its group.
pub fn awaited_stores(commands: &(dyn Fn(At) -> Option<Order> + Sync)) -> Kernel<'_> {
    Kernel {
        commands,
        ..in_groups(op(Class::BulkCopy, 0, &[]), Queue::BulkCopies, 0)
    }
}

/// In each turn, each of two blocks arrives at the other's `mbarrier`, and sleeps on its own.
pub fn round_trips() -> Kernel<'static> {
    Kernel {
        blocks: 2,
        cluster: PAIR,
        commands: &|at| {
            let arrival = Command::Update(1 - at.warp as u8, MbarrierUpdate::default());
            Some((arrival, 0..0))
        },
        signals: Some(|at| at.turn + 1),
        ..Kernel::of(&[op(Class::Mbarrier, 0, &[])], 20)
    }
}

/// Each of two blocks follows a chain through the other's shared memory.
pub fn peer_loads() -> Kernel<'static> {
    Kernel {
        blocks: 2,
        cluster: PAIR,
        peer: Some(|at| 1 - at.warp as u8),
        ..Kernel::of(&[op(Class::Shared, 1, &[1])], 20)
    }
}

#[test]
fn a_wgmma_takes_its_steps_or_as_long_as_shared_memory_needs_for_its_operands() {
    let gpu = plain(&["wgmma.step_cycles=4", "wgmma.least_cycles=13"]);
    for (columns, a, cycles) in [
        (8, Operand::Registers, 13),
        (32, Operand::Registers, 16),
        (256, Operand::Registers, 128),
        (8, Operand::Shared, 18),
        (32, Operand::Shared, 24),
        (64, Operand::Shared, 32),
        (256, Operand::Shared, 128),
    ] {
        let kernel = Kernel::of(&[wgmma(columns, a)], 20);
        assert_eq!(kernel.pace(&gpu), cycles.into(), "{columns}, {a:?}");
        assert_eq!(
            kernel.run(&gpu).asynchronous.wgmma_cycles,
            20 * cycles as u64
        );
    }
}

#[test]
fn the_warps_of_a_warpgroup_multiply_at_once_and_two_warpgroups_take_turns() {
    let gpu = plain(&["wgmma.step_cycles=4"]);
    let pace = |warps| {
        let kernel = Kernel::of(&[wgmma(128, Operand::Shared)], 20);
        Kernel { warps, ..kernel }.pace(&gpu)
    };
    assert_eq!([1, 4, 8].map(pace), [64.0, 64.0, 128.0]);
}

#[test]
fn a_group_that_is_left_in_flight_hides_the_latency_of_a_wgmma() {
    let gpu = plain(&[
        "wgmma.step_cycles=4",
        "wgmma.fetch_latency=10",
        "operations.wgmma.latency=30",
    ]);
    let pace = |a, left| product_groups(wgmma(128, a), left).pace(&gpu);
    assert_eq!(pace(Operand::Shared, 1), 64.0);
    // The wait itself takes a cycle.
    assert_eq!(pace(Operand::Registers, 0), 64.0 + 30.0 + 1.0);
    assert_eq!(pace(Operand::Shared, 0), 64.0 + 30.0 + 10.0 + 1.0);
}

#[test]
fn a_bulk_load_s_latency_is_the_sum_of_its_parts() {
    let pace = |changes: &[&str]| {
        let gpu = plain(&[&["l2.cache.perfect=true"], changes].concat());
        awaited_loads(&|_| load(0..16, 1)).pace(&gpu)
    };
    let parts = [
        "operations.bulk_copy.latency=20",
        "crossbar.latency=50",
        "l2.latency=100",
        "tma.completion_latency=60",
        "core.wake_latency=10",
    ];
    assert_near(pace(&parts), 20.0 + 2.0 * 50.0 + 100.0 + 60.0 + 10.0, 0.02);
}

#[test]
fn a_tma_loads_a_line_in_each_interval_and_stores_as_fast_as_the_crossbar_takes() {
    for interval in [1, 3] {
        let gpu = plain(&[
            "l2.cache.perfect=true",
            "crossbar.requests_per_sm=512",
            &format!("tma.interval={interval}"),
        ]);
        let pace = |lines: u64| awaited_loads(&|_| load(0..lines * 128, 1)).pace(&gpu);
        assert_near(pace(192) - pace(64), 128.0 * f64::from(interval), 0.02);
    }
    let gpu = plain(&["crossbar.request_flit_bytes=32"]);
    let pace = |lines: u64| awaited_stores(&|_| store(0..lines * 128)).pace(&gpu);
    assert_eq!(pace(24) - pace(8), 16.0 * 4.0);
}

#[test]
fn a_tma_reads_a_tensor_map_once_and_bypasses_the_l1_cache() {
    let counters = awaited_loads(&|_| tensor_load(MapPlace::Global(1 << 20))).run(&plain(&[]));
    assert_eq!(counters.asynchronous.bulk_copies, 20);
    assert_eq!(counters.asynchronous.map_misses, 1);
    assert_eq!(counters.l2[Kind::GlobalRead].total(), (20 + 1) * 4);
    assert_eq!(counters.l1[Kind::GlobalRead].total(), 0);
    assert!(counters.stalls[Stall::Sleeping] > counters.warp_cycles * 9 / 10);
}

#[test]
fn a_multicast_reads_its_lines_once_for_all_of_its_blocks() {
    let gpu = plain(&["sms=4"]);
    let run = |commands: &(dyn Fn(At) -> Option<Order> + Sync)| {
        let counters = Kernel {
            blocks: 4,
            cluster: spread(4),
            turns: 1,
            ..awaited_loads(commands)
        }
        .run(&gpu);
        let sectors = counters.l2[Kind::GlobalRead].total();
        (sectors, counters.asynchronous.cluster_bytes)
    };
    assert_eq!(run(&|at| load(0..1024, 1 << at.warp)), (4 * 32, 0));
    let from_the_first = |at: At| load(0..1024, 0b1111).filter(|_| at.warp == 0);
    assert_eq!(run(&from_the_first), (32, 3 * 1024));
}

#[test]
fn an_arrival_crosses_a_cluster_once_and_a_load_twice() {
    let gpus =
        ["cluster.latency=40", "cluster.latency=140"].map(|change| plain(&["sms=2", change]));
    let growth = |kernel: Kernel| kernel.pace(&gpus[1]) - kernel.pace(&gpus[0]);
    assert_eq!(growth(round_trips()), 100.0);
    assert_eq!(growth(peer_loads()), 200.0);
}

#[test]
fn a_copy_to_another_block_takes_the_network_s_latency_even_within_an_sm() {
    let swaps = Kernel {
        blocks_per_sm: 2,
        commands: &|at| Some(copy(Direction::ToPeer, 0..0, 2 >> at.warp, None)),
        ops: vec![op(Class::BulkCopy, 0, &[])],
        ..round_trips()
    };
    let pace = |change| swaps.pace(&plain(&[change]));
    assert_eq!(
        pace("cluster.latency=140") - pace("cluster.latency=40"),
        100.0
    );
}

/// The SMs of each cluster that starts before any ends, when a grid has enough of them to fill the GPU twice.
fn sms_of_clusters(gpu: &Gpu, size: u32) -> Vec<BTreeSet<usize>> {
    let kernel = Kernel {
        blocks: (2 * gpu.sms).next_multiple_of(size).into(),
        cluster: spread(size),
        ..Kernel::of(&[op(Class::Fence, 0, &[])], 2)
    };
    let records = Arc::new(Mutex::new(Vec::new()));
    let mut model = idle(gpu);
    model.observe(Box::new(Recorder(records.clone())));
    kernel.run_on(&mut model);
    let mut clusters = BTreeMap::<u32, BTreeSet<usize>>::new();
    for record in records.lock().iter() {
        let is_early = record.cycle.0 < gpu.operations[Class::Fence].latency.into();
        if matches!(record.event, Event::BlockStart { .. }) && is_early {
            let sms = clusters.entry(record.origin.block / size).or_default();
            sms.insert(record.origin.sm.index());
        }
    }
    assert_eq!(clusters.len() as u32, gpu.resident_clusters(size, 1, true));
    clusters.into_values().collect()
}

#[test]
fn a_cluster_s_blocks_each_get_an_sm_of_one_gpc() {
    let gpu = plain(&["sms=12", "gpc_sms=[5, 3, 4]"]);
    for sms in sms_of_clusters(&gpu, 4) {
        assert_eq!(sms.len(), 4);
        let holds_all = |gpc: &Range<usize>| sms.iter().all(|sm| gpc.contains(sm));
        assert!([0..5, 8..12].iter().any(holds_all), "{sms:?}");
    }
}

#[test]
fn clusters_of_four_blocks_leave_twelve_of_an_h100_s_sms_idle() {
    let gpu = plain(&["sms=132"]);
    let used = |size| {
        let sms: BTreeSet<usize> = sms_of_clusters(&gpu, size).into_iter().flatten().collect();
        sms.len()
    };
    assert_eq!([2, 4].map(used), [132, 120]);
}

#[test]
fn a_cluster_shares_sms_with_another_launch_if_no_gpc_has_enough_idle_ones() {
    let long = Kernel {
        blocks: 3,
        blocks_per_sm: 8,
        ..Kernel::of(&[op(Class::Sfu, 1, &[1])], 1000)
    };
    let pair = Kernel {
        blocks: 2,
        blocks_per_sm: 8,
        cluster: PAIR,
        ..Kernel::of(&[op(Class::Int, 0, &[])], 1)
    };
    let ended = run_together(&[&long, &pair], &mut idle(&plain(&["sms=4"])));
    assert!(
        ended[1].counters.cycles < 100,
        "{}",
        ended[1].counters.cycles
    );
}
