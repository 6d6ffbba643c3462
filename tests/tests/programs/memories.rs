//! The time of pinned, peer and managed memory, of textures, and of what programs ask of the L2 cache.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{MODES, build, cuda13, launches, run};

const MIB: u64 = 1 << 20;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let options = ["-cudart=shared", "-arch=sm_90"];
    build(&cuda13(), "memories.cu", "memories", &options)
});

/// A scenario's launches, none of which uses anything that is not modelled.
fn timed(scenario: &str, options: &[&str]) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("stats.json");
    let timing = ["--timing", "--stats", file.to_str().unwrap()];
    run(&PROGRAM, scenario, &[&timing, options].concat()).is_clean();
    let launches = launches(&file);
    for launch in &launches {
        assert_eq!(launch["unmodelled"], Value::Array(Vec::new()));
    }
    launches
}

/// Each launch's number at a JSON pointer.
fn figures(launches: &[Value], pointer: &str) -> Vec<u64> {
    let figure = |launch: &Value| launch.pointer(pointer).unwrap().as_u64().unwrap();
    launches.iter().map(figure).collect()
}

#[test]
fn own_peer_pinned_and_managed_memory_are_ever_slower() {
    let launches = timed("places", &["--gpus", "2"]);
    let moved = |counter| figures(&launches, counter);
    assert_eq!(moved("/timing/links/peer_bytes"), [0, MIB, 0, 0]);
    assert_eq!(moved("/timing/links/host_bytes"), [0, 0, MIB, 0]);
    assert_eq!(moved("/timing/managed/migrated_bytes"), [0, 0, 0, MIB]);
    let cycles = figures(&launches, "/cycles");
    assert!(cycles.is_sorted_by(|a, b| a < b), "{cycles:?}");
}

#[test]
fn managed_pages_follow_the_host_s_touches_and_prefetches_on_any_number_of_threads() {
    let [one, two] = ["1", "2"].map(|threads| timed("migration", &["--threads", threads]));
    assert_eq!(
        figures(&one, "/timing/managed/migrated_bytes"),
        [4 * MIB, 0, MIB, 2 * MIB, 0]
    );
    assert_eq!(figures(&one, "/cycles"), figures(&two, "/cycles"));
}

#[test]
fn advice_has_pages_read_over_the_link_or_kept_on_both_sides() {
    let launches = timed("advice", &[]);
    assert_eq!(
        figures(&launches, "/timing/links/host_bytes"),
        [MIB, 0, 0, 0]
    );
    assert_eq!(
        figures(&launches, "/timing/managed/migrated_bytes"),
        [0, MIB, 0, MIB / 2]
    );
}

#[test]
fn the_host_takes_pages_back_while_another_stream_is_at_work() {
    assert_eq!(
        figures(&timed("pipeline", &[]), "/timing/managed/migrated_bytes"),
        [0, MIB, MIB, 0, MIB / 2]
    );
}

#[test]
fn a_forked_child_cannot_change_its_parent_s_managed_memory() {
    for mode in MODES {
        run(&PROGRAM, "forking", mode).is_clean();
    }
}

#[test]
fn managed_memory_that_does_not_fit_is_evicted_and_comes_again() {
    let moved = |options: &[&str]| {
        let launches = timed("oversubscription", options);
        ["migrated_bytes", "evicted_bytes"]
            .map(|counter| figures(&launches, &format!("/timing/managed/{counter}"))[1])
    };
    assert_eq!(moved(&[]), [0, 0]);
    let [migrated, evicted] = moved(&["--set", "memory_bytes=12582912"]);
    assert!(migrated.min(evicted) >= 4 * MIB, "{migrated} {evicted}");
}

#[test]
fn a_table_stays_in_the_l2_cache_beside_a_streaming_load_or_within_a_window() {
    let small = ["--set=l2.cache.bytes=1966080", "--set=l2.halves=false"];
    let misses = figures(
        &timed("persistence", &small),
        "/timing/l2/global_read/misses",
    );
    let is_kept = |round: &[u64]| round[2] < MIB / 4 / 32 / 10;
    let kept: Vec<bool> = misses.chunks(3).map(is_kept).collect();
    assert_eq!(kept, [false, true, true, false], "{misses:?}");
}

#[test]
fn wide_texels_take_as_long_as_the_texture_unit_needs_to_read_them() {
    let cycles = |bytes: u32| {
        let width = format!("l1.texel_bytes_per_cycle={bytes}");
        let launches = timed("textures", &["--set", &width]);
        assert_eq!(figures(&launches, "/timing/mix/texture"), [16 * 64]);
        figures(&launches, "/cycles")[0]
    };
    // Each of 1,024 lookups reads 512 bytes.
    let difference = cycles(16) - cycles(32);
    assert!((15_000..17_500).contains(&difference), "{difference}");
}
