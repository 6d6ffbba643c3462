//! Dynamic parallelism, in both modes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{MODES, build, cuda12, cuda13, launches, run};

pub static NESTED: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        &cuda13(),
        "nested.cu",
        "nested",
        &["-rdc=true", "-lcudadevrt"],
    )
});

/// Each launch's name and parent.
fn family(program: &Path, mode: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    run(
        program,
        "waits",
        &[mode, &["--stats", file.path().to_str().unwrap()]].concat(),
    )
    .is_clean();
    let describe = |(index, launch): (usize, &Value)| {
        assert_eq!(
            (&launch["id"], launch["cycles"].is_u64()),
            (&index.into(), !mode.is_empty())
        );
        json!([launch["name"], launch["parent"]])
    };
    launches(file.path())
        .iter()
        .enumerate()
        .map(describe)
        .collect()
}

fn check_calls(program: &Path, mode: &[&str]) {
    run(program, "calls", mode)
        .exits(0)
        .prints("cudaErrorInvalidConfiguration: no error\n")
        .says("2000");
}

#[test]
fn children_precede_tail_launches_and_are_listed_with_their_parents() {
    let expected = json!([
        ["branch", null],
        ["branch", 0],
        ["note", 1],
        ["note", 1],
        ["note", 0],
        ["note", 0],
        ["note", null]
    ]);
    MODES
        .iter()
        .for_each(|mode| assert_eq!(family(&NESTED, mode), expected));
}

#[test]
fn children_overlap_their_parent_and_each_other() {
    run(&NESTED, "overlap", &["--timing"])
        .is_clean()
        .prints("2");
}

#[test]
fn kernels_use_streams_events_memory_and_errors() {
    MODES.iter().for_each(|mode| check_calls(&NESTED, mode));
}

#[test]
fn endless_nesting_is_stopped_and_a_childs_fault_reaches_the_host() {
    for mode in MODES {
        run(&NESTED, "limits", mode)
            .exits(0)
            .says("nest more than 100 deep")
            .says("in kernel count");
    }
}

#[test]
fn cdp1_kernels_wait_for_their_children() {
    let Some(toolkit) = cuda12() else {
        return eprintln!("skipped: WARPSTEP_CUDA12 is not set");
    };
    let options = ["-rdc=true", "-DCUDA_FORCE_CDP1_IF_SUPPORTED", "-lcudadevrt"];
    let program = build(&toolkit, "nested.cu", "nested-cdp1", &options);
    // ptxas has no CDP1 for an H100.
    let timing = ["--timing", "--machine-code=estimate"];
    for mode in [&[][..], &timing] {
        let family = family(&program, mode);
        let launches = family.as_array().unwrap();
        assert_eq!(launches[..2], [json!(["await", null]), json!(["await", 0])]);
        assert_eq!(launches.len(), 7);
        assert!(launches.contains(&json!(["count", 1])));
        check_calls(&program, mode);
        run(&program, "limits", mode)
            .exits(0)
            .says("at most 24 deep")
            .says("in kernel count");
    }
    run(&program, "overlap", &timing).is_clean().prints("3");
    // Its three blocks could keep the children from both SMs.
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = [
        "--timing",
        "--machine-code=estimate",
        "--set=sms=2",
        "--stats",
        file.path().to_str().unwrap(),
    ];
    run(&program, "waits", &options).is_clean();
    let unmodelled = launches(file.path())[0]["unmodelled"].to_string();
    assert!(unmodelled.contains("waiting for child launches"));
}
