//! What the model tells of itself: events, stall reasons, latencies, full queues and each unit's counters.

use std::sync::Arc;

use warpstep_machine_code::Class::*;
use warpstep_timing::counters::{Kind, Stall};
use warpstep_timing::event::{
    CacheId, DramCommand, Event, EventKind, EventKinds, NamedCounter, Observer, Record,
};
use warpstep_timing::{Counters, LaunchId};

use crate::support::{At, Kernel, Recorder, assert_near, idle, lanes, op, plain, run_together};

#[test]
fn a_load_s_events_lead_from_its_issue_to_dram_and_back_and_all_name_it() {
    let kernel = Kernel {
        blocks: 2,
        warps: 2,
        addresses: &|at: At| lanes(at.warp * 4096, 4),
        ..Kernel::of(&[op(Int, 1, &[]), op(Load, 2, &[1])], 1)
    };
    let mut model = idle(&plain(&["sms=2"]));
    let records = Arc::default();
    model.observe(Box::new(Recorder(Arc::clone(&records))));
    kernel.run_on(&mut model);

    let records = records.lock();
    let is_own = |record: &&Record| {
        let origin = record.origin;
        (
            origin.sm.index(),
            origin.block,
            origin.warp,
            origin.instruction,
        ) == (1, 1, 1, 1)
    };
    let mut own: Vec<&Record> = records.iter().filter(is_own).collect();
    own.sort_by_key(|record| record.cycle);
    let line = 3 * 4096 / 128;
    let steps: Vec<&str> = own
        .iter()
        .map(|record| match record.event {
            Event::Stall {
                reason: Stall::Wait,
                cycles: 3,
            } => "stall",
            Event::Issue { class: Load, .. } => "issue",
            Event::CacheAccess {
                cache: CacheId::L1,
                line: own,
                hits: false,
                ..
            } if own == line => "L1 miss",
            Event::Flits {
                is_request: true,
                count: 1,
            } => "request",
            Event::CacheAccess {
                cache: CacheId::L2(_),
                line: own,
                hits: false,
                ..
            } if own == line => "L2 miss",
            Event::Dram {
                command: DramCommand::Activate,
                ..
            } => "activate",
            Event::Dram {
                command: DramCommand::Read,
                ..
            } => "read",
            Event::Fill {
                cache: CacheId::L2(_),
                sectors: 0b1111,
                ..
            } => "L2 fill",
            Event::Fill {
                cache: CacheId::L1,
                sectors: 0b1111,
                ..
            } => "L1 fill",
            Event::Flits {
                is_request: false,
                count: 2,
            } => "reply",
            other => panic!("{other:?}"),
        })
        .collect();
    let expected = [
        "stall", "issue", "L1 miss", "request", "L2 miss", "activate", "read", "L2 fill",
        "L1 fill", "reply",
    ];
    assert_eq!(steps, expected);
    for kind in [EventKind::BlockStart, EventKind::BlockEnd] {
        assert_eq!(
            records
                .iter()
                .filter(|record| record.event.kind() == kind)
                .count(),
            2
        );
    }
}

struct Evictions(u64);

impl Observer for Evictions {
    fn wants(&self) -> EventKinds {
        EventKind::Eviction.into()
    }

    fn observe(&mut self, record: &Record) {
        assert!(matches!(
            record.event,
            Event::Eviction {
                cache: CacheId::L1,
                dirty: 0,
                ..
            }
        ));
        self.0 += 1;
    }

    fn end_launch(&mut self, _: LaunchId) -> Vec<NamedCounter> {
        vec![NamedCounter {
            name: "evicted".into(),
            unit: "lines",
            value: std::mem::take(&mut self.0),
        }]
    }
}

#[test]
fn an_observer_gets_only_what_it_wants_changes_nothing_and_adds_its_counters() {
    let gpu = plain(&["l1.carveouts=[]", "l1.cache.bytes=1024"]);
    let kernel = Kernel {
        addresses: &|at: At| lanes(at.turn * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[])], 20)
    };
    let mut model = idle(&gpu);
    model.observe(Box::new(Evictions(0)));
    let ended = run_together(&[&kernel], &mut model).remove(0);
    assert_eq!(ended.observed[0].value, 20 - 8);
    assert_eq!(ended.counters, kernel.run(&gpu));
}

#[test]
fn each_kind_of_wait_has_nsight_compute_s_stall_reason() {
    let streaming = |at: At| lanes((at.turn * 32 + at.warp) * 128, 4);
    let conflicting = |_| lanes(0, 128);
    let many = |op| Kernel {
        warps: 32,
        ..Kernel::of(&[op], 100)
    };
    let cases = [
        (Kernel::of(&[op(Fp32, 1, &[1])], 100), Stall::Wait),
        (
            Kernel::of(&[op(Shared, 1, &[1])], 100),
            Stall::ShortScoreboard,
        ),
        (
            Kernel {
                addresses: &streaming,
                ..Kernel::of(&[op(Load, 1, &[1])], 100)
            },
            Stall::LongScoreboard,
        ),
        (Kernel::of(&[op(Fence, 0, &[])], 100), Stall::Membar),
        (Kernel::of(&[op(Barrier, 0, &[])], 100), Stall::Barrier),
        (
            Kernel::of(&[op(Branch, 0, &[])], 100),
            Stall::BranchResolving,
        ),
        (Kernel::of(&[op(Sfu, 0, &[])], 100), Stall::MathPipeThrottle),
        (
            Kernel {
                addresses: &conflicting,
                ..many(op(Shared, 0, &[]))
            },
            Stall::MioThrottle,
        ),
        (
            Kernel {
                addresses: &conflicting,
                ..many(op(Store, 0, &[]))
            },
            Stall::LgThrottle,
        ),
        (many(op(Fp32, 0, &[])), Stall::NotSelected),
        (Kernel::of(&[op(Fp32, 0, &[])], 100), Stall::Selected),
        (Kernel::of(&[op(Load, 1, &[])], 1), Stall::Drain),
    ];
    for (kernel, expected) in cases {
        let stalls = kernel.run(&plain(&[])).stalls;
        let commonest = stalls.iter().max_by_key(|&(_, cycles)| cycles).unwrap().0;
        assert_eq!(commonest, expected, "{stalls:?}");
    }
    let cold = Kernel::of(&[op(Fp32, 0, &[])], 1).run(&plain(&["instruction_cache.perfect=false"]));
    assert!(cold.stalls[Stall::NoInstruction] > cold.warp_cycles * 9 / 10);
}

#[test]
fn a_load_s_mean_latency_is_the_pace_of_a_chain_of_them() {
    let chain = Kernel {
        addresses: &|at: At| lanes(at.turn * 4096, 0),
        ..Kernel::of(&[op(Load, 1, &[1])], 100)
    };
    let gpu = plain(&[]);
    let latencies = chain.run(&gpu).latencies;
    assert_eq!(
        [
            latencies.load.count,
            latencies.l2_queue.count,
            latencies.dram_queue.count
        ],
        [100; 3]
    );
    assert_near(latencies.load.cycles as f64 / 100.0, chain.pace(&gpu), 0.03);
}

#[test]
fn the_queue_that_is_too_short_is_the_one_that_is_counted_as_full() {
    let stream = Kernel {
        warps: 8,
        addresses: &|at: At| lanes((at.turn * 8 + at.warp) * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[])], 10)
    };
    let changes = [
        "l1.cache.misses=2",
        "crossbar.requests_per_sm=2",
        "l2.cache.misses=1",
        "dram.queue=1",
    ];
    for (short, change) in changes.into_iter().enumerate() {
        let full = stream.run(&plain(&["dram.channels=1", change])).full_queues;
        let were_full =
            [full.l1_mshrs, full.crossbar, full.l2_mshrs, full.dram].map(|times| times > 0);
        assert_eq!(
            were_full,
            [0, 1, 2, 3].map(|queue| queue == short),
            "{change}"
        );
    }
}

#[test]
fn the_units_counters_add_up_to_the_launch_s() {
    let gpu = plain(&[
        "sms=3",
        "dram.channels=2",
        "l2.slices_per_channel=2",
        "statistics.units=true",
    ]);
    let kernel = Kernel {
        blocks: 3,
        addresses: &|at: At| lanes((at.turn * 3 + at.warp) * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[])], 32)
    };
    let ended = run_together(&[&kernel], &mut idle(&gpu)).remove(0);
    let units = ended.units.unwrap();
    let shares =
        |units: &[Counters], of: fn(&Counters) -> u64| units.iter().map(of).collect::<Vec<_>>();
    assert_eq!(
        shares(&units.sm, |sm| sm.l1[Kind::GlobalRead].misses),
        [128; 3]
    );
    assert_eq!(
        shares(&units.l2_slice, |slice| slice.l2[Kind::GlobalRead].misses),
        [96; 4]
    );
    assert_eq!(
        shares(&units.dram_channel, |channel| channel.dram.read_sectors),
        [192; 2]
    );
    assert_eq!(ended.counters.dram.read_sectors, 384);
}
