//! Every key of the configuration does what its name says.
//!
//! Each is moved both ways on a kernel that stresses it. A key that has no trial here fails the test.

use std::collections::BTreeSet;

use enum_map::Enum;
use serde::Serialize;
use warpstep_machine_code::Class::{self, *};
use warpstep_machine_code::{Control, MicroOp, Register, Subclass};
use warpstep_timing::config::{BlockNeeds, leaves};
use warpstep_timing::counters::Kind;
use warpstep_timing::{Counters, Gpu, Holder, MapPlace, Model, PageAdvice, Place, Space, Transfer};

use crate::asynchronous::{
    Operand, PAIR, awaited_loads, awaited_stores, load, peer_loads, product_groups, round_trips,
    store, tensor_load, wgmma,
};
use crate::beyond::{BLOCK, PAGE, System};
use crate::power::{HOT, busy, nanojoules, sustained_khz};
use crate::support::{
    At, Kernel, OPS_PER_SECTOR, idle, lanes, op, plain, run_together, transfer_cycles,
};

/// The keys that only programs notice. The tests of whole programs move these.
const SEEN_BY_PROGRAMS: [&str; 17] = [
    "seed",
    "pipes",
    "limits.held_cycles",
    "statistics.misses",
    "statistics.pipeline_blocks",
    "name",
    "capability",
    "memory_bytes",
    "constant_bytes",
    "max_grid",
    "max_block",
    "shared_per_block",
    "statistics.host_time",
    "statistics.accelwattch",
    "energy.is_estimate",
    "core.try_wait_ns",
    "l1.texel_bytes_per_cycle",
];

#[derive(Default)]
struct Trials {
    keys: BTreeSet<String>,
    failures: Vec<String>,
}

impl Trials {
    /// Expects a cost to grow along the values of each of some keys, as in `sms=4,2,1`. `given` changes other keys.
    fn rises(&mut self, moves: &str, given: &str, cost: impl Fn(&Gpu) -> u64) {
        for one in moves.split_whitespace() {
            let (key, values) = one.split_once('=').unwrap();
            let cost_at = |value| {
                let change = format!("{key}={value}");
                let changes: Vec<&str> = given.split_whitespace().chain([&*change]).collect();
                cost(&plain(&changes))
            };
            let costs: Vec<u64> = values.split(',').map(cost_at).collect();
            if !costs.is_sorted_by(|earlier, later| earlier < later) {
                self.failures.push(format!("{one} costs {costs:?}"));
            }
            self.keys.insert(key.into());
        }
    }

    /// The same, where the cost is a kernel's cycles.
    fn slows(&mut self, moves: &str, given: &str, kernel: &Kernel) {
        self.rises(moves, given, |gpu| kernel.run(gpu).cycles);
    }
}

#[test]
fn each_key_moves_its_kernel_in_the_direction_that_its_name_says() {
    let mut trials = Trials::default();
    for group in [
        sizes,
        launches,
        cores,
        operations,
        caches,
        l1,
        crossbar,
        l2,
        dram,
        copies,
        limits,
        products,
        tma,
        clusters,
        scheduled,
        first_levels,
        tlbs,
        links,
        managed,
        interconnect,
        power,
    ] {
        group(&mut trials);
    }
    assert!(trials.failures.is_empty(), "{:#?}", trials.failures);
    let all: toml::Table = plain(&[]).to_toml().parse().unwrap();
    let mut untried: Vec<String> = leaves(&all).into_iter().map(|(key, _)| key).collect();
    untried.retain(|key| !trials.keys.contains(key) && !SEEN_BY_PROGRAMS.contains(&key.as_str()));
    // The device's timeline reads these, and `cargo xtask streams --check` moves each of them.
    untried.retain(|key| !key.starts_with("stream.") && !key.starts_with("host."));
    // `power.rs` moves each of these.
    untried.retain(|key| !key.starts_with("energy.actions.") && key != "statistics.actions");
    assert_eq!(untried, [""; 0]);
}

/// Each micro-operation needs the result of the one before.
fn chain(class: Class) -> Kernel<'static> {
    Kernel::of(&[op(class, 1, &[1])], 20)
}

/// One lane's loads, each of which needs the one before and goes to another row of DRAM.
fn chase(class: Class) -> Kernel<'static> {
    Kernel {
        addresses: &|at| vec![at.turn << 20],
        ..chain(class)
    }
}

/// `blocks` blocks of 32 warps go through lines that no other access touches.
fn stream(class: Class, blocks: u64) -> Kernel<'static> {
    let addresses = &|at: At| lanes((at.turn * 256 + at.warp) * 128, 4);
    Kernel {
        blocks,
        warps: 32,
        addresses,
        ..Kernel::of(&[op(class, 0, &[])], 24)
    }
}

/// The same, but each access is to one word of a line that is far from the others.
fn gather(class: Class) -> Kernel<'static> {
    Kernel {
        addresses: &|at| vec![scatter(at.turn * 32 + at.warp) % (1 << 20) * 128],
        ..stream(class, 1)
    }
}

fn scatter(number: u64) -> u64 {
    (number + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

fn key_name(value: impl Serialize) -> String {
    toml::Value::try_from(value)
        .unwrap()
        .as_str()
        .unwrap()
        .into()
}

fn sizes(trials: &mut Trials) {
    let sums = Kernel {
        blocks: 4,
        warps: 16,
        ..Kernel::of(&[op(Fp32, 1, &[])], 20)
    };
    trials.slows("sms=4,2,1 sub_cores=8,4,2", "", &sums);
    trials.rises("sm_clock_khz=2000000,1000000,500000", "", |gpu| {
        gpu.nanoseconds(sums.run(gpu).cycles)
    });

    let waves = |gpu: &Gpu| {
        let blocks_per_sm = gpu.resident_blocks(BlockNeeds {
            threads: 32,
            registers: 32,
            shared_bytes: 4096,
            ..Default::default()
        });
        Kernel {
            blocks: 16,
            blocks_per_sm,
            ..chain(Fence)
        }
        .run(gpu)
        .cycles
    };
    let resources = "threads_per_sm=256,128,64 blocks_per_sm=8,4,2 registers_per_sm=16384,8192,4096
                     shared_per_sm=40960,20480,10240 reserved_shared_per_block=0,30000,60000";
    trials.rises(resources, "", waves);
    trials.rises("gpc_sms=[3],[6],[12]", "sms=12", |gpu| {
        gpu.resident_clusters(4, 1, true).into()
    });
    trials.rises("threads_per_block=128,256,512", "", |gpu| {
        gpu.largest_block(32).into()
    });
    trials.rises("statistics.lines=0,16", "", |gpu| {
        run_together(&[&sums], &mut idle(gpu))[0].profile.len() as u64
    });
    trials.rises("statistics.units=false,true", "", |gpu| {
        run_together(&[&sums], &mut idle(gpu))[0]
            .units
            .is_some()
            .into()
    });
}

fn launches(trials: &mut Trials) {
    let grid = Kernel {
        blocks: 8,
        blocks_per_sm: 8,
        warps: 4,
        ..chain(Fp32)
    };
    let delays =
        "launch.latency=0,100,200 launch.latency_per_block=0,10,20 launch.block_interval=0,50,100
                  launch.block_latency=1,100,200 launch.warp_interval=0,32,64";
    trials.slows(delays, "sms=8", &grid);
    trials.slows(
        "launch.clock_khz=2000000,1000000,500000",
        "launch.block_interval=50",
        &grid,
    );
    trials.slows(
        "launch.block_scheduler=round-robin,fill-first",
        "sms=8",
        &grid,
    );

    let long = Kernel::of(&[op(Fp32, 1, &[]); 256], 1);
    let fetches =
        "instruction_cache.perfect=false instruction_cache.prefetcher=none launch.prefetchers=2";
    trials.slows(
        "launch.prefetch_bytes=4096,2048,1024 launch.prefetchers=1,0",
        fetches,
        &long,
    );
    let fetched = |gpu: &Gpu| long.run(gpu).l2[Kind::Instruction].total();
    trials.rises(
        "launch.prefetchers=1,2,4 launch.description_bytes=0,1024,4096",
        fetches,
        fetched,
    );

    trials.rises("launch.flushes_l2=false,true", "", |gpu| {
        let mut model = idle(gpu);
        chase(Load).run_on(&mut model);
        chase(Load).run_on(&mut model).0.cycles
    });
    trials.rises("launch.shares_sms=true,false", "sms=1", |gpu| {
        let slow = Kernel {
            blocks_per_sm: 8,
            ..chase(Load)
        };
        run_together(&[&slow, &slow], &mut idle(gpu))[1]
            .counters
            .cycles
    });
    trials.rises("launch.concurrent=1,2,4", "", |gpu| {
        let (mut model, mut started) = (idle(gpu), 0);
        while model.has_room() {
            grid.start_on(&mut model);
            started += 1;
        }
        started
    });
}

fn cores(trials: &mut Trials) {
    trials.slows(
        "core.warp_interval=1,8,16 core.jump_latency=0,8,16",
        "",
        &chain(Fp32),
    );
    let parting = Kernel {
        lanes: |turn| if turn % 2 == 0 { u32::MAX } else { 1 },
        ..chain(Fp32)
    };
    trials.slows("core.divergence_latency=0,10,20", "", &parting);
    let guarded = Kernel::of(
        &[MicroOp {
            guard: Register(1),
            ..op(Int, 1, &[])
        }],
        20,
    );
    trials.slows("core.guard_latency=0,5,10", "", &guarded);
    trials.slows(
        "core.bypass_latency=0,1,2",
        "",
        &Kernel::of(&[op(Int, 1, &[2]), op(Fp32, 2, &[1])], 20),
    );
    trials.slows(
        "core.barrier_interval=0,2,4",
        "",
        &Kernel {
            warps: 32,
            ..chain(Barrier)
        },
    );
    trials.slows(
        "core.pass_interval=1,2,4",
        "",
        &Kernel {
            addresses: &|_| lanes(0, 128),
            ..chain(Shared)
        },
    );
    let crowded = Kernel::of(
        &[MicroOp {
            banked: 0b1111,
            ..op(Fp32, 9, &[1, 2, 3, 4])
        }],
        20,
    );
    let one_port = "core.register_banks=1 core.bank_ports=1";
    trials.slows(
        "core.register_banks=4,2,1 core.bank_ports=4,2,1",
        one_port,
        &crowded,
    );

    trials.rises("core.read_cycles=16,8,1", one_port, |gpu| {
        crowded.run(gpu).register_conflicts
    });
    trials.slows(
        "core.wide_multiply_stall=0,8,16",
        "",
        &Kernel::of(&[op(WideMultiply, 0, &[])], 20),
    );

    // One product is followed by much other work.
    let mut ops = vec![op(Fp32, 1, &[1]); 2000];
    ops[0] = op(Tensor, 1, &[]);
    let product_first = Kernel::of(&ops, 1);
    trials.rises(
        "core.tensor_clock_percent=100,90,50 core.tensor_clock_cycles=500,2000,5000",
        "core.tensor_clock_percent=50",
        |gpu| product_first.run(gpu).duration(),
    );

    // The fewer warps a scheduler goes round, the sooner the first of them end.
    let sums = Kernel {
        warps: 8,
        ..Kernel::of(&[op(Fp32, 1, &[])], 50)
    };
    let moves = "core.scheduler=gto,two-level,lrr core.active_warps=1,2,4";
    trials.rises(moves, "sub_cores=1 core.scheduler=two-level", |gpu| {
        sums.run(gpu).warp_cycles
    });
}

fn operations(trials: &mut Trials) {
    for class in (0..Class::LENGTH).map(Class::from_usize) {
        let table = format!("operations.{}", key_name(class));
        let waiting = match class {
            Store => Kernel::of(&[op(Store, 0, &[]), op(Fence, 0, &[])], 20),
            AsyncCopy => Kernel::of(
                &[AsyncCopy, CommitCopies, AwaitCopies].map(|class| op(class, 0, &[])),
                20,
            ),
            Wgmma => product_groups(wgmma(64, Operand::Shared), 0),
            BulkCopy => awaited_stores(&|_| store(0..16)),
            _ => chain(class),
        };
        trials.slows(
            &format!("{table}.latency=40,80,160"),
            "operations.fence.latency=1",
            &waiting,
        );
        let independent = Kernel::of(&[op(class, 0, &[])], 20);
        let quick = format!("{table}.latency=1");
        trials.slows(&format!("{table}.interval=40,80,160"), &quick, &independent);

        // It competes with a rival only in that one's pipe.
        let rival = if class == Tensor { Sfu } else { Tensor };
        let rival_table = format!("operations.{}", key_name(rival));
        let given = format!(
            "{quick} {table}.interval=80 {rival_table}.interval=80 {rival_table}.pipe=fp64"
        );
        let both = Kernel::of(&[op(class, 0, &[]), op(rival, 0, &[])], 20);
        trials.slows(&format!("{table}.pipe=int,fp64"), &given, &both);
    }
    // With no fence, it is the launch that waits for its last store.
    trials.slows(
        "operations.store.latency=0,100,200",
        "",
        &Kernel::of(&[op(Store, 0, &[])], 1),
    );

    for subclass in (0..Subclass::LENGTH).map(Subclass::from_usize) {
        let table = format!("subclasses.{}", key_name(subclass));
        let kernel = Kernel::of(
            &[MicroOp {
                subclass: Some(subclass),
                ..op(Fp32, 1, &[1])
            }],
            20,
        );
        trials.slows(
            &format!("{table}.latency=2,0,8 {table}.interval=0,8,16"),
            &format!("{table}.latency=0 {table}.interval=0"),
            &kernel,
        );
    }
}

/// One of the four caches.
#[derive(Clone, Copy)]
struct Cache {
    table: &'static str,
    /// What reads through it. Any other class stands for the instruction cache.
    class: Class,
}

impl Cache {
    /// Has warps read the sectors with these numbers, one after another.
    fn read(self, gpu: &Gpu, warps: u32, sector: &(dyn Fn(At) -> u64 + Sync)) -> Counters {
        let addresses = &|at: At| vec![sector(at) * 32];
        let kernel = match self.class.accesses_memory() {
            true => Kernel {
                addresses,
                ..chain(self.class)
            },
            false => Kernel {
                jumps: Some(sector),
                ..Kernel::of(&[op(Int, 0, &[]); 4096 * OPS_PER_SECTOR as usize], 1)
            },
        };
        Kernel {
            warps,
            turns: 128,
            ..kernel
        }
        .run(gpu)
    }

    /// Expects the cycles of those reads to grow along the values of keys of this cache.
    fn slows(
        self,
        trials: &mut Trials,
        moves: &str,
        given: &str,
        warps: u32,
        sector: &(dyn Fn(At) -> u64 + Sync),
    ) {
        let own = |changes: &str| -> String {
            changes
                .split_whitespace()
                .map(|change| format!("{}.{change} ", self.table))
                .collect()
        };
        let small = own("perfect=false bytes=4096 ways=4 set_hash=linear prefetcher=none");
        let given = format!(
            "dram.channels=1 dram.latency=1000 l1.carveouts=[] {small} {}",
            own(given)
        );
        trials.rises(&own(moves), &given, |gpu| {
            self.read(gpu, warps, sector).cycles
        });
    }
}

fn caches(trials: &mut Trials) {
    for (table, class) in [
        ("instruction_cache", Int),
        ("constant_cache", Constant),
        ("l1.cache", Load),
        ("l2.cache", StrongLoad),
    ] {
        let cache = Cache { table, class };
        cache.slows(
            trials,
            "bytes=4096,2048,1024,0 perfect=true,false",
            "",
            1,
            &|at| scatter(at.turn) % 32 * 4,
        );
        let one_set = |at: At| scatter(at.turn) % 4 * 128;
        cache.slows(
            trials,
            "ways=4,2,1 set_hash=scrambled,linear",
            "ways=1",
            1,
            &one_set,
        );
        let one_hot_line = |at: At| {
            if at.turn.is_multiple_of(2) {
                0
            } else {
                at.turn * 4
            }
        };
        cache.slows(
            trials,
            "replacement=lru,fifo",
            "bytes=512",
            1,
            &one_hot_line,
        );
        cache.slows(trials, "replacement=random,lru", "bytes=512", 1, &|at| {
            at.turn % 5 * 4
        });
        cache.slows(trials, "fetch_sectors=4,2,1", "", 1, &|at| at.turn);
        cache.slows(trials, "prefetcher=sequential,none", "", 1, &|at| {
            at.turn * 4
        });
        cache.slows(
            trials,
            "prefetch_lines=4,2,1",
            "prefetcher=sequential",
            1,
            &|at| at.turn * 4,
        );
        cache.slows(trials, "misses=8,4,2", "", 8, &|at| {
            (at.turn * 8 + at.warp) * 4
        });

        // Each access that can wait for an earlier miss counts as pending.
        let moves = format!("{table}.merges=1,2,8");
        trials.rises(
            &moves,
            &format!("{table}.perfect=false {table}.prefetcher=none"),
            |gpu| {
                let counters = cache.read(gpu, 8, &|_| 0);
                counters
                    .l1
                    .values()
                    .chain(counters.l2.values())
                    .map(|lookups| lookups.pending)
                    .sum()
            },
        );
    }
}

fn l1(trials: &mut Trials) {
    let table = Kernel {
        turns: 400,
        addresses: &|at| vec![scatter(at.turn) % 64 * 128],
        ..chain(Load)
    };
    let small = "l1.cache.bytes=16384 shared_per_sm=4096";
    trials.slows(
        "l1.carveouts=[],[10240],[14336] l1.global_loads=true,false",
        &format!("{small} l1.carveouts=[]"),
        &table,
    );
    let lines = Kernel {
        warps: 8,
        addresses: &|_| lanes(0, 132),
        ..Kernel::of(&[op(Load, 0, &[])], 20)
    };
    trials.slows("l1.lines_per_cycle=4,2,1", "", &lines);
    // A warp can go on with other work once the unit has accepted its access.
    let conflicting = Kernel {
        warps: 32,
        addresses: &|_| lanes(0, 128),
        ..Kernel::of(&[op(Shared, 0, &[])], 1)
    };
    trials.rises("l1.queue=512,128,16", "core.pass_interval=0", |gpu| {
        conflicting.run(gpu).warp_cycles
    });

    let read_back = Kernel::of(&[op(Store, 0, &[1]), op(Load, 1, &[])], 20);
    trials.slows("l1.write_policy=through,evict", "", &read_back);
    let local = Kernel {
        space: Space::Local,
        ..Kernel::of(&[op(Store, 0, &[])], 20)
    };
    trials.slows("l1.local_write_back=true,false", "", &local);
    let rewriting = Kernel {
        addresses: &|at| vec![scatter(at.turn) % 4 * 128],
        ..Kernel::of(&[op(Store, 0, &[])], 40)
    };
    let moves = "l1.write_buffer=16,2,0 l1.write_merge_cycles=160,40,10";
    trials.rises(moves, "l1.write_buffer=16", |gpu| {
        rewriting.run(gpu).crossbar.requests
    });
    let neighbouring = Kernel {
        addresses: &|at| vec![scatter(at.turn) % 4 * 128 + at.turn % 8 * 4],
        ..Kernel::of(&[op(Store, 0, &[])], 40)
    };
    trials.rises("l1.write_combining=16,2,0", "l1.write_buffer=16", |gpu| {
        neighbouring.run(gpu).crossbar.requests
    });

    // Accesses to shared memory come behind a store of many lines, and between loads whose replies take the banks.
    let behind_store = Kernel {
        addresses: &|at| lanes(0, if at.op == 0 { 132 } else { 4 }),
        ..Kernel::of(
            &[op(Store, 0, &[]), op(Shared, 1, &[]), op(Sfu, 2, &[1])],
            1,
        )
    };
    trials.rises(
        "l1.request_queue=64,32,4",
        "crossbar.request_flit_bytes=8",
        |gpu| behind_store.run(gpu).warp_cycles,
    );
    let between_fills = Kernel {
        warps: 32,
        addresses: &|at| match at.op {
            0 => lanes((at.turn * 32 + at.warp) * 128, 4),
            _ => lanes(0, 128),
        },
        ..Kernel::of(&[op(Load, 0, &[]), op(Shared, 0, &[])], 8)
    };
    trials.slows("l1.fill_passes=0,4,8", "", &between_fills);

    let float_sum = MicroOp {
        adds_floats: true,
        ..op(SharedAtomic, 1, &[1])
    };
    let contending = Kernel {
        warps: 8,
        addresses: &|_| vec![0],
        ..Kernel::of(&[float_sum], 4)
    };
    trials.slows("l1.swap_cycles=0,50,100", "", &contending);
}

fn crossbar(trials: &mut Trials) {
    let hits = "l2.cache.perfect=true";
    trials.slows(
        "crossbar.latency=10,50,90 crossbar.clock_khz=2000000,1000000,500000",
        "",
        &chase(Load),
    );
    trials.slows(
        "crossbar.response_flit_bytes=64,32,16 crossbar.requests_per_sm=64,16,4",
        hits,
        &stream(Load, 1),
    );
    trials.slows("crossbar.request_flit_bytes=32,16,8", "", &stream(Store, 1));
    trials.slows("crossbar.mask_flits=0,1,2", "", &gather(Store));
    let same_line = Kernel {
        blocks: 8,
        ..Kernel::of(&[op(Load, 1, &[])], 1)
    };
    let given = "sms=8 launch.block_interval=20 crossbar.groups=1 crossbar.merge_cycles=200 crossbar.merges=8";
    let lookups = |gpu: &Gpu| same_line.run(gpu).l2[Kind::GlobalRead].total();
    trials.rises(
        "crossbar.groups=1,2,4 crossbar.merge_cycles=200,50,0 crossbar.merges=8,2,1",
        given,
        lookups,
    );
}

fn l2(trials: &mut Trials) {
    let delays = "l2.latency=50,100,200 l2.halves=false,true l2.far_latency=0,50,100 l2.clock_khz=2000000,1000000,500000";
    trials.slows(delays, "l2.halves=true", &chase(Load));
    let one_slice = "sms=8 dram.channels=1 l2.cache.perfect=true crossbar.response_flit_bytes=128";
    trials.slows(
        "l2.slices_per_channel=4,2,1 l2.sectors_per_cycle=4,2,1",
        one_slice,
        &stream(Load, 8),
    );

    let few_slices = format!("{one_slice} l2.slices_per_channel=8 l2.sectors_per_cycle=1");
    let one_kilobyte = Kernel {
        addresses: &|at| lanes(at.warp % 8 * 128, 4),
        ..stream(StrongLoad, 8)
    };
    trials.slows(
        "l2.interleave_bytes=128,512,1024",
        &few_slices,
        &one_kilobyte,
    );
    let strided = Kernel {
        addresses: &|at| lanes(at.warp * 2048, 4),
        ..stream(StrongLoad, 8)
    };
    trials.slows("l2.slice_hash=scrambled,linear", &few_slices, &strided);

    let ops = vec![MicroOp {
        adds_floats: true,
        ..op(Atomic, 0, &[])
    }];
    let one_word = Kernel {
        ops,
        addresses: &|_| lanes(0, 0),
        ..stream(Atomic, 1)
    };
    trials.slows(
        "l2.atomic_interval=1,4,8 l2.atomic_latency=2,3,6",
        "",
        &one_word,
    );
    trials.rises("l2.partial_lines=1024,512,16", "dram.channels=1", |gpu| {
        gather(Store).run(gpu).dram.read_sectors
    });
}

fn dram(trials: &mut Trials) {
    let one = "sms=4 dram.channels=1";
    let widths = "dram.channels=4,2,1 dram.channel_bits=128,96,64,32 dram.transfers_per_cycle=4,2,1 dram.clock_khz=2000000,1000000,500000
                  dram.timing.ccd=2,4,8 dram.timing.ccdl=4,32,64 dram.timing.rfc=0,1000,4000 dram.bus_percent=100,80,50";
    trials.slows(widths, one, &stream(Load, 4));
    for (moves, given) in [
        ("dram.bank_groups=4,2,1", "dram.timing.ccdl=16"),
        ("dram.row_bytes=512,256,128", "dram.timing.rrd=64"),
        (
            "dram.refreshes_by_bank=true,false",
            "dram.timing.refi=2000 dram.timing.rfc=500",
        ),
        ("dram.timing.refi=8000,2000,1000", "dram.timing.rfc=500"),
    ] {
        trials.slows(moves, &format!("{one} {given}"), &stream(Load, 4));
    }
    let scattered = "dram.banks=16,4,1 dram.queue=64,4,1 dram.timing.rrd=4,8,16";
    trials.slows(
        scattered,
        &format!("{one} dram.bank_groups=1"),
        &gather(Load),
    );
    // A long burst moves sectors that nobody asked for.
    trials.slows(
        "dram.burst_cycles=2,4,8",
        &format!("{one} dram.timing.rrd=1 l2.cache.fetch_sectors=1"),
        &gather(Load),
    );
    let one_stride = Kernel {
        addresses: &|at| vec![(at.turn * 32 + at.warp) << 16],
        ..stream(Load, 1)
    };
    trials.slows("dram.bank_hash=scrambled,linear", one, &one_stride);

    let one_bank = format!("{one} dram.banks=1 dram.bank_groups=1");
    let two_rows = Kernel {
        addresses: &|at| vec![at.warp % 2 * 4096 + at.warp / 2 * 64],
        turns: 1,
        ..stream(Load, 1)
    };
    trials.slows("dram.scheduler=fr-fcfs,fcfs", &one_bank, &two_rows);
    let path = "dram.latency=50,100,200 dram.timing.cl=10,40,80 dram.timing.rcd=10,40,80 dram.timing.rp=10,40,80";
    trials.slows(path, &one_bank, &chase(Load));
    let rows = "dram.timing.ras=50,100,200 dram.timing.rc=100,200,400 dram.timing.rtp=10,50,100";
    trials.slows(rows, &one_bank, &gather(Load));
    // With no L2 cache, an atomic is a read and a write of one row.
    let turns = "dram.timing.wl=16,50,100 dram.timing.wr=10,40,80 dram.timing.wtr=12,200,400 dram.timing.rtw=2,20,40";
    trials.slows(
        turns,
        &format!("{one_bank} l2.cache.bytes=0"),
        &gather(Atomic),
    );
}

fn copies(trials: &mut Trials) {
    let copy = |model: &mut Model| {
        transfer_cycles(
            model,
            Transfer {
                bytes: 4096,
                from: None,
                to: Some(0..4096),
                crosses_link: true,
            },
        )
    };
    let moves = "copy.latency=0,100,200 copy.link_mb_per_second=4000,2000,1000";
    trials.rises(moves, "", |gpu| copy(&mut idle(gpu)));
    trials.rises("copy.fills_l2=true,false", "", |gpu| {
        let mut model = idle(gpu);
        copy(&mut model);
        chain(Load).run_on(&mut model).0.cycles
    });
}

fn products(trials: &mut Trials) {
    let narrow = wgmma(8, Operand::Shared);
    trials.slows(
        "wgmma.step_cycles=20,40,80 wgmma.least_cycles=20,40,80 wgmma.fetch_latency=0,10,20",
        "",
        &product_groups(narrow, 0),
    );
    // A warp can go on with other work once the tensor core has taken its `wgmma`.
    let wide = wgmma(256, Operand::Shared);
    trials.rises("wgmma.queue=8,4,1", "", |gpu| {
        Kernel::of(&[wide], 20).run(gpu).warp_cycles
    });
    let mut beside_sums = vec![op(Fp32, 0, &[]); 128];
    beside_sums[0] = wide;
    trials.slows(
        "wgmma.register_percent=0,30,60",
        "",
        &Kernel::of(&beside_sums, 20),
    );
}

fn tma(trials: &mut Trials) {
    trials.slows(
        "tma.interval=1,2,4 tma.response_flit_bytes=128,64,32 tma.completion_latency=0,50,100 core.wake_latency=0,10,20",
        "l2.cache.perfect=true",
        &awaited_loads(&|_| load(0..4096, 1)),
    );
    let unawaited = Kernel {
        commands: &|_| store(0..4096),
        ..Kernel::of(&[op(BulkCopy, 0, &[])], 20)
    };
    trials.rises("tma.queue=8,4,1", "", |gpu| unawaited.run(gpu).warp_cycles);
    let four_maps = |at: At| tensor_load(MapPlace::Parameters(scatter(at.turn) as u32 % 4 * 128));
    trials.slows(
        "tma.maps=4,2,1 tma.parameter_map_latency=0,50,100",
        "",
        &awaited_loads(&four_maps),
    );
}

fn clusters(trials: &mut Trials) {
    trials.slows("cluster.latency=20,60,200", "sms=2", &round_trips());
    trials.slows("cluster.access_latency=0,40,80", "sms=2", &peer_loads());
    let stores = Kernel {
        blocks: 2,
        cluster: PAIR,
        peer: Some(|at| 1 - at.warp as u8),
        ..Kernel::of(&[op(Shared, 0, &[])], 20)
    };
    trials.slows("cluster.sent_bytes_per_cycle=16,8,4", "sms=2", &stores);
    trials.slows(
        "cluster.served_bytes_per_cycle=16,8,4",
        "sms=2",
        &peer_loads(),
    );
}

fn scheduled(trials: &mut Trials) {
    let control = Control {
        read_barrier: Some(0),
        wait_mask: 1,
        ..Control::default()
    };
    let store = MicroOp {
        control: Some(control),
        ..op(Shared, 0, &[1])
    };
    trials.slows("core.read_latency=5,10,20", "", &Kernel::of(&[store], 20));
}

fn first_levels(trials: &mut Trials) {
    for (name, class) in [("instruction", Int), ("constant", Constant)] {
        let cache = Cache { table: name, class };
        trials.rises(
            &format!("first_levels.{name}_bytes=4096,2048,512 first_levels.{name}_latency=0,20,40"),
            &format!("first_levels.{name}_bytes=512 {name}_cache.perfect=false"),
            |gpu| cache.read(gpu, 1, &|at| scatter(at.turn) % 32 * 4).cycles,
        );
    }
}

fn tlbs(trials: &mut Trials) {
    let given =
        "tlb.perfect=false tlb.page_bytes=4096 tlb.ways=4 tlb.sm_entries=4 tlb.shared_entries=16
                 tlb.shared_latency=50 l2.cache.perfect=true";
    let table = Kernel {
        turns: 200,
        addresses: &|at| vec![scatter(at.turn) % 32 * 4096],
        ..chain(StrongLoad)
    };
    let moves = "tlb.perfect=true,false tlb.page_bytes=16384,8192,4096 tlb.sm_entries=32,16,4
                 tlb.shared_entries=32,16,8 tlb.shared_latency=0,50,100 tlb.walk_latency=0,200,400
                 tlb.cold_walk_latency=0,500,1000";
    trials.slows(moves, given, &table);
    let one_set = Kernel {
        addresses: &|at| vec![scatter(at.turn) % 4 * 16 * 4096],
        ops: table.ops.clone(),
        ..table
    };
    trials.slows("tlb.ways=4,2,1", given, &one_set);
    trials.slows("tlb.walkers=64,8,1", given, &gather(Load));
}

fn links(trials: &mut Trials) {
    for (place, link) in [(Place::Host, "links.host"), (Place::Peer, "links.peer")] {
        let addresses = &|at: At| lanes(place.address((at.turn * 32 + at.warp) * 128), 4);
        let over_link = |class| Kernel {
            addresses,
            ..stream(class, 1)
        };
        let given = format!("{link}.mb_per_second=20000");
        let moves = format!(
            "{link}.mb_per_second=20000,10000,5000 {link}.header_bytes=0,32,64
             {link}.latency_ns=500,1000,2000 {link}.reads=64,16,4"
        );
        trials.slows(&moves, &given, &over_link(Load));
        let moves = format!("{link}.write_header_bytes=0,32,64");
        trials.slows(&moves, &given, &over_link(Store));
    }
}

fn managed(trials: &mut Trials) {
    let pages = Vec::from_iter((0..BLOCK).step_by(PAGE as usize));
    let read_all = |mut system: System| system.touch(0, Load, &pages).cycles;
    let moves = "managed.page_bytes=1048576,262144,65536 managed.block_bytes=2097152,524288,131072
                 managed.prefetch_percent=20,51,100 managed.wake_ns=0,1000,2000 managed.interrupt_ns=0,1000,2000
                 managed.batch_ns=0,1000,2000 managed.mb_per_second=8000,4000,2000";
    trials.rises(moves, "", |gpu| read_all(System::new(gpu, 1, BLOCK)));
    trials.rises("managed.populate_ns=0,1000,2000", "", |gpu| {
        let system = System::new(gpu, 1, 0);
        system.table.allocate(0..BLOCK);
        read_all(system)
    });
    trials.rises("managed.mapping_ns=0,1000,2000", "", |gpu| {
        let system = System::new(gpu, 1, BLOCK);
        let advice = PageAdvice {
            preferred: Some(Holder::Host),
            ..PageAdvice::default()
        };
        system.table.advise(0..BLOCK, advice);
        read_all(system)
    });
    let all_at_once = Kernel {
        addresses: &|_| lanes(Place::Managed.address(0), BLOCK),
        ..Kernel::of(&[op(Load, 1, &[])], 1)
    };
    trials.rises("managed.batch_faults=32,8,1", "", |gpu| {
        let mut system = System::new(gpu, 1, 32 * BLOCK);
        all_at_once.run_on(&mut system.gpus[0]).0.cycles
    });
}

fn limits(trials: &mut Trials) {
    let grid = Kernel {
        blocks: 100,
        ..chain(Sfu)
    };
    let moves = "limits.cycles=1000,2000,0 limits.instructions=2000,4000,0 limits.blocks=2,4,0";
    trials.rises(moves, "", |gpu| {
        run_together(&[&grid], &mut idle(gpu))[0].counters.cycles
    });
}

fn interconnect(trials: &mut Trials) {
    let chain = chase(StrongLoad);
    let stream = stream(StrongLoad, 1);
    let mesh = "interconnect.topology=mesh";
    let package = "interconnect.topology=package";
    trials.slows("interconnect.topology=crossbar,mesh,package", "", &chain);
    trials.slows("interconnect.mesh_columns=1,4,16 interconnect.mesh_rows=1,4,16 interconnect.hop_latency=0,4,8", mesh, &chain);
    trials.slows(
        "interconnect.link_bytes=32,8,4 interconnect.header_bytes=128,256,512",
        mesh,
        &stream,
    );
    trials.slows(
        "interconnect.chips=1,2,8 interconnect.chip_latency=0,40,80",
        package,
        &chain,
    );
    trials.slows("interconnect.chip_link_bytes=8,4,2", package, &stream);
}

fn power(trials: &mut Trials) {
    let moves = "power.board_milliwatts=0,1000,2000 power.channel_milliwatts=0,100,200 power.sm_milliwatts=0,1000,2000
                 power.mebibyte_milliwatts=0,100,200 energy.millivolts=1200,1000,800 energy.sms=256,128,64
                 energy.registers_per_sm=131072,65536,32768 energy.l1_bytes=400000,200000,100000
                 energy.l2_bytes=4000000,2000000,1000000 energy.chip_percent=50,100,200 energy.dram_percent=50,100,200
                 energy.awake_cycles=1,4,16 energy.dram_awake_ns=1,4,16";
    trials.rises(moves, "", |gpu| nanojoules(&stream(Load, 1), gpu));
    let given = "power.clocks_khz=[1000000] power.voltages_mv=[900]";
    trials.rises("power.voltages_mv=[700],[800],[900]", given, |gpu| {
        nanojoules(&busy(), gpu)
    });
    trials.keys.insert("power.clocks_khz".into());

    let slowness =
        |kernel: &Kernel, gpu: &Gpu| u64::from(gpu.sm_clock_khz - sustained_khz(kernel, gpu));
    let given = &format!("power.period_ns=0 {}", HOT.join(" "));
    let moves = "power.limit_watts=1000,130,100 power.clock_step_khz=1000,300000,900000 power.period_ns=1000000,0";
    trials.rises(moves, given, |gpu| slowness(&busy(), gpu));
    let products = product_groups(wgmma(256, Operand::Shared), 1);
    let given = "power.period_ns=0 core.tensor_clock_percent=80";
    trials.rises("power.tensor_busy_percent=100,10", given, |gpu| {
        slowness(&products, gpu)
    });
}
