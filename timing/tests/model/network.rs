//! The links of a mesh and of a package, and what a seed changes.

use std::collections::BTreeSet;

use warpstep_machine_code::Class::{Load, StrongLoad};

use crate::support::{At, Kernel, assert_near, lanes, op, plain};

/// One SM at the first node, and a slice at each of four, to which consecutive lines go.
const FOUR_SLICES: [&str; 5] = [
    "dram.channels=4",
    "l2.slices_per_channel=1",
    "l2.slice_hash=linear",
    "l2.interleave_bytes=128",
    "l2.cache.perfect=true",
];

/// What each slice's round trip takes beyond the first's.
fn further_latencies(topology: &[&str]) -> [f64; 4] {
    let gpu = plain(&[&FOUR_SLICES, topology].concat());
    let pace = |slice: u64| {
        let chain = Kernel {
            addresses: &move |_| vec![slice * 128],
            ..Kernel::of(&[op(StrongLoad, 1, &[1])], 8)
        };
        chain.pace(&gpu)
    };
    [0, 1, 2, 3].map(|slice| pace(slice) - pace(0))
}

#[test]
fn a_packet_takes_a_latency_for_each_link_of_the_shortest_way() {
    let mesh = |shape: [&'static str; 2]| {
        further_latencies(
            &[
                &["interconnect.topology=mesh", "interconnect.hop_latency=5"][..],
                &shape,
            ]
            .concat(),
        )
    };
    assert_eq!(
        mesh(["interconnect.mesh_columns=4", "interconnect.mesh_rows=1"]),
        [0.0, 10.0, 20.0, 30.0]
    );
    assert_eq!(
        mesh(["interconnect.mesh_columns=2", "interconnect.mesh_rows=2"]),
        [0.0, 10.0, 10.0, 20.0]
    );
    let ring = further_latencies(&[
        "interconnect.topology=package",
        "interconnect.chip_latency=30",
    ]);
    assert_eq!(ring, [0.0, 60.0, 120.0, 60.0]);
}

#[test]
fn a_link_carries_its_bytes_in_a_cycle_with_a_header_for_each_line() {
    let link = [
        "interconnect.topology=package",
        "interconnect.chip_link_bytes=4",
    ];
    let gpu = plain(&[&FOUR_SLICES[..], &link].concat());
    let stream = Kernel {
        warps: 8,
        addresses: &|at: At| lanes((at.turn * 8 + at.warp) * 512 + 128, 4),
        ..Kernel::of(&[op(StrongLoad, 0, &[])], 32)
    };
    assert_near(stream.pace(&gpu), 8.0 * 136.0 / 4.0, 0.01);
    let counted = stream.run(&gpu).interconnect;
    assert_eq!([counted.hops, counted.bytes], [2 * 256, 256 * (8 + 136)]);
}

#[test]
fn a_seed_moves_cycles_a_little_and_repeatably() {
    let kernel = Kernel {
        blocks: 32,
        warps: 1,
        addresses: &|at: At| lanes((at.turn * 256 + at.warp) * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[1])], 8)
    };
    let cycles = |seed: u64| {
        let gpu = plain(&[
            "sms=8",
            "dram.channels=4",
            "dram.timing.rfc=300",
            &format!("seed={seed}"),
        ]);
        kernel.run(&gpu).cycles
    };
    let all = BTreeSet::from_iter((0..6).map(cycles));
    assert!(all.len() > 3, "{all:?}");
    assert!(all.contains(&cycles(5)));
    assert_near(
        *all.last().unwrap() as f64,
        *all.first().unwrap() as f64,
        0.1,
    );
}
