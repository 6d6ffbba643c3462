//! `warpstep new`, `--plugin`, sweeps with plug-ins, and the examples of mechanisms.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    Finished, HEAT, build, csv_rows, cuda13, finish, launches, launches_of, run, sources, warpstep,
};

pub static RESEARCH: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        &cuda13(),
        "research.cu",
        "research",
        &["-cudart=shared", "-arch=sm_90"],
    )
});

/// A crate in a folder whose name a shell would take apart.
struct Crate {
    _scratch: TempDir,
    folder: PathBuf,
}

impl Crate {
    fn empty() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self {
            folder: scratch.path().join("2 ideas"),
            _scratch: scratch,
        }
    }

    fn new() -> Self {
        let made = Self::empty();
        finish(warpstep(&["new"]).arg(&made.folder)).exits(0);
        made
    }

    fn path(&self) -> &str {
        self.folder.to_str().unwrap()
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let path = self.folder.join(file);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{file} lacks {old}");
        fs::write(path, text.replace(old, new)).unwrap();
    }

    fn cargo(&self, arguments: &[&str]) -> Finished {
        finish(
            Command::new(env!("CARGO"))
                .args(arguments)
                .current_dir(&self.folder),
        )
    }

    fn command(&self, arguments: &[&str]) -> Finished {
        finish(warpstep(arguments).current_dir(&self.folder))
    }

    fn rows(&self) -> Vec<BTreeMap<String, String>> {
        csv_rows(&self.folder.join("study.results/results.csv"))
    }

    /// Fails if its code is not as this project's must be.
    fn lint(&self) {
        self.cargo(&["fmt", "--check"]).exits(0);
        self.cargo(&["clippy", "--release", "--all-targets", "--", "-Dwarnings"])
            .exits(0);
    }
}

/// Each launch's `timing`, less the counters of mechanisms.
fn usual_counters(launches: Vec<Value>) -> Vec<Value> {
    let strip = |mut launch: Value| {
        launch["timing"].as_object_mut().unwrap().remove("observed");
        launch["timing"].take()
    };
    launches.into_iter().map(strip).collect()
}

#[test]
fn a_new_crate_builds_passes_its_test_and_changes_no_cycle_until_it_is_switched_on() {
    let idea = Crate::new();
    idea.cargo(&["test", "--release"])
        .exits(0)
        .shows("1 passed");
    idea.lint();
    let heat = |options: &[&str]| {
        launches_of(
            &HEAT,
            "1",
            &[&["--timing", "--set=sms=4"], options].concat(),
        )
    };
    let off = heat(&["--plugin", idea.path()]);
    assert_eq!(
        off[1]["timing"]["observed"]["throttle.held_back"]["cycles"],
        0
    );
    assert_eq!(usual_counters(off.clone()), usual_counters(heat(&[])));

    let library = idea.folder.join("target/release/libplugin_2_ideas.so");
    let on = |threads| {
        heat(&[
            "--plugin",
            library.to_str().unwrap(),
            "--set=throttle.warps=1",
            threads,
        ])
    };
    let alone = on("--threads=1");
    assert!(alone[1]["cycles"].as_u64() > off[1]["cycles"].as_u64());
    assert_eq!(alone[1]["timing"], on("--threads=3")[1]["timing"]);

    for (change, words) in [
        (
            "throttle.wraps=2",
            "there is no key `throttle.wraps`; it has throttle.enabled, throttle.warps",
        ),
        (
            "throttle.warps=-1",
            "--set throttle.warps=-1: the mechanism `throttle` refuses its configuration: `throttle.warps` cannot be -1",
        ),
        ("throttle.enabled=1", "`throttle.enabled` is true or false"),
        ("trottle.enabled=true", "throttle.enabled"),
    ] {
        run(&HEAT, "1", &["--plugin", idea.path(), "--set", change])
            .exits(1)
            .says(words);
    }
    run(
        &HEAT,
        "1",
        &["--plugin", idea.path(), "--plugin", idea.path()],
    )
    .exits(1)
    .says("no other mechanism has");
    let describe = ["gpus", "h100", "--set=throttle.warps=3"];
    idea.command(&describe).exits(1).says("need its --plugin");
    idea.command(&[&describe[..], &["--plugin=."]].concat())
        .exits(0)
        .shows("warps = 3");
    finish(warpstep(&["new"]).arg(&idea.folder))
        .exits(1)
        .says("is not empty");
}

#[test]
fn a_plug_in_of_another_version_is_refused_until_it_is_updated() {
    let idea = Crate::new();
    let version = env!("CARGO_PKG_VERSION");
    let with_idea = || run(&HEAT, "1", &["--plugin", idea.path(), "--set=sms=4"]);
    idea.edit("warpstep-plugin/Cargo.toml", version, "0.0.9");
    with_idea()
        .exits(1)
        .says("built against warpstep 0.0.9")
        .says("`warpstep new --update DIR`");
    idea.command(&["new", "--update", "."]).exits(0);
    idea.edit("warpstep-plugin/src/cores.rs", "\n", "\r\n");
    with_idea().exits(0);
    idea.edit(
        "warpstep-plugin/src/cores.rs",
        "pub priority: i32",
        "pub priority: i64",
    );
    with_idea().exits(1).says("another build of warpstep");
    idea.edit("src/lib.rs", "export!(Throttle);", "export!(Throttle");
    with_idea().exits(1).says("cargo could not build it");
    run(&HEAT, "1", &["--plugin", "."])
        .exits(1)
        .says("neither a library nor a folder with a Cargo.toml");
}

#[test]
fn a_sweep_varies_a_plug_in_s_parameters_and_seeds_and_runs_again_when_that_changes() {
    let idea = Crate::new();
    fs::copy(&*HEAT, idea.folder.join("../app")).unwrap();
    idea.edit("study.toml", "[16, 8, 4, 2, 1]", "[16, 1]");
    idea.edit("study.toml", "[\"../app\"]", "[\"../app\", \"1\"]");
    idea.edit(
        "study.toml",
        "plugin = \".\"",
        "plugin = \".\"\nseeds = 2\nset.sms = 4",
    );
    idea.command(&["sweep", "study.toml"])
        .exits(0)
        .says("4 runs, 4 to do");
    idea.command(&["sweep", "study.toml"])
        .exits(0)
        .says("4 runs, 0 to do");
    let held_back = |row: usize| {
        idea.rows()[row]["timing.observed.throttle.held_back.cycles"]
            .parse::<u64>()
            .unwrap()
    };
    assert_eq!(
        ["throttle.warps", "seed"].map(|column| idea.rows()[3][column].clone()),
        ["1", "1"]
    );
    assert!(held_back(0) == 0 && held_back(2) > 0 && held_back(2) != held_back(3));

    let before = held_back(2);
    idea.edit("src/lib.rs", "(&warp.origin, 1)", "(&warp.origin, 2)");
    idea.command(&["sweep", "study.toml"])
        .exits(0)
        .says("4 runs, 4 to do");
    assert_eq!(held_back(2), 2 * before);
    idea.command(&[
        "report",
        "study.toml",
        "--plot",
        "throttle.held_back",
        "--svg",
        "figures",
    ])
    .exits(0);
    assert!(
        fs::read_to_string(idea.folder.join("figures/plot-1.svg"))
            .unwrap()
            .contains("held")
    );
}

#[test]
fn a_mechanism_sees_the_data_of_lines_and_registers_and_is_named_when_it_fails_the_run() {
    let idea = Crate::new();
    fs::copy(
        sources().join("../plugins/values.rs"),
        idea.folder.join("src/lib.rs"),
    )
    .unwrap();
    for options in [
        ["--machine-code=sass", "--engine=cranelift"],
        ["--machine-code=estimate", "--engine=auto"],
    ] {
        let all = [
            &["--plugin", idea.path(), "--set=values.weights=[2, 5]"][..],
            &options,
        ]
        .concat();
        let seen = launches_of(&RESEARCH, "values", &all);
        let observed = &seen[2]["timing"]["observed"];
        assert_eq!(observed["values.last_words"]["sum"], 10 * 1031);
        // The last lane has its index, its word, and three times that.
        assert_eq!(observed["values.last_lanes"]["sum"], 31 + 1031 + 3093);
        let alone = launches_of(&RESEARCH, "values", &[&["--timing"][..], &options].concat());
        assert_eq!(usual_counters(seen), usual_counters(alone));
    }
    let panicked = run(
        &RESEARCH,
        "values",
        &[
            "--plugin",
            idea.path(),
            "--set=values.on.access.panics=true",
        ],
    );
    assert!(!panicked.status.success());
    panicked.says("the mechanism `values` panicked in `cache_accessed`: as asked, in kernel");

    run(&RESEARCH, "meeting", &["--plugin", idea.path()]).exits(0);
    let starved = run(
        &RESEARCH,
        "meeting",
        &["--plugin", idea.path(), "--set=values.runs_one_block=true"],
    );
    assert!(!starved.status.success());
    starved.says("the mechanism `values` has taken room from blocks");
}

/// Builds an example as its users do, and sweeps it. Its first run has the mechanism off, which must be as with no plug-in.
/// Gives a column's value in another row over that in the first.
fn example(name: &str) -> impl Fn(&str, usize) -> f64 {
    let copy = Crate::empty();
    let original = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../examples/mechanisms")
        .join(name);
    fs::create_dir_all(copy.folder.join("src")).unwrap();
    for file in ["Cargo.toml", "src/lib.rs", "study.toml"] {
        fs::copy(original.join(file), copy.folder.join(file)).unwrap();
    }
    let source = original.join("kernel.cu");
    let kernel = build(
        &cuda13(),
        source.to_str().unwrap(),
        name,
        &["-cudart=shared", "-arch=sm_90"],
    );
    fs::copy(&kernel, copy.folder.join("kernel")).unwrap();
    copy.command(&["new", "--update", "."]).exits(0);
    copy.lint();
    copy.command(&["sweep", "study.toml"]).exits(0);

    // The file's first line has the command that draws its figures.
    let study = fs::read_to_string(original.join("study.toml")).unwrap();
    let words = shlex::split(
        study
            .lines()
            .next()
            .unwrap()
            .trim_start_matches("# warpstep "),
    )
    .unwrap();
    copy.command(&Vec::from_iter(words.iter().map(String::as_str)))
        .exits(0);

    let rows = copy.rows();
    let off = copy.folder.join("study.results").join(&rows[0]["path"]);
    let mut gpu: toml::Table = fs::read_to_string(off.join("gpu.toml"))
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(gpu.remove(name).unwrap()["enabled"], false.into());
    fs::write(copy.folder.join("gpu.toml"), gpu.to_string()).unwrap();
    copy.command(&[
        "run",
        "--timing",
        "--gpu=gpu.toml",
        "--stats=plain.json",
        "--",
        "./kernel",
    ])
    .exits(0);
    let [off, plain] = [off.join("stats.json"), copy.folder.join("plain.json")]
        .map(|file| usual_counters(launches(&file)));
    assert_eq!(off, plain);

    move |column, row| {
        let value = |row: usize| rows[row][column].parse::<f64>().unwrap();
        value(row) / value(0)
    }
}

#[test]
fn cache_conscious_scheduling_keeps_each_warp_s_lines() {
    let ratio = example("ccws");
    assert!(ratio("l1_hit_rate", 1) > 1.5 && ratio("cycles", 1) < 0.8);
}

#[test]
fn bypassing_a_stream_keeps_a_table_in_the_l1_cache() {
    let ratio = example("bypass");
    assert!(ratio("timing.l1.global_read.hits", 1) > 1.5 && ratio("cycles", 1) < 0.95);
}

#[test]
fn a_warp_prefetches_for_later_ones() {
    let ratio = example("stride");
    assert!(ratio("cycles", 3) < 0.8 && ratio("dram_read_sectors", 3) < 1.01);
}

#[test]
fn ship_keeps_a_working_set_through_a_scan() {
    let ratio = example("ship");
    assert!(ratio("l2_hit_rate", 1) > 1.5 && ratio("cycles", 1) < 0.97);
}

#[test]
fn compression_fits_more_lines_unless_they_are_random() {
    let ratio = example("bdi");
    assert!(ratio("dram_read_sectors", 1) < 0.25 && ratio("cycles", 1) < 0.7);
    assert!(ratio("dram_read_sectors", 3) > 0.9);
}

#[test]
fn quotas_let_a_launch_that_computes_run_beside_one_that_waits() {
    assert!(example("quota")("cycles", 3) < 0.8);
}

#[test]
fn first_touch_keeps_requests_on_their_chips() {
    let ratio = example("first_touch");
    assert!(ratio("timing.interconnect.bytes", 3) < 0.2 && ratio("cycles", 3) < 0.7);
}

#[test]
fn the_manual_s_mechanism_builds_and_counts() {
    let manual = include_str!("../../../docs/plugins.md");
    let (_, rest) = manual.split_once("```rust\n").unwrap();
    let (code, _) = rest.split_once("```").unwrap();
    let idea = Crate::new();
    fs::write(idea.folder.join("src/lib.rs"), code).unwrap();
    let seen = launches_of(&HEAT, "1", &["--plugin", idea.path(), "--set=sms=4"]);
    assert!(
        seen[1]["timing"]["observed"]["skip_odd.skipped"]["lines"]
            .as_u64()
            .unwrap()
            > 1000
    );
}
