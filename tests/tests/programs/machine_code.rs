//! Timing by the machine code that ptxas makes, and by the estimate of it.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{build, csv_rows, cuda13, finish, launches, launches_of, warpstep};

pub static KERNELS: LazyLock<PathBuf> = LazyLock::new(|| {
    let options = ["-cudart=shared", "-arch=sm_75", "-lineinfo"];
    build(&cuda13(), "machine_code.cu", "machine_code", &options)
});

fn timed(scenario: &str, kind: &str, options: &[&str]) -> Vec<Value> {
    let all_lines = "--set=statistics.lines=10000";
    let timing = ["--timing", "--machine-code", kind, all_lines];
    let launches = launches_of(&KERNELS, scenario, &[&timing, options].concat());
    for launch in &launches {
        assert_eq!(launch["machine_code"], kind, "{options:?}");
        assert_eq!(launch["unmodelled"], Value::Array(Vec::new()));
    }
    launches
}

/// How often a launch has issued machine instructions that have this in their text.
fn issued(launch: &Value, text: &str) -> u64 {
    let lines = launch["timing"]["lines"].as_array().unwrap();
    let instructions = lines
        .iter()
        .flat_map(|line| line["machine"].as_array().unwrap());
    instructions
        .filter(|instruction| instruction["text"].as_str().unwrap().contains(text))
        .map(|instruction| instruction["issued"].as_u64().unwrap())
        .sum()
}

fn sectors(launch: &Value, kind: &str) -> u64 {
    let lookups = launch["timing"]["l1"][kind].as_object().unwrap();
    lookups.values().map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn unrolled_loops_issue_each_access_and_barrier_once_on_every_target() {
    let estimated = timed("loops", "estimate", &[]);
    for gpu in [
        "--gpu=rtx2060",
        "--gpu=a100",
        "--gpu=rtx3070",
        "--set=capability=89",
        "--gpu=h100",
        "--set=capability=120",
    ] {
        let real = timed("loops", "sass", &[gpu]);
        assert_eq!(real.len(), 3);
        for ((real, estimated), turns) in real.iter().zip(&estimated).zip([1, 7, 40]) {
            assert_eq!(issued(real, "BAR.SYNC"), 2 * turns, "{gpu}");
            assert_eq!(issued(real, "STS"), turns, "{gpu}");
            assert_eq!(real["timing"]["shared_accesses"], 2 * turns, "{gpu}");
            assert_eq!(issued(real, ""), real["timing"]["slots"]["issued"]);
            assert_eq!(real["warp_instructions"], estimated["warp_instructions"]);
            assert_eq!(sectors(real, "global_write"), 4, "{gpu}");
        }
    }
}

#[test]
fn unrolled_loops_of_arithmetic_alone_issue_each_turn_once() {
    for gpu in ["--gpu=rtx2060", "--gpu=h100"] {
        let launches = timed("arithmetic", "sass", &[gpu]);
        assert_eq!(issued(&launches[0], "MUFU"), 1007, "{gpu}");
        assert_eq!(issued(&launches[1], "HMMA"), 1007, "{gpu}");
    }
}

#[test]
fn an_unrolled_chain_of_loads_past_the_l1_cache_waits_for_each() {
    let real = &timed("chain", "sass", &[])[0];
    let estimated = &timed("chain", "estimate", &[])[0];
    assert_eq!(issued(real, "LDG"), 900);
    let ratio = real["cycles"].as_f64().unwrap() / estimated["cycles"].as_f64().unwrap();
    assert!((0.95..1.05).contains(&ratio), "{ratio}");
}

#[test]
fn lanes_that_add_floats_to_one_shared_word_take_turns_by_any_address_and_kind() {
    for kind in ["sass", "estimate"] {
        for launch in timed("retries", kind, &[]) {
            let cycles_per_lane = launch["cycles"].as_u64().unwrap() / (32 * 32);
            assert!(
                (65..100).contains(&cycles_per_lane),
                "{kind}: {cycles_per_lane}"
            );
        }
    }
}

#[test]
fn spills_go_through_local_memory_with_either_kind() {
    for kind in ["sass", "estimate"] {
        let launches = timed("spills", kind, &["--gpu=rtx2060"]);
        for direction in ["local_write", "local_read"] {
            assert_eq!(sectors(&launches[0], direction), 0, "{kind}");
            // Over 32 of the 96 values have no register, and a warp's word is four sectors.
            let spilled = sectors(&launches[1], direction) / 4;
            assert!((32..64).contains(&spilled), "{kind}: {spilled}");
        }
    }
}

#[test]
fn registers_are_those_of_the_code_that_is_timed() {
    let origin = |kind, gpu| timed("loops", kind, &[gpu])[0]["resources_from"].take();
    assert_eq!(origin("sass", "--gpu=rtx2060"), "cubin");
    assert_eq!(origin("sass", "--gpu=h100"), "ptxas");
    assert_eq!(origin("estimate", "--gpu=h100"), "cubin");
}

#[test]
fn a_division_takes_its_slow_path_only_for_an_unusual_quotient() {
    let launches = timed("slow_paths", "sass", &[]);
    let calls = [0, 1].map(|launch| issued(&launches[launch], "CALL"));
    assert_eq!(calls, [0, 1]);
}

#[test]
fn the_closing_line_and_a_comparison_say_which_kind_was_used() {
    let folder = tempfile::tempdir().unwrap();
    for (option, kind) in [("auto", "sass"), ("estimate", "estimate")] {
        let mut command = warpstep(&["run", "--timing", "--machine-code", option, "--stats"]);
        command.arg(folder.path().join(format!("{kind}.json")));
        command.arg(&*KERNELS).arg("loops");
        finish(command.env("WARPSTEP_QUIET", "0"))
            .exits(0)
            .says(&format!("; machine code: {kind};"));
    }
    let page_of = |files: &[&str]| {
        let mut command = warpstep(&["report", "-o", "page.html", "--csv", "kernels.csv"]);
        finish(command.args(files).current_dir(&folder)).exits(0);
        fs::read_to_string(folder.path().join("page.html")).unwrap()
    };
    let page = page_of(&["sass.json"]);
    assert!(page.contains("Machine code: sass."));
    // A hot line has its source, its PTX and its machine instructions.
    for text in ["sum += words[32 * i", "ld.global", "LDG.E"] {
        assert!(page.contains(text), "{text}");
    }
    assert!(page_of(&["sass.json", "estimate.json"]).contains("and some by the estimate"));
    let rows = csv_rows(&folder.path().join("kernels.csv"));
    let kinds = Vec::from_iter(rows.iter().map(|row| &row["machine_code"]));
    assert_eq!(kinds, ["sass", "estimate"]);
}

#[test]
fn an_edited_kernel_is_assembled_and_keeps_its_occupancy() {
    let folder = tempfile::tempdir().unwrap();
    let mut extract = warpstep(&["inspect", "--extract", "."]);
    finish(extract.arg(&*KERNELS).current_dir(&folder)).exits(0);
    let original = fs::read_to_string(folder.path().join("machine_code.1.sm_75.ptx")).unwrap();
    let edit = original
        .replace("div.rn.f32", "min.f32")
        .replace('\n', "\r\n");
    fs::write(folder.path().join("my edit.ptx"), format!("\u{feff}{edit}")).unwrap();

    let mut command = warpstep(&[
        "run",
        "--timing",
        "--machine-code=sass",
        "--stats=stats.json",
    ]);
    command
        .arg(&*KERNELS)
        .arg("slow_paths")
        .current_dir(&folder);
    command.env("PTX_SIM_USE_PTX_FILE", "1");
    finish(command.env("PTX_SIM_KERNELFILE", "my edit.ptx")).exits(0);
    let edited = &launches(&folder.path().join("stats.json"))[0];
    assert_eq!([issued(edited, "FMNMX"), issued(edited, "MUFU")], [1, 0]);
    assert_eq!(
        edited["registers"],
        timed("slow_paths", "sass", &[])[0]["registers"]
    );
}
