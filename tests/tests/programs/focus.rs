//! Fast-forward and sampling.

use serde_json::Value;

use crate::support::{Finished, HEAT, launches, run};

/// Runs some steps of the example on a small GPU.
fn heat(steps: &str, options: &[&str]) -> (Finished, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let finished =
        run(&HEAT, steps, &[&["--gpu=rtx2060", "--stats", file.path().to_str().unwrap()], options].concat());
    (finished, launches(file.path()))
}

fn modes(launches: &[Value]) -> String {
    launches.iter().map(|launch| &launch["mode"].as_str().unwrap()[..1]).collect()
}

#[test]
fn only_the_chosen_launches_are_timed_and_the_others_have_no_cycles() {
    let (whole, all) = heat("5", &["--timing"]);
    for (options, expected) in [
        (&["--time-launches", "1,4-"][..], "ftfftt"),
        (&["--time-kernels", "heat_middle(float*)"], "tfffff"),
        (&["--time-kernels", "_Z6spread", "--time-launches", "0-2"], "fttfff"),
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
        [&launch["cycles"], &launch["timing"]["l2"]["global_read"]["misses"]]
            .map(|count| count.as_f64().unwrap())
    };
    let [whole, cold, warm] =
        [&["--timing"][..], &["--time-launches=3"], &["--time-launches=3", "--warm"]].map(third);
    assert!(
        [whole[1], warm[1]] == [0.0; 2] && cold[1] > 7000.0,
        "the plate has 8,192 sectors: {cold:?} {warm:?}"
    );
    assert!((warm[0] - whole[0]).abs() < (cold[0] - whole[0]).abs(), "{whole:?} {cold:?} {warm:?}");
}

#[test]
fn sampling_times_few_launches_and_marks_its_estimates() {
    let [(whole, all), (finished, sampled)] = ["--timing", "--sample"].map(|option| heat("100", &[option]));
    finished.is_clean().prints(&whole.stdout);
    let sum =
        |launches: &[Value], field| launches.iter().filter_map(|launch| launch[field].as_f64()).sum::<f64>();
    let error = (sum(&sampled, "cycles") + sum(&sampled, "estimated_cycles")) / sum(&all, "cycles") - 1.0;
    assert!(error.abs() < 0.03 && modes(&sampled).matches('t').count() < 20, "{error} {}", modes(&sampled));
    assert!(sampled.iter().all(|launch| launch["cycles"].is_null() == (launch["mode"] == "estimated")));
}

#[test]
fn a_choice_that_has_no_effect_is_named() {
    heat("1", &["--time-kernels", "spraed"]).0.exits(0).says("no launch was timed");
    run(&HEAT, "1", &["--timing", "--warm"]).exits(1).says("--warm needs");
    run(&HEAT, "1", &["--time-launches", "5-2"]).exits(2).says("`5-2` is no number or range");
}
