//! GPGPU-Sim's options.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use warpstep_machine_code::Class;
use warpstep_timing::Gpu;
use warpstep_timing::config::{Pipe, WritePolicy};

const SMALL: &str = include_str!("configs/small.config");

fn load(more: &str) -> Result<Gpu, String> {
    crate::configuration::load("a.config", &format!("{more}\n{SMALL}"), &[])
}

#[test]
fn options_become_keys() {
    let gpu = load("").unwrap();
    assert_eq!((gpu.sms, gpu.capability, gpu.sm_clock_khz, gpu.l2.clock_khz), (21, 61, 900_500, 700_000));
    assert_eq!((format!("{:?}", gpu.core.scheduler), gpu.core.active_warps), ("two-level".into(), 5));
    let (sfu, product) = (gpu.operations[Class::Sfu], gpu.operations[Class::IntMultiply]);
    assert_eq!((sfu.interval, product.latency, product.pipe), (12, 7, Pipe::Fp32));
    assert_eq!((gpu.l1.cache.bytes, &gpu.l1.carveouts[..]), (48 << 10, &[16 << 10, 32 << 10][..]));
    assert_eq!(
        (gpu.l1.cache.fetch_sectors, gpu.l1.cache.misses, gpu.l1.write_policy),
        (4, 24, WritePolicy::Evict)
    );
    assert_eq!((gpu.l2_slices(), gpu.l2.cache.bytes, gpu.memory_bus_bits()), (15, 15 * 16 * 128 * 10, 160));
    assert_eq!(
        (gpu.dram.banks, gpu.dram.bank_groups, gpu.dram.timing.rcd, gpu.dram.timing.cl),
        (8, 2, 11, 13)
    );
    assert_eq!((gpu.limits.instructions, gpu.unmodelled.len()), (6_000_000_000, 0));
}

#[test]
fn an_option_without_a_key_is_reported_only_if_it_would_matter() {
    let gpu =
        load("-network_mode 1 -gpgpu_flush_l2_cache 0 -accelwattch_xml_file x.xml -gpgpu_shmem_num_banks 16")
            .unwrap();
    assert_eq!(gpu.unmodelled, ["-gpgpu_shmem_num_banks 16", "-network_mode 1"]);
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (line, message) in [
        ("-gpgpu_n_cluster 8", "there is no option `-gpgpu_n_cluster`; did you mean `-gpgpu_n_clusters`?"),
        ("-gpgpu_shader_cta 0", "`-gpgpu_shader_cta 0`: `blocks_per_sm` must be from 1 to 256, not 0"),
        ("-ptx_opcode_latency_fp 4,4", "`-ptx_opcode_latency_fp 4,4`: it needs 4 numbers"),
        ("-gpgpu_shader_core_pipeline 2048:64", "a warp has 32 threads"),
        ("-gpgpu_cache:il1 N:4:128", "write it like"),
        ("-gpgpu_cache:il1 N:4:128:x,L:R:f:N:L,S:2:32,4", "`x` is not a whole number"),
        ("-gpgpu_cache:il1 N:4:128:4,Q:R:f:N:L,S:2:32,4", "`Q` must be one of the letters LF"),
    ] {
        let error = load(&format!("\n{line}")).unwrap_err();
        assert!(error.starts_with("a.config:2: ") && error.contains(message), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_a_valid_gpu_or_a_refusal_with_its_name(
        place in any::<Index>(),
        length in 0..4_usize,
        word in select(&["", "0", "4294967295", "-1", ":", ",", "\"", "\n", "1e400", "é"][..]),
    ) {
        let (mut text, start) = (SMALL.to_owned(), place.index(SMALL.len() - length));
        text.replace_range(start..start + length, word);
        match crate::configuration::load("a.config", &text, &[]) {
            Ok(gpu) => prop_assert!(crate::configuration::load("a.toml", &gpu.to_toml(), &[]).is_ok()),
            Err(error) => prop_assert!(error.starts_with("a.config"), "{error}"),
        }
    }
}
