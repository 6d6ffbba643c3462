//! The latency and bandwidth of each part of an SM.

use warpstep_machine_code::Class::*;
use warpstep_machine_code::{MicroOp, Register};
use warpstep_timing::counters::{Kind, Slot};
use warpstep_timing::policy::{Candidates, Policy, WarpScheduler};

use crate::support::{At, Kernel, assert_near, lanes, op, plain};

#[test]
fn a_chain_takes_each_latency() {
    let gpu = plain(&["operations.fp32.latency=5", "operations.sfu.latency=21"]);
    assert_eq!(Kernel::of(&[op(Fp32, 1, &[1])], 100).pace(&gpu), 5.0);
    assert_eq!(
        Kernel::of(&[op(Fp32, 1, &[2]), op(Sfu, 2, &[1])], 100).pace(&gpu),
        26.0
    );
}

#[test]
fn a_pipe_takes_one_operation_in_each_interval_and_pipes_overlap() {
    let gpu = plain(&["operations.fp64.interval=4", "operations.int.interval=2"]);
    assert_eq!(Kernel::of(&[op(Fp64, 1, &[])], 100).pace(&gpu), 4.0);
    assert_eq!(
        Kernel::of(&[op(Fp64, 1, &[]), op(Int, 2, &[]), op(Fp32, 3, &[])], 100).pace(&gpu),
        4.0
    );
}

#[test]
fn warps_hide_latency_until_each_sub_core_issues_in_every_cycle() {
    for scheduler in <dyn WarpScheduler>::ALL {
        let gpu = plain(&[&format!("core.scheduler={}", scheduler.0)]);
        let pace = |warps| {
            Kernel {
                warps,
                ..Kernel::of(&[op(Fp32, 1, &[1])], 200)
            }
            .pace(&gpu)
        };
        assert_eq!([pace(4), pace(16)], [4.0, 4.0]);
        // A scheduler that favours some warps leaves too few of the others at the end.
        assert_near(pace(32), 8.0, if scheduler.0 == "lrr" { 0.0 } else { 0.3 });
    }
}

#[test]
fn each_scheduler_has_its_order() {
    let picks = |name: &str| {
        let core = plain(&[&format!("core.scheduler={name}"), "core.active_warps=2"]).core;
        let mut scheduler = core.scheduler.build(&core);
        [0b1110, 0b1111, 0b1111, 0b1011].map(|ready| {
            scheduler.pick(&Candidates {
                ready,
                active: 0b1111,
                arrivals: &[0, 2, 1, 3],
            })
        })
    };
    assert_eq!(picks("gto"), [2, 2, 2, 0]);
    assert_eq!(picks("lrr"), [1, 2, 3, 0]);
    assert_eq!(picks("oldest"), [2, 0, 0, 0]);
    assert_eq!(picks("two-level"), [1, 2, 1, 1]);
    assert_eq!(picks("youngest"), [3, 3, 3, 3]);
}

#[test]
fn the_guide_shows_a_scheduler_that_is_built() {
    let guide = include_str!("../../../docs/policies.md");
    assert!(guide.contains(include_str!("../../src/policy/warp/youngest.rs")));
    let list = include_str!("../../src/policy/warp/mod.rs");
    assert!(
        list.lines()
            .filter(|line| line.contains("youngest"))
            .all(|line| guide.contains(line.trim()))
    );
}

#[test]
fn a_bank_of_the_register_file_gives_one_operand_in_a_cycle() {
    let run = |sources| {
        Kernel::of(
            &[MicroOp {
                banked: 0b111,
                ..op(Fp32, 1, sources)
            }],
            100,
        )
    };
    let gpu = plain(&[]);
    assert_eq!(
        [run(&[2, 4, 5]).pace(&gpu), run(&[2, 4, 6]).pace(&gpu)],
        [2.0, 3.0]
    );
    // The first has `core.read_cycles` for its operands.
    assert_eq!(run(&[2, 4, 6]).run(&gpu).register_conflicts, 2 * 99);
}

#[test]
fn a_branch_holds_its_warp_and_longer_if_it_is_taken() {
    let gpu = plain(&["operations.branch.latency=7", "core.jump_latency=5"]);
    assert_eq!(Kernel::of(&[op(Branch, 0, &[])], 100).pace(&gpu), 12.0);
}

#[test]
fn a_guard_is_needed_early_and_a_result_for_another_pipe_comes_late() {
    let guarded = [
        op(Int, 1, &[2]),
        MicroOp {
            guard: Register(1),
            ..op(Int, 2, &[])
        },
    ];
    assert_eq!(
        Kernel::of(&guarded, 100).pace(&plain(&["core.guard_latency=9"])),
        4.0 + 9.0 + 4.0
    );
    let pace = |class| {
        Kernel::of(&[op(Int, 1, &[2]), op(class, 2, &[1])], 100)
            .pace(&plain(&["core.bypass_latency=3"]))
    };
    assert_eq!([pace(Int), pace(Fp32)], [8.0, 11.0]);
}

#[test]
fn a_warp_loses_time_when_its_lanes_part() {
    let kernel = Kernel {
        lanes: |turn| if turn % 2 == 0 { u32::MAX } else { 1 },
        ..Kernel::of(&[op(Fp32, 1, &[])], 100)
    };
    assert_eq!(
        kernel.pace(&plain(&["core.divergence_latency=20"])),
        1.0 + 10.0
    );
}

#[test]
fn warps_arrive_at_a_barrier_one_by_one() {
    let gpu = plain(&["operations.barrier.latency=14", "core.barrier_interval=2"]);
    let pace = |warps| {
        Kernel {
            warps,
            ..Kernel::of(&[op(Barrier, 0, &[])], 100)
        }
        .pace(&gpu)
    };
    assert_eq!([pace(1), pace(32)], [14.0, 14.0 + 2.0 * 31.0]);
}

#[test]
fn one_sub_core_s_passes_are_further_apart_than_the_unit_s() {
    let pace = |warps| {
        let kernel = Kernel {
            warps,
            addresses: &|_| lanes(0, 64),
            ..Kernel::of(&[op(Shared, 0, &[])], 100)
        };
        kernel.pace(&plain(&["core.pass_interval=2"])) / f64::from(warps)
    };
    assert_eq!([pace(1), pace(4)], [32.0, 16.0]);
}

#[test]
fn a_launch_fetches_its_code_ahead_for_each_group_of_sms() {
    let ahead = [
        "instruction_cache.perfect=false",
        "launch.prefetchers=3",
        "launch.description_bytes=256",
    ];
    let counters = Kernel::of(&[op(Fp32, 1, &[]); 128], 1).run(&plain(&ahead));
    assert_eq!(
        (
            counters.slots[Slot::Fetch],
            counters.l2[Kind::Instruction].total()
        ),
        (0, 3 * (64 + 8))
    );
}

#[test]
fn a_barrier_waits_for_the_slowest_warp() {
    let gpu = plain(&[
        "operations.barrier.latency=20",
        "operations.strong_load.latency=30",
        "crossbar.latency=50",
        "l2.latency=100",
    ]);
    // In each turn one warp goes to the L2 cache, and the other has no lane that loads.
    let addresses = &|at: At| {
        if at.warp == at.turn % 2 {
            vec![0]
        } else {
            Vec::new()
        }
    };
    let kernel = Kernel {
        warps: 2,
        addresses,
        ..Kernel::of(&[op(StrongLoad, 1, &[]), op(Barrier, 0, &[1])], 100)
    };
    assert_eq!(kernel.pace(&gpu), 232.0 + 20.0);
    assert!(kernel.run(&gpu).slots[Slot::Barrier] > 100 * 190);
}

#[test]
fn groups_of_copies_overlap_as_far_as_the_wait_allows() {
    let gpu = plain(&[
        "l2.cache.perfect=true",
        "crossbar.latency=50",
        "l2.latency=500",
    ]);
    for groups in [0, 1, 3] {
        let ops = [
            op(AsyncCopy, 0, &[]),
            op(CommitCopies, 0, &[]),
            MicroOp {
                groups,
                ..op(AwaitCopies, 0, &[])
            },
        ];
        assert_near(
            Kernel::of(&ops, 120).pace(&gpu),
            640.0 / f64::from(groups + 1),
            0.02,
        );
    }
}

#[test]
fn shared_memory_takes_a_pass_for_each_word_of_its_busiest_bank() {
    let gpu = plain(&["operations.shared.latency=24"]);
    let cases = [
        (Shared, 4, 4, 1, 0),
        (Shared, 4, 0, 1, 0),
        (Shared, 1, 1, 1, 0),
        (Shared, 4, 8, 2, 1),
        (Shared, 4, 128, 32, 31),
        (Shared, 4, 132, 1, 0),
        (Shared, 8, 8, 2, 0),
        (Shared, 16, 16, 4, 0),
        (Shared, 16, 0, 2, 0),
        (Shared, 16, 32, 8, 4),
        (SharedAtomic, 4, 0, 32, 31),
    ];
    for (class, size, stride, passes, conflicts) in cases {
        let addresses = &|_| lanes(0, stride);
        let stream = Kernel {
            size,
            addresses,
            warps: 16,
            ..Kernel::of(&[op(class, 0, &[])], 50)
        };
        assert_near(stream.pace(&gpu), 16.0 * f64::from(passes), 0.01);
        assert_eq!(stream.run(&gpu).shared_conflicts, 16 * 50 * conflicts);
        let chain = Kernel {
            size,
            addresses,
            ..Kernel::of(&[op(Shared, 1, &[1])], 50)
        };
        assert!(class != Shared || chain.pace(&gpu) == f64::from(23 + passes));
    }
}

#[test]
fn lanes_that_share_a_word_share_a_pass_in_any_order() {
    let addresses = &|_| (0..32).map(|lane| lane % 3 * 128).collect();
    assert_eq!(
        Kernel {
            addresses,
            ..Kernel::of(&[op(Shared, 1, &[])], 1)
        }
        .run(&plain(&[]))
        .shared_conflicts,
        2
    );
}

#[test]
fn code_is_fetched_once_unless_it_is_larger_than_its_cache() {
    let misses = |bytes: &str| {
        let gpu = plain(&[
            "instruction_cache.perfect=false",
            "instruction_cache.prefetcher=none",
            bytes,
        ]);
        let counters = Kernel::of(&[op(Fp32, 1, &[]); 128], 3).run(&gpu);
        assert!(counters.slots[Slot::Fetch] > counters.slots[Slot::Issued]);
        counters.l1[Kind::Instruction].misses
    };
    assert_eq!(
        [
            misses("instruction_cache.bytes=2048"),
            misses("instruction_cache.bytes=1024")
        ],
        [64, 3 * 64]
    );
}

#[test]
fn prefetching_hides_most_of_a_long_fetch() {
    let cycles = |prefetcher| {
        Kernel::of(&[op(Fp32, 1, &[]); 512], 1)
            .run(&plain(&["instruction_cache.perfect=false", prefetcher]))
            .cycles
    };
    assert!(
        4 * cycles("instruction_cache.prefetcher=sequential")
            < cycles("instruction_cache.prefetcher=none")
    );
}

#[test]
fn constants_come_through_their_own_cache() {
    let gpu = plain(&["operations.constant.latency=28"]);
    let kernel = Kernel {
        addresses: &|_| lanes(0, 0),
        ..Kernel::of(&[op(Constant, 1, &[1])], 10)
    };
    assert_eq!(kernel.pace(&gpu), 28.0);
    let l1 = kernel.run(&gpu).l1;
    assert_eq!(
        (
            l1[Kind::Constant].misses,
            l1[Kind::Constant].hits,
            l1[Kind::GlobalRead].total()
        ),
        (1, 9, 0)
    );
}
