//! What frameworks and their libraries need: the hooks of warpstep's own libraries, `--time-profiled`, sampling over a
//! model, and a word when nothing has run on the GPU.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::focus::{modes, total_cycles};
use crate::support::{
    Finished, MODES, build, csv_rows, cuda13, finish, launches_of, run, warpstep,
};

static MODEL: LazyLock<PathBuf> =
    LazyLock::new(|| build(&cuda13(), "model.cu", "model", &["-arch=sm_75"]));

const NO_KERNEL: &str = "warpstep: no kernel was launched";

#[test]
fn a_library_s_refusal_is_said_once_and_fails_the_run_before_cuda_has_started() {
    let finished = run(&MODEL, "refuse", &[]);
    finished
        .exits(1)
        .says("warpstep: second is not supported\n");
    assert_eq!(finished.stderr.matches("warpstep: first is not").count(), 1);
}

#[test]
fn the_launches_of_a_module_with_the_mark_are_warpstep_s_own() {
    let marks = |launches: Vec<serde_json::Value>| {
        Vec::from_iter(
            launches
                .iter()
                .map(|launch| launch["own_library"].as_bool().unwrap()),
        )
    };
    let own = build(&cuda13(), "model.cu", "own-library", &["-DOWN_LIBRARY"]);
    // The second launch is refused.
    assert_eq!(marks(launches_of(&own, "launch_two", &[])), [true; 2]);
    assert_eq!(marks(launches_of(&MODEL, "launch_two", &[])), [false; 2]);

    let folder = tempfile::tempdir().unwrap();
    let stats = folder.path().join("a.json");
    run(&own, "launch", &["--stats", stats.to_str().unwrap()]).is_clean();
    finish(warpstep(&["report", "a.json", "--csv=a.csv"]).current_dir(&folder)).exits(0);
    assert_eq!(
        csv_rows(&folder.path().join("a.csv"))[0]["own_library_launches"],
        "1"
    );
    let page = fs::read_to_string(folder.path().join("a.html")).unwrap();
    assert!(page.contains("work() (warpstep's own)"));
}

#[test]
fn only_the_launches_between_the_profiler_s_calls_are_timed() {
    let modes_with = |options: &[&str]| modes(&launches_of(&MODEL, "profiled", options));
    assert_eq!(modes_with(&["--time-profiled"]), "fttftf");
    assert_eq!(
        modes_with(&["--time-profiled", "--warm", "--time-launches=2-"]),
        "fftftf"
    );
    assert_eq!(modes_with(&["--timing"]), "tttttt");
    run(&MODEL, "launch", &["--time-profiled"])
        .exits(0)
        .says("no launch was timed; --time-profiled needs");
}

#[test]
fn a_sweep_can_time_only_what_is_profiled() {
    let folder = tempfile::tempdir().unwrap();
    symlink(&*MODEL, folder.path().join("model")).unwrap();
    let sweep = "options = ['--time-profiled']\nprogram = [{ command = ['./model', 'profiled'] }]";
    fs::write(folder.path().join("a.toml"), sweep).unwrap();
    finish(warpstep(&["sweep", "a.toml"]).current_dir(&folder)).exits(0);
    let rows = csv_rows(&folder.path().join("a.results/results.csv"));
    assert_eq!(
        [&rows[0]["launches"], &rows[0]["timed_launches"]],
        ["6", "3"]
    );
}

#[test]
fn sampling_spans_a_model_s_layers_and_tokens() {
    let [all, sampled] = ["--timing", "--sample"]
        .map(|mode| launches_of(&MODEL, "decode", &["--gpu=rtx2060", mode]));
    let error = total_cycles(&sampled) / total_cycles(&all) - 1.0;
    let modes = modes(&sampled);
    // Attention's cycles differ by some per cent from layer to layer, so it is sampled often.
    let is_sparse = modes.matches('t').count() < modes.len() / 3;
    assert!(
        error.abs() < 0.03 && is_sparse && !modes.contains('f'),
        "{error} {modes}"
    );
}

/// Runs a script, in which `$0` is the program, with the closing line switched on. It must leave no file behind.
fn script(text: &str, options: &[&str]) -> Finished {
    let temporary = tempfile::tempdir().unwrap();
    let finished = finish(
        warpstep(&["run"])
            .args(options)
            .args(["--", "sh", "-c", text])
            .arg(&*MODEL)
            .env("TMPDIR", temporary.path())
            .env("WARPSTEP_QUIET", "0"),
    );
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    finished
}

#[test]
fn a_run_that_launches_no_kernel_says_so_once() {
    for mode in MODES {
        for text in [":", r#"exec "$0" idle"#, r#""$0" idle; "$0" idle; (:); :"#] {
            let finished = script(text, mode);
            assert_eq!(finished.exits(0).says(NO_KERNEL).stderr.lines().count(), 1);
        }
    }
    script("exit 3", &[]).exits(3).says(NO_KERNEL);
    script(":", &["--quiet"]).is_clean();
}

#[test]
fn a_launch_in_any_process_or_a_failure_takes_that_line_s_place() {
    for text in [
        r#"exec "$0" launch"#,
        r#""$0" launch; "$0" idle; :"#,
        r#""$0" launch; exec "$0" idle"#,
        r#""$0" refuse; :"#,
    ] {
        assert!(!script(text, &[]).stderr.contains(NO_KERNEL), "{text}");
    }
}

#[test]
fn a_wheel_of_pytorch_gets_one_message_that_names_a_build_with_ptx() {
    let machine_code = "-gencode=arch=compute_90,code=sm_90";
    let program = build(&cuda13(), "model.cu", "machine-code-only", &[machine_code]);
    let folder = tempfile::tempdir().unwrap();
    let libraries = folder.path().join("torch/lib");
    fs::create_dir_all(&libraries).unwrap();
    let wheel = libraries.join("libtorch_cuda.so");
    fs::copy(&program, &wheel).unwrap();

    let finished = run(&wheel, "launch_two", &[]);
    finished.exits(1).says("conda-forge");
    assert_eq!(finished.stderr.lines().count(), 2, "{finished:?}");
    let other = run(&program, "launch_two", &[]);
    assert!(!other.says("cannot launch").stderr.contains("conda-forge"));
    assert_eq!(launches_of(&wheel, "launch_two", &[]).len(), 2);
}
