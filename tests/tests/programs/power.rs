//! Energy and power of whole programs, in every output.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{
    build, csv_rows, cuda13, finish, json, launches, launches_of, libraries, run, warpstep,
};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        &cuda13(),
        "power.cu",
        "power",
        &["-cudart=shared", "-arch=sm_90", "-ldl"],
    )
});

/// With these, the scenario `repeats` is throttled after its first few launches.
const LIMITED: [&str; 3] = [
    "--timing",
    "--set=power.limit_watts=220",
    "--set=power.period_ns=30000",
];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn sum(launches: &[Value], field: &str) -> f64 {
    launches
        .iter()
        .filter_map(|launch| launch[field].as_f64())
        .sum()
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, tolerance: f64) {
    assert!(
        (found / wanted - 1.0).abs() <= tolerance,
        "{found} is not near {wanted}"
    );
}

/// Runs the command in a folder, with its closing line.
fn in_folder(folder: &Path, arguments: &[&str]) -> String {
    let arguments = arguments.iter().map(|&argument| match argument {
        "PROGRAM" => PROGRAM.to_str().unwrap(),
        _ => argument,
    });
    let finished = finish(
        warpstep(&Vec::from_iter(arguments))
            .current_dir(folder)
            .env("WARPSTEP_QUIET", "0"),
    );
    finished.exits(0).stderr.clone()
}

#[test]
fn components_sum_to_the_total_and_zeros_cost_less_than_random_data() {
    for machine_code in ["--machine-code=sass", "--machine-code=estimate"] {
        let all = launches_of(&PROGRAM, "data", &["--timing", machine_code]);
        for launch in &all {
            let components = launch["timing"]["energy"].as_object().unwrap();
            assert_near(
                components.values().map(number).sum(),
                number(&launch["joules"]),
                1e-12,
            );
        }
        let growth = |launch: usize, component: &str| {
            number(&all[launch + 2]["timing"]["energy"][component])
                / number(&all[launch]["timing"]["energy"][component])
        };
        for component in ["fp32", "register_file", "shared_memory", "l2"] {
            assert!(growth(0, component) > 1.5, "{component}");
        }
        assert!(growth(1, "tensor_fp16") > 3.0);
        assert_near(growth(0, "front_end"), 1.0, 1e-9);
        assert_eq!(all[0]["timing"]["energy"]["tensor_fp16"], 0.0);
    }
}

#[test]
fn energy_and_throttling_are_the_same_on_any_number_of_threads_and_either_engine() {
    let figures = |option: &str| {
        let all = launches_of(&PROGRAM, "repeats", &[&LIMITED[..], &[option]].concat());
        Vec::from_iter(
            all.iter()
                .map(|launch| (launch["joules"].clone(), launch["timing"].clone())),
        )
    };
    let expected = figures("--threads=1");
    assert_eq!(expected[0].1["throttled_cycles"], 0);
    assert!(number(&expected[23].1["clock_khz"]) < 1_900_000.0);
    for option in ["--threads=2", "--threads=5", "--engine=llvm"] {
        assert!(figures(option) == expected, "{option}");
    }
}

#[test]
fn the_closing_line_the_csv_the_timeline_and_the_report_agree() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let options = [
        "run",
        "--timing",
        "--stats=s.json",
        "--timeline=t.json",
        "--",
        "PROGRAM",
        "overlapping",
    ];
    let line = in_folder(folder, &options);
    in_folder(
        folder,
        &["report", "s.json", "--csv=s.csv", "--output=s.html"],
    );
    let all = launches(&folder.join("s.json"));
    let row = &csv_rows(&folder.join("s.csv"))[0];
    let cell = |column: &str| row[column].parse::<f64>().unwrap();

    assert_near(cell("joules"), sum(&all, "joules"), 1e-6);
    assert_near(cell("watts"), cell("joules") / cell("seconds"), 1e-6);
    assert_near(
        cell("joule_seconds"),
        cell("joules") * cell("seconds"),
        1e-6,
    );

    // In the run's total, the idle board counts once for the time that the two share.
    let shared = cell("timing.overlapped_cycles") / cell("cycles");
    assert!(shared > 0.2);
    let at_rest = cell("timing.energy.idle") + cell("timing.energy.leakage");
    assert_near(cell("timing.overlapped_joules"), at_rest * shared, 0.01);
    let joules = cell("joules") - cell("timing.overlapped_joules");
    let watts = joules / (cell("seconds") * (1.0 - shared));
    let closing = format!("; {:.2} mJ at {watts:.0} W;", joules * 1e3);
    assert!(line.contains(&closing), "{line}");

    let events = json(&folder.join("t.json"));
    let samples = events["traceEvents"].as_array().unwrap().iter();
    let peak = samples
        .filter_map(|event| event["args"]["watts"].as_f64())
        .fold(0.0, f64::max);
    assert!((cell("watts") * 0.8..700.0).contains(&peak), "{peak}");
    let page = fs::read_to_string(folder.join("s.html")).unwrap();
    assert!(
        page.contains("power.svg") && page.contains("Energy × time") && !page.contains("are rough")
    );
}

#[test]
fn throttling_slows_launches_that_overlap_and_leaves_their_cycles() {
    let totals = |options: &[&str]| {
        let all = launches_of(&PROGRAM, "staggered", options);
        let timing = Vec::from_iter(all.iter().map(|launch| launch["timing"].clone()));
        let ends = all.iter().map(|launch| number(&launch["end_seconds"]));
        let seconds = ends.fold(0.0, f64::max) - number(&all[0]["start_seconds"]);
        let cycles = sum(&all, "cycles") - sum(&timing, "overlapped_cycles");
        let joules = sum(&all, "joules") - sum(&timing, "overlapped_joules");
        (cycles, seconds, joules / seconds)
    };
    let (free_cycles, free_seconds, free_watts) = totals(&["--timing"]);
    let (cycles, seconds, watts) = totals(&LIMITED);
    assert_near(cycles, free_cycles, 0.05);
    assert!(
        seconds > 1.15 * free_seconds,
        "{seconds} beside {free_seconds}"
    );
    assert!(
        (210.0..free_watts * 0.8).contains(&watts),
        "{watts} beside {free_watts}"
    );
}

#[test]
fn each_gpu_adds_its_own_idle_power() {
    let all = launches_of(&PROGRAM, "two_gpus", &["--timing", "--gpus=2"]);
    assert!(number(&all[1]["timing"]["overlapped_cycles"]) > 0.0);
    assert_eq!(all[1]["timing"]["overlapped_joules"], 0.0);
}

#[test]
fn other_presets_are_marked_as_rough_and_compared_by_energy() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    in_folder(
        folder,
        &["run", "--timing", "--stats=a.json", "--", "PROGRAM", "data"],
    );
    let line = in_folder(
        folder,
        &[
            "run",
            "--timing",
            "--gpu=rtx5090",
            "--stats=b.json",
            "--",
            "PROGRAM",
            "data",
        ],
    );
    assert!(line.contains("; roughly "), "{line}");
    in_folder(
        folder,
        &[
            "report",
            "a.json",
            "b.json",
            "--output=s.html",
            "--plot=joules",
        ],
    );
    let page = fs::read_to_string(folder.join("s.html")).unwrap();
    assert!(page.contains("energy-against-time.svg") && page.contains("are rough"));
}

#[test]
fn a_sampled_run_estimates_energy_and_is_throttled_like_a_whole_one() {
    let whole = launches_of(&PROGRAM, "repeats", &LIMITED);
    let sampled = launches_of(&PROGRAM, "repeats", &[&LIMITED[..], &["--sample"]].concat());
    assert!(sum(&sampled, "estimated_joules") > sum(&sampled, "joules"));
    for field in ["joules", "seconds"] {
        let estimate = sum(&sampled, field) + sum(&sampled, &format!("estimated_{field}"));
        assert_near(estimate, sum(&whole, field), 0.05);
    }
}

#[test]
fn nvml_gives_the_simulated_energy_power_and_clock() {
    run(&PROGRAM, "sensors", &[])
        .is_clean()
        .prints("status 3\n");
    let all = launches_of(&PROGRAM, "sensors", &LIMITED);
    let printed = run(&PROGRAM, "sensors", &LIMITED).stdout;
    let numbers = Vec::from_iter(
        printed
            .split_whitespace()
            .map(|text| text.parse::<f64>().unwrap()),
    );
    // The program's two copies, and the time that they take, come on top of its launches.
    let launched = sum(&all, "joules") * 1e3;
    assert!(
        (launched..launched + 80.0).contains(&numbers[0]),
        "{printed} beside {launched}"
    );
    assert_near(numbers[1], 220_000.0, 0.05);
    assert_near(
        numbers[2],
        number(&all[23]["timing"]["clock_khz"]) / 1e3,
        0.03,
    );
    assert_eq!(numbers[3], 220_000.0);
}

#[test]
fn gpgpu_sims_option_writes_accelwattchs_report() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("accelwattch_power_report.log");
    for enabled in [0, 1] {
        let options = format!("-gpgpu_n_clusters 16\n-power_simulation_enabled {enabled}\n");
        fs::write(folder.path().join("gpgpusim.config"), options).unwrap();
        let mut program = Command::new(&*PROGRAM);
        finish(
            program
                .arg("data")
                .current_dir(&folder)
                .env("LD_LIBRARY_PATH", libraries()),
        )
        .exits(0);
        assert_eq!(report.exists(), enabled == 1);
    }
    // Its scripts find the power four lines after a kernel's name, and then 33 components.
    let text = fs::read_to_string(report).unwrap().replace(' ', "");
    let lines = Vec::from_iter(text.lines());
    let starts =
        Vec::from_iter((0..lines.len()).filter(|&line| lines[line].starts_with("kernel_name=_Z")));
    assert_eq!(starts.len(), 4);
    for start in starts {
        let value = |line: &str| line.split_once('=').unwrap().1.parse::<f64>().unwrap();
        assert!(
            lines[start + 4].starts_with("kernel_avg_power=")
                && lines[start + 5].starts_with("gpu_avg_IBP,=")
        );
        assert!(lines[start + 37].starts_with("gpu_avg_STATICP="));
        let components = lines[start + 5..start + 38].iter().map(|line| value(line));
        assert_near(components.sum(), value(lines[start + 4]), 1e-4);
    }
}
