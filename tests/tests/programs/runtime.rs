//! The runtime API. The scenarios in `runtime.cu` check each call's results themselves.

use serde_json::json;

use crate::support::{MODES, RUNTIME, build, cuda12, cuda13, finish, launches, run, warpstep};

#[test]
fn properties_and_attributes_fill_their_structures() {
    run(&RUNTIME, "properties", &[]).is_clean();
}

#[test]
fn pitched_copies_agree_for_any_thread_count() {
    for threads in ["1", "3"] {
        run(&RUNTIME, "copies", &["--threads", threads]).is_clean();
    }
}

#[test]
fn misuse_gives_errors_and_leaves_the_exit_code_alone() {
    run(&RUNTIME, "misuse", &[])
        .exits(0)
        .says("at most 96 threads");
}

#[test]
fn variables_get_their_first_values_again_after_a_reset() {
    run(&RUNTIME, "variables", &[]).is_clean();
}

#[test]
fn kernels_reach_host_memory_only_while_it_is_known() {
    run(&RUNTIME, "host_memory", &[])
        .exits(0)
        .says("illegal address");
}

#[test]
fn a_fault_shows_at_the_next_wait_and_lasts_until_a_reset() {
    let finished = run(&RUNTIME, "faults", &[]);
    finished
        .exits(0)
        .says("illegal address")
        .says("block: [0,0,0], thread: [0,0,0] Assertion `value > 0` failed.");
}

#[test]
fn kernels_print_when_the_program_waits() {
    let line = "kernel   2.2 -1099511627776\n";
    run(&RUNTIME, "printing", &[])
        .is_clean()
        .prints(&format!("launched\n{line}{line}host function\nwaited\n"));
}

#[test]
fn the_heap_can_be_resized_until_it_is_used() {
    run(&RUNTIME, "heap", &[]).is_clean();
}

#[test]
fn the_active_lanes_are_those_from_before_a_later_branch() {
    MODES
        .iter()
        .for_each(|mode| _ = run(&RUNTIME, "aggregation", mode).is_clean());
}

#[test]
fn host_threads_lose_no_work() {
    run(&RUNTIME, "threads", &[]).is_clean();
}

#[test]
fn host_memory_follows_what_is_touched_and_not_the_number_of_calls() {
    let file = tempfile::NamedTempFile::new().unwrap();
    run(
        &RUNTIME,
        "footprint",
        &["--stats", file.path().to_str().unwrap()],
    )
    .is_clean();
    assert_eq!(launches(file.path()).len(), 300_001);
}

#[test]
fn host_memory_does_not_grow_with_simulated_time() {
    run(
        &RUNTIME,
        "long_kernel",
        &["--timing", "--engine", "cranelift"],
    )
    .is_clean();
}

#[test]
fn addresses_keep_all_64_bits() {
    MODES
        .iter()
        .for_each(|mode| _ = run(&RUNTIME, "far_addresses", mode).is_clean());
}

#[test]
fn high_products_and_sines_of_large_angles_are_right() {
    run(&RUNTIME, "wide_arithmetic", &[]).is_clean();
}

#[test]
fn statistics_cover_exit_handlers_and_every_process_of_a_run() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("stats.json"),
        r#"{"format":1,"gpu":"h100","kernels":[{}]}"#,
    )
    .unwrap();
    let script = r#""$0" launches & "$0" launches; wait $!"#;
    let mut command = warpstep(&["run", "--stats", "stats.json", "--", "sh", "-c", script]);
    let finished = finish(command.arg(&*RUNTIME).current_dir(&folder));
    let addresses: Vec<_> = finished.exits(5).stdout.lines().collect();
    assert_eq!(addresses[0], addresses[1], "device addresses repeat");

    let launches = launches(&folder.path().join("stats.json"));
    assert_eq!(launches.len(), 6);
    let first = &launches[0];
    assert_eq!(
        json!([first["name"], first["grid"], first["block"]]),
        json!(["add", [2, 3, 1], [33, 1, 1]])
    );
    assert_eq!(
        json!([first["cycles"], first["resources_from"]]),
        json!([null, "cubin"])
    );
    let count = |name| first[name].as_u64().unwrap();
    assert!(count("warp_instructions") > 0);
    assert_eq!(
        count("thread_instructions") * 2,
        count("warp_instructions") * 33
    );
    assert_eq!(
        launches
            .iter()
            .filter(|launch| launch["shared_bytes"] == 400)
            .count(),
        2
    );
}

#[test]
fn an_ignored_unsupported_call_is_named_once_and_fails_the_run() {
    let finished = run(&RUNTIME, "unsupported", &[]);
    finished.exits(1).prints("carried on\n");
    assert_eq!(
        finished
            .stderr
            .matches("cudaIpcGetMemHandle is not supported")
            .count(),
        1
    );
}

#[test]
fn a_kernel_without_ptx_fails_the_run_only_if_it_is_launched() {
    let options = ["--max-capability", "75"];
    run(&RUNTIME, "ask_without_ptx", &options)
        .exits(0)
        .says("has no PTX that can be used");
    let launched = run(&RUNTIME, "launch_without_ptx", &options);
    launched
        .exits(1)
        .says("cannot launch add")
        .says("PTX: compute_80")
        .says("cap: 75")
        .says("arch=compute_75");
}

#[test]
fn cuda_12_gets_its_own_structures_and_errors() {
    let Some(toolkit) = cuda12() else {
        return eprintln!("skipped: WARPSTEP_CUDA12 is not set");
    };
    let shared = ["-cudart=shared", "--default-stream=per-thread"];
    for (name, options) in [("runtime-12", &shared[..]), ("runtime-12-static", &[])] {
        let program = build(&toolkit, "runtime.cu", name, options);
        for scenario in ["properties", "copies", "misuse", "variables", "host_memory"] {
            run(&program, scenario, &[]).exits(0);
        }
        crate::edit::check_edit(&program);
    }
}

#[test]
fn a_reduction_that_lacks_its_last_barrier_gives_what_a_gpu_does_and_is_still_a_race() {
    let program = build(&cuda13(), "late_reader.cu", "late_reader", &[]);
    let estimate = ["--timing", "--machine-code=estimate"];
    for options in [&[][..], &["--timing"], &estimate] {
        run(&program, "", options).is_clean().prints("0 wrong\n");
    }
    run(&program, "", &["--check", "race"]).says("data race within a block");
}
