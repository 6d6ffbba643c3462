//! The SM clock, which falls while tensor cores work.

use warpstep_machine_code::Class::*;
use warpstep_timing::{Cycle, Gpu, Place};

use crate::support::{Kernel, Scripts, assert_near, finish, idle, lanes, op, plain};

fn halving(changes: &[&str]) -> Gpu {
    plain(&[&["core.tensor_clock_percent=50"], changes].concat())
}

#[test]
fn memory_of_every_kind_keeps_its_rate_in_real_time() {
    for place in [Place::Device, Place::Host] {
        let kernel = Kernel {
            warps: 32,
            addresses: &|at| lanes(place.address((at.turn * 32 + at.warp) * 128), 4),
            ..Kernel::of(&[op(Tensor, 2, &[]), op(Load, 0, &[])], 200)
        };
        let [steady, halved] =
            [plain, halving].map(|gpu| gpu(&["dram.channels=1", "links.host.mb_per_second=10000"]));
        let counters = kernel.run(&halved);
        let steady_cycles = kernel.run(&steady).cycles as f64;
        assert_near(counters.duration() as f64, steady_cycles, 0.05);
        assert_near(counters.cycles as f64, steady_cycles / 2.0, 0.05);
    }
}

#[test]
fn the_clock_rises_again_while_nothing_happens() {
    let gpu = halving(&[
        "operations.fence.latency=100000",
        "core.tensor_clock_cycles=5000",
    ]);
    let ops = [op(Tensor, 1, &[]), op(Fence, 0, &[]), op(Int, 0, &[])];
    let counters = Kernel::of(&ops, 1).run(&gpu);
    assert_near(counters.lowered_clock_cycles as f64, 5000.0, 0.05);
}

#[test]
fn a_launch_beside_one_that_lowers_the_clock_shares_that() {
    let gpu = halving(&["sms=2"]);
    let products = Kernel::of(&[op(Tensor, 1, &[1])], 1000);
    let short = Kernel::of(&[op(Int, 1, &[1])], 100);
    let late = Cycle(products.run(&gpu).cycles + 1000);

    let mut model = idle(&gpu);
    products.start_on(&mut model);
    let notice = model.advance(Some(late), &mut Scripts::new(&[&products], &gpu));
    assert!(notice.is_none());
    short.start_on(&mut model);
    let (ended, _) = finish(&[&products, &short], &mut model);
    let alone = short.run(&gpu).cycles as f64;
    assert_eq!(ended[1].start, late);
    assert_near(ended[1].counters.cycles as f64, alone, 0.1);
    assert_near((ended[1].end - late) as f64, 2.0 * alone, 0.1);
    assert!(ended[1].end < ended[0].end);
}
