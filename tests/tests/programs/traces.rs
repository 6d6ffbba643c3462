//! Traces of issues and of memory, the warps in a timeline, and stalls and misses by line.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use crate::plugins::RESEARCH;
use crate::support::{json, launches_of, run};

fn rows(path: &Path) -> Vec<BTreeMap<String, String>> {
    let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
    let cells = |row: parquet::record::Row| {
        let columns = row.get_column_iter();
        columns
            .map(|(name, cell)| (name.clone(), cell.to_string().replace('"', "")))
            .collect()
    };
    reader
        .get_row_iter(None)
        .unwrap()
        .map(|row| cells(row.unwrap()))
        .collect()
}

fn sum(counts: &Value) -> u64 {
    counts
        .as_object()
        .unwrap()
        .values()
        .map(|count| count.as_u64().unwrap())
        .sum()
}

#[test]
fn the_chosen_launches_traces_agree_with_their_counters_and_replace_earlier_ones() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("my traces");
    let trace = [
        "--trace",
        folder.to_str().unwrap(),
        "--set=launch.flushes_l2=true",
    ];
    run(&RESEARCH, "values", &trace).exits(0);
    assert_eq!(folder.read_dir().unwrap().count(), 9);
    fs::write(folder.join("launch-mine.issues.parquet"), "").unwrap();
    let launches = launches_of(
        &RESEARCH,
        "values",
        &[&trace[..], &["--trace-launches=1"]].concat(),
    );
    assert_eq!(folder.read_dir().unwrap().count(), 4);

    let timing = &launches[1]["timing"];
    let issues = rows(&folder.join("launch-1.issues.parquet"));
    assert_eq!(issues.len() as u64, sum(&timing["mix"]));
    let load = issues.iter().find(|row| row["class"] == "load").unwrap();
    assert!(load["instruction"].starts_with("LDG") && load["lanes"] == u32::MAX.to_string());
    let waited = issues
        .iter()
        .find(|row| row["reason"] == "long_scoreboard")
        .unwrap();
    assert!(waited["stalled"].parse::<u64>().unwrap() > 300);

    let accesses = rows(&folder.join("launch-1.accesses.parquet"));
    let reads = Vec::from_iter(accesses.iter().filter(|row| row["kind"] == "global_read"));
    assert_eq!([&reads[0]["cache"], &reads[1]["cache"]], ["l1", "l2"]);
    for read in &reads {
        assert_eq!(
            [&read["line"], &read["address"], &read["hit"]],
            [&load["line"], &reads[0]["address"], "0"]
        );
    }
    let commands = rows(&folder.join("launch-1.dram.parquet"));
    assert!(
        commands
            .iter()
            .any(|row| row["command"] == "read" && row["line"] == load["line"])
    );

    run(
        &RESEARCH,
        "values",
        &[&trace[..], &["--trace-launches=99"]].concat(),
    )
    .exits(0)
    .says("no timed launch is among --trace-launches");
    run(&RESEARCH, "values", &["--timing", "--trace-launches=1"])
        .exits(1)
        .says("needs --trace");
    run(&RESEARCH, "values", &["--trace=research.cu"])
        .exits(1)
        .says("cannot write traces in");
}

#[test]
fn a_timeline_shows_each_instruction_of_a_warp_one_after_another() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let options = [
        "--timing",
        "--set=statistics.pipeline_blocks=1",
        "--timeline",
        file.path().to_str().unwrap(),
    ];
    let launches = launches_of(&RESEARCH, "values", &options);
    let timeline = json(file.path());
    let events = timeline["traceEvents"].as_array().unwrap();
    let issues = Vec::from_iter(
        events
            .iter()
            .filter(|event| event["args"]["reason"].is_string()),
    );
    assert_eq!(issues.len() as u64, 3 * sum(&launches[0]["timing"]["mix"]));
    let nanoseconds = |event: &Value, field| (event[field].as_f64().unwrap() * 1000.0).round();
    assert!(
        issues.is_sorted_by(
            |a, b| nanoseconds(a, "ts") + nanoseconds(a, "dur") <= nanoseconds(b, "ts")
        )
    );
    assert!(
        events
            .iter()
            .any(|event| event["name"] == "long_scoreboard")
    );
    assert!(events.iter().any(|event| {
        event["args"]["name"]
            .as_str()
            .is_some_and(|name| name.ends_with("block 0, warp 00"))
    }));
}

#[test]
fn each_line_has_its_stalls_and_misses_by_reason() {
    let launch = &launches_of(
        &RESEARCH,
        "values",
        &["--timing", "--set=statistics.misses=true"],
    )[0];
    let lines = launch["timing"]["lines"].as_array().unwrap();
    assert!(
        lines
            .iter()
            .all(|line| line["stalled"] == sum(&line["stalls"]))
    );
    assert!(lines[0]["stalls"]["long_scoreboard"].as_u64().unwrap() > 200);
    let load = lines
        .iter()
        .find(|line| {
            line["instruction"]
                .as_str()
                .unwrap()
                .starts_with("ld.global")
        })
        .unwrap();
    assert_eq!(
        [&load["misses"]["l1"]["cold"], &load["misses"]["l2"]["hits"]],
        [1, 1]
    );
    assert_eq!(launch["timing"]["misses"]["l1"]["cold"], 2);
}
