//! GPGPU-Sim's options for caches, the interconnect and DRAM.

use super::{Mapped, Mapper};

/// GPGPU-Sim has no option for the latency of its crossbar, which is a few queues of one cycle each.
const CROSSBAR_LATENCY: i64 = 6;
/// What stands for a queue of size 0, which is unlimited.
const LONGEST_QUEUE: i64 = 4096;

pub(super) fn map(m: &mut Mapper) -> Mapped {
    dram(m)?;
    first_level(m)?;
    m.copy("-gpgpu_n_sub_partition_per_mchannel", &["l2.slices_per_channel"])?;
    cache(m, "-gpgpu_cache:dl2", "l2.cache", m.get("dram.channels") * m.get("l2.slices_per_channel"))?;
    m.set("l2.sectors_per_cycle", 1)?;
    m.copy("-gpgpu_l2_rop_latency", &["l2.latency"])?;
    if let Some(indexing) = m.number("-gpgpu_memory_partition_indexing")? {
        m.set("l2.slice_hash", if indexing == 0 { "linear" } else { "scrambled" })?;
    }
    let flit = m.number("-icnt_flit_size")?.unwrap_or(32);
    m.set("crossbar.request_flit_bytes", flit)?;
    m.set("crossbar.response_flit_bytes", flit)?;
    m.set("crossbar.latency", CROSSBAR_LATENCY)?;
    m.copy("-icnt_in_buffer_limit", &["crossbar.requests_per_sm"])?;

    let switches: [(_, &[_], _); 5] = [
        ("-gpgpu_flush_l2_cache", &["launch.flushes_l2"], false),
        ("-gpgpu_perfect_inst_const_cache", &["instruction_cache.perfect", "constant_cache.perfect"], false),
        ("-gpgpu_perfect_mem", &["l1.cache.perfect"], false),
        ("-l2_ideal", &["l2.cache.perfect"], false),
        ("-gpgpu_perf_sim_memcpy", &["copy.fills_l2"], true),
    ];
    for (option, keys, default) in switches {
        let is_on = m.flag(option)?.unwrap_or(default);
        keys.iter().try_for_each(|key| m.set(key, is_on))?;
    }
    Ok(())
}

fn first_level(m: &mut Mapper) -> Mapped {
    cache(m, "-gpgpu_cache:il1", "instruction_cache", 1)?;
    cache(m, "-gpgpu_const_cache:l1", "constant_cache", 1)?;
    let is_absent = m.text("-gpgpu_cache:dl1") == Some("none");
    let writes = if is_absent { None } else { cache(m, "-gpgpu_cache:dl1", "l1.cache", 1)? };
    if let Some(writes) = writes {
        m.set("l1.write_policy", if matches!(writes, "T" | "B") { "through" } else { "evict" })?;
        m.set("l1.local_write_back", matches!(writes, "L" | "B"))?;
        if writes == "B" {
            m.note("write-back of global memory");
        }
    }
    let skips = m.flag("-gpgpu_gmem_skip_L1D")? == Some(true);
    m.set("l1.global_loads", !skips && !is_absent)?;

    let adapts = m.flag("-gpgpu_adaptive_cache_config")? == Some(true);
    if let Some(kilobytes) = m.number("-gpgpu_unified_l1d_size")?.filter(|_| adapts) {
        m.set("l1.cache.bytes", kilobytes << 10)?;
    }
    let options = m.numbers("-gpgpu_shmem_option", 1)?.filter(|_| adapts).unwrap_or_default();
    m.set("l1.carveouts", options.into_iter().map(|kilobytes| kilobytes << 10).collect::<Vec<_>>())
}

/// Maps `[kind:]sets:line:ways,replacement:write:allocation:write allocation[:index],kind:misses:merges,...`, of
/// which there are `copies`. Gives the letter of the write policy.
fn cache<'a>(m: &mut Mapper<'a>, option: &'static str, table: &str, copies: i64) -> Mapped<Option<&'a str>> {
    let Some(text) = m.text(option) else { return Ok(None) };
    let groups: Vec<Vec<&str>> = text.split(',').map(|group| group.split(':').collect()).collect();
    let group = |index: usize| groups.get(index).map_or(&[][..], Vec::as_slice);
    let (
        &[ref kind @ .., sets, line, ways],
        &[replacement, writes, _, _, ref index @ ..],
        &[_, misses, merges],
    ) = (group(0), group(1), group(2))
    else {
        return Err(m.refuse("write it like S:32:128:24,L:B:m:L:P,A:192:4,32"));
    };
    let letters = [(replacement, "LF"), (writes, "RBTEL"), (kind.first().unwrap_or(&"N"), "NS")];
    if let Some((letter, known)) =
        letters.into_iter().find(|(letter, known)| letter.len() != 1 || !known.contains(letter))
    {
        return Err(m.refuse(&format!("`{letter}` must be one of the letters {known}")));
    }
    let (line, ways) = (m.parse(line)?, m.parse(ways)?);
    let bytes = [line, ways, copies].into_iter().fold(m.parse(sets)?, i64::saturating_mul);
    if line > 128 {
        m.note("a line of over 128 bytes");
    }
    let key = |name: &str| format!("{table}.{name}");
    m.set(&key("bytes"), bytes)?;
    m.set(&key("ways"), ways)?;
    m.set(&key("fetch_sectors"), if kind == ["S"] { 1 } else { (line / 32).clamp(1, 4) })?;
    m.set(&key("replacement"), if replacement == "L" { "lru" } else { "fifo" })?;
    m.set(&key("set_hash"), if matches!(index, [] | ["L"]) { "linear" } else { "scrambled" })?;
    m.set(&key("misses"), m.parse(misses)?)?;
    m.set(&key("merges"), m.parse(merges)?)?;
    m.set(&key("prefetcher"), "none")?;
    if table == "l2.cache" && writes != "B" {
        m.note("a write policy other than B");
    }
    Ok(Some(writes))
}

fn dram(m: &mut Mapper) -> Mapped {
    m.copy("-gpgpu_n_mem", &["dram.channels"])?;
    m.copy("-dram_latency", &["dram.latency"])?;
    m.copy("-dram_data_command_freq_ratio", &["dram.transfers_per_cycle"])?;
    let chips = m.number("-gpgpu_n_mem_per_ctrlr")?.unwrap_or(1);
    if let Some(bytes) = m.number("-gpgpu_dram_buswidth")? {
        m.set("dram.channel_bits", chips.saturating_mul(8 * bytes))?;
    }
    if let Some(size) = m.number("-gpgpu_frfcfs_dram_sched_queue_size")? {
        m.set("dram.queue", if size == 0 { LONGEST_QUEUE } else { size })?;
    }
    if let Some(reorders) = m.flag("-gpgpu_dram_scheduler")? {
        m.set("dram.scheduler", if reorders { "fr-fcfs" } else { "fcfs" })?;
    }
    if let Some(policy) = m.number("-dram_bnk_indexing_policy")? {
        m.set("dram.bank_hash", if policy == 0 { "linear" } else { "scrambled" })?;
    }
    if let Some(text) = m.text("-gpgpu_mem_addr_mapping") {
        let parts = text.strip_prefix("dramid@").and_then(|rest| rest.split_once(';'));
        let (channel_bit, map) = parts.ok_or_else(|| m.refuse("write it as dramid@BIT;MAP"))?;
        m.set("l2.interleave_bytes", 1_i64 << m.parse(channel_bit)?.clamp(7, 32))?;
        m.set("dram.row_bytes", 1_i64 << map.matches(['C', 'c', 'S', 's']).count().min(32))?;
    }
    timing(m)
}

/// The fields of `-gpgpu_dram_timing_opt`, in the order that they have without their names.
const TIMINGS: [(&str, &str); 14] = [
    ("nbk", "dram.banks"),
    ("CCD", "dram.timing.ccd"),
    ("RRD", "dram.timing.rrd"),
    ("RCD", "dram.timing.rcd"),
    ("RAS", "dram.timing.ras"),
    ("RP", "dram.timing.rp"),
    ("RC", "dram.timing.rc"),
    ("CL", "dram.timing.cl"),
    ("WL", "dram.timing.wl"),
    ("CDLR", "dram.timing.wtr"),
    ("WR", "dram.timing.wr"),
    ("nbkgrp", "dram.bank_groups"),
    ("CCDL", "dram.timing.ccdl"),
    ("RTPL", "dram.timing.rtp"),
];

fn timing(m: &mut Mapper) -> Mapped {
    let burst_bytes = m.number("-gpgpu_dram_burst_length")?.unwrap_or(0) * m.get("dram.channel_bits") / 8;
    let Some(text) = m.text("-gpgpu_dram_timing_opt") else { return Ok(()) };
    [("dram.bank_groups", 1), ("dram.timing.ccdl", 0), ("dram.timing.rtp", 0)]
        .into_iter()
        .try_for_each(|(key, value)| m.set(key, value))?;
    for (position, field) in text.split(':').map(str::trim).filter(|field| !field.is_empty()).enumerate() {
        let (found, value) = match field.split_once('=') {
            Some((name, value)) => (TIMINGS.iter().find(|timing| timing.0 == name.trim()), value),
            None => (TIMINGS.get(position), field),
        };
        let names = TIMINGS.map(|timing| timing.0).join(", ");
        let (_, key) = found.ok_or_else(|| m.refuse(&format!("`{field}` is none of {names}")))?;
        m.set(key, m.parse(value)?)?;
    }
    // A column command of GPGPU-Sim moves a whole burst, which may be more than the one sector that it does here.
    for key in ["dram.timing.ccd", "dram.timing.ccdl"] {
        m.set(key, m.get(key) * 32 / burst_bytes.max(32))?;
    }
    Ok(())
}
