//! What holds for any kernel on any valid GPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use enum_map::Enum;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use warpstep_machine_code::{Class, Hints, MicroOp, Priority};
use warpstep_timing::counters::Slot;
use warpstep_timing::{Ended, Ending, Gpu, HostThreads, Model, Place, Space, Transfer};

use crate::support::{At, Kernel, Recorder, lanes, op, run_together};

/// Keys, and values that include the smallest that each can have.
const CHOICES: &[(&str, &str)] = &[
    ("sms", "1 3 7"),
    ("blocks_per_sm", "3 32"),
    ("sub_cores", "1 2 3 4"),
    ("launch.latency", "0 100"),
    ("launch.block_latency", "0 300"),
    ("launch.block_interval", "0 7"),
    ("launch.block_scheduler", "round-robin fill-first"),
    ("core.scheduler", "gto lrr oldest two-level youngest"),
    ("launch.prefetchers", "0 3"),
    ("launch.prefetch_bytes", "64 131072"),
    ("launch.flushes_l2", "false true"),
    ("launch.shares_sms", "false true"),
    ("l1.write_buffer", "0 16"),
    ("crossbar.merge_cycles", "0 100"),
    ("l2.halves", "false true"),
    ("interconnect.topology", "crossbar crossbar mesh package"),
    ("interconnect.hop_latency", "0 3"),
    ("interconnect.link_bytes", "8 128"),
    ("interconnect.chips", "1 3 4"),
    ("statistics.misses", "false true"),
    ("seed", "0 1 2"),
    ("l2.far_latency", "0 1 72"),
    ("dram.timing.rfc", "0 500"),
    ("dram.timing.refi", "700 10200"),
    ("core.active_warps", "1 4"),
    ("operations.load.latency", "0 33"),
    ("operations.load.pipe", "global int"),
    ("operations.barrier.latency", "0 20"),
    ("operations.int.latency", "0 4"),
    ("l1.carveouts", "[]"),
    ("l1.queue", "1 16"),
    ("l1.global_loads", "true false"),
    ("l1.write_policy", "through evict"),
    ("l1.local_write_back", "true false"),
    ("crossbar.clock_khz", "100000 1620000 90000000"),
    ("crossbar.latency", "0 50"),
    ("crossbar.request_flit_bytes", "8 40"),
    ("crossbar.requests_per_sm", "1 3 512"),
    ("l2.clock_khz", "300000 90000000"),
    ("l2.latency", "0 100"),
    ("l2.slices_per_channel", "1 3"),
    ("l2.sectors_per_cycle", "1 64"),
    ("l2.interleave_bytes", "128 384"),
    ("l2.slice_hash", "linear scrambled"),
    ("l2.cache.bytes", "0 2048 100000"),
    ("dram.clock_khz", "500000 90000000"),
    ("dram.channels", "1 2 5"),
    ("dram.channel_bits", "16 64 512"),
    ("dram.latency", "0 200"),
    ("dram.banks", "3 64"),
    ("dram.bank_groups", "1 3"),
    ("dram.scheduler", "fcfs fr-fcfs"),
    ("dram.queue", "1 128"),
    ("dram.timing.cl", "0 38"),
    ("dram.timing.rcd", "0 38"),
    ("dram.refreshes_by_bank", "false true"),
    ("core.tensor_clock_percent", "100 50"),
    ("first_levels.instruction_bytes", "0 128 32768"),
    ("first_levels.constant_bytes", "0 128"),
    ("l1.request_queue", "0 32"),
    ("l2.partial_lines", "0 512"),
    ("tlb.page_bytes", "4096 33554432"),
    ("tlb.sm_entries", "0 2 4096"),
    ("tlb.shared_entries", "0 8192"),
    ("tlb.walkers", "1 64"),
    ("tlb.walk_latency", "0 335"),
    ("links.host.latency_ns", "0 500"),
    ("links.host.reads", "1 660"),
    ("managed.page_bytes", "4096 65536"),
    ("managed.wake_ns", "0 1000"),
    ("managed.batch_ns", "0 1000"),
    ("managed.populate_ns", "0 1000"),
    ("managed.batch_faults", "1 8"),
];

const CACHE_CHOICES: &[(&str, &str)] = &[
    ("ways", "1 3 64"),
    ("fetch_sectors", "1 2 4"),
    ("misses", "1 2 64"),
    ("merges", "1 64"),
    ("replacement", "lru fifo random"),
    ("prefetcher", "none sequential"),
    ("perfect", "false false false true"),
];

/// Gives each phase to another of so many threads' shards, which takes the units in another order.
struct Threads(usize);

impl HostThreads for Threads {
    fn count(&self) -> usize {
        self.0
    }

    fn share(&self, job: &(dyn Fn(usize) + Sync)) {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        job(CALLS.fetch_add(1, Ordering::Relaxed) % self.0);
    }
}

fn gpus() -> impl Strategy<Value = Vec<String>> {
    let mut choices: Vec<(String, &str)> = CHOICES
        .iter()
        .map(|&(key, values)| (key.into(), values))
        .collect();
    for cache in [
        "instruction_cache",
        "constant_cache",
        "l1.cache",
        "l2.cache",
    ] {
        choices.extend(
            CACHE_CHOICES
                .iter()
                .map(|&(key, values)| (format!("{cache}.{key}"), values)),
        );
        choices
            .extend((cache != "l2.cache").then(|| (format!("{cache}.bytes"), "0 128 1000 65536")));
    }
    let change = |(key, values): (String, &str)| {
        select(
            values
                .split(' ')
                .map(|value| format!("{key}={value}"))
                .collect::<Vec<_>>(),
        )
    };
    let all = choices.into_iter().map(change).collect::<Vec<_>>();
    all.prop_map(|mut changes| {
        // Only a crossbar goes with two halves.
        if !changes.contains(&"interconnect.topology=crossbar".into()) {
            changes.push("l2.halves=false".into());
        }
        changes
    })
}

fn ops() -> impl Strategy<Value = Vec<MicroOp>> {
    let priorities = vec![Priority::Normal, Priority::EvictFirst, Priority::EvictLast];
    let hints = (select(priorities), 0..3_u8).prop_map(|(priority, l2_fetch_lines)| Hints {
        l1: priority,
        l2: priority,
        exempt_sixteenths: 4,
        l2_fetch_lines,
    });
    let one =
        (0..Class::LENGTH, 0..5_u8, 0..5_u8, hints).prop_map(|(class, target, source, hints)| {
            MicroOp {
                hints,
                ..op(Class::from_usize(class), target, &[source])
            }
        });
    prop::collection::vec(one, 1..24)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_launch_ends_with_each_request_answered_once_and_repeats_exactly_on_any_threads_and_windows(
        changes in gpus(),
        ops in ops(),
        (blocks, warps, blocks_per_sm, turns) in (1..12_u64, 1..6_u32, 1..4_u32, 1..4_u64),
        space in select(vec![Space::Global, Space::Global, Space::Local]),
        lines in 1..200_u64,
        place in select(vec![Place::Device, Place::Device, Place::Host, Place::Peer, Place::Managed]),
        threads in 2..5_usize,
        window in select(vec![1, 2, 7, 50]),
    ) {
        let gpu = Gpu::load("h100", &changes.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        let addresses = &|at: At| {
            let mixed = (at.warp * 31 + at.turn * 17 + at.op * 7).wrapping_mul(0x9e37_79b9) >> 8;
            let is_elsewhere = space == Space::Global && ops[at.op as usize].class != Class::Constant && at.warp.is_multiple_of(2);
            let place = if is_elsewhere { place } else { Place::Device };
            lanes(place.address(mixed % (4 * lines) * 32), [0, 4, 12, 132][(mixed >> 12) as usize % 4])
        };
        let kernel = Kernel { blocks, warps, blocks_per_sm, space, addresses, ..Kernel::of(&ops, turns) };
        let run = |threads, window| {
            let mut model = Model::new(&gpu, Arc::new(Threads(threads)));
            model.shard_finely(window);
            let events = Arc::default();
            model.observe(Box::new(Recorder(Arc::clone(&events))));
            let mut ended = run_together(&[&kernel], &mut model);
            model.start_transfer(Transfer { bytes: 4096, from: Some(0..4096), to: Some(8192..12288), crosses_link: false });
            ended.extend(run_together(&[&kernel, &kernel], &mut model));
            (ended, std::mem::take(&mut *events.lock()))
        };
        let (runs, events) = run(1, u64::MAX);
        for (other_runs, other_events) in [run(threads, u64::MAX), run(1, window)] {
            prop_assert_eq!(&runs, &other_runs);
            prop_assert!(events == other_events);
        }
        prop_assert_eq!(runs.len(), 3);
        for Ended { counters, ending, .. } in runs {
            prop_assert_eq!(counters.stalls.values().sum::<u64>(), counters.warp_cycles);
            prop_assert_eq!(ending, Ending::Complete);
            prop_assert_eq!(counters.crossbar.requests, counters.crossbar.responses);
            prop_assert_eq!(counters.slots[Slot::Issued], blocks * u64::from(warps) * turns * ops.len() as u64);
            prop_assert_eq!(counters.slots[Slot::Issued], counters.mix.values().sum::<u64>());
            prop_assert_eq!(counters.slots.values().sum::<u64>(), counters.cycles * u64::from(gpu.sms * gpu.sub_cores));
        }
    }
}
