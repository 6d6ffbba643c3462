//! `warpstep report`, and its page in a browser.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::support::{Finished, HEAT, csv_rows, finish, has, json, run, sources, warpstep};
use crate::sweep::{FILE, Study};

pub const HOSTILE: &str = "=1+1\"</td><script>document.title = 'taken'</script><img src=x>";

pub fn report(folder: &Path, arguments: &[&str]) -> Finished {
    finish(
        warpstep(&["report", "--quiet"])
            .args(arguments)
            .current_dir(folder),
    )
}

/// The page once Chromium has loaded it and run its scripts.
fn loaded(page: &Path) -> Option<String> {
    let (profile, mut chromium) = (tempfile::tempdir().unwrap(), Command::new("chromium"));
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--dump-dom"]);
    chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    chromium
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(page);
    has("chromium").then(|| finish(&mut chromium).exits(0).stdout.clone())
}

fn write_statistics(path: &Path, options: &[&str]) {
    run(
        &HEAT,
        "3",
        &[
            &["--gpu=rtx2060", "--stats", path.to_str().unwrap()],
            options,
        ]
        .concat(),
    )
    .is_clean();
}

#[test]
fn a_timed_run_gets_every_figure_and_its_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let (here, file) = (folder.path(), folder.path().join("a run.json"));
    write_statistics(&file, &["--timing"]);
    let mut statistics = json(&file);
    statistics["kernels"][0]["name"] = HOSTILE.into();
    fs::write(
        &file,
        format!("\u{feff}{statistics:#}").replace('\n', "\r\n"),
    )
    .unwrap();
    report(
        here,
        &["a run.json", "--svg", "figures", "--csv", "kernels.csv"],
    )
    .is_clean();

    let rows = csv_rows(&here.join("kernels.csv"));
    let cycles: u64 = (1..4)
        .map(|launch| statistics["kernels"][launch]["cycles"].as_u64().unwrap())
        .sum();
    assert_eq!(
        [&rows[0]["kernel"], &rows[1]["cycles"]],
        [&format!("'{HOSTILE}"), &cycles.to_string()]
    );
    for name in ["stalls", "traffic", "roofline"] {
        let svg = fs::read_to_string(here.join(format!("figures/{name}.svg"))).unwrap();
        assert!(
            svg.contains("spread(float*") && svg.contains("&lt;script&gt;"),
            "{svg}"
        );
    }
    let Some(page) = loaded(&here.join("a run.html")) else {
        return;
    };
    assert!(page.contains("<title>a run.json") && page.contains("&lt;img src=x&gt;</td>"));
    assert_eq!(
        page.matches("<a href=\"blob:").count(),
        page.matches("<figure ").count(),
        "the script gives each figure a link"
    );
    assert!(
        page.contains("heat.cu:")
            && page.contains("float along = plate[")
            && page.contains("ld.global")
    );
}

#[test]
fn a_sweep_gets_speed_ups_and_their_geometric_mean() {
    let study = Study::new(&format!("{FILE}[[program]]\ncommand = ['heat', '0']"));
    study.sweep(&[]).exits(0);
    finish(&mut study.command("report", &["--baseline", "core.scheduler=lrr"]))
        .exits(0)
        .says("report.html");
    let cycles: Vec<f64> = study
        .rows()
        .iter()
        .map(|row| row["cycles"].parse().unwrap())
        .collect();
    let mean = (cycles[2] / cycles[1] * cycles[6] / cycles[5]).sqrt();
    let page = fs::read_to_string(study.path("study.results/report.html")).unwrap();
    let row = page.split_once("scheduler gto, L1 64 KiB</td>").unwrap().1;
    assert!(
        row.split_once("</td>")
            .unwrap()
            .0
            .ends_with(&format!(">{mean:.3}")),
        "{mean} {}",
        &row[..200]
    );
    finish(&mut study.command("report", &["--baseline", "core.scheduler=best"]))
        .exits(1)
        .says("choose from gto, lrr");
}

#[test]
fn runs_that_timed_different_launches_are_not_compared() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    for (name, option) in [
        ("one.json", "--time-launches=1"),
        ("all.json", "--timing"),
        ("none.json", "--threads=1"),
    ] {
        write_statistics(&here.join(name), &[option]);
    }
    report(here, &["one.json", "all.json", "none.json"]).is_clean();
    let page = fs::read_to_string(here.join("one.html")).unwrap();
    assert!(page.contains(">1.000*<") && page.contains("all.json</td><td data-value=\"-1\">–<"));
    report(here, &["none.json"]).is_clean();
    assert!(
        fs::read_to_string(here.join("none.html"))
            .unwrap()
            .contains("No launch was timed")
    );

    report(here, &["all.json", "-o", "./all.json"])
        .exits(1)
        .says("is an input");
    fs::write(here.join("new.json"), r#"{"format": 2, "launches": []}"#).unwrap();
    report(here, &["new.json"])
        .exits(1)
        .says("format 2 needs a newer warpstep");
}

#[test]
fn speed_ups_compare_time_and_not_cycles() {
    let study = Study::new(
        "gpus = ['rtx2060']\nparameters.sm_clock_khz = [1400000, 700000]\nprogram = [{ command = ['heat', '1'] }]",
    );
    study.sweep(&[]).exits(0);
    let rows = study.rows();
    let figure = |row: usize, column: &str| rows[row][column].parse::<f64>().unwrap();
    assert!((figure(1, "seconds") * 700e6 / figure(1, "cycles") - 1.0).abs() < 1e-6);
    assert_eq!(figure(1, "timing.slots.issued"), figure(1, "slots_issued"));
    let speed_up = figure(0, "seconds") / figure(1, "seconds");
    assert!(speed_up < 0.7 && figure(1, "cycles") < figure(0, "cycles"));
    let check_report = || {
        finish(&mut study.command("report", &[])).exits(0);
        let page = fs::read_to_string(study.path("study.results/report.html")).unwrap();
        assert!(page.contains(&format!(">{speed_up:.3}<")));
    };
    check_report();

    // The first release stored no seconds.
    for file in ["result.json", "stats.json"] {
        let path = study
            .path("study.results")
            .join(&rows[1]["path"])
            .join(file);
        let text = fs::read_to_string(&path).unwrap();
        fs::write(
            path,
            text.replace("\"seconds\"", "\"other\"")
                .replace("has_seconds", "other"),
        )
        .unwrap();
    }
    check_report();
}

#[test]
fn cache_figures_are_of_data_and_the_other_caches_have_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let stored = sources().join("../stored/format-1/stats.json");
    report(
        folder.path(),
        &[
            stored.to_str().unwrap(),
            "-o",
            "page.html",
            "--csv",
            "kernels.csv",
        ],
    )
    .is_clean();
    // This kernel only writes, once to each of 8,192 sectors.
    let row = &csv_rows(&folder.path().join("kernels.csv"))[0];
    assert_eq!(
        [&row["l1_hit_rate"], &row["instruction_cache_hit_rate"]],
        ["0.000000", "1.000000"]
    );
    assert_eq!(
        [
            &row["l1_bytes"],
            &row["l2_bytes"],
            &row["constant_cache_hit_rate"]
        ],
        ["262144", "262144", ""]
    );
}

#[test]
fn what_the_model_does_not_time_is_named_beside_the_figures_that_it_touches() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let mut statistics = json(&sources().join("../stored/format-1/stats.json"));
    fs::write(here.join("plain.json"), statistics.to_string()).unwrap();
    statistics["kernels"][1]["unmodelled"] = ["register spills", "nanosleep"].as_slice().into();
    fs::write(here.join("spills.json"), statistics.to_string()).unwrap();
    report(here, &["spills.json", "plain.json", "--csv", "kernels.csv"]).is_clean();

    let rows = csv_rows(&here.join("kernels.csv"));
    assert_eq!(
        [&rows[0]["unmodelled"], &rows[1]["unmodelled"]],
        ["", "nanosleep; register spills"]
    );
    let page = fs::read_to_string(here.join("spills.html")).unwrap();
    for words in [
        "nanosleep; register spills",
        ">5,018†<",
        ">4,287<",
        ">1.000†<",
    ] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn counters_that_no_release_knows_reach_the_csv_and_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let mut statistics = json(&sources().join("../stored/format-1/stats.json"));
    fs::write(here.join("old.json"), statistics.to_string()).unwrap();
    let mut launch = statistics["kernels"][1].clone();
    launch["decibels"] = 0.25.into();
    launch["file"] = (-3).into();
    launch[HOSTILE] = 1.into();
    let timing = &mut launch["timing"];
    timing["own"] = serde_json::json!({"table": {"hits": 1_u64 << 53 | 1}, "kind": "text", "is_on": true, "none": null});
    timing["units"] = serde_json::json!({"sm": {"issued": [1, 2]}});
    timing["l1"]["full_cycles"] = 7.into();
    timing["l1"]["global_read"]["latency"] = 9.into();
    timing["stalls"] = serde_json::json!({"long_scoreboard": 900, "never": 0});
    for rare in 1..=12 {
        timing["stalls"][format!("rare_{rare}")] = rare.into();
    }
    let launches = statistics["kernels"].as_array_mut().unwrap();
    launches.splice(1.., [launch.clone(), launch.clone(), launch]);
    fs::write(here.join("new.json"), statistics.to_string()).unwrap();
    report(
        here,
        &[
            "new.json",
            "old.json",
            "--csv",
            "kernels.csv",
            "--svg",
            "figures",
        ],
    )
    .is_clean();

    let rows = csv_rows(&here.join("kernels.csv"));
    for (column, new, old) in [
        ("decibels", "0.75", ""),
        ("kernels.file", "-9", ""),
        (&format!("'{HOSTILE}"), "3", ""),
        ("timing.own.table.hits", "27021597764222979", ""),
        ("timing.l1.full_cycles", "21", ""),
        ("timing.stalls.never", "0", ""),
        ("timing.dram.row_hits", "63", "21"),
        ("l1_bytes", "5062656", "1687552"),
    ] {
        assert_eq!([&rows[1][column], &rows[3][column]], [new, old], "{column}");
    }
    assert_eq!(rows[0]["decibels"], "");
    let text = fs::read_to_string(here.join("kernels.csv")).unwrap();
    let (_, counters) = text
        .lines()
        .next()
        .unwrap()
        .split_once(",unmodelled,failure,path,")
        .unwrap();
    for other in [
        "units",
        "own.kind",
        "own.is_on",
        "own.none",
        "ipc",
        "start_cycle",
        "stream",
        "compile_seconds",
    ] {
        assert!(!counters.contains(other), "{other}");
    }

    let page = fs::read_to_string(here.join("new.html")).unwrap();
    assert!(page.contains(">timing.own.table.hits<") && page.contains(">27,021,597,764,222,979<"));
    assert!(!page.contains("<img"));
    let svg = fs::read_to_string(here.join("figures/warp-stalls.svg")).unwrap();
    assert!(
        ["long scoreboard", "rare 5", "all others"]
            .iter()
            .all(|series| svg.contains(series))
    );
    assert!(!svg.contains("rare 4") && !svg.contains("never"));
}

#[test]
fn counters_past_the_limits_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let many = (0..4097).map(|number| format!("n{number}")).collect();
    for (names, words) in [
        (many, "at most 4096 different counters"),
        (vec!["n".repeat(257)], "at most 256 bytes"),
    ] {
        let mut statistics = json(&sources().join("../stored/format-1/stats.json"));
        for name in names {
            statistics["kernels"][0][name] = 1.into();
        }
        fs::write(folder.path().join("a.json"), statistics.to_string()).unwrap();
        report(folder.path(), &["a.json"]).exits(1).says(words);
    }
}

/// `tests/stored/` has a folder for each format, which is never changed.
#[test]
fn what_each_format_stored_still_opens() {
    let folder = tempfile::tempdir().unwrap();
    for input in ["format-1/stats.json", "format-1/study.results"] {
        let input = sources().join("../stored").join(input);
        report(
            folder.path(),
            &[
                input.to_str().unwrap(),
                "-o",
                "page.html",
                "--csv",
                "kernels.csv",
            ],
        )
        .is_clean();
        let rows = csv_rows(&folder.path().join("kernels.csv"));
        assert_eq!(
            [&rows[1]["symbol"], &rows[1]["cycles"]],
            ["_Z6spreadPfPKf", "5018"]
        );
        assert_eq!(rows[1]["seconds"], format!("{:.9e}", 5018.0 / 1680e6));
        let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
        assert!(page.contains("recorded neither failed launches nor what is unmodelled"));
    }
    let gpu = sources().join("../stored/format-1/gpu.toml");
    finish(warpstep(&["gpus"]).arg(gpu))
        .is_clean()
        .shows("sms = 30");
}
