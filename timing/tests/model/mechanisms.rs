//! Each hook of a mechanism does what it says, and one that misbehaves is named.

use warpstep_machine_code::Class::{self, Fp32, Load, Store, StrongLoad};
use warpstep_timing::counters::Kind;
use warpstep_timing::plugin::abi::Definition;
use warpstep_timing::plugin::*;
use warpstep_timing::{Counters, Ended, Ending, Gpu};

use crate::beyond::{BLOCK, PAGE, System};
use crate::support::{At, Kernel, idle, lanes, op, plain, plugged, run_together};

/// Joins every hook, and gives the usual answer at all but the one that `trial.does` is about.
struct Trial {
    does: String,
    placed: Counter,
    evicted: Counter,
    issued: Counter,
    /// The number of each block that starts, as a further decimal digit.
    order: Counter,
    blocks_left: u64,
}

impl Trial {
    fn answer<Answer: Default, const N: usize>(&self, answers: [(&str, Answer); N]) -> Answer {
        let found = answers.into_iter().find(|(does, _)| *does == self.does);
        found.map(|(_, answer)| answer).unwrap_or_default()
    }
}

impl Mechanism for Trial {
    const NAME: &str = "trial";

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            does: setup.parameter("does", String::new())?,
            placed: setup.counter("placed", "lines"),
            evicted: setup.counter("evicted", "lines"),
            issued: setup.counter("issued", "loads"),
            order: setup.counter("order", "digits"),
            blocks_left: 0,
        })
    }

    fn launch_started(&mut self, _: &Origin, launch: &Launch) {
        assert!(self.does != "panic_at_start", "too soon");
        self.blocks_left = launch.blocks;
    }

    fn launch_ended(&mut self, _: &Origin) {
        assert!(self.does != "panic_at_end", "too late");
    }

    fn limit_room(&mut self, at: &Origin, room: &mut Room) {
        match &*self.does {
            "one_sm" => room.free[1..].fill(0),
            "no_room" => room.free.fill(0),
            "one_block" if at.launch == 0 && room.resident[0] > 0 => room.free[0] = 0,
            "more_room" => room.free[0] += 1,
            _ => {}
        }
    }

    fn choose_block(&mut self, _: &Origin) -> BlockChoice {
        self.blocks_left -= 1;
        self.answer([
            ("last_first", BlockChoice::Number(self.blocks_left)),
            ("same_block", BlockChoice::Number(1)),
        ])
    }

    fn block_started(&mut self, at: &Origin) {
        self.order.add(
            at,
            self.order.get(at).wrapping_mul(9).wrapping_add(at.block),
        );
    }

    fn allow_warps(&mut self, at: &Origin, warps: &Warps) -> WarpSet {
        let every_tenth = if at.cycle.is_multiple_of(10) {
            WarpSet::ALL
        } else {
            WarpSet::NONE
        };
        let others = warps
            .all
            .iter()
            .filter(|warp| warp.origin.warp != 3)
            .collect();
        self.answer([("slow", every_tenth), ("starve", others)])
    }

    fn issued(&mut self, at: &Origin, issue: &Issue) {
        assert!(self.does != "panic", "it is too much");
        self.issued.add(at, (issue.class == "load").into());
    }

    fn bypass_l1(&mut self, _: &Origin, _: u64) -> bool {
        self.does == "bypass_l1"
    }

    fn prefetch(&mut self, _: &Origin, access: &Access, lines: &mut Collector<u64>) {
        match (&*self.does, access.line.cache.level) {
            ("prefetch_l1", Level::L1) | ("prefetch_l2", Level::L2) => {
                lines.push(access.line.number + 1)
            }
            ("wild_prefetch", _) => lines.push(u64::MAX),
            _ => {}
        }
    }

    fn place_line(&mut self, _: &Origin, new: &NewLine) -> Placement {
        let taken = new.ways.iter().position(|way| way.is_valid);
        self.answer([
            ("bypass", Placement::Bypass),
            ("one_way", Placement::Way(0)),
            (
                "alone",
                taken.map_or(Placement::AsUsual, Placement::MakeRoom),
            ),
            ("wild_way", Placement::Way(new.ways.len())),
            ("endless_room", Placement::MakeRoom(0)),
        ])
    }

    fn line_placed(&mut self, at: &Origin, line: &Line) {
        self.placed.add(at, (line.cache.level == Level::L1).into());
    }

    fn line_evicted(&mut self, at: &Origin, line: &Line) {
        self.evicted.add(at, (line.cache.level == Level::L1).into());
    }

    fn map_line(&mut self, _: &Origin, address: u64) -> Home {
        let slice = |slice| Home::Slice {
            slice,
            line: address / 128,
        };
        self.answer([
            ("one_slice", slice(1)),
            ("own_chip", Home::Chip(0)),
            ("one_place", Home::Slice { slice: 0, line: 5 }),
            ("wild_slice", slice(9999)),
            ("wild_chip", Home::Chip(4)),
        ])
    }

    fn route(&mut self, _: &Origin, _: &Trip, hops: &mut Collector<Hop>) {
        let hop = |bytes_per_cycle| {
            Some(Hop {
                link: 7,
                latency: 25,
                bytes_per_cycle,
            })
        };
        if let Some(hop) = self.answer([("detour", hop(256)), ("wild_link", hop(0))]) {
            hops.push(hop);
        }
    }

    fn map_dram(&mut self, _: &Origin, _: &DramLine) -> DramPlace {
        let bank = |bank| DramPlace::Row { bank, row: 5 };
        self.answer([("one_row", bank(0)), ("wild_bank", bank(999))])
    }

    fn schedule_dram(&mut self, _: &Origin, bank: &Bank) -> Choice {
        self.answer([
            ("in_order", Choice::Position(0)),
            ("wild_request", Choice::Position(bank.requests.len())),
        ])
    }

    fn translate(&mut self, _: &Origin, miss: &TlbMiss) -> Translation {
        self.answer([
            ("translate", Translation::After(7)),
            ("next_page", Translation::Prefetch(miss.page + 1)),
        ])
    }

    fn page_faulted(&mut self, _: &Origin, fault: &Fault) -> Migration {
        self.answer([
            (
                "three_pages",
                Migration::Pages {
                    first: fault.page,
                    count: 3,
                },
            ),
            ("remote", Migration::MapRemotely),
        ])
    }

    fn evict_pages(&mut self, _: &Origin, blocks: List<u64>) -> Choice {
        self.answer([("newest", Choice::Position(blocks.len() - 1))])
    }
}

/// Joins no hook.
struct Idle;

impl Mechanism for Idle {
    const NAME: &str = "idle";
    const IS_LOCAL: bool = true;

    fn new(_: &mut Setup) -> Result<Self> {
        Ok(Self)
    }
}

/// Two SMs with small caches, in front of one DRAM channel.
const SMALL: [&str; 4] = [
    "sms=2",
    "dram.channels=1",
    "l1.carveouts=[]",
    "l1.cache.bytes=1024",
];

fn doing(does: &str, changes: &[&str]) -> Gpu {
    let does = format!("trial.does='{does}'");
    plugged(
        &[Definition::of::<Idle>(), Definition::of::<Trial>()],
        &[changes, &[&does]].concat(),
    )
}

fn end(kernel: &Kernel, gpu: &Gpu) -> Ended {
    run_together(&[kernel], &mut idle(gpu)).remove(0)
}

fn count(ended: &Ended, name: &str) -> u64 {
    ended
        .observed
        .iter()
        .find(|counter| counter.name == name)
        .unwrap()
        .value
}

/// Four blocks, whose warps go through lines that are far apart.
fn scattered(class: Class) -> Kernel<'static> {
    Kernel {
        blocks: 4,
        warps: 8,
        addresses: &|at: At| lanes((at.turn * 32 + at.warp) * 128 * 37 % (1 << 22), 4),
        ..Kernel::of(&[op(class, 1, &[])], 8)
    }
}

/// One warp, which goes round so many lines.
fn chain(class: Class, lines: u64, turns: u64, gpu: &Gpu) -> Counters {
    let kernel = Kernel {
        addresses: &move |at: At| lanes(at.turn % lines * 128, 4),
        ..Kernel::of(&[op(class, 1, &[1])], turns)
    };
    kernel.run(gpu)
}

#[test]
fn usual_answers_change_no_counter_and_a_mechanism_counts_what_the_model_does() {
    for more in [
        &["l2.halves=true"][..],
        &["tlb.perfect=false"],
        &["interconnect.topology=mesh"],
    ] {
        let changes = [&SMALL, more].concat();
        for class in [Load, Store] {
            let unchanged = scattered(class).run(&plain(&changes));
            assert_eq!(scattered(class).run(&doing("", &changes)), unchanged);
            assert_eq!(
                scattered(class).run(&plugged(&[Definition::of::<Idle>()], &changes)),
                unchanged
            );
        }
    }
    let ended = end(&scattered(Load), &doing("", &SMALL));
    assert_eq!(count(&ended, "trial.issued"), 256);
    assert_eq!(
        [
            count(&ended, "trial.placed"),
            count(&ended, "trial.evicted")
        ],
        [256, 256 - 2 * 8]
    );
}

#[test]
fn a_mechanism_that_is_switched_off_is_never_called() {
    let ended = end(&scattered(Load), &doing("panic", &["trial.enabled=false"]));
    assert_eq!(
        (ended.ending, ended.observed),
        (Ending::Complete, Vec::new())
    );
}

#[test]
fn a_mechanism_throttles_warps_and_places_blocks() {
    let independent = Kernel::of(&[op(Fp32, 0, &[])], 20);
    let slow = doing("slow", &[]);
    assert_eq!(independent.pace(&slow), 10.0);
    assert!(independent.run(&slow).declined_cycles > 100);

    let units = end(
        &scattered(Load),
        &doing("one_sm", &["sms=2", "statistics.units=true"]),
    )
    .units
    .unwrap();
    assert_eq!([units.sm[0].blocks, units.sm[1].blocks], [4, 0]);
    let order = |does| count(&end(&scattered(Load), &doing(does, &[])), "trial.order");
    assert_eq!([order(""), order("last_first")], [123, 3210]);
}

#[test]
fn only_a_launch_that_has_been_limited_lets_a_later_one_go_by() {
    // Two of the first launch's blocks leave room for the second's, but not for a third of its own.
    let large = Kernel {
        blocks: 6,
        warps: 24,
        blocks_per_sm: 2,
        ..Kernel::of(&[op(Fp32, 1, &[1])], 100)
    };
    let small = Kernel::of(&[op(Fp32, 1, &[1])], 1);
    let wait_of_small = |gpu: &Gpu| {
        run_together(&[&large, &small], &mut idle(gpu))[1]
            .counters
            .cycles
    };
    let usual = wait_of_small(&plain(&[]));
    assert_eq!(wait_of_small(&doing("", &[])), usual);
    assert!(wait_of_small(&doing("one_block", &[])) < usual / 4);
}

#[test]
fn a_mechanism_bypasses_replaces_and_prefetches_lines() {
    let l1 = |does, lines| chain(Load, lines, 16, &doing(does, &SMALL)).l1[Kind::GlobalRead];
    assert_eq!(l1("", 2).hits, 4 * 14);
    assert_eq!(l1("bypass_l1", 2).total(), 0);
    for does in ["bypass", "one_way", "alone"] {
        assert_eq!(l1(does, 2).hits, 0, "{does}");
    }
    assert_eq!(
        [l1("", 16).misses, l1("prefetch_l1", 16).misses],
        [4 * 16, 4]
    );

    let one_slice = [&SMALL[..], &["l2.slices_per_channel=1"]].concat();
    let l2_misses = |does, lines| {
        chain(StrongLoad, lines, 16, &doing(does, &one_slice)).l2[Kind::GlobalRead].misses
    };
    assert_eq!(
        [
            l2_misses("", 2),
            l2_misses("bypass", 2),
            l2_misses("prefetch_l2", 16)
        ],
        [4 * 2, 4 * 16, 4]
    );
}

#[test]
fn no_write_is_lost_when_its_line_bypasses_or_makes_room() {
    let written = |does| {
        let one_set = [
            "dram.channels=1",
            "l2.slices_per_channel=1",
            "l2.cache.bytes=2048",
        ];
        scattered(Store)
            .run(&doing(does, &one_set))
            .dram
            .write_sectors
            / 4
    };
    assert_eq!(
        [written(""), written("alone"), written("bypass")],
        [256 - 16, 256 - 1, 256]
    );
}

#[test]
fn a_mechanism_maps_routes_and_schedules_requests() {
    let units = end(
        &scattered(Load),
        &doing("one_slice", &["statistics.units=true"]),
    )
    .units
    .unwrap();
    assert_eq!(units.l2_slice[1].l2[Kind::GlobalRead].misses, 4 * 256);

    let hops = |does| {
        scattered(Load)
            .run(&doing(does, &["interconnect.topology=package"]))
            .interconnect
            .hops
    };
    assert!(hops("") > 256);
    assert_eq!(hops("own_chip"), 0);
    let cycles = |does| chain(StrongLoad, 1, 10, &doing(does, &[])).cycles;
    assert_eq!(cycles("detour") - cycles(""), 10 * 2 * 25);

    let one_bank = [&SMALL[..], &["dram.banks=1", "dram.bank_groups=1"]].concat();
    assert_eq!(
        scattered(Load)
            .run(&doing("one_row", &one_bank))
            .dram
            .row_misses,
        1
    );
    let rows = Kernel {
        addresses: &|at: At| lanes((at.warp % 2 * 4096 + at.turn * 32 + at.warp) * 128, 4),
        ..scattered(Load)
    };
    let first_come = rows.run(&plain(&[&one_bank[..], &["dram.scheduler=fcfs"]].concat()));
    assert_eq!(rows.run(&doing("in_order", &one_bank)), first_come);
    assert_ne!(rows.run(&doing("", &one_bank)), first_come);
}

#[test]
fn a_mechanism_translates_places_and_evicts_pages() {
    let pages = Kernel {
        addresses: &|at: At| vec![at.turn * 4096],
        ..Kernel::of(&[op(StrongLoad, 1, &[1])], 8)
    };
    let with = |does| {
        doing(
            does,
            &[
                "tlb.perfect=false",
                "tlb.page_bytes=4096",
                "l2.cache.perfect=true",
            ],
        )
    };
    assert_eq!(
        pages.pace(&with("translate")),
        pages.pace(&plain(&["l2.cache.perfect=true"])) + 7.0
    );
    assert!(pages.pace(&with("next_page")) < pages.pace(&with("")) - 100.0);

    let touch = |does, addresses: &[u64]| {
        let mut system = System::new(&doing(does, &[]), 1, 3 * BLOCK);
        system.table.set_room(0, 2 * BLOCK);
        system.touch(0, StrongLoad, addresses)
    };
    assert_eq!(touch("three_pages", &[0]).managed.migrated_bytes, 3 * PAGE);
    let remote = touch("remote", &[0]);
    assert_eq!(
        [remote.managed.migrated_bytes, remote.links.host_bytes],
        [0, 32]
    );
    let faults = |does| touch(does, &[0, BLOCK, 2 * BLOCK, 0]).managed.faults;
    assert_eq!([faults(""), faults("newest")], [4, 3]);
}

#[test]
fn a_mechanism_that_misbehaves_is_named_with_what_it_did() {
    for (does, words) in [
        ("panic", "panicked in `issued`: it is too much"),
        ("panic_at_start", "panicked in `launch_started`: too soon"),
        ("panic_at_end", "panicked in `launch_ended`: too late"),
        ("starve", "has starved warp 3 of block"),
        ("no_room", "has starved a launch"),
        ("more_room", "gave SM 0 room for 2 blocks"),
        ("same_block", "chose block 1, which is not waiting"),
        ("wild_prefetch", "prefetched line 0xffff"),
        ("wild_way", "chose way 16 of 16"),
        ("endless_room", "made room in way 0, which is empty"),
        ("wild_slice", "chose slice 9999"),
        ("one_place", "made both 0x"),
        ("wild_chip", "chose chip 4"),
        ("wild_link", "routed a packet over"),
        ("wild_bank", "chose bank 999"),
        ("wild_request", "chose position"),
    ] {
        let ending = end(&scattered(Load), &doing(does, &SMALL)).ending;
        let start = format!("the mechanism `trial` {words}");
        assert!(
            matches!(&ending, Ending::BadPolicy(message) if message.starts_with(&start)),
            "{does}: {ending:?}"
        );
    }
}

#[test]
fn a_warp_can_starve_while_others_go_on() {
    let endless = Kernel {
        warps: 4,
        ..Kernel::of(&[op(Fp32, 1, &[1])], u64::MAX)
    };
    let ended = end(&endless, &doing("starve", &["limits.held_cycles=100"]));
    assert!(
        matches!(ended.ending, Ending::BadPolicy(message) if message.contains("for 10001 cycles"))
    );
}

#[test]
fn misses_have_their_reasons() {
    let reasons = |stride: u64, lines: u64| {
        let kernel = Kernel {
            addresses: &move |at: At| lanes(at.turn % lines * stride, 4),
            ..Kernel::of(&[op(Load, 1, &[1])], 3 * lines)
        };
        let direct_mapped = [
            "statistics.misses=true",
            "l1.cache.ways=1",
            "l1.cache.set_hash=linear",
        ];
        let l1 = end(&kernel, &plain(&[&SMALL[..], &direct_mapped].concat())).misses[0].l1;
        [l1.hits, l1.cold, l1.capacity, l1.conflict]
    };
    assert_eq!(reasons(128, 8), [16, 8, 0, 0]);
    assert_eq!(reasons(128, 16), [0, 16, 32, 0]);
    assert_eq!(reasons(1024, 2), [0, 2, 0, 4]);
}
