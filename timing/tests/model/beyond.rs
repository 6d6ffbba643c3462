//! TLBs, the links to other memories, and managed memory.

use std::sync::Arc;

use warpstep_machine_code::Class::{self, *};
use warpstep_timing::counters::Kind;
use warpstep_timing::{Counters, Gpu, Holder, Model, OneThread, PageAdvice, PageTable, Place};

use crate::support::{At, Kernel, assert_near, idle, lanes, op, plain};

pub const PAGE: u64 = 64 << 10;
pub const BLOCK: u64 = 2 << 20;

/// One lane's accesses, each of which waits for the one before.
fn chase<'a>(class: Class, turns: u64, at: &'a (dyn Fn(At) -> Vec<u64> + Sync)) -> Kernel<'a> {
    let ops = match class {
        Store => vec![op(Store, 0, &[]), op(Fence, 0, &[])],
        _ => vec![op(class, 1, &[1])],
    };
    Kernel {
        addresses: at,
        ..Kernel::of(&ops, turns)
    }
}

/// GPUs that share some managed memory from address 0 on, which the host has written.
pub struct System {
    pub table: PageTable,
    pub gpus: Vec<Model>,
}

impl System {
    pub fn new(gpu: &Gpu, count: u32, bytes: u64) -> Self {
        let table = PageTable::new(&gpu.managed);
        table.allocate(0..bytes);
        table.note_touched(0..bytes, Holder::Host);
        let model = |ordinal| Model::sharing(gpu, Arc::new(OneThread), table.clone(), ordinal);
        let gpus = (0..count).map(model).collect();
        Self { table, gpus }
    }

    /// Has a GPU touch these addresses, one after another.
    pub fn touch(&mut self, gpu: usize, class: Class, addresses: &[u64]) -> Counters {
        let at = &|at: At| vec![Place::Managed.address(addresses[at.turn as usize])];
        let kernel = chase(class, addresses.len() as u64, at);
        kernel.run_on(&mut self.gpus[gpu]).0
    }
}

#[test]
fn a_miss_in_each_tlb_adds_its_latency() {
    let keys = [
        "tlb.perfect=false",
        "tlb.page_bytes=4096",
        "tlb.ways=4",
        "tlb.sm_entries=4",
        "tlb.shared_entries=16",
        "tlb.shared_latency=50",
        "tlb.walk_latency=400",
        "l2.cache.perfect=true",
    ];
    let pace = |pages: u64| {
        let at = &move |at: At| vec![at.turn % pages * 4096];
        chase(StrongLoad, 64, at).pace(&plain(&keys))
    };
    let hit = pace(4);
    assert_eq!(pace(16), hit + 50.0);
    assert_eq!(pace(32), hit + 50.0 + 400.0);
}

#[test]
fn tlbs_keep_their_entries_for_the_next_launch_and_warps_share_a_walk() {
    let gpu = plain(&["tlb.perfect=false", "tlb.page_bytes=4096"]);
    let kernel = Kernel {
        warps: 4,
        ..chase(StrongLoad, 8, &|at| vec![at.turn * 4096])
    };
    let mut model = idle(&gpu);
    let first = kernel.run_on(&mut model).0.tlb;
    assert_eq!((first.sm_misses, first.walks), (32, 8));
    let second = kernel.run_on(&mut model).0.tlb;
    assert_eq!((second.sm_misses, second.walks), (0, 0));
}

#[test]
fn each_link_has_its_latency_and_the_l2_cache_keeps_nothing_from_it() {
    for (place, link) in [(Place::Host, "links.host"), (Place::Peer, "links.peer")] {
        let at = &move |_| vec![place.address(0)];
        let kernel = chase(StrongLoad, 16, at);
        let with = |latency: u32| plain(&[&format!("{link}.latency_ns={latency}")]);
        assert_eq!(kernel.pace(&with(3000)) - kernel.pace(&with(1000)), 2000.0);

        let counters = kernel.run(&with(1000));
        assert_eq!(counters.l2[Kind::GlobalRead].total(), 0);
        let moved = [counters.links.host_bytes, counters.links.peer_bytes];
        assert_eq!(moved[usize::from(place == Place::Peer)], 16 * 32);
        assert_eq!(moved.iter().sum::<u64>(), 16 * 32);
    }
}

#[test]
fn a_link_carries_a_header_with_each_line() {
    let gpu = plain(&[
        "links.host.mb_per_second=10000",
        "links.host.header_bytes=32",
        "links.host.write_header_bytes=72",
    ]);
    for (class, cycles_per_line) in [(Load, 16.0), (Store, 20.0)] {
        let kernel = Kernel {
            warps: 32,
            addresses: &|at| lanes(Place::Host.address((at.turn * 32 + at.warp) * 128), 4),
            ..Kernel::of(&[op(class, 0, &[])], 40)
        };
        assert_near(kernel.pace(&gpu), 32.0 * cycles_per_line, 0.01);
    }
}

#[test]
fn a_fault_takes_the_drivers_time_and_the_page_then_stays() {
    let gpu = plain(&[
        "managed.wake_ns=50000",
        "managed.batch_ns=20000",
        "managed.mb_per_second=8192",
        "l2.cache.perfect=true",
    ]);
    let mut system = System::new(&gpu, 1, BLOCK);
    let faulting = system.touch(0, StrongLoad, &[0]);
    let resident = system.touch(0, StrongLoad, &[0]);
    assert_eq!(faulting.managed.migrated_bytes, PAGE);
    assert_eq!((faulting.managed.faults, resident.managed.faults), (1, 0));
    let driver = (faulting.cycles - resident.cycles) as f64;
    assert_near(driver, 50_000.0 + 20_000.0 + 8000.0, 0.001);

    system.table.note_touched(0..1, Holder::Host);
    assert_eq!(system.touch(0, StrongLoad, &[0]).managed.faults, 1);
}

#[test]
fn the_driver_prefetches_ever_larger_parts_of_a_block() {
    let pages = Vec::from_iter((0..BLOCK).step_by(PAGE as usize));
    let touch_all = |changes| System::new(&plain(changes), 1, BLOCK).touch(0, Load, &pages);
    // The faults are on pages 0, 1, 2, 4, 8 and 16.
    let prefetching = touch_all(&[]).managed;
    assert_eq!((prefetching.faults, prefetching.migrated_bytes), (6, BLOCK));
    assert_eq!(
        touch_all(&["managed.prefetch_percent=100"]).managed.faults,
        32
    );
}

#[test]
fn a_prefetch_spares_all_faults() {
    let mut system = System::new(&plain(&[]), 1, BLOCK);
    assert_eq!(system.table.move_to(0..BLOCK, Holder::Gpu(0)), BLOCK);
    assert_eq!(system.table.move_to(0..BLOCK, Holder::Gpu(0)), 0);
    assert_eq!(system.touch(0, Load, &[0, BLOCK - 4]).managed.faults, 0);
}

#[test]
fn a_full_gpu_evicts_the_block_that_it_faulted_on_longest_ago() {
    let mut system = System::new(&plain(&[]), 1, 3 * BLOCK);
    system.table.set_room(0, 2 * BLOCK);
    let filling = system.touch(0, StrongLoad, &[0, BLOCK, 2 * BLOCK]).managed;
    assert_eq!((filling.faults, filling.evicted_bytes), (3, PAGE));
    assert!(system.table.is_on_host(0));
    assert_eq!(system.touch(0, StrongLoad, &[BLOCK]).managed.faults, 0);
    assert_eq!(system.touch(0, StrongLoad, &[0]).managed.faults, 1);
}

#[test]
fn a_page_goes_back_and_forth_between_gpus_unless_it_is_mostly_read() {
    let faults = |advice, class| {
        let mut system = System::new(&plain(&[]), 2, BLOCK);
        system.table.advise(0..BLOCK, advice);
        [0, 1, 0, 1].map(|gpu| system.touch(gpu, class, &[0]).managed.faults)
    };
    let mostly_read = PageAdvice {
        is_read_mostly: true,
        ..PageAdvice::default()
    };
    assert_eq!(faults(PageAdvice::default(), StrongLoad), [1, 1, 1, 1]);
    assert_eq!(faults(mostly_read, StrongLoad), [1, 1, 0, 0]);
    assert_eq!(faults(mostly_read, Store), [1, 1, 1, 1]);
}

#[test]
fn advice_leaves_a_page_on_the_host_and_has_it_read_over_the_link() {
    let preferred = PageAdvice {
        preferred: Some(Holder::Host),
        ..PageAdvice::default()
    };
    let mapped = PageAdvice {
        accessed_by: 1,
        ..PageAdvice::default()
    };
    for (advice, faults) in [(preferred, 1), (mapped, 0)] {
        let mut system = System::new(&plain(&[]), 1, BLOCK);
        system.table.advise(0..BLOCK, advice);
        let counters = system.touch(0, StrongLoad, &[0, 32, 64]);
        assert_eq!(counters.managed.faults, faults);
        assert_eq!(counters.managed.migrated_bytes, 0);
        assert_eq!(counters.links.host_bytes, 3 * 32);
    }
}
