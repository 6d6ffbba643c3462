//! GPGPU-Sim's options for the whole GPU and for its SMs.

use super::{Mapped, Mapper};

/// GPGPU-Sim's host takes no time, and its front end none beyond a launch's latency. Only a query has to take some.
const UNTIMED: [&str; 29] = [
    "stream.launch_overlap",
    "stream.node_overlap",
    "stream.dependent_overlap",
    "stream.release_latency",
    "stream.least_grid_cycles",
    "stream.launch_interval",
    "stream.node_interval",
    "stream.graph_latency",
    "stream.branch_latency",
    "stream.timestamp_latency",
    "stream.event_latency",
    "stream.copy_in_latency",
    "stream.copy_out_latency",
    "stream.copy_within_latency",
    "stream.turnaround_latency",
    "stream.child_call_latency",
    "stream.child_interval",
    "stream.child_end_latency",
    "stream.family_end_latency",
    "host.call_ns",
    "host.launch_ns",
    "host.graph_ns",
    "host.copy_ns",
    "host.command_ns",
    "host.ordering_ns",
    "host.pool_ns",
    "host.wait_ns",
    "host.submission_ns",
    "host.function_ns",
];

pub(super) fn map(mapper: &mut Mapper) -> Mapped {
    size(mapper)?;
    clocks(mapper)?;
    scheduler(mapper)?;
    for (option, key) in [
        ("-gpgpu_kernel_launch_latency", "launch.latency"),
        ("-gpgpu_TB_launch_latency", "launch.latency_per_block"),
    ] {
        let cycles = mapper.number(option)?.unwrap_or(0);
        mapper.set(key, cycles)?;
    }
    // GPGPU-Sim has none of what these keys stand for.
    let absent = [
        ("launch.block_latency", 1),
        ("launch.block_interval", 0),
        ("launch.clock_khz", mapper.get("sm_clock_khz")),
        ("launch.prefetchers", 0),
        ("core.barrier_interval", 0),
        ("crossbar.mask_flits", 0),
        ("launch.warp_interval", 0),
        ("core.pass_interval", 1),
        ("l1.write_buffer", 0),
        ("crossbar.merge_cycles", 0),
        ("core.bypass_latency", 0),
        ("core.tensor_clock_percent", 100),
        ("core.divergence_latency", 0),
        ("core.wide_multiply_stall", 0),
        ("l1.write_combining", 0),
        ("l2.partial_lines", 1_000_000),
        ("dram.timing.rfc", 0),
        ("dram.bus_percent", 100),
    ];
    for (key, value) in absent {
        mapper.set(key, value)?;
    }
    for key in UNTIMED {
        mapper.set(key, 0)?;
    }
    for key in [
        "host.stage_in_mb_per_second",
        "host.stage_out_mb_per_second",
    ] {
        mapper.set(key, 100_000_000)?;
    }
    mapper.set("l2.halves", false)?;
    mapper.copy("-gpgpu_max_concurrent_kernel", &["launch.concurrent"])?;
    let limits = [
        ("-gpgpu_max_cycle", "limits.cycles"),
        ("-gpgpu_max_insn", "limits.instructions"),
        ("-gpgpu_max_cta", "limits.blocks"),
    ];
    for (option, key) in limits {
        mapper.text(option);
        let limit = mapper.file.get::<i64>(option)?.unwrap_or(0);
        mapper.set(key, limit)?;
    }
    Ok(())
}

fn size(mapper: &mut Mapper) -> Mapped {
    if let Some(major) = mapper.number("-gpgpu_compute_capability_major")? {
        mapper.set("capability", 10 * major)?;
    }
    if let Some(minor) = mapper.number("-gpgpu_compute_capability_minor")? {
        mapper.set("capability", mapper.get("capability") / 10 * 10 + minor)?;
    }
    let per_cluster = mapper.number("-gpgpu_n_cores_per_cluster")?.unwrap_or(1);
    if per_cluster > 1 {
        mapper.note(&format!(
            "one port of the interconnect for {per_cluster} SMs"
        ));
    }
    if let Some(clusters) = mapper.number("-gpgpu_n_clusters")? {
        mapper.set("sms", clusters.saturating_mul(per_cluster))?;
    }
    mapper.set("name", "warpstep GPU from gpgpusim.config")?;
    if let Some(pipeline) = mapper.numbers("-gpgpu_shader_core_pipeline", 2)? {
        if pipeline[1] != warpstep_timing::WARP_SIZE.into() {
            return Err(mapper.refuse("a warp has 32 threads"));
        }
        mapper.set("threads_per_sm", pipeline[0])?;
    }
    mapper.copy("-gpgpu_shader_cta", &["blocks_per_sm"])?;
    mapper.copy("-gpgpu_shader_registers", &["registers_per_sm"])?;
    mapper.copy("-gpgpu_num_sched_per_core", &["sub_cores"])?;
    mapper.copy("-gpgpu_shmem_per_block", &["shared_per_block"])?;
    mapper.copy("-gpgpu_shmem_size", &["shared_per_sm"])?;
    if let Some(bytes) = mapper.number("-gpgpu_shmem_sizeDefault")?
        && bytes != mapper.get("shared_per_sm")
    {
        mapper.note("a size other than that of -gpgpu_shmem_size");
    }
    mapper.set("reserved_shared_per_block", 0)?;
    mapper.set(
        "shared_per_block",
        mapper
            .get("shared_per_block")
            .min(mapper.get("shared_per_sm")),
    )?;

    let sharers = if mapper.flag("-gpgpu_sub_core_model")? == Some(true) {
        mapper.get("sub_cores")
    } else {
        1
    };
    if let Some(banks) = mapper.number("-gpgpu_num_reg_banks")? {
        mapper.set("core.register_banks", banks / sharers)?;
    }
    mapper.copy("-gpgpu_reg_file_port_throughput", &["core.bank_ports"])
}

fn clocks(mapper: &mut Mapper) -> Mapped {
    const KEYS: [&str; 4] = [
        "sm_clock_khz",
        "crossbar.clock_khz",
        "l2.clock_khz",
        "dram.clock_khz",
    ];
    let Some(text) = mapper.text("-gpgpu_clock_domains") else {
        return Ok(());
    };
    let megahertz: Option<Vec<f64>> = text.split(':').map(|part| part.parse().ok()).collect();
    let megahertz = megahertz.filter(|clocks| clocks.len() == KEYS.len());
    let megahertz = megahertz
        .ok_or_else(|| mapper.refuse("it needs four clocks in MHz: core:interconnect:L2:DRAM"))?;
    for (key, clock) in KEYS.into_iter().zip(megahertz) {
        mapper.set(key, (clock * 1000.0).round() as i64)?;
    }
    Ok(())
}

fn scheduler(mapper: &mut Mapper) -> Mapped {
    let Some(text) = mapper.text("-gpgpu_scheduler") else {
        return Ok(());
    };
    match text.split(':').collect::<Vec<_>>()[..] {
        ["two_level_active", warps, ref orders @ ..] => {
            if orders != ["0", "1"] {
                mapper.note("orders other than 0:1");
            }
            mapper.set("core.active_warps", mapper.parse(warps)?)?;
            mapper.set("core.scheduler", "two-level")
        }
        ["old"] => mapper.set("core.scheduler", "oldest"),
        [name @ ("rrr" | "warp_limiting"), ..] => {
            mapper.note(name);
            mapper.set("core.scheduler", if name == "rrr" { "lrr" } else { "gto" })
        }
        _ => mapper.set("core.scheduler", text),
    }
}
