//! The latency and bandwidth of each part of the memory system.

use warpstep_machine_code::Class::{self, *};
use warpstep_machine_code::MicroOp;
use warpstep_timing::counters::{Kind, Slot};
use warpstep_timing::{Counters, Gpu, LineUse, Operation, Space, Transfer};

use crate::support::{At, Kernel, assert_near, finish, idle, lanes, op, plain};

/// One lane's accesses, each of which waits for the one before.
fn chase(class: Class, stride: u64, gpu: &Gpu) -> f64 {
    Kernel {
        addresses: &|at| vec![at.turn * stride],
        ..Kernel::of(&[op(class, 1, &[1])], 16)
    }
    .pace(gpu)
}

/// The bytes in a cycle when each of `sms` SMs goes through lines that no other access touches.
fn bandwidth(class: Class, sms: u64, changes: &[&str]) -> f64 {
    let warps = 32 * sms;
    let addresses = &|at: At| lanes(((at.turn * warps + at.warp) * 4 + at.op) * 128, 4);
    let ops = [1, 2, 3, 4].map(|target| op(class, if class == Store { 0 } else { target }, &[]));
    let kernel = Kernel {
        blocks: sms,
        warps: 32,
        addresses,
        ..Kernel::of(&ops, 40)
    };
    (warps * 4 * 128) as f64 / kernel.pace(&plain(&[&[&*format!("sms={sms}")], changes].concat()))
}

/// One warp that goes `rounds` times through `lines` lines.
fn sweep(class: Class, lines: u64, rounds: u64, changes: &[&str]) -> Counters {
    let addresses = &|at: At| lanes(at.turn % lines * 128, 4);
    let target = u8::from(class != Store);
    Kernel {
        addresses,
        ..Kernel::of(&[op(class, target, &[1])], lines * rounds)
    }
    .run(&plain(changes))
}

#[test]
fn each_level_adds_its_latency() {
    let timing = [
        "dram.latency=200",
        "dram.timing.cl=30",
        "dram.timing.rcd=20",
        "dram.timing.rp=10",
    ];
    let path = [
        "operations.load.latency=30",
        "operations.strong_load.latency=30",
        "crossbar.latency=40",
        "l2.latency=100",
    ];
    let one_bank = [
        "dram.channels=1",
        "dram.banks=1",
        "dram.bank_groups=1",
        "dram.timing.ccdl=2",
        "l2.cache.fetch_sectors=1",
    ];
    let gpu = plain(&[&timing[..], &path, &one_bank].concat());
    assert_eq!(chase(Load, 0, &gpu), 30.0);
    // One flit goes each way.
    let l2 = 30.0 + 2.0 * (40.0 + 1.0) + 100.0;
    assert_eq!(chase(StrongLoad, 0, &gpu), l2);
    let row_hit = l2 + 200.0 + 30.0 + 2.0;
    assert_eq!(chase(Load, 32, &gpu), row_hit);
    assert_eq!(chase(Load, 1024, &gpu), row_hit + 10.0 + 20.0);
}

#[test]
fn a_slower_clock_stretches_its_own_latencies() {
    let latency = |clock| chase(StrongLoad, 0, &plain(&["l2.latency=100", clock]));
    assert_eq!(
        latency("l2.clock_khz=500000") - latency("l2.clock_khz=1000000"),
        100.0
    );
}

#[test]
fn lanes_are_coalesced_into_sectors_and_lines() {
    for (size, first, stride, sectors, lines) in [
        (4, 0, 4, 4, 1),
        (4, 4, 4, 5, 2),
        (4, 0, 0, 1, 1),
        (1, 0, 1, 1, 1),
        (16, 0, 16, 16, 4),
        (4, 0, 128, 32, 32),
    ] {
        let kernel = Kernel {
            size,
            addresses: &|_| lanes(first, stride),
            ..Kernel::of(&[op(Load, 1, &[])], 1)
        };
        let counters = kernel.run(&plain(&[]));
        assert_eq!(
            (
                counters.l1[Kind::GlobalRead].misses,
                counters.crossbar.requests
            ),
            (sectors, lines)
        );
        assert_eq!(
            (counters.crossbar.response_bytes, counters.l1_conflicts),
            (32 * sectors, if stride == 128 { 31 } else { 0 })
        );
    }
}

#[test]
fn the_l1_cache_is_bound_by_its_banks_or_by_its_tags() {
    for (stride, passes) in [(32, 8.0), (128, 32.0), (132, 8.0)] {
        let kernel = Kernel {
            warps: 8,
            addresses: &|_| lanes(0, stride),
            ..Kernel::of(&[op(Load, 1, &[])], 100)
        };
        assert_near(
            kernel.pace(&plain(&["l1.lines_per_cycle=4"])),
            8.0 * passes,
            0.01,
        );
    }
}

#[test]
fn the_far_half_of_the_l2_cache_is_slower_until_the_near_one_has_a_copy() {
    let (gpu, kernel) = (
        plain(&[
            "l2.halves=true",
            "l2.far_latency=70",
            "l2.interleave_bytes=512",
            "l2.cache.fetch_sectors=1",
        ]),
        |class| Kernel {
            addresses: &|at| vec![at.turn * 512],
            ..Kernel::of(&[op(class, 1, &[1])], 80)
        },
    );
    let mut model = idle(&gpu);
    model.start_transfer(Transfer {
        bytes: 0,
        from: None,
        to: Some(0..80 * 512),
        crosses_link: true,
    });
    let [first, second, atomic] =
        [StrongLoad, StrongLoad, Atomic].map(|class| kernel(class).run_on(&mut model).0);
    // Each of the 80 slices is the home of one line.
    assert_eq!(
        [
            first.l2[Kind::GlobalRead].total(),
            second.l2[Kind::GlobalRead].total()
        ],
        [120, 80]
    );
    for far in [first, atomic] {
        assert_eq!(
            (far.cycles - second.cycles, far.dram.read_sectors),
            (40 * 140, 0)
        );
    }
}

#[test]
fn a_copy_goes_with_the_line_in_its_home_however_often_it_is_read() {
    // Every other access is to one of 16 lines in both halves, and the rest stream through a cache of 2,560.
    let address = |turn: u64| {
        128 * if turn.is_multiple_of(2) {
            turn / 2 % 16 * 5
        } else {
            turn / 2 + 80
        }
    };
    let kernel = Kernel {
        addresses: &|at| vec![address(at.turn)],
        ..Kernel::of(&[op(StrongLoad, 1, &[1])], 16_000)
    };
    let reads = |halves| {
        let gpu = plain(&[
            halves,
            "l2.far_latency=70",
            "l2.cache.bytes=327680",
            "l2.cache.fetch_sectors=1",
            "l2.interleave_bytes=128",
        ]);
        kernel.run(&gpu).dram.read_sectors
    };
    assert_eq!(reads("l2.halves=false"), 8016);
    assert!(reads("l2.halves=true") > 8016);
}

#[test]
fn a_copy_also_goes_with_a_line_that_warming_displaces() {
    let gpu = plain(&[
        "l2.halves=true",
        "l2.far_latency=70",
        "l2.cache.bytes=327680",
        "l2.cache.fetch_sectors=1",
        "l2.interleave_bytes=128",
    ]);
    let mut read = LineUse::default();
    read.add(Operation::Read, 0, 1);
    let mut model = idle(&gpu);
    // Sixteen lines are read again and again, so their copies never grow old, among many that displace them from their homes.
    model.warm((0..16).map(|line| (line * 5, read)));
    let accesses = (80..20_000).flat_map(|line| [line % 16 * 5, line]);
    model.warm(accesses.map(|line| (line, read)));
    let at_the_homes = Kernel {
        addresses: &|at| vec![at.turn * 5 * 128],
        ..Kernel::of(&[op(Atomic, 1, &[1])], 16)
    };
    // Atomics go to the homes, which have fetched those lines anew each time that they lost them.
    assert_eq!(at_the_homes.run_on(&mut model).0.dram.read_sectors, 0);
}

#[test]
fn stores_of_scattered_words_combine_and_those_of_bytes_do_not() {
    let requests = |size: u32| {
        let kernel = Kernel {
            size,
            addresses: &|at| vec![at.turn * 4, at.turn * 4 + 32],
            ..Kernel::of(&[op(Store, 0, &[])], 4)
        };
        kernel
            .run(&plain(&[
                "l1.write_buffer=16",
                "l1.write_combining=8",
                "l1.write_merge_cycles=60",
            ]))
            .crossbar
            .requests
    };
    assert_eq!([requests(4), requests(1)], [1, 4]);
}

#[test]
fn the_l2_cache_has_halves_on_any_number_of_slices() {
    for channels in [1, 2, 3, 7, 8] {
        let gpu = plain(&[
            "sms=2",
            "l2.halves=true",
            "l2.far_latency=70",
            &format!("dram.channels={channels}"),
        ]);
        let addresses = &|at: At| lanes(at.turn * 128, 4);
        let kernel = Kernel {
            blocks: 2,
            addresses,
            ..Kernel::of(&[op(StrongLoad, 1, &[1])], 200)
        };
        let mut model = idle(&gpu);
        let [first, second] = [(); 2].map(|()| kernel.run_on(&mut model).0);
        // Each line is far from one of the two SMs, which finds a copy the second time.
        let lookups = [&first, &second].map(|counters| counters.l2[Kind::GlobalRead].total());
        assert_eq!(lookups, [3 * 800, 2 * 800], "{channels} channels");
        assert_eq!(
            [first.dram.read_sectors, second.l2[Kind::GlobalRead].hits],
            [800, 2 * 800]
        );
    }
}

#[test]
fn a_stream_reaches_the_peaks_that_are_derived_and_never_passes_them() {
    let sms = 8;
    let share = |changes: &[&str], peak: fn(&Gpu) -> u64| {
        let changes = [&["dram.channels=2"], changes].concat();
        let gpu = plain(&[&["sms=8"], &changes[..]].concat());
        let share = bandwidth(Load, sms, &changes) * 1e9 / peak(&gpu) as f64;
        assert!(
            (0.85..=1.001).contains(&share),
            "{share} of the peak with {changes:?}"
        );
        peak(&gpu)
    };
    let dram = |change| share(&[change], Gpu::dram_bytes_per_second);
    let usual = dram("dram.channel_bits=64");
    assert_eq!(
        [dram("dram.channel_bits=32"), dram("dram.channel_bits=128")],
        [usual / 2, usual * 2]
    );
    assert_eq!(
        [dram("dram.timing.ccd=4"), dram("dram.bank_groups=1")],
        [usual / 2; 2]
    );
    assert_eq!(
        [
            dram("dram.transfers_per_cycle=4"),
            dram("dram.channel_bits=96")
        ],
        [usual * 2, usual * 3 / 2]
    );
    share(
        &["dram.timing.refi=2000", "dram.timing.rfc=500"],
        Gpu::dram_to_sms_bytes_per_second,
    );
    for halves in ["l2.halves=false", "l2.halves=true"] {
        let wide = [
            "dram.channel_bits=512",
            "dram.timing.ccd=1",
            "dram.timing.ccdl=1",
            "dram.latency=0",
            "l2.far_latency=20",
            halves,
        ];
        share(&wide, Gpu::dram_to_sms_bytes_per_second);
    }
    for change in [
        "l2.sectors_per_cycle=1",
        "l2.sectors_per_cycle=16",
        "crossbar.response_flit_bytes=24",
    ] {
        share(&["l2.cache.perfect=true", change], Gpu::l2_bytes_per_second);
    }
}

#[test]
fn with_no_l2_cache_each_access_goes_to_dram() {
    for (class, read, written) in [(StrongLoad, 16, 0), (Store, 0, 16), (Atomic, 16, 16)] {
        // The last step keeps the launch going until DRAM has taken the writes.
        let ops = [
            op(class, u8::from(class != Store), &[1]),
            op(Fence, 0, &[]),
            op(Int, 0, &[]),
        ];
        let dram = Kernel::of(&ops, 4).run(&plain(&["l2.cache.bytes=0"])).dram;
        assert_eq!((dram.read_sectors, dram.write_sectors), (read, written));
    }
}

#[test]
fn a_stream_that_waits_for_dram_stalls_on_memory() {
    // Each value is used by a chain of sums, so some warp is nearly always in one.
    let ops = [
        op(Load, 1, &[2]),
        op(Fp32, 2, &[1]),
        op(Fp32, 2, &[2]),
        op(Fp32, 2, &[2]),
    ];
    let addresses = &|at: At| lanes((at.turn * 64 + at.warp) * 128, 4);
    let kernel = Kernel {
        blocks: 2,
        blocks_per_sm: 2,
        warps: 32,
        addresses,
        ..Kernel::of(&ops, 40)
    };
    let slots = kernel.run(&plain(&["dram.channels=1"])).slots;
    assert!(
        slots[Slot::Memory] > 20 * slots[Slot::Dependency],
        "{slots:?}"
    );
}

#[test]
fn sms_of_one_group_share_their_reads() {
    let reads = |groups| {
        let gpu = plain(&["sms=4", "crossbar.merge_cycles=100", groups]);
        Kernel {
            blocks: 4,
            ..Kernel::of(&[op(Load, 1, &[])], 1)
        }
        .run(&gpu)
        .l2[Kind::GlobalRead]
            .total()
    };
    assert_eq!(
        [reads("crossbar.groups=4"), reads("crossbar.groups=2")],
        [16, 8]
    );
}

#[test]
fn stores_that_fill_a_sector_together_need_no_fetch_and_may_share_a_request() {
    let ops = [op(Store, 0, &[]), op(Store, 0, &[]), op(StrongLoad, 1, &[])];
    let kernel = Kernel {
        addresses: &|at| lanes(at.op % 2 * 4, 8),
        ..Kernel::of(&ops, 1)
    };
    for (buffer, sectors) in [("l1.write_buffer=0", 16), ("l1.write_buffer=16", 8)] {
        let counters = kernel.run(&plain(&[buffer]));
        assert_eq!(
            (
                counters.l2[Kind::GlobalWrite].total(),
                counters.dram.read_sectors
            ),
            (sectors, 0)
        );
    }
}

#[test]
fn a_partial_store_takes_a_flit_for_its_mask() {
    let pace = |stride| {
        let kernel = Kernel {
            warps: 8,
            addresses: &|at| lanes((at.turn * 8 + at.warp) * 256, stride),
            ..Kernel::of(&[op(Store, 0, &[])], 400)
        };
        kernel.pace(&plain(&["crossbar.mask_flits=1"])) / 8.0
    };
    assert_near(pace(4), 4.0, 0.02);
    assert_near(pace(8), 10.0, 0.02);
}

#[test]
fn refresh_takes_its_share_of_dram() {
    let rate = |refresh| {
        bandwidth(
            Load,
            4,
            &["dram.channels=1", "dram.timing.refi=2000", refresh],
        )
    };
    assert_near(
        rate("dram.timing.rfc=500") / rate("dram.timing.rfc=0"),
        0.75,
        0.02,
    );
}

#[test]
fn misses_to_one_line_share_a_request() {
    let counters = Kernel {
        warps: 8,
        ..Kernel::of(&[op(Load, 1, &[])], 1)
    }
    .run(&plain(&[]));
    let lookups = counters.l1[Kind::GlobalRead];
    assert_eq!(
        (lookups.misses, lookups.pending, counters.crossbar.requests),
        (4, 28, 1)
    );
}

#[test]
fn few_miss_registers_or_credits_bound_the_bandwidth() {
    for limit in ["l1.cache.misses=4", "crossbar.requests_per_sm=4"] {
        let changes = [
            limit,
            "l2.cache.perfect=true",
            "crossbar.latency=50",
            "l2.latency=100",
        ];
        assert_near(bandwidth(Load, 1, &changes), 4.0 * 128.0 / 201.0, 0.02);
    }
}

#[test]
fn ports_and_slices_have_their_bandwidths() {
    let hits = "l2.cache.perfect=true";
    assert_near(
        bandwidth(Load, 1, &[hits, "crossbar.response_flit_bytes=32"]),
        32.0,
        0.02,
    );
    assert_near(
        bandwidth(Load, 2, &[hits, "crossbar.response_flit_bytes=64"]),
        2.0 * 64.0,
        0.02,
    );
    assert_near(
        bandwidth(Store, 1, &["crossbar.request_flit_bytes=16"]),
        16.0,
        0.02,
    );
    assert_near(
        bandwidth(
            Load,
            4,
            &[hits, "dram.channels=3", "l2.sectors_per_cycle=1"],
        ),
        3.0 * 32.0,
        0.03,
    );
}

#[test]
fn a_stream_comes_close_to_the_peak_of_dram_on_any_number_of_channels() {
    for channels in [1, 3, 5] {
        let measured =
            bandwidth(Load, 4, &[&format!("dram.channels={channels}")]) / f64::from(channels * 16);
        assert!(
            (0.9..=1.001).contains(&measured),
            "{measured} with {channels} channels"
        );
    }
}

#[test]
fn one_bank_group_or_one_row_at_a_time_is_slower() {
    assert_near(
        bandwidth(
            Load,
            1,
            &[
                "dram.channels=1",
                "dram.bank_groups=1",
                "dram.timing.ccdl=4",
            ],
        ),
        8.0,
        0.02,
    );
    let rows = [
        "dram.channels=1",
        "dram.row_bytes=128",
        "dram.timing.rrd=32",
    ];
    assert_near(bandwidth(Load, 1, &rows), 128.0 / 32.0, 0.02);
}

#[test]
fn first_ready_scheduling_turns_row_conflicts_into_hits() {
    let run = |scheduler| {
        let addresses = &|at: At| lanes(at.warp % 2 * 1024 + at.warp / 2 * 128, 4);
        let kernel = Kernel {
            warps: 16,
            addresses,
            ..Kernel::of(&[op(Load, 1, &[])], 1)
        };
        kernel
            .run(&plain(&[
                "dram.channels=1",
                "dram.banks=1",
                "dram.bank_groups=1",
                "sub_cores=1",
                scheduler,
            ]))
            .dram
    };
    assert_eq!(
        [
            run("dram.scheduler=fr-fcfs").row_misses,
            run("dram.scheduler=fcfs").row_misses
        ],
        [2, 16]
    );
}

#[test]
fn a_working_set_hits_only_if_it_fits() {
    let hits = |lines| {
        sweep(Load, lines, 3, &["l1.carveouts=[]", "l1.cache.bytes=8192"]).l1[Kind::GlobalRead].hits
    };
    assert_eq!([hits(64), hits(65)], [2 * 64 * 4, 0]);
}

#[test]
fn lru_keeps_a_line_that_is_in_use_and_fifo_does_not() {
    let misses = |policy| {
        let addresses = &|at: At| {
            vec![if at.turn.is_multiple_of(2) {
                0
            } else {
                at.turn * 128
            }]
        };
        let gpu = plain(&["l1.carveouts=[]", "l1.cache.bytes=512", policy]);
        Kernel {
            addresses,
            ..Kernel::of(&[op(Load, 1, &[1])], 16)
        }
        .run(&gpu)
        .l1[Kind::GlobalRead]
            .misses
    };
    assert_eq!(
        [
            misses("l1.cache.replacement=lru"),
            misses("l1.cache.replacement=fifo")
        ],
        [9, 10]
    );
}

#[test]
fn scrambling_spreads_a_stride_that_meets_one_slice() {
    let pace = |hash| {
        let addresses = &|at: At| lanes((at.turn * 64 + at.warp) * 4 * 256, 4);
        let kernel = Kernel {
            blocks: 2,
            warps: 32,
            addresses,
            ..Kernel::of(&[op(Load, 1, &[])], 40)
        };
        kernel.pace(&plain(&[
            "sms=2",
            "dram.channels=4",
            "l2.latency=0",
            "crossbar.latency=0",
            "dram.latency=0",
            hash,
        ]))
    };
    assert!(pace("l2.slice_hash=linear") > 2.5 * pace("l2.slice_hash=scrambled"));
}

#[test]
fn a_store_goes_through_the_l1_cache_or_evicts_from_it() {
    let hits = |policy| {
        Kernel::of(&[op(Store, 0, &[]), op(Load, 1, &[])], 1)
            .run(&plain(&[policy]))
            .l1[Kind::GlobalRead]
            .hits
    };
    assert_eq!(
        [
            hits("l1.write_policy=through"),
            hits("l1.write_policy=evict")
        ],
        [4, 0]
    );
}

#[test]
fn local_stores_that_are_written_back_leave_the_sm_only_when_they_are_evicted() {
    let written = |lines: u64, policy| {
        let addresses = &|at: At| lanes(at.turn % lines * 128, 4);
        let kernel = Kernel {
            space: Space::Local,
            addresses,
            ..Kernel::of(&[op(Store, 0, &[])], 64)
        };
        kernel
            .run(&plain(&["l1.carveouts=[]", "l1.cache.bytes=1024", policy]))
            .l2[Kind::LocalWrite]
            .total()
    };
    let back = "l1.local_write_back=true";
    assert_eq!([written(8, back), written(64, back)], [0, 56 * 4]);
    assert_eq!(written(8, "l1.local_write_back=false"), 64 * 4);
}

#[test]
fn the_l2_cache_writes_back_and_fetches_only_what_is_partly_written() {
    let dram = sweep(Store, 100, 1, &["dram.channels=1", "l2.cache.bytes=2048"]).dram;
    assert_eq!(
        (dram.read_sectors, dram.write_sectors > 80 * 4 * 9 / 10),
        (0, true)
    );
    let read = |stride| {
        let kernel = Kernel {
            addresses: &|_| lanes(0, stride),
            ..Kernel::of(&[op(Store, 0, &[]), op(StrongLoad, 1, &[])], 1)
        };
        kernel.run(&plain(&[])).dram.read_sectors
    };
    assert_eq!([read(4), read(8)], [0, 8]);
}

#[test]
fn atomics_on_one_address_take_turns() {
    let pace = |stride, adds_floats| {
        let atomic = MicroOp {
            adds_floats,
            ..op(Atomic, 0, &[])
        };
        let kernel = Kernel {
            warps: 32,
            addresses: &|_| lanes(0, stride),
            ..Kernel::of(&[atomic], 40)
        };
        kernel.pace(&plain(&["l2.atomic_interval=2", "l2.atomic_latency=3"])) / 32.0
    };
    assert_near(pace(0, true), 2.0 + 3.0 * 31.0, 0.02);
    assert_near(pace(0, false), 2.0 * 32.0, 0.02);
    assert_near(pace(4, true), 2.0 * 4.0, 0.02);
}

#[test]
fn the_constant_cache_gives_a_warp_one_address_at_a_time() {
    let pace = |stride| {
        let kernel = Kernel {
            warps: 16,
            addresses: &|_| lanes(0, stride),
            ..Kernel::of(&[op(Constant, 0, &[])], 50)
        };
        kernel.pace(&plain(&[])) / 16.0
    };
    assert_near(pace(0), 1.0, 0.02);
    assert_near(pace(4), 64.0, 0.02);
}

#[test]
fn a_fence_takes_its_whole_latency_after_any_other_wait() {
    let gpu = plain(&[
        "operations.fence.latency=700",
        "operations.barrier.latency=100",
    ]);
    assert_eq!(Kernel::of(&[op(Fence, 0, &[])], 10).pace(&gpu), 700.0);
    assert_eq!(
        Kernel::of(&[op(Fence, 0, &[]), op(Barrier, 0, &[])], 10).pace(&gpu),
        800.0
    );
}

#[test]
fn a_fence_drops_global_lines_from_the_l1_cache_and_keeps_local_ones() {
    let misses = |space, kind| {
        let kernel = Kernel {
            space,
            addresses: &|_| vec![0],
            ..Kernel::of(
                &[
                    op(Load, 1, &[]),
                    MicroOp {
                        invalidates_l1: true,
                        ..op(Fence, 0, &[])
                    },
                ],
                10,
            )
        };
        kernel.run(&plain(&[])).l1[kind].misses
    };
    assert_eq!(misses(Space::Global, Kind::GlobalRead), 10);
    assert_eq!(misses(Space::Local, Kind::LocalRead), 1);
}

#[test]
fn a_fence_waits_until_stores_are_answered() {
    let gpu = plain(&[
        "operations.fence.latency=10",
        "operations.store.latency=7",
        "crossbar.latency=50",
        "l2.latency=100",
    ]);
    let kernel = Kernel {
        addresses: &|_| vec![0],
        ..Kernel::of(&[op(Store, 0, &[]), op(Fence, 0, &[])], 10)
    };
    assert_eq!(kernel.pace(&gpu), 201.0 + 7.0 + 1.0);
    assert_eq!(
        kernel.pace(&plain(&["operations.fence.latency=700"])),
        1.0 + 700.0,
        "its own latency runs meanwhile"
    );
}

#[test]
fn copies_and_earlier_launches_stay_in_the_l2_cache_but_not_in_the_l1() {
    let kernel = Kernel {
        addresses: &|at| lanes(at.turn * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[])], 8)
    };
    let mut model = idle(&plain(&[
        "copy.latency=100",
        "copy.link_mb_per_second=1000",
    ]));
    for (from, to) in [
        (None, Some(0..512)),
        (Some(0..512), None),
        (None, Some(0..512)),
    ] {
        model.start_transfer(Transfer {
            bytes: 512,
            from,
            to,
            crosses_link: true,
        });
    }
    // Each direction has its own engine.
    assert_eq!(finish(&[], &mut model).1, [612; 3]);
    assert_eq!(model.now().0, 2 * 612);
    let [first, second] = [(); 2].map(|()| kernel.run_on(&mut model).0);
    assert_eq!([first.dram.read_sectors, second.dram.read_sectors], [16, 0]);
    assert_eq!(second.l1[Kind::GlobalRead].misses, 32);
}
