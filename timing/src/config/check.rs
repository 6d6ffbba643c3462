//! Which configurations are valid. The model runs every one that passes.

use std::ops::RangeInclusive;

use toml::Value;

use super::{Gpu, Pipe, PipeName};
use crate::WARP_SIZE;
use crate::cache::LINE_BYTES;
use crate::sm::MOST_WARPS;

/// The range of a number that is not listed below: mostly latencies.
const USUAL: RangeInclusive<i64> = 0..=1_000_000;

/// A page fault looks at all pages of its block.
const MOST_PAGES_IN_A_BLOCK: u32 = 512;

/// By whole key, or by its last part. The first that matches counts.
const RANGES: &[(&[&str], RangeInclusive<i64>)] = &[
    (&["capability"], 10..=999),
    (&["sms", "gpc_sms", "channels", "groups"], 1..=1024),
    (
        &["sm_clock_khz", "clock_khz", "clocks_khz"],
        10_000..=100_000_000,
    ),
    (&["clock_step_khz"], 1000..=1_000_000),
    (&["voltages_mv", "energy.millivolts"], 100..=10_000),
    (&["period_ns", "fixed", "data"], 0..=4_000_000_000),
    (&["l1_bytes", "l2_bytes"], 1..=1 << 30),
    (&["memory_bytes"], 1 << 20..=1 << 40),
    (&["max_grid"], 1..=i32::MAX as i64),
    (&["max_block", "threads_per_block"], 1..=1024),
    (&["threads_per_sm"], 32..=8192),
    (&["registers_per_sm"], 1024..=1 << 24),
    (
        &[
            "constant_bytes",
            "shared_per_sm",
            "shared_per_block",
            "carveouts",
        ],
        0..=1 << 24,
    ),
    (&["l2.cache.bytes"], 0..=1 << 30),
    (&["bytes", "instruction_bytes"], 0..=1 << 24),
    (&["page_bytes", "block_bytes"], 4096..=1 << 30),
    (&["prefetch_percent", "tensor_busy_percent"], 0..=100),
    (&["walkers", "reads", "batch_faults"], 1..=1 << 16),
    (&["interleave_bytes", "row_bytes"], 128..=1 << 24),
    (&["blocks_per_sm", "register_banks", "bank_ports"], 1..=256),
    (
        &[
            "sub_cores",
            "slices_per_channel",
            "banks",
            "bank_groups",
            "active_warps",
        ],
        1..=64,
    ),
    (
        &[
            "transfers_per_cycle",
            "burst_cycles",
            "sectors_per_cycle",
            "lines_per_cycle",
        ],
        1..=64,
    ),
    (
        &[
            "prefetchers",
            "mask_flits",
            "fill_passes",
            "write_buffer",
            "pass_interval",
            "launch.warp_interval",
        ],
        0..=64,
    ),
    (&["mesh_columns", "mesh_rows", "chips"], 1..=64),
    (&["link_bytes", "chip_link_bytes"], 1..=1 << 20),
    (&["held_cycles"], 1..=1 << 40),
    (&["read_cycles"], 1..=16),
    (&["register_percent"], 0..=400),
    (&["tensor_clock_percent", "bus_percent"], 10..=100),
    (&["concurrent"], 1..=256),
    (&["channel_bits"], 8..=4096),
    (&["fetch_sectors"], 1..=4),
    (&["prefetch_lines"], 1..=256),
    (&["ways"], 1..=8192),
    (
        &["misses", "merges", "queue", "requests_per_sm"],
        1..=1 << 20,
    ),
    (
        &[
            "interval",
            "warp_interval",
            "request_flit_bytes",
            "response_flit_bytes",
            "sent_bytes_per_cycle",
            "served_bytes_per_cycle",
            "texel_bytes_per_cycle",
            "step_cycles",
            "maps",
            // It is also the length of an epoch.
            "cluster.latency",
        ],
        1..=4096,
    ),
    (
        &[
            "mb_per_second",
            "link_mb_per_second",
            "stage_in_mb_per_second",
            "stage_out_mb_per_second",
        ],
        1..=100_000_000,
    ),
    // A loop of queries has to move the host's clock.
    (&["query_ns"], 1..=1_000_000),
    (
        &[
            "limits.cycles",
            "limits.instructions",
            "limits.blocks",
            "seed",
        ],
        0..=i64::MAX,
    ),
];

/// Checks that a value is of the type of an example, and that a number or each number of a list is in range.
pub(super) fn value(key: &str, value: &Value, example: &Value) -> Result<(), String> {
    if !example.same_type(value) {
        return Err(format!("`{key}` takes a value like {example}, not {value}"));
    }
    let last = key.rsplit('.').next().unwrap_or(key);
    if key.starts_with("subclasses.") {
        return in_range(key, value, &USUAL);
    }
    let listed = RANGES
        .iter()
        .find(|(keys, _)| keys.contains(&key) || keys.contains(&last));
    in_range(key, value, listed.map_or(&USUAL, |(_, range)| range))
}

fn in_range(key: &str, value: &Value, range: &RangeInclusive<i64>) -> Result<(), String> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    for number in items.iter().filter_map(Value::as_integer) {
        if !range.contains(&number) {
            return Err(format!(
                "`{key}` must be from {} to {}, not {number}",
                range.start(),
                range.end()
            ));
        }
    }
    Ok(())
}

/// Whether a text can be one part of a dotted key.
pub(super) fn is_name(text: &str) -> bool {
    let is_allowed = |next: char| next.is_ascii_lowercase() || next.is_ascii_digit() || next == '_';
    !text.is_empty() && text.chars().all(is_allowed)
}

/// The first key that names a pipe which the GPU does not have, and what to do about that.
pub(super) fn first_unknown_pipe(gpu: &Gpu) -> Option<(String, String)> {
    let usual = gpu
        .operations
        .iter()
        .map(|(class, keys)| ("operations", class.into(), Some(&keys.pipe)));
    let own = gpu
        .classes
        .iter()
        .map(|(class, keys)| ("classes", class.as_str(), keys.pipe.as_ref()));
    usual.chain(own).find_map(|(table, class, pipe)| match pipe? {
        pipe @ PipeName::Own(name) if gpu.pipe(pipe).is_none() => Some((
            format!("{table}.{class}.pipe"),
            format!("there is no pipe `{name}`; the h100 preset lists the usual ones, and `pipes` adds others"),
        )),
        _ => None,
    })
}

/// A rule that values break.
pub(super) struct Conflict {
    /// The keys that the rule is about.
    pub keys: &'static [&'static str],
    pub rule: &'static str,
}

/// The first rule between keys that a GPU breaks.
pub(super) fn first_conflict(gpu: &Gpu) -> Option<Conflict> {
    let conflict = |keys, rule| Some(Conflict { keys, rule });
    let is_whole_lines = |bytes: u32| u64::from(bytes).is_multiple_of(LINE_BYTES);
    let is_below_a_line = |bytes: u32| u64::from(bytes) < LINE_BYTES;
    let caches = [
        gpu.instruction_cache,
        gpu.constant_cache,
        gpu.l1.cache,
        gpu.l2.cache,
    ];
    let largest_carveout = gpu.l1.carveouts.iter().max();
    if gpu.dram.timing.rfc >= gpu.dram.timing.refi {
        return conflict(
            &["dram.timing.rfc", "dram.timing.refi"],
            "`dram.timing.rfc` must be less than `dram.timing.refi`",
        );
    }
    if gpu.threads_per_sm / WARP_SIZE > gpu.sub_cores * MOST_WARPS as u32 {
        return conflict(
            &["threads_per_sm", "sub_cores"],
            "`threads_per_sm` must give each of the `sub_cores` at most 64 warps",
        );
    }
    if gpu.reserved_shared_per_block > gpu.shared_per_sm {
        return conflict(
            &["reserved_shared_per_block", "shared_per_sm"],
            "`reserved_shared_per_block` must be at most `shared_per_sm`",
        );
    }
    if largest_carveout.is_some_and(|&largest| largest < gpu.shared_per_sm) {
        return conflict(
            &["l1.carveouts", "shared_per_sm"],
            "`l1.carveouts` must be empty, or have one as large as `shared_per_sm`",
        );
    }
    if caches
        .iter()
        .any(|cache| cache.bytes > 0 && is_below_a_line(cache.bytes))
    {
        return conflict(
            &[
                "instruction_cache.bytes",
                "constant_cache.bytes",
                "l1.cache.bytes",
                "l2.cache.bytes",
            ],
            "a cache's `bytes` must be at least 128, or 0 for no cache",
        );
    }
    if gpu.l2.cache.bytes > 0 && is_below_a_line(gpu.l2.cache.bytes / gpu.l2_slices()) {
        return conflict(
            &["l2.cache.bytes", "l2.slices_per_channel", "dram.channels"],
            "`l2.cache.bytes` must give each slice at least 128 bytes",
        );
    }
    if !is_whole_lines(gpu.l2.interleave_bytes) {
        return conflict(
            &["l2.interleave_bytes"],
            "`l2.interleave_bytes` must be a multiple of 128",
        );
    }
    if !is_whole_lines(gpu.dram.row_bytes) {
        return conflict(
            &["dram.row_bytes"],
            "`dram.row_bytes` must be a multiple of 128",
        );
    }
    let managed = &gpu.managed;
    let page_sizes = [gpu.tlb.page_bytes, managed.page_bytes, managed.block_bytes];
    if !page_sizes.into_iter().all(u32::is_power_of_two) {
        return conflict(
            &[
                "tlb.page_bytes",
                "managed.page_bytes",
                "managed.block_bytes",
            ],
            "`page_bytes` and `block_bytes` must be powers of two",
        );
    }
    if !(1..=MOST_PAGES_IN_A_BLOCK).contains(&(managed.block_bytes / managed.page_bytes)) {
        return conflict(
            &["managed.page_bytes", "managed.block_bytes"],
            "`managed.block_bytes` must be from 1 to 512 times `managed.page_bytes`",
        );
    }
    if gpu.pipes.len() > Pipe::OWN.len() {
        return conflict(&["pipes"], "`pipes` has at most five names");
    }
    if gpu.classes.len() > u8::MAX.into() {
        return conflict(&[], "there are at most 255 `classes`");
    }
    if gpu.l2.halves && gpu.interconnect.topology.build(gpu).has_links() {
        return conflict(
            &["interconnect.topology", "l2.halves"],
            "a mesh or a package needs `l2.halves = false`, since it takes the place of the link between the halves",
        );
    }
    if !gpu.power.has_curve() {
        return conflict(
            &["power.clocks_khz", "power.voltages_mv"],
            "`power.clocks_khz` must rise, and `power.voltages_mv` must have a voltage for each of them and never fall",
        );
    }
    if gpu.dram.bank_groups > gpu.dram.banks {
        return conflict(
            &["dram.bank_groups", "dram.banks"],
            "`dram.bank_groups` must be at most `dram.banks`",
        );
    }
    if caches
        .iter()
        .any(|cache| !cache.fetch_sectors.is_power_of_two())
    {
        return conflict(
            &[
                "instruction_cache.fetch_sectors",
                "constant_cache.fetch_sectors",
                "l1.cache.fetch_sectors",
                "l2.cache.fetch_sectors",
            ],
            "`fetch_sectors` must be 1, 2 or 4",
        );
    }
    None
}
