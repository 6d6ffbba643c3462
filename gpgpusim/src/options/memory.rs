//! GPGPU-Sim's options for caches and the interconnect.

use super::cache::{self, SECTOR};
use super::{Mapped, Mapper};

/// GPGPU-Sim has no option for the latency of its crossbar, which is a few queues of one cycle each.
const CROSSBAR_LATENCY: i64 = 6;

pub(super) fn map(mapper: &mut Mapper) -> Mapped {
    read_only_caches(mapper)?;
    data_cache(mapper)?;
    second_level(mapper)?;
    interconnect(mapper)?;
    for (option, key, default) in [
        ("-gpgpu_flush_l2_cache", "launch.flushes_l2", false),
        ("-gpgpu_concurrent_kernel_sm", "launch.shares_sms", false),
        ("-l2_ideal", "l2.cache.perfect", false),
        ("-gpgpu_perf_sim_memcpy", "copy.fills_l2", true),
    ] {
        let is_on = mapper.flag(option)?.unwrap_or(default);
        mapper.set(key, is_on)?;
    }
    Ok(())
}

fn read_only_caches(mapper: &mut Mapper) -> Mapped {
    // GPGPU-Sim has one level of each of these caches, and translates no addresses.
    mapper.set("first_levels.instruction_bytes", 0)?;
    mapper.set("first_levels.constant_bytes", 0)?;
    mapper.set("tlb.perfect", true)?;
    let are_perfect = mapper.flag("-gpgpu_perfect_inst_const_cache")? == Some(true);
    for (option, table) in [
        ("-gpgpu_cache:il1", "instruction_cache"),
        ("-gpgpu_const_cache:l1", "constant_cache"),
    ] {
        mapper.set(&format!("{table}.perfect"), are_perfect)?;
        if let Some(cache) = cache::map(mapper, option, table, 1)?.filter(|_| !are_perfect) {
            cache.note_differences(mapper);
            cache.note_other_port(mapper, cache.fetched_sectors() * SECTOR);
        }
    }
    Ok(())
}

fn data_cache(mapper: &mut Mapper) -> Mapped {
    if let Some(cache) = cache::map(mapper, "-gpgpu_cache:dl1", "l1.cache", 1)? {
        let writes = cache.write_policy;
        let policy = match writes {
            "T" | "B" => "through",
            _ => "evict",
        };
        mapper.set("l1.write_policy", policy)?;
        mapper.set("l1.local_write_back", matches!(writes, "L" | "B"))?;
        if writes == "B" {
            mapper.note("write-back of global memory");
        }
        if writes != "E" {
            cache.note_other_write_allocation(mapper);
        }
        cache.note_differences(mapper);
        cache.note_other_port(mapper, SECTOR);
    }
    let exists = mapper.get("l1.cache.bytes") > 0;
    let skips = mapper.flag("-gpgpu_gmem_skip_L1D")? == Some(true);
    let is_perfect = mapper.flag("-gpgpu_perfect_mem")? == Some(true);
    if is_perfect {
        mapper.note("free stores and atomics");
    }
    mapper.set("l1.cache.perfect", is_perfect)?;
    mapper.set("l1.global_loads", is_perfect || exists && !skips)?;

    let adapts = mapper.flag("-gpgpu_adaptive_cache_config")? == Some(true) && exists;
    let unified_kilobytes = mapper.number("-gpgpu_unified_l1d_size")?.unwrap_or(0);
    if adapts && unified_kilobytes > 0 {
        mapper.set("l1.cache.bytes", unified_kilobytes << 10)?;
    }
    let shared_kilobytes = mapper.numbers("-gpgpu_shmem_option", 1)?;
    let mut carveouts = Vec::new();
    if adapts && let Some(sizes) = shared_kilobytes {
        carveouts.extend(sizes.iter().map(|kilobytes| kilobytes << 10));
    }
    mapper.set("l1.carveouts", carveouts)
}

fn second_level(mapper: &mut Mapper) -> Mapped {
    mapper.copy(
        "-gpgpu_n_sub_partition_per_mchannel",
        &["l2.slices_per_channel"],
    )?;
    mapper.set("l2.sectors_per_cycle", 1)?;
    let slices = mapper.get("dram.channels") * mapper.get("l2.slices_per_channel");
    if let Some(cache) = cache::map(mapper, "-gpgpu_cache:dl2", "l2.cache", slices)? {
        let sectors = cache
            .port_bytes
            .map_or(cache.fetched_sectors(), |bytes| (bytes / SECTOR).max(1));
        mapper.set("l2.sectors_per_cycle", sectors)?;
        if cache.write_policy != "B" {
            mapper.note("a write policy other than B");
        }
        cache.note_other_write_allocation(mapper);
        cache.note_differences(mapper);
        cache.note_other_port(mapper, sectors * SECTOR);
    }
    mapper.copy_as_l2_cycles("-gpgpu_l2_rop_latency", "l2.latency")?;
    if let Some(indexing) = mapper.number("-gpgpu_memory_partition_indexing")? {
        mapper.set_hash("l2.slice_hash", (indexing != 0).then_some(indexing))?;
    }
    Ok(())
}

fn interconnect(mapper: &mut Mapper) -> Mapped {
    let flit = mapper.number("-icnt_flit_size")?.unwrap_or(32);
    mapper.set("crossbar.request_flit_bytes", flit)?;
    mapper.set("crossbar.response_flit_bytes", flit)?;
    mapper.set("crossbar.latency", CROSSBAR_LATENCY)?;
    mapper.copy("-icnt_in_buffer_limit", &["crossbar.requests_per_sm"])
}
