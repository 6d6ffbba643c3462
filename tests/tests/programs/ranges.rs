//! NVTX ranges, in the statistics, the timeline and the report.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json as value};

use crate::support::{
    MODES, build, csv_rows, cuda13, finish, json, launches, launches_of, run, warpstep,
};

static RANGES: LazyLock<PathBuf> = LazyLock::new(|| {
    assert!(
        cuda13().join("include/nvtx3").exists(),
        "the toolkit lacks NVTX's headers; if it is in target/toolkits, remove it, and it is fetched again"
    );
    build(
        &cuda13(),
        "ranges.cu",
        "ranges",
        &["-rdc=true", "-arch=sm_75"],
    )
});

fn ranges_of(scenario: &str, options: &[&str]) -> Value {
    let launches = launches_of(&RANGES, scenario, options);
    launches
        .iter()
        .map(|launch| launch["ranges"].clone())
        .collect()
}

#[test]
fn each_form_of_range_reaches_the_statistics() {
    run(&RANGES, "forms", &[]).is_clean();
    let expected = value!([
        ["plain \"\u{fffd}", "wide é", "ex"],
        ["outer", "net:registered"],
        ["net:registered"],
        ["net:second"],
        ["(unnamed)", "(unnamed)", "(unnamed)"],
    ]);
    assert_eq!(ranges_of("forms", &[]), expected);
}

#[test]
fn threads_children_graphs_and_refused_launches_have_the_ranges_of_their_call() {
    let expected = value!([
        ["process", "worker"],
        ["main"],
        ["main"],
        ["main", "replay"],
        ["main", "replay"]
    ]);
    for mode in MODES {
        assert_eq!(ranges_of("carriers", mode), expected);
    }
}

#[test]
fn a_launch_carries_only_the_latest_of_very_many_ranges() {
    let latest = Vec::from_iter((936..1000).map(|turn| turn.to_string()));
    assert_eq!(ranges_of("unbalanced", &[]), value!([latest]));
}

#[test]
fn a_tool_that_the_user_has_named_stays() {
    let mut command = warpstep(&["run", "sh", "-c", "echo $NVTX_INJECTION64_PATH"]);
    finish(command.env("NVTX_INJECTION64_PATH", "mine.so")).prints("mine.so\n");
}

#[test]
fn the_timeline_and_the_report_give_time_by_range() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let mut command = warpstep(&[
        "run",
        "--timing",
        "--stats=a.json",
        "--timeline=timeline.json",
    ]);
    finish(command.arg(&*RANGES).arg("layers").current_dir(&folder)).is_clean();
    let launches = launches(&file("a.json"));
    assert!(launches[8].get("ranges").is_none());

    let timeline = json(&file("timeline.json"));
    let events = timeline["traceEvents"].as_array().unwrap();
    let slices = |name: &str| Vec::from_iter(events.iter().filter(|event| event["name"] == name));
    assert_eq!(slices("mlp").len(), 2);
    let second = slices("=second")[0];
    let start = second["ts"].as_f64().unwrap();
    let end = start + second["dur"].as_f64().unwrap();
    let is_at = |time: f64, seconds: &Value| (time - 1e6 * seconds.as_f64().unwrap()).abs() < 0.002;
    assert!(is_at(start, &launches[4]["start_seconds"]));
    assert!(is_at(end, &launches[7]["end_seconds"]));
    assert_eq!(second["args"]["launches"], 4);

    // The second report replaces the first one's files.
    for _ in 0..2 {
        finish(warpstep(&["report", "a.json", "--ranges-csv=a.csv"]).current_dir(&folder)).exits(0);
    }
    let rows = csv_rows(&file("a.csv"));
    let paths = Vec::from_iter(rows.iter().map(|row| &row["range_path"]));
    assert_eq!(
        paths[2..],
        [
            "<b>first</b> / mlp",
            "'=second",
            "'=second / attention",
            "'=second / mlp"
        ]
    );
    let cycles = |launch: &Value| launch["cycles"].as_u64().unwrap();
    let expected: u64 = launches[4..8].iter().map(cycles).sum();
    assert_eq!(rows[3]["cycles"], expected.to_string());

    let page = fs::read_to_string(file("a.html")).unwrap();
    assert!(page.contains(">&lt;b&gt;first&lt;/b&gt; / mlp<") && page.contains(">mlp<"));
    assert!(!page.contains("<b>first"));
}
