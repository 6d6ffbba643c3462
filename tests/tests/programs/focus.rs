//! Fast-forward and sampling.

use serde_json::Value;

use crate::support::{Finished, HEAT, MISLEADING, launches, launches_of, run};

/// Runs some steps of the example on a small GPU.
fn heat(steps: &str, options: &[&str]) -> (Finished, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let finished = run(
        &HEAT,
        steps,
        &[
            &["--gpu=rtx2060", "--stats", file.path().to_str().unwrap()],
            options,
        ]
        .concat(),
    );
    (finished, launches(file.path()))
}

pub fn modes(launches: &[Value]) -> String {
    launches
        .iter()
        .map(|launch| &launch["mode"].as_str().unwrap()[..1])
        .collect()
}

/// Timed and estimated.
pub fn total_cycles(launches: &[Value]) -> f64 {
    launches
        .iter()
        .filter_map(|launch| {
            launch["cycles"]
                .as_f64()
                .or(launch["estimated_cycles"].as_f64())
        })
        .sum()
}

#[test]
fn only_the_chosen_launches_are_timed_and_the_others_have_no_cycles() {
    let (whole, all) = heat("5", &["--timing"]);
    for (options, expected) in [
        (&["--time-launches", "1,4-"][..], "ftfftt"),
        (&["--time-kernels", "heat_middle(float*)"], "tfffff"),
        (
            &["--time-kernels", "_Z6spread", "--time-launches", "0-2"],
            "fttfff",
        ),
    ] {
        let (finished, launches) = heat("5", options);
        finished.is_clean().prints(&whole.stdout);
        assert_eq!(modes(&launches), expected);
        for (launch, timed) in launches.iter().zip(&all) {
            assert_eq!(launch["cycles"].is_null(), launch["mode"] == "functional");
            assert_eq!(launch["thread_instructions"], timed["thread_instructions"]);
        }
    }
}

#[test]
fn warming_leaves_the_data_of_skipped_launches_in_the_cache() {
    let third = |options: &[&str]| {
        let launch = heat("3", options).1.swap_remove(3);
        [
            &launch["cycles"],
            &launch["timing"]["l2"]["global_read"]["misses"],
        ]
        .map(|count| count.as_f64().unwrap())
    };
    let [whole, cold, warm] = [
        &["--timing"][..],
        &["--time-launches=3"],
        &["--time-launches=3", "--warm"],
    ]
    .map(third);
    assert!(
        [whole[1], warm[1]] == [0.0; 2] && cold[1] > 6000.0,
        "the plate has 8,192 sectors: {cold:?} {warm:?}"
    );
    assert!(
        (warm[0] - whole[0]).abs() < (cold[0] - whole[0]).abs(),
        "{whole:?} {cold:?} {warm:?}"
    );
}

#[test]
fn warming_leaves_the_latest_lines_and_leaves_them_dirty() {
    for scenario in ["forwards", "backwards"] {
        let norm = |options: &[&str]| {
            let launch = launches_of(
                &MISLEADING,
                scenario,
                &[&["--gpu=rtx2060"], options].concat(),
            )
            .swap_remove(1);
            let dram = &launch["timing"]["dram"];
            [
                &launch["cycles"],
                &dram["read_sectors"],
                &dram["write_sectors"],
            ]
            .map(|count| count.as_f64().unwrap())
        };
        let whole = norm(&["--timing"]);
        let warm = norm(&["--time-launches=1", "--warm"]);
        let is_close = whole
            .iter()
            .zip(warm)
            .all(|(whole, warm)| (warm / whole - 1.0).abs() < 0.1);
        assert!(is_close, "{scenario}: {whole:?} {warm:?}");
    }
}

#[test]
fn sampling_sees_launches_that_differ_only_in_their_accesses() {
    for scenario in ["banks", "sectors", "lines", "atomics", "local", "constants"] {
        let [all, sampled] = ["--timing", "--sample"]
            .map(|mode| launches_of(&MISLEADING, scenario, &["--gpu=rtx2060", mode]));
        assert!(
            total_cycles(&all[100..101]) > 1.25 * total_cycles(&all[50..51]),
            "{scenario} has no slow launches"
        );
        let error = total_cycles(&sampled) / total_cycles(&all) - 1.0;
        let modes = modes(&sampled);
        assert!(
            error.abs() < 0.03 && modes.matches('t').count() < 30,
            "{scenario}: {error} {modes}"
        );
    }
}

#[test]
fn sampling_times_few_launches_and_marks_its_estimates() {
    let [(whole, all), (finished, sampled)] =
        ["--timing", "--sample"].map(|option| heat("100", &[option]));
    finished.is_clean().prints(&whole.stdout);
    let error = total_cycles(&sampled) / total_cycles(&all) - 1.0;
    assert!(
        error.abs() < 0.03 && modes(&sampled).matches('t').count() < 20,
        "{error} {}",
        modes(&sampled)
    );
    assert!(
        sampled
            .iter()
            .all(|launch| launch["cycles"].is_null() == (launch["mode"] == "estimated"))
    );
}

#[test]
fn a_choice_that_has_no_effect_is_named() {
    heat("1", &["--time-kernels", "spraed"])
        .0
        .exits(0)
        .says("no launch was timed");
    run(&HEAT, "1", &["--timing", "--warm"])
        .exits(1)
        .says("--warm needs");
    run(&HEAT, "1", &["--time-launches", "5-2"])
        .exits(2)
        .says("`5-2` is no number or range");
}
