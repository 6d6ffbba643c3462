//! The figures of `warpstep report`, from statistics whose values the tests choose.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::report::{HOSTILE, report};
use crate::support::{Finished, csv_rows, sources};

/// One launch at 1 GHz. `timing` has its counters.
fn launch(cycles: u64, timing: Value) -> Value {
    json!({
        "name": "kernel", "warp_instructions": 1000, "thread_instructions": 32000, "host_seconds": 1,
        "cycles": cycles, "seconds": cycles as f64 / 1e9, "timing": timing,
    })
}

fn statistics(launches: &[Value]) -> Value {
    json!({"format": 1, "gpu": "h100", "kernels": launches})
}

/// A folder with one input of a report.
struct Results {
    folder: TempDir,
    input: &'static str,
}

impl Results {
    fn of_file(statistics: &Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.json"), statistics.to_string()).unwrap();
        Self {
            folder,
            input: "a.json",
        }
    }

    /// Each run is a program and its values, as in `bfs 32768`, with its one launch.
    fn of_sweep(axes: &[&str], runs: impl IntoIterator<Item = (String, Value)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // The first release's sums have no seconds, so the report sums `stats.json` again.
        let old_sums = sources()
            .join("../stored/format-1/study.results/runs/heat/9c0ee2c43291966f/result.json");
        let mut listed = Vec::new();
        for (number, (names, launch)) in runs.into_iter().enumerate() {
            let path = format!("runs/{number}");
            let run = folder.path().join(&path);
            fs::create_dir_all(&run).unwrap();
            fs::copy(&old_sums, run.join("result.json")).unwrap();
            fs::write(run.join("stats.json"), statistics(&[launch]).to_string()).unwrap();
            let names: Vec<_> = names.split(' ').collect();
            listed.push(json!({"program": names[0], "values": names[1..], "path": path}));
        }
        let index =
            json!({"format": 1, "source": 0, "title": "study", "axes": axes, "runs": listed});
        fs::write(folder.path().join("sweep.json"), index.to_string()).unwrap();
        Self { folder, input: "." }
    }

    fn of_cycles(axes: &[&str], runs: &[(&str, u64)]) -> Self {
        let run = |&(names, cycles): &(&str, u64)| (names.to_owned(), launch(cycles, json!({})));
        Self::of_sweep(axes, runs.iter().map(run))
    }

    fn report(&self, options: &[&str]) -> Finished {
        let outputs = [self.input, "-o", "page.html", "--svg", "."];
        report(self.folder.path(), &[&outputs, options].concat())
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap()
    }

    /// What each bar or marker of a figure says of itself.
    fn points(&self, file: &str) -> Vec<String> {
        between(&self.read(file), "<title>", "</title>")
    }

    fn has(&self, file: &str, texts: &[&str]) {
        let contents = self.read(file);
        for text in texts {
            assert!(contents.contains(text), "{file} lacks {text}: {contents}");
        }
    }
}

fn between(text: &str, start: &str, end: &str) -> Vec<String> {
    let pieces = text.split(start).skip(1);
    pieces
        .map(|piece| piece.split_once(end).unwrap().0.to_owned())
        .collect()
}

/// A mechanism that is off, and then on with a counter of its own.
fn throttled() -> Results {
    let off = json!({"dram": {"row_hits": 30}, "l1": {"global_read": {"hits": 1}}, "l2": {"global_read": {"hits": 2}}});
    let mut on = off.clone();
    on["observed"] =
        json!({"throttle": {"held_back": {"cycles": 250}}, "next-line": {"useful": {"lines": 7}}});
    let runs = [
        ("bfs false".into(), launch(1000, off)),
        ("bfs true".into(), launch(500, on)),
    ];
    Results::of_sweep(&["throttle.enabled"], runs)
}

#[test]
fn a_plot_of_a_sampled_run_says_whether_it_counts_the_estimated_launches() {
    let estimated = json!({
        "name": "kernel", "warp_instructions": 1000, "thread_instructions": 32000, "host_seconds": 1,
        "estimated_cycles": 1000,
    });
    let timed = launch(1000, json!({"dram": {"row_hits": 30}}));
    let results = Results::of_file(&statistics(&[timed, estimated]));
    results
        .report(&[
            "--plot=hits = row_hits",
            "--plot=all = estimated_total_cycles",
        ])
        .is_clean();
    results.has("plot-1.svg", &[">hits*<"]);
    results.has("plot-2.svg", &[">≈all<"]);
    results.has("page.html", &["It counts the timed launches alone"]);
    results
        .report(&["--plot=cycles"])
        .exits(1)
        .says("A sampled run has `estimated_total_cycles`");
}

#[test]
fn formulas_take_columns_counters_and_speed_ups() {
    let results = throttled();
    let plots = [
        ("throttle.held_back", "0", "250"),
        ("% of time = 100 * held_back / cycles", "0", "50"),
        (
            "-(timing.dram.row_hits - 10 - 5) / 3 / 5 + 1e1 * speed_up",
            "9",
            "19",
        ),
        ("{next-line.useful}", "0", "7"),
    ];
    let options = plots.map(|(formula, ..)| ["--plot", formula]).concat();
    results.report(&options).is_clean();
    for (index, (_, off, on)) in plots.iter().enumerate() {
        let expected = [format!("throttle off: {off}"), format!("throttle on: {on}")];
        assert_eq!(results.points(&format!("plot-{}.svg", index + 1)), expected);
    }
    results.has(
        "plot-1.svg",
        &[">throttle held back (cycles)<", r#"width="3.30in""#],
    );
    results.has("plot-2.svg", &[">% of time<"]);
    assert_eq!(between(&results.read("page.html"), "<h2>", "<")[0], "Plots");

    results.report(&["--plot", "cycles / held_back"]).is_clean();
    assert_eq!(
        results.points("plot-1.svg"),
        ["throttle on: 2"],
        "a division by 0 leaves a gap"
    );
}

#[test]
fn what_cannot_be_plotted_is_refused_with_a_remedy() {
    let results = throttled();
    for (formula, words) in [
        (
            "throttle.held_bak",
            "the nearest are timing.observed.throttle.held_back.cycles",
        ),
        (
            "hits",
            "timing.l1.global_read.hits, timing.l2.global_read.hits",
        ),
        ("(cycles", "parentheses that match"),
        ("cycles ^ 2", "it has `^`"),
        ("cycles / 0", "no run has a value"),
        (&"(".repeat(401), "at most 400 characters"),
    ] {
        results.report(&["--plot", formula]).exits(1).says(words);
    }
    results
        .report(&["--against", "sms"])
        .exits(1)
        .says("choose from program, throttle.enabled");
    assert!(!results.folder.path().join("page.html").exists());
}

#[test]
fn a_numeric_axis_gets_lines_on_which_powers_of_two_are_evenly_spaced() {
    let runs = [
        ("a 32768", 600),
        ("a 16384", 1200),
        ("a 65536", 300),
        ("b 32768", 100),
        ("b 16384", 100),
        ("b 65536", 100),
    ];
    let results = Results::of_cycles(&["l1.cache.bytes"], &runs);
    results.report(&[]).is_clean();
    let file = "speed-up-plot.svg";
    assert_eq!(
        results.points(file)[..3],
        ["a, 16 KiB: 0.5", "a, 32 KiB: 1", "a, 64 KiB: 2"]
    );
    results.has(file, &[">L1 size<", ">16 KiB<", "stroke-dasharray"]);
    let svg = results.read(file);
    // The legend has the first two markers.
    let places = between(&svg, "translate(", " ");
    let [left, middle, right] = [2, 3, 4].map(|marker| places[marker].parse::<f64>().unwrap());
    assert!((left + right - 2.0 * middle).abs() < 0.3, "{places:?}");
    let shapes = between(&svg, "<path d=\"", "\"");
    assert_ne!(shapes[0], shapes[1]);
    results.has("speed-ups.svg", &[">L1 64 KiB<", "url(#fill-1)"]);
}

#[test]
fn labels_have_names_and_units_and_the_csv_has_raw_values() {
    for (key, value, label) in [
        ("l2.cache.bytes", "1310720", "L2 1.25 MiB"),
        ("dram.row_bytes", "1025", "DRAM row 1025 B"),
        ("sm_clock_khz", "1400000", "SM clock 1.4 GHz"),
        ("l2.clock_khz", "1612376", "L2 clock 1612.376 MHz"),
        ("host.launch_ns", "3500", "host launch 3.5 µs"),
        ("l2.latency", "200", "L2 latency 200 cycles"),
        ("dram.bus_percent", "95", "DRAM bus 95%"),
        ("sms", "66", "SMs 66"),
        ("gpu", "a100", "a100"),
    ] {
        let results = Results::of_cycles(&[key], &[("a 1", 10), (&format!("a {value}"), 20)]);
        let baseline = format!("{key}={value}");
        results
            .report(&["--baseline", &baseline, "--csv", "all.csv"])
            .is_clean();
        results.has(
            "page.html",
            &[&format!(">{label}</td><td data-value=\"1\">1.000<")],
        );
        assert_eq!(
            csv_rows(&results.folder.path().join("all.csv"))[1][key],
            value
        );
    }
}

#[test]
fn seeds_make_error_bars_and_no_configurations() {
    let runs = [
        ("a 2 0", 1200),
        ("a 2 1", 1800),
        ("a 4 0", 600),
        ("a 4 1", 600),
    ];
    let results = Results::of_cycles(&["sms", "seed"], &runs);
    results
        .report(&["--plot", "cycles", "--csv", "all.csv"])
        .is_clean();
    assert_eq!(
        results.points("plot-1.svg"),
        ["2: 1500 (1200–1800)", "4: 600"]
    );
    assert_eq!(
        results.points("speed-ups.svg"),
        ["SMs 2: 1", "SMs 4: 2.5 (2–3)"]
    );
    for file in ["plot-1.svg", "speed-ups.svg"] {
        assert_eq!(results.read(file).matches("error-bar").count(), 1);
    }
    results.has("page.html", &[">2.500 (2.000–3.000)<", ">40.0%<"]);
    assert_eq!(csv_rows(&results.folder.path().join("all.csv")).len(), 4);

    results
        .report(&["--plot", "cycles", "--against", "seed"])
        .is_clean();
    let expected = [
        "SMs 2, 0: 1200",
        "SMs 4, 0: 600",
        "SMs 2, 1: 1800",
        "SMs 4, 1: 600",
    ];
    assert_eq!(results.points("plot-1.svg"), expected);
}

#[test]
fn what_has_too_many_values_for_series_is_held_or_averaged() {
    let mut runs = Vec::new();
    for program in 0..11 {
        for (values, cycles) in [
            ("1 gto", 400),
            ("1 lrr", 200),
            ("2 gto", 100),
            ("2 lrr", 50),
        ] {
            runs.push((format!("p{program} {values}"), launch(cycles, json!({}))));
        }
    }
    let results = Results::of_sweep(&["sms", "core.scheduler"], runs);
    results
        .report(&[
            "--plot",
            "cycles",
            "--plot",
            "speed_up",
            "--baseline",
            "core.scheduler=lrr",
        ])
        .is_clean();
    let points = results.points("plot-1.svg");
    assert_eq!(points.len(), 20);
    assert_eq!(points[..2], ["p0, 1: 200", "p0, 2: 50"]);
    assert_eq!(
        results.points("plot-2.svg")[..2],
        ["scheduler gto, 1: 0.5", "scheduler gto, 2: 2"]
    );
    let captions = [
        "Held at the baseline: scheduler lrr.",
        "first 10 programs",
        "geometric mean of 11 programs",
    ];
    results.has("page.html", &captions);
}

#[test]
fn the_roofline_in_flops_has_a_roof_for_each_kind_that_is_used() {
    let timing = json!({
        "flops": {"fp16": 0, "fp32": 48000, "fp64": 16000, "tensor": 0},
        "l2": {"global_read": {"hits": 1000}}, "dram": {"read_sectors": 100},
    });
    let mut file = statistics(&[launch(1000, timing)]);
    file["peaks"] = json!({"issued": 4, "l2_bytes": 200, "dram_bytes": 50});
    let old = Results::of_file(&file);
    old.report(&[]).is_clean();
    assert!(!old.read("page.html").contains("roofline-flops.svg"));

    file["peaks"]["flops"] = json!({"fp16": 4000, "fp32": 2000, "fp64": 500, "tensor": 0});
    let results = Results::of_file(&file);
    results.report(&[]).is_clean();
    let file = "roofline-flops.svg";
    results.has(
        file,
        &[">FP32 2 TFLOP/s<", ">FP64 500 GFLOP/s<", ">DRAM 50 GB/s<"],
    );
    assert!(!results.read(file).contains("FP16"));
    let expected = ["2.000", "20.000"]
        .map(|intensity| format!("kernel, {intensity} FLOP per byte: 64000000000"));
    assert_eq!(results.points(file), expected);
}

#[test]
fn hot_lines_sum_their_stalls_and_misses_by_reason() {
    let with = |stalls: Value, l1: Value| {
        let line = json!({
            "line": 7, "instruction": "ld.global.f32", "issued": 1, "stalled": 100,
            "stalls": stalls, "misses": {"l1": l1, "l2": {"hits": 5, "sector": 1}},
        });
        // The load is not among the hottest lines.
        let hot =
            |line| json!({"line": line, "instruction": "add.f32", "issued": 1, "stalled": 900});
        let lines = Vec::from_iter((10..50).map(hot).chain([line]));
        launch(1000, json!({"lines": lines}))
    };
    let results = Results::of_file(&statistics(&[
        with(
            json!({"long_scoreboard": 50, "wait": 50}),
            json!({"hits": 10, "cold": 4}),
        ),
        with(
            json!({"long_scoreboard": 100}),
            json!({"pending": 1, "cold": 1, "conflict": 9}),
        ),
    ]));
    results.report(&[]).is_clean();
    let cells = [
        ">long scoreboard 75%<br>wait 25%<",
        ">14 of 25<br>conflict 9<br>cold 5<",
        ">2 of 12<br>sector 2<",
    ];
    results.has("page.html", &cells);
}

#[test]
fn figures_of_any_width_and_release_are_replaced_and_other_drawings_are_not() {
    let results = Results::of_file(&statistics(&[launch(1000, json!({}))]));
    let stalls = results.folder.path().join("stalls.svg");
    fs::write(
        &stalls,
        r#"<svg width="960" height="200" viewBox="0 0 960 200"></svg>"#,
    )
    .unwrap();
    results
        .report(&["--column", "--plot", "<b> & \u{1}c = cycles"])
        .is_clean();
    results.has("stalls.svg", &[r#"width="3.30in""#]);
    results.has("plot-1.svg", &[">&lt;b&gt; &amp; c<", ">program: 1000<"]);
    results
        .report(&["--plot", &format!("{HOSTILE} = cycles")])
        .is_clean();
    results.has("stalls.svg", &[r#"width="960""#]);
    assert!(!results.read("page.html").contains("<img"));

    fs::write(&stalls, r#"<svg width="3.30in" height="2in"></svg>"#).unwrap();
    results
        .report(&[])
        .exits(1)
        .says("is not a figure from warpstep");
}
