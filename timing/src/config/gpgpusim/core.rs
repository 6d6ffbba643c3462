//! GPGPU-Sim's options for the whole GPU and for its SMs.

use super::{Mapped, Mapper};

pub(super) fn map(m: &mut Mapper) -> Mapped {
    size(m)?;
    clocks(m)?;
    scheduler(m)?;
    pipes(m)?;
    for (option, key) in [
        ("-gpgpu_kernel_launch_latency", "launch.latency"),
        ("-gpgpu_TB_launch_latency", "launch.block_interval"),
    ] {
        let cycles = m.number(option)?.unwrap_or(0);
        m.set(key, cycles)?;
    }
    // GPGPU-Sim has none of what these keys stand for.
    let absent = [
        ("launch.block_latency", 1),
        ("launch.clock_khz", m.get("sm_clock_khz")),
        ("launch.prefetchers", 0),
        ("core.barrier_interval", 0),
        ("crossbar.mask_flits", 0),
        ("launch.warp_interval", 0),
        ("core.pass_interval", 1),
        ("l1.write_buffer", 0),
        ("crossbar.merge_cycles", 0),
        ("core.bypass_latency", 0),
        ("core.divergence_latency", 0),
        ("l2.far_latency", 0),
        ("dram.timing.rfc", 0),
    ];
    absent.into_iter().try_for_each(|(key, value)| m.set(key, value))?;
    m.copy("-gpgpu_max_concurrent_kernel", &["launch.concurrent"])?;
    let limits = [
        ("-gpgpu_max_cycle", "limits.cycles"),
        ("-gpgpu_max_insn", "limits.instructions"),
        ("-gpgpu_max_cta", "limits.blocks"),
    ];
    for (option, key) in limits {
        m.text(option);
        let limit = m.file.get::<i64>(option)?.unwrap_or(0);
        m.set(key, limit)?;
    }
    Ok(())
}

fn size(m: &mut Mapper) -> Mapped {
    if let Some(major) = m.number("-gpgpu_compute_capability_major")? {
        m.set("capability", 10 * major)?;
    }
    if let Some(minor) = m.number("-gpgpu_compute_capability_minor")? {
        m.set("capability", m.get("capability") / 10 * 10 + minor)?;
    }
    let per_cluster = m.number("-gpgpu_n_cores_per_cluster")?.unwrap_or(1);
    if let Some(clusters) = m.number("-gpgpu_n_clusters")? {
        m.set("sms", clusters.saturating_mul(per_cluster))?;
        m.set("name", "warpstep GPU from gpgpusim.config")?;
    }
    if let Some(pipeline) = m.numbers("-gpgpu_shader_core_pipeline", 2)? {
        if pipeline[1] != crate::WARP_SIZE.into() {
            return Err(m.refuse("a warp has 32 threads"));
        }
        m.set("threads_per_sm", pipeline[0])?;
    }
    m.copy("-gpgpu_shader_cta", &["blocks_per_sm"])?;
    m.copy("-gpgpu_shader_registers", &["registers_per_sm"])?;
    m.copy("-gpgpu_num_sched_per_core", &["sub_cores"])?;
    m.copy("-gpgpu_shmem_per_block", &["shared_per_block"])?;
    m.copy("-gpgpu_shmem_size", &["shared_per_sm"])?;
    m.set("reserved_shared_per_block", 0)?;
    m.set("shared_per_block", m.get("shared_per_block").min(m.get("shared_per_sm")))?;

    let sharers = if m.flag("-gpgpu_sub_core_model")? == Some(true) { m.get("sub_cores") } else { 1 };
    if let Some(banks) = m.number("-gpgpu_num_reg_banks")? {
        m.set("core.register_banks", banks / sharers)?;
    }
    m.copy("-gpgpu_reg_file_port_throughput", &["core.bank_ports"])
}

fn clocks(m: &mut Mapper) -> Mapped {
    const KEYS: [&str; 4] = ["sm_clock_khz", "crossbar.clock_khz", "l2.clock_khz", "dram.clock_khz"];
    let Some(text) = m.text("-gpgpu_clock_domains") else { return Ok(()) };
    let megahertz: Option<Vec<f64>> = text.split(':').map(|part| part.parse().ok()).collect();
    let megahertz = megahertz.filter(|clocks| clocks.len() == KEYS.len());
    let megahertz =
        megahertz.ok_or_else(|| m.refuse("it needs four clocks in MHz: core:interconnect:L2:DRAM"))?;
    KEYS.into_iter().zip(megahertz).try_for_each(|(key, clock)| m.set(key, (clock * 1000.0).round() as i64))
}

fn scheduler(m: &mut Mapper) -> Mapped {
    let Some(text) = m.text("-gpgpu_scheduler") else { return Ok(()) };
    match text.split(':').collect::<Vec<_>>()[..] {
        ["two_level_active", warps, ..] => {
            m.set("core.active_warps", m.parse(warps)?)?;
            m.set("core.scheduler", "two-level")
        }
        ["old"] => m.set("core.scheduler", "oldest"),
        [name @ ("rrr" | "warp_limiting"), ..] => {
            m.note(name);
            m.set("core.scheduler", if name == "rrr" { "lrr" } else { "gto" })
        }
        _ => m.set("core.scheduler", text),
    }
}

/// The options of a kind of unit: its count, latencies and intervals. Then the pipe that does its work if there is
/// none of it, and the classes that it times, each with its place in the lists (ADD, MAX, MUL, MAD, DIV).
type Unit = ([&'static str; 3], [&'static str; 2], &'static [(&'static str, usize)]);

const UNITS: [Unit; 5] = [
    (
        ["-gpgpu_num_sp_units", "-ptx_opcode_latency_fp", "-ptx_opcode_initiation_fp"],
        ["fp32", "fp32"],
        &[("fp32", 3), ("fp16", 3)],
    ),
    (
        ["-gpgpu_num_int_units", "-ptx_opcode_latency_int", "-ptx_opcode_initiation_int"],
        ["int", "fp32"],
        &[
            ("int", 0),
            ("uniform", 0),
            ("special", 0),
            ("branch", 0),
            ("int_multiply", 3),
            ("wide_multiply", 3),
        ],
    ),
    (
        ["-gpgpu_num_dp_units", "-ptx_opcode_latency_dp", "-ptx_opcode_initiation_dp"],
        ["fp64", "sfu"],
        &[("fp64", 3)],
    ),
    (
        ["-gpgpu_num_sfu_units", "-ptx_opcode_latency_sfu", "-ptx_opcode_initiation_sfu"],
        ["sfu", "sfu"],
        &[("sfu", 0)],
    ),
    (
        ["-gpgpu_num_tensor_core_units", "-ptx_opcode_latency_tesnor", "-ptx_opcode_initiation_tensor"],
        ["tensor", "tensor"],
        &[("tensor", 0)],
    ),
];

fn pipes(m: &mut Mapper) -> Mapped {
    for ([units, latencies, intervals], [own, fallback], classes) in UNITS {
        let (units, sub_cores) = (m.number(units)?.filter(|&units| units > 0), m.get("sub_cores"));
        let count = classes.iter().map(|&(_, position)| position + 1).max().unwrap_or(1);
        if let Some(latencies) = m.numbers(latencies, count)? {
            for &(class, position) in classes {
                m.set(&format!("operations.{class}.latency"), latencies[position])?;
                m.set(&format!("operations.{class}.pipe"), if units.is_some() { own } else { fallback })?;
            }
        }
        if let Some(intervals) = m.numbers(intervals, count)? {
            // Each sub-core gets an equal share of the units.
            let units = units.unwrap_or(sub_cores);
            for &(class, position) in classes {
                m.set(
                    &format!("operations.{class}.interval"),
                    (intervals[position] * sub_cores + units - 1) / units,
                )?;
            }
        }
    }
    let accesses = ["load", "strong_load", "store", "atomic", "async_copy", "constant"]
        .map(|class| format!("operations.{class}.latency"));
    m.copy("-gpgpu_l1_latency", &accesses.each_ref().map(String::as_str))?;
    let shared =
        ["operations.shared.latency", "operations.shared_atomic.latency", "operations.shuffle.latency"];
    m.copy("-smem_latency", &shared)?;
    m.copy("-gpgpu_smem_latency", &shared)
}
