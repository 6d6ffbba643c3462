//! Simulated figures are right, or say that they may not be.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{build, cuda13, finish, launches, run, run_beside, warpstep};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        &cuda13(),
        "figures.cu",
        "figures",
        &["-cudart=shared", "-arch=sm_90"],
    )
});

fn timed(scenario: &str, options: &[&str]) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("stats.json");
    run(
        &PROGRAM,
        scenario,
        &[&["--timing", "--stats", file.to_str().unwrap()], options].concat(),
    )
    .is_clean();
    launches(&file)
}

/// Each launch's `unmodelled`, as one text.
fn unmodelled(scenario: &str, options: &[&str]) -> Vec<String> {
    let list = |launch: Value| {
        serde_json::from_value::<Vec<String>>(launch["unmodelled"].clone()).unwrap()
    };
    timed(scenario, options)
        .into_iter()
        .map(|launch| list(launch).join(" + "))
        .collect()
}

#[test]
fn atomics_on_one_address_take_about_as_long_as_on_an_h100() {
    let cycles = timed("atomics", &[])
        .into_iter()
        .map(|launch| launch["cycles"].as_f64().unwrap());
    // An H100 takes these cycles for a million threads that a warp can combine, and for 131,072 that it cannot.
    let measured = [51_700.0, 53_000.0, 51_000.0, 193_600.0];
    let ratios: Vec<f64> = cycles
        .zip(measured)
        .map(|(simulated, measured)| simulated / measured)
        .collect();
    assert!(
        ratios.len() == 4 && ratios.iter().all(|ratio| (0.8..1.2).contains(ratio)),
        "{ratios:?}"
    );
}

#[test]
fn read_only_loads_and_textures_see_their_block_s_stores() {
    assert_eq!(timed("own_stores", &[]).len(), 2);
}

#[test]
fn system_wide_atomics_lose_none_of_the_host_s() {
    assert_eq!(timed("host_atomics", &[]).len(), 1);
}

#[test]
fn write_backs_that_outlast_a_launch_do_not_count_for_the_next() {
    let launches = timed("write_backs", &["--set", "l2.cache.bytes=1310720"]);
    let written = |launch: usize| launches[launch]["timing"]["dram"]["write_sectors"].as_u64();
    assert!(written(0) > Some(10_000), "{:?}", written(0));
    // Fetching its code can evict a few lines.
    assert!(written(1) < Some(80), "{:?}", written(1));
}

#[test]
fn the_l1_cache_is_what_the_carve_out_that_a_kernel_asks_for_leaves() {
    assert_eq!(unmodelled("carveouts", &[]), ["", ""]);
}

#[test]
fn a_launch_lists_the_instructions_that_it_executed_and_the_model_does_not_time() {
    let expected = [
        "",
        "",
        "",
        "cache hints",
        "",
        "printf, malloc and other driver functions",
        "",
        "",
        "",
    ];
    assert_eq!(unmodelled("instructions", &[]), expected);
}

#[test]
fn the_closing_line_names_what_was_not_modelled() {
    let mut command = warpstep(&["run", "--timing", "--"]);
    let finished = finish(
        command
            .arg(&*PROGRAM)
            .arg("instructions")
            .env("WARPSTEP_QUIET", "0"),
    );
    finished.exits(0).says(
        "the cycles of 2 launches may be far off (unmodelled: cache hints; printf, malloc and",
    );
}

#[test]
fn the_manual_explains_each_thing_that_is_not_modelled() {
    let manual = include_str!("../../../docs/timing.md");
    for used in warpstep_executor::UnmodelledSet::all() {
        assert!(
            manual.contains(&format!("| `{}` |", used.name())),
            "{used:?}"
        );
    }
}

#[test]
fn each_limit_of_the_configuration_is_what_programs_meet() {
    let seen =
        |change: &str| run(&PROGRAM, "limits", &["--set", "name=Mine", "--set", change]).stdout;
    assert_eq!(seen("capability=100"), "Mine 10.0 11111");
    assert_eq!(seen("memory_bytes=33554432"), "Mine 9.0 01111");
    assert_eq!(seen("max_grid=[4, 4, 4]"), "Mine 9.0 10111");
    assert_eq!(seen("max_block=[32, 32, 32]"), "Mine 9.0 11011");
    assert_eq!(seen("shared_per_block=2048"), "Mine 9.0 11101");
    assert_eq!(
        seen("constant_bytes=2048"),
        "Mine 9.0 10000",
        "the module of all kernels is too large"
    );
}

#[test]
fn in_place_of_gpgpusim_a_launch_says_what_was_not_modelled_and_a_failed_run_does_not_look_finished()
 {
    let finished = run_beside(&PROGRAM, "faults", "gpgpusim.config", "-gpgpu_n_clusters 3");
    finished
        .shows("\nwarpstep_unmodelled = cache hints\n")
        .shows("\nwarpstep_error = cudaErrorIllegalAddress\n");
    assert!(!finished.stdout.contains("exit detected"), "{finished:?}");
}

#[test]
fn a_gpgpusim_config_that_was_saved_as_text_is_not_passed_over() {
    let finished = run_beside(
        &PROGRAM,
        "limits",
        "gpgpusim.config.txt",
        "-gpgpu_n_clusters 3",
    );
    finished
        .exits(1)
        .says("gpgpusim.config.txt: this is not read under that name; rename it");
}
