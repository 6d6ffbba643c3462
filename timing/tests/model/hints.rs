//! What an access or a launch can ask of the caches.

use std::ops::Range;

use warpstep_machine_code::Class::*;
use warpstep_machine_code::{Hints, MicroOp, Priority};
use warpstep_timing::counters::Kind;
use warpstep_timing::{AccessWindow, Counters, Model, Persistence};

use crate::support::{Kernel, idle, op, plain};

/// A GPU whose L2 cache is one set of 16 lines.
fn small_l2() -> Model {
    idle(&plain(&[
        "dram.channels=1",
        "l2.cache.bytes=2048",
        "l2.cache.fetch_sectors=1",
    ]))
}

/// Reads the first sector of each of some lines from the L2 cache.
fn read(model: &mut Model, lines: Range<u64>, l2: Priority, persistence: Persistence) -> Counters {
    let hints = Hints {
        l2,
        ..Hints::default()
    };
    let load = MicroOp {
        hints,
        ..op(StrongLoad, 1, &[1])
    };
    let kernel = Kernel {
        addresses: &|at| vec![(lines.start + at.turn) * 128],
        persistence,
        ..Kernel::of(&[load], lines.end - lines.start)
    };
    kernel.run_on(model).0
}

/// How many lines of a table of 8 the L2 cache still has after a stream has passed through it.
fn survivors(table: Priority, stream: Priority, persistence: Persistence) -> u64 {
    let mut model = small_l2();
    read(&mut model, 0..8, table, persistence);
    read(&mut model, 64..128, stream, persistence);
    read(&mut model, 0..8, Priority::Normal, persistence).l2[Kind::GlobalRead].hits
}

fn setting_aside(set_aside_bytes: u64) -> Persistence {
    Persistence {
        set_aside_bytes,
        ..Persistence::default()
    }
}

#[test]
fn a_stream_that_is_evicted_first_spares_a_table() {
    let none = Persistence::default();
    assert_eq!(survivors(Priority::Normal, Priority::Normal, none), 0);
    assert_eq!(survivors(Priority::Normal, Priority::EvictFirst, none), 8);
}

#[test]
fn lines_that_are_evicted_last_keep_only_what_is_set_aside() {
    let kept = |bytes| survivors(Priority::EvictLast, Priority::Normal, setting_aside(bytes));
    assert_eq!([0, 512, 1024].map(kept), [0, 4, 8]);
}

#[test]
fn a_window_keeps_its_lines_until_they_are_reset() {
    let window = AccessWindow {
        start: 0,
        bytes: 6 * 128,
        hit_ratio: 1.0,
        hit: Priority::EvictLast,
        miss: Priority::EvictFirst,
    };
    let windowed = Persistence {
        window: Some(window),
        ..setting_aside(1024)
    };
    assert_eq!(survivors(Priority::Normal, Priority::Normal, windowed), 6);

    let mut model = small_l2();
    read(&mut model, 0..8, Priority::Normal, windowed);
    let reset = Persistence {
        resets: 1,
        ..setting_aside(1024)
    };
    read(&mut model, 64..128, Priority::Normal, reset);
    let again = read(&mut model, 0..8, Priority::Normal, reset);
    assert_eq!(again.l2[Kind::GlobalRead].hits, 0);
}

#[test]
fn a_prefetch_size_fetches_whole_lines() {
    let fetched = |l2_fetch_lines| {
        let hints = Hints {
            l2_fetch_lines,
            ..Hints::default()
        };
        let load = MicroOp {
            hints,
            ..op(StrongLoad, 1, &[1])
        };
        let kernel = Kernel {
            addresses: &|at| vec![at.turn * 32],
            ..Kernel::of(&[load], 64)
        };
        kernel.run_on(&mut small_l2()).0.l2[Kind::GlobalRead].misses
    };
    assert_eq!([0, 1, 2].map(fetched), [64, 16, 8]);
}

#[test]
fn a_prefetch_holds_up_no_warp_and_makes_a_later_load_hit_in_the_l2_cache() {
    let ahead = Kernel {
        addresses: &|at| vec![(at.turn + 8 * (1 - at.op)) << 12],
        ..Kernel::of(&[op(Prefetch, 0, &[]), op(Load, 1, &[1])], 32)
    };
    let plain_loads = Kernel {
        addresses: &|at| vec![at.turn << 12],
        ..Kernel::of(&[op(Load, 1, &[1])], 32)
    };
    let hit = plain_loads.pace(&plain(&["l2.cache.perfect=true"]));
    assert!(ahead.pace(&plain(&[])) <= hit + 1.0);
    assert!(plain_loads.pace(&plain(&[])) > hit + 150.0);
}
