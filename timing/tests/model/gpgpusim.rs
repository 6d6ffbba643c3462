//! What GPGPU-Sim's options do to the model's cycles.

use warpstep_gpgpusim::load_gpu;
use warpstep_machine_code::{Class, MicroOp, Subclass};
use warpstep_timing::Gpu;
use warpstep_timing::counters::Kind;

use crate::support::{Kernel, lanes, op};

const SMALL: &str = include_str!("../../../gpgpusim/tests/small.config");

/// The small file, with later options that take the place of its own.
fn changed(options: &str) -> Gpu {
    let file = tempfile::NamedTempFile::with_suffix(".config").unwrap();
    std::fs::write(&file, format!("{SMALL}\n{options}")).unwrap();
    load_gpu(file.path().to_str().unwrap(), &[]).unwrap()
}

#[test]
fn each_entry_of_a_list_of_latencies_times_its_own_instructions() {
    let gpu = changed(
        "-ptx_opcode_latency_fp 40,13,9,7 -ptx_opcode_initiation_fp 3,2,2,1 -gpgpu_num_sp_units 2
         -ptx_opcode_latency_int 4,9,8,7,90,33 -ptx_opcode_initiation_int 2,2,2,2,8,6",
    );
    let pace = |subclass| {
        Kernel::of(
            &[MicroOp {
                subclass,
                ..op(Class::Fp32, 1, &[1])
            }],
            100,
        )
        .pace(&gpu)
    };
    let subclasses = [
        Some(Subclass::Fp32Sum),
        Some(Subclass::Fp32MinMax),
        Some(Subclass::Fp32Product),
        None,
    ];
    assert_eq!(subclasses.map(pace), [40.0, 13.0, 9.0, 7.0]);
    assert_eq!(
        gpu.subclasses[Subclass::Fp32Sum].interval,
        6,
        "two schedulers share a unit"
    );
    let shuffle = gpu.operations[Class::Shuffle].clone();
    assert_eq!((shuffle.latency, shuffle.interval), (33, 6));
}

#[test]
fn the_tensor_latency_and_interval_are_those_of_a_whole_wmma() {
    let gpu = changed("-ptx_opcode_latency_tesnor 100 -ptx_opcode_initiation_tensor 64");
    let pace = |sum: &[u8]| {
        Kernel::of(&[op(Class::Tensor, 2, sum), op(Class::Tensor, 1, sum)], 100).pace(&gpu)
    };
    assert_eq!([pace(&[1]), pace(&[])], [100.0, 64.0]);
}

#[test]
fn each_block_of_the_grid_delays_the_first() {
    let cycles = |options| {
        Kernel {
            blocks: 20,
            ..Kernel::of(&[op(Class::Int, 1, &[])], 1)
        }
        .run(&changed(options))
    };
    let (prompt, delayed) = (cycles(""), cycles("-gpgpu_TB_launch_latency 100"));
    assert_eq!(delayed.cycles - prompt.cycles, 20 * 100);
    assert_eq!(delayed.active_cycles, prompt.active_cycles);
}

#[test]
fn a_cache_can_be_left_out() {
    let twice = Kernel {
        addresses: &|at| lanes(at.turn % 8 * 128, 4),
        ..Kernel::of(&[op(Class::Load, 1, &[1])], 16)
    };
    let run = |options| {
        let counters = twice.run(&changed(options));
        [
            counters.l1[Kind::GlobalRead].hits,
            counters.l2[Kind::GlobalRead].hits,
            counters.dram.read_sectors,
        ]
    };
    let perfect_code = "-gpgpu_perfect_inst_const_cache 1";
    assert_eq!(run(perfect_code), [32, 0, 32]);
    let no_l1 = format!("{perfect_code} -gpgpu_cache:dl1 none");
    assert_eq!(run(&no_l1), [0, 32, 32]);
    let neither = format!("{no_l1} -gpgpu_cache:dl2 none");
    assert_eq!(run(&neither), [0, 0, 64]);
}
