//! GPGPU-Sim's options.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use warpstep_gpgpusim::load_gpu;
use warpstep_machine_code::Class;
use warpstep_timing::Gpu;
use warpstep_timing::config::{Pipe, PipeName, WritePolicy};

const SMALL: &str = include_str!("small.config");

/// Loads text from a file with this name. An error has that name in place of the path.
fn load_file(name: &str, text: &str) -> Result<Gpu, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let path = format!("{}/{name}", folder.path().display());
    load_gpu(&path, &[]).map_err(|error| error.to_string().replace(&path, name))
}

fn load(more: &str) -> Result<Gpu, String> {
    load_file("a.config", &format!("{more}\n{SMALL}"))
}

#[test]
fn options_become_keys() {
    let gpu = load("").unwrap();
    assert_eq!(
        (gpu.sms, gpu.capability, gpu.sm_clock_khz, gpu.l2.clock_khz),
        (21, 61, 900_500, 700_000)
    );
    assert_eq!(
        (format!("{:?}", gpu.core.scheduler), gpu.core.active_warps),
        ("two-level".into(), 5)
    );
    let (sfu, product) = (
        gpu.operations[Class::Sfu].clone(),
        gpu.operations[Class::IntMultiply].clone(),
    );
    assert_eq!(
        (sfu.interval, product.latency, product.pipe),
        (12, 7, PipeName::Usual(Pipe::Fp32))
    );
    assert_eq!(
        (gpu.l1.cache.bytes, &gpu.l1.carveouts[..]),
        (48 << 10, &[16 << 10, 32 << 10][..])
    );
    assert_eq!(
        (
            gpu.l1.cache.fetch_sectors,
            gpu.l1.cache.misses,
            gpu.l1.write_policy
        ),
        (4, 24, WritePolicy::Evict)
    );
    assert_eq!(
        (gpu.l2_slices(), gpu.l2.cache.bytes, gpu.memory_bus_bits()),
        (15, 15 * 16 * 128 * 10, 160)
    );
    assert_eq!(
        (
            gpu.dram.banks,
            gpu.dram.bank_groups,
            gpu.dram.timing.rcd,
            gpu.dram.timing.cl
        ),
        (8, 2, 11, 13)
    );
    assert_eq!(gpu.limits.instructions, 6_000_000_000);
}

/// The small file, with later options that take the place of its own.
fn changed(options: &str) -> Gpu {
    load_file("a.config", &format!("{SMALL}\n{options}")).unwrap()
}

/// What some options add to those that are not modelled.
fn named(options: &str) -> Vec<String> {
    let before = changed("").unmodelled;
    changed(options)
        .unmodelled
        .into_iter()
        .filter(|note| !before.contains(note))
        .collect()
}

#[test]
fn numbers_and_maps_are_read_in_all_of_gpgpusim_s_forms() {
    let map = "00000000.00000000.00000000.00000000.0000RRRR.RRRRRRRR.BBBCCDDC.CCCSSSSS";
    let gpu = changed(&format!(
        "-gpgpu_n_mem 0x4 -gpgpu_shader_cta 010 -gpgpu_mem_addr_mapping {map} -gpgpu_dram_timing_opt nbk=0x10"
    ));
    assert_eq!(
        (gpu.dram.channels, gpu.blocks_per_sm, gpu.dram.banks),
        (4, 8, 16)
    );
    assert_eq!((gpu.l2.interleave_bytes, gpu.dram.row_bytes), (512, 2048));
    assert_eq!(named("-gpgpu_shmem_num_banks 0x20"), [""; 0]);
}

#[test]
fn the_l2_cache_has_its_port_and_its_latency_in_sm_cycles() {
    let gpu =
        changed("-gpgpu_cache:dl2 S:16:128:10,L:B:m:L:L,A:50:6,4:0,64 -gpgpu_l2_rop_latency 90");
    assert_eq!((gpu.l2.sectors_per_cycle, gpu.l2.latency), (2, 70));
}

#[test]
fn what_no_key_can_express_is_named() {
    for (options, part) in [
        (
            "-gpgpu_cache:dl1 N:8:128:6,F:L:m:N:H,A:24:3,2",
            "the miss queue of 2 in -gpgpu_cache:dl1",
        ),
        (
            "-gpgpu_cache:dl1 N:8:128:6,F:L:m:N:H,A:24:3,8:0,8",
            "the port of 8 bytes in -gpgpu_cache:dl1",
        ),
        (
            "-gpgpu_cache:dl1 N:8:64:6,F:L:m:N:H,A:24:3,8",
            "lines of 64 bytes in -gpgpu_cache:dl1",
        ),
        (
            "-gpgpu_cache:dl2 S:16:128:10,L:B:m:F:L,A:50:6,4:0,32",
            "the write allocation F in -gpgpu_cache:dl2",
        ),
        (
            "-gpgpu_cache:dl2 S:16:128:10,L:B:m:L:L,A:50:6,4:0,16",
            "the port of 16 bytes in -gpgpu_cache:dl2",
        ),
        (
            "-gpgpu_cache:il1 N:4:128:4,L:R:m:N:L,S:2:32,4",
            "allocation on a miss (m) in -gpgpu_cache:il1",
        ),
        (
            "-gpgpu_tex_cache:l1 N:4:128:24,L:R:m:N:L,T:128:4,128:2",
            "-gpgpu_tex_cache:l1 N:4",
        ),
        ("-gpgpu_tensor_core_avail 0", "-gpgpu_tensor_core_avail 0"),
        (
            "-gpgpu_num_tensor_core_units 0",
            "having none in -gpgpu_num_tensor_core_units",
        ),
        (
            "-gpgpu_n_cores_per_cluster 2",
            "one port of the interconnect for 2 SMs",
        ),
        (
            "-ptx_opcode_latency_fp 4,4,4,4,39",
            "the 39 for DIV in -ptx_opcode_latency_fp",
        ),
        (
            "-gpgpu_shmem_sizeDefault 1024",
            "a size other than that of -gpgpu_shmem_size",
        ),
        ("-gpgpu_memory_partition_indexing 4", "the exact hash 4"),
        (
            "-gpgpu_scheduler two_level_active:5:1:0",
            "orders other than 0:1",
        ),
        ("-gpgpu_num_sp_units 3", "a share of 3 units"),
        (
            "-ptx_opcode_latency_tesnor 10 -ptx_opcode_initiation_tensor 64",
            "a latency below half the interval",
        ),
        ("-gpgpu_mem_address_mask 2", "the map number 2"),
    ] {
        let notes = named(options);
        assert!(
            notes.len() == 1 && notes[0].starts_with(part),
            "{options}: {notes:?}"
        );
    }
}

#[test]
fn a_file_that_says_nothing_is_refused_and_one_that_says_little_is_no_h100() {
    let load = |text| load_file("a.config", text);
    assert!(
        load("\n# nothing\n")
            .unwrap_err()
            .ends_with("describes no GPU")
    );
    let gpu = load("-gpgpu_n_mem 8").unwrap();
    assert!(!gpu.name.contains("H100"));
    assert!(
        gpu.differences_from_file()[0]
            .starts_with("left out, and taken from h100: -gpgpu_n_clusters, ")
    );
}

#[test]
fn a_file_that_an_editor_has_renamed_or_encoded_anew_is_named_as_such() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |name: &str| {
        load_gpu(folder.path().join(name).to_str().unwrap(), &[])
            .unwrap_err()
            .problem
    };
    std::fs::write(folder.path().join("a.config.txt"), SMALL).unwrap();
    assert!(refusal("a.config.txt").ends_with("a file whose name ends in `.config`"));
    assert!(refusal("a.config").contains("rename it"));
    let wide: Vec<u8> = format!("\u{feff}{SMALL}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for name in ["b.config", "b.toml"] {
        std::fs::write(folder.path().join(name), &wide).unwrap();
        assert!(refusal(name).contains("UTF-16"));
    }
}

#[test]
fn an_option_without_a_key_is_reported_only_if_it_would_matter() {
    let options = "-network_mode 1 -gpgpu_flush_l2_cache 0 -accelwattch_xml_file x.xml -gpgpu_shmem_num_banks 16";
    assert_eq!(
        named(options),
        ["-gpgpu_shmem_num_banks 16", "-network_mode 1"]
    );
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (line, message) in [
        (
            "-gpgpu_n_cluster 8",
            "there is no option `-gpgpu_n_cluster`; did you mean `-gpgpu_n_clusters`?",
        ),
        (
            "-rop_latency 120",
            "write `-gpgpu_l2_rop_latency` for `-rop_latency`",
        ),
        (
            "-gmem_skip_L1D 0 -l1_banks 2",
            "write `-gpgpu_gmem_skip_L1D` for `-gmem_skip_L1D`, `-gpgpu_l1_banks` for",
        ),
        (
            "-gpgpu_shader_cta 0",
            "`-gpgpu_shader_cta 0`: `blocks_per_sm` must be from 1 to 256, not 0",
        ),
        (
            "-ptx_opcode_latency_fp 4,4",
            "`-ptx_opcode_latency_fp 4,4`: it needs 4 numbers",
        ),
        (
            "-gpgpu_shader_core_pipeline 2048:64",
            "a warp has 32 threads",
        ),
        ("-gpgpu_cache:il1 N:4:128", "write it like"),
        (
            "-gpgpu_cache:il1 N:4:128:x,L:R:f:N:L,S:2:32,4",
            "`x` is not a whole number",
        ),
        (
            "-gpgpu_cache:il1 N:4:128:4,Q:R:f:N:L,S:2:32,4",
            "`Q` must be one of the letters LF",
        ),
    ] {
        let error = load(&format!("\n{line}")).unwrap_err();
        assert!(
            error.starts_with("a.config:2: ") && error.contains(message),
            "{error}"
        );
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
        match load_file("a.config", &text) {
            Ok(gpu) => prop_assert!(load_file("a.toml", &gpu.to_toml()).is_ok()),
            Err(error) => prop_assert!(error.starts_with("a.config"), "{error}"),
        }
    }
}
