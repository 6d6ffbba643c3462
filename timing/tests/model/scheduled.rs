//! Real machine code, which waits by stall counts and dependency barriers, and not for its registers.

use warpstep_machine_code::Class::*;
use warpstep_machine_code::{Control, MicroOp, Spill};
use warpstep_timing::counters::Kind;

use crate::support::{Kernel, op, plain};

fn scheduled(op: MicroOp, control: Control) -> MicroOp {
    MicroOp {
        control: Some(control),
        ..op
    }
}

fn stalling(stall: u8) -> Control {
    Control {
        stall,
        ..Control::default()
    }
}

#[test]
fn a_warp_waits_for_its_stall_count_and_for_nothing_else() {
    let pace = |control| Kernel::of(&[scheduled(op(Fp32, 1, &[1]), control)], 20).pace(&plain(&[]));
    assert_eq!([1, 4, 11].map(stalling).map(pace), [1.0, 4.0, 11.0]);
    let yielding = Control {
        yields: true,
        ..stalling(1)
    };
    assert_eq!(pace(yielding), 2.0);
}

#[test]
fn a_changed_latency_changes_the_wait_that_ptxas_has_counted() {
    let chain = [scheduled(op(Fp32, 1, &[1]), stalling(4)); 64];
    let pace = |latency: u32| {
        let gpu = plain(&[&format!("operations.fp32.latency={latency}")]);
        (Kernel::of(&chain, 4).pace(&gpu) / 64.0).round()
    };
    assert_eq!([2, 4, 9].map(pace), [2.0, 4.0, 9.0]);
}

#[test]
fn a_barrier_is_free_only_when_every_load_that_holds_it_is_done() {
    // A hit and a miss, and then a sum that needs only the hit.
    let pace = |barrier_of_miss| {
        let holding = |barrier| Control {
            write_barrier: Some(barrier),
            ..stalling(1)
        };
        let waiting = Control {
            wait_mask: 1,
            ..stalling(1)
        };
        let ops = [
            scheduled(op(Shared, 1, &[]), holding(0)),
            scheduled(op(StrongLoad, 2, &[]), holding(barrier_of_miss)),
            scheduled(op(Fp32, 3, &[1]), waiting),
        ];
        Kernel::of(&ops, 20).pace(&plain(&["l2.cache.perfect=true"]))
    };
    assert!(pace(1) < 40.0, "{}", pace(1));
    assert!(pace(0) > 200.0, "{}", pace(0));
}

#[test]
fn the_reuse_cache_spares_a_bank_only_while_one_warp_issues() {
    let conflicts = |banked, reused, scheduler: &str| {
        let sum = MicroOp {
            banked,
            reused,
            ..op(Fp32, 8, &[2, 4, 6])
        };
        let kernel = Kernel {
            warps: 2,
            ..Kernel::of(&[scheduled(sum, stalling(1)); 100], 1)
        };
        let gpu = plain(&["sub_cores=1", &format!("core.scheduler={scheduler}")]);
        kernel.run(&gpu).register_conflicts
    };
    assert!(conflicts(0b111, 0, "gto") > 350);
    assert!(conflicts(0b001, 0b110, "gto") < 10);
    assert!(conflicts(0b001, 0b110, "lrr") > 350);
}

#[test]
fn a_spill_moves_a_line_of_local_memory_for_each_register() {
    let spill = Some(Spill {
        first_word: 4,
        words: 2,
    });
    let ops = [op(Store, 0, &[1]), op(Load, 1, &[])].map(|op| MicroOp { spill, ..op });
    let counters = Kernel::of(&ops, 10).run(&plain(&[]));
    assert_eq!(counters.l1[Kind::LocalWrite].total(), 10 * 2 * 4);
    assert_eq!(counters.l1[Kind::LocalRead].hits, 10 * 2 * 4);
    assert_eq!(counters.l1[Kind::GlobalRead].total(), 0);
}
