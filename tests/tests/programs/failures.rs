//! Launches that fault, are refused or are stopped: in the statistics, and in no figure.

use std::fs;

use serde_json::Value;

use crate::nested::NESTED;
use crate::support::{
    MISLEADING, MODES, RUNTIME, csv_rows, finish, launches, launches_of, run, warpstep,
};
use crate::sweep::Study;

const INVALID: &str = "cudaErrorInvalidValue";
const ILLEGAL: &str = "cudaErrorIllegalAddress";

/// Each launch's error, or `-` for null.
fn errors(launches: &[Value]) -> Vec<&str> {
    launches
        .iter()
        .map(|launch| launch.get("error").unwrap().as_str().unwrap_or("-"))
        .collect()
}

#[test]
fn refused_launches_keep_their_places_in_the_statistics() {
    for mode in MODES {
        let launches = launches_of(&MISLEADING, "refusals", mode);
        let too_large = "cudaErrorCooperativeLaunchTooLarge";
        assert_eq!(
            errors(&launches),
            [
                "-",
                INVALID,
                INVALID,
                too_large,
                "cudaErrorInvalidDeviceFunction",
                INVALID,
                "-"
            ]
        );
        assert!(
            launches
                .iter()
                .enumerate()
                .all(|(number, launch)| launch["id"] == number)
        );
        assert_eq!(
            [&launches[1]["name"], &launches[1]["mode"]],
            ["store", "refused"]
        );
        assert!(launches[1]["block"][0] == 2000 && launches[1]["cycles"].is_null());
    }
    finish(
        warpstep(&["run", "--timing"])
            .arg(&*MISLEADING)
            .arg("refusals")
            .env("WARPSTEP_QUIET", "0"),
    )
    .says("7 launches, ")
    .says("for 2 launches only; machine code: sass; ")
    .says(" W; 5 launches failed with cudaErrorCooperativeLaunchTooLarge, ");
}

#[test]
fn a_fault_is_the_error_of_every_launch_that_it_cuts_short_or_keeps_from_running() {
    for mode in MODES {
        assert_eq!(
            errors(&launches_of(&MISLEADING, "fault", mode)),
            [ILLEGAL; 4]
        );
    }
    assert_eq!(
        errors(&launches_of(&MISLEADING, "fault_beside", &["--timing"])),
        [ILLEGAL; 2]
    );
}

#[test]
fn a_launch_that_a_limit_stops_has_timed_out() {
    for (scenario, options) in [
        ("endless", &["--max-instructions=1000"][..]),
        ("endless", &["--timing", "--set=limits.cycles=5000"]),
        ("endless_in_stream", &["--timing", "--max-cycles=5000"]),
    ] {
        assert_eq!(
            errors(&launches_of(&MISLEADING, scenario, options)),
            ["cudaErrorLaunchTimeout"]
        );
    }
}

#[test]
fn a_launch_that_cannot_be_simulated_is_in_the_statistics() {
    let without_ptx = launches_of(&RUNTIME, "launch_without_ptx", &["--max-capability=75"]);
    assert_eq!(errors(&without_ptx)[0], "cudaErrorNoKernelImageForDevice");

    let folder = tempfile::tempdir().unwrap();
    let ptx =
        ".version 7.0\n.target sm_70\n.extern .func absent();\n.entry caller() { call absent; }";
    fs::write(folder.path().join("a.ptx"), ptx).unwrap();
    finish(warpstep(&["launch", "a.ptx", "--stats", "stats.json"]).current_dir(&folder)).exits(1);
    assert_eq!(
        errors(&launches(&folder.path().join("stats.json"))),
        ["cudaErrorNotSupported"]
    );
}

#[test]
fn a_launch_that_a_kernel_is_refused_has_its_parent() {
    let launches = launches_of(&NESTED, "calls", &[]);
    assert_eq!(
        errors(&launches[..4]),
        ["-", "-", "cudaErrorInvalidConfiguration", "-"]
    );
    assert!(launches[2]["name"] == "count" && launches[2]["parent"] == 0);
}

#[test]
fn a_run_with_a_failed_launch_has_failed_in_a_sweep_though_it_exits_with_0() {
    let program =
        |name: &str| format!("[[program]]\nname = '{name}'\ncommand = ['misleading', '{name}']\n");
    let study = Study::new(&["whole", "refusals", "fault"].map(program).concat());
    std::os::unix::fs::symlink(&*MISLEADING, study.path("misleading")).unwrap();
    study
        .sweep(&[])
        .exits(1)
        .says("4 of 4 launches failed: cudaErrorIllegalAddress in store");
    assert_eq!(study.statuses(), ["done", "failed", "failed"]);
    let row = &study.rows()[1];
    assert!(row["cycles"].is_empty() && row["failure"].starts_with("5 of 7 launches failed"));
}

#[test]
fn statistics_with_a_failed_launch_are_in_no_speed_up() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for scenario in ["whole", "fault"] {
        run(
            &MISLEADING,
            scenario,
            &["--timing", "--stats", path(scenario).to_str().unwrap()],
        )
        .exits(0);
    }
    finish(warpstep(&["report", "whole", "fault", "--csv", "kernels.csv"]).current_dir(&folder))
        .exits(0)
        .says("fault is in no figure");
    let page = fs::read_to_string(path("whole.html")).unwrap();
    assert!(page.contains("fault</td><td data-value=\"-1\">–<") && page.contains(ILLEGAL));
    let row = &csv_rows(&path("kernels.csv"))[1];
    assert_eq!(
        [&row["status"], &row["cycles"], &row["seconds"]],
        ["failed", "", ""]
    );
}
