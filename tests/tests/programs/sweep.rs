//! `warpstep sweep` on this machine.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Finished, HEAT, csv_rows, finish, warpstep};

/// Counts its runs. Where a file `kill` has this run's number, it kills the process that started it.
const SCRIPT: &str = r#"echo >> "$HERE/count"
if [ "$(cat "$HERE/kill" 2> /dev/null)" = "$(wc -l < "$HERE/count")" ]; then kill -9 $PPID; exit 1; fi
exec "$HERE/heat" "$(cat "$1")"
"#;

pub const FILE: &str = r#"gpus = ["rtx2060"]
[set]
sms = 2
l1.carveouts = []
[parameters]
core.scheduler = ["gto", "lrr"]
"l1.cache.bytes" = [1024, 65536]
[[program]]
name = "=heat, <i>"
command = ["sh", "counted.sh", "steps.txt"]
env = { HERE = "{here}" }
"#;

/// A folder with a sweep file and what it names.
pub struct Study(TempDir);

impl Study {
    pub fn new(text: &str) -> Self {
        let study = Self(
            tempfile::Builder::new()
                .prefix("it's a study")
                .tempdir()
                .unwrap(),
        );
        std::os::unix::fs::symlink(&*HEAT, study.path("heat")).unwrap();
        [
            ("study.toml", text),
            ("counted.sh", SCRIPT),
            ("steps.txt", "1"),
        ]
        .into_iter()
        .for_each(|(name, text)| study.write(name, text));
        study
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, subcommand: &str, options: &[&str]) -> Command {
        let mut command = warpstep(&[subcommand]);
        command.arg(self.path("study.toml")).args(options);
        command
    }

    pub fn sweep(&self, options: &[&str]) -> Finished {
        finish(&mut self.command("sweep", options))
    }

    /// How often the program has been started.
    pub fn count(&self) -> usize {
        fs::read(self.path("count")).unwrap().len()
    }

    /// The CSV, without what depends on the host.
    pub fn rows(&self) -> Vec<BTreeMap<String, String>> {
        let mut rows = csv_rows(&self.path("study.results/results.csv"));
        rows.iter_mut()
            .for_each(|row| _ = row.remove("host_seconds"));
        rows
    }

    pub fn statuses(&self) -> Vec<String> {
        self.rows()
            .into_iter()
            .map(|row| row["status"].clone())
            .collect()
    }
}

#[test]
fn a_sweep_that_is_killed_goes_on_to_the_same_figures() {
    let (whole, killed) = (
        Study::new(FILE),
        Study::new(&format!("\u{feff}{}", FILE.replace('\n', "\r\n"))),
    );
    finish(whole.command("sweep", &[]).env("WARPSTEP_SET", "sms=1"))
        .exits(0)
        .says("all 4 runs are in");
    killed.write("kill", "3");
    assert!(killed.sweep(&["--jobs=1"]).status.code().is_none());
    killed
        .sweep(&["--collect"])
        .exits(1)
        .says("0 failed and 2 did not finish");
    assert_eq!(killed.statuses(), ["done", "done", "missing", "missing"]);
    killed.sweep(&[]).exits(0).says("4 runs, 2 to do");
    assert_eq!((killed.count(), killed.rows()), (5, whole.rows()));

    let rows = whole.rows();
    assert_eq!(
        ["program", "core.scheduler", "l1.cache.bytes"].map(|column| &rows[1][column]),
        ["'=heat, <i>", "gto", "65536"]
    );
    assert!(
        rows[0]["l1_hit_rate"] < rows[1]["l1_hit_rate"] && rows[1]["cycles"] != rows[3]["cycles"]
    );
    let file = |name: &str| {
        fs::read_to_string(
            whole
                .path("study.results")
                .join(&rows[3]["path"])
                .join(name),
        )
        .unwrap()
    };
    assert!(
        file("gpu.toml").contains("scheduler = \"lrr\"")
            && file("stdout.txt").starts_with("after 1 steps")
    );
}

#[test]
fn only_what_has_changed_or_failed_is_run_again() {
    let study = Study::new(&FILE.replace(", 65536", ""));
    study.sweep(&[]).exits(0);
    study.write("study.toml", FILE);
    study
        .sweep(&["--dry-run"])
        .exits(0)
        .prints("=heat, <i> on rtx2060, gto, 65536\n=heat, <i> on rtx2060, lrr, 65536\n");
    fs::rename(study.path("heat"), study.path("moved")).unwrap();
    study
        .sweep(&[])
        .exits(1)
        .says("lrr, 65536: it ended with exit status: 127 (counted.sh")
        .says("2 failed");
    assert_eq!(
        (study.statuses(), &*study.rows()[1]["cycles"]),
        (
            ["done", "failed", "done", "failed"]
                .map(String::from)
                .into(),
            ""
        )
    );
    fs::rename(study.path("moved"), study.path("heat")).unwrap();
    study.sweep(&["--quiet"]).is_clean();
    study.sweep(&[]).exits(0).says("4 runs, 0 to do");
    assert_eq!(study.count(), 6);

    for (steps, words) in [("2", "4 to do"), ("1", "0 to do")] {
        study.write("steps.txt", steps);
        study.sweep(&[]).exits(0).says(words);
    }
}

/// Has a library by each way of loading, and takes its steps from them.
const LOADER: &str = r#"#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int steps(void);
int main(int count, char **arguments) {
  if (chdir(arguments[1])) return 1;
  void *kept = dlopen("./libkept.so", RTLD_NOW), *closed = dlopen("./libclosed.so", RTLD_NOW);
  if (!kept || !closed || chdir("/") || dlclose(closed) || !dlopen(arguments[2], RTLD_NOW)) return 1;
  printf("%d", steps());
}
"#;

#[test]
fn a_change_in_any_library_that_a_run_loaded_has_it_made_again() {
    let study = Study::new(
        r#"gpus = ["rtx2060"]
program = [{ command = ["sh", "-c", '"$0/heat" $("$0/loader" "$0" "$0/liblate.so")', "{here}"] }]"#,
    );
    let cc = |arguments: &[&str]| {
        finish(
            Command::new("cc")
                .args(arguments)
                .current_dir(study.path("")),
        )
        .exits(0);
    };
    for steps in ["1", "2"] {
        study.write("steps.c", &format!("int steps(void) {{ return {steps}; }}"));
        cc(&["-shared", "-fPIC", "steps.c", "-o", steps]);
    }
    let install =
        |steps: &str, library: &str| _ = fs::copy(study.path(steps), study.path(library)).unwrap();
    let libraries = ["liblinked.so", "libkept.so", "libclosed.so", "liblate.so"];
    libraries.iter().for_each(|library| install("1", library));
    study.write("loader.c", LOADER);
    cc(&[
        "loader.c",
        "-o",
        "loader",
        "-L.",
        "-llinked",
        "-ldl",
        "-Wl,--enable-new-dtags,-rpath,$ORIGIN",
    ]);
    study.sweep(&[]).exits(0).says("1 to do");

    let to_do = |count: &str| {
        _ = study
            .sweep(&["--dry-run"])
            .exits(0)
            .says(&format!("{count} to do"))
    };
    for library in libraries {
        install("2", library);
        to_do("1");
        install("1", library);
        to_do("0");
    }
    fs::create_dir(study.path("other")).unwrap();
    install("2", "other/liblinked.so");
    finish(
        study
            .command("sweep", &["--dry-run"])
            .env("LD_LIBRARY_PATH", study.path("other")),
    )
    .says("1 to do");

    for (steps, words, launches) in [
        ("2", "1 to do", "3"),
        ("1", "0 to do", "2"),
        ("2", "0 to do", "3"),
    ] {
        install(steps, "liblinked.so");
        study.sweep(&[]).exits(0).says(words);
        assert_eq!(study.rows()[0]["launches"], launches);
    }
}

#[test]
fn launches_that_are_not_timed_leave_the_cycles_empty() {
    let study = Study::new(
        "options = ['--time-launches', '1']\n[parameters]\nsize = [{ label = 'tiny', sms = 2, dram.channels = 2 }]\n\
         [[program]]\ncommand = ['heat', '2']",
    );
    study.sweep(&[]).exits(0);
    let row = &study.rows()[0];
    assert_eq!(
        ["size", "launches", "timed_launches", "cycles"].map(|column| &row[column]),
        ["tiny", "3", "1", ""]
    );
    assert!(row["timed_cycles"].parse::<u64>().unwrap() > 1000);
}

#[test]
fn a_mistake_is_refused_before_anything_runs() {
    let wide = format!(
        "[parameters]\nlaunch.latency = {0:?}\nl2.latency = {0:?}\n",
        Vec::from_iter(1..=1000)
    );
    for (from, to, words) in [
        (
            "core.scheduler",
            "core.sheduler",
            "did you mean `core.scheduler`?",
        ),
        ("\"lrr\"", "\"best\"", "there is no policy `best`"),
        ("\"lrr\"", "\"gto\"", "`core.scheduler` has `gto` twice"),
        ("[1024, 65536]", "1024", "needs a list"),
        (
            "l1.carveouts = []",
            "core.scheduler = 'gto'",
            "`core.scheduler` is set in two places",
        ),
        ("core.scheduler", "cycles", "cannot be called `cycles`"),
        ("gpus", "gpu", "unknown field `gpu`"),
        ("\"sh\"", "\"./absent\"", "there is no program"),
        (
            "gpus",
            "options = ['--check=all']\ngpus",
            "need a functional run",
        ),
        (
            "gpus",
            "options = ['--fast']\ngpus",
            "unexpected argument '--fast'",
        ),
        ("gpus", "output = '.'\ngpus", "holds something else"),
        ("[parameters]\n", &wide, "at most 1000000 runs"),
    ] {
        let study = Study::new(&FILE.replacen(from, to, 1));
        study.sweep(&[]).exits(1).says(words);
        assert!(!study.path("count").exists() && !study.path("study.results").exists());
    }
}

#[test]
fn a_folder_among_the_arguments_is_copied_and_watched() {
    let study = Study::new(
        r#"program = [{ command = ["sh", "-c", 'cd "$1" && "$0" $(cat steps) > out', "{here}/heat", "data"] }]"#,
    );
    fs::create_dir(study.path("data")).unwrap();
    for steps in ["1", "2"] {
        study.write("data/steps", steps);
        study.sweep(&[]).exits(0).says("1 to do");
    }
    let kept = study
        .path("study.results")
        .join(&study.rows()[0]["path"])
        .join("work/data");
    assert_eq!(
        (
            &*study.rows()[0]["launches"],
            kept.join("out").exists(),
            kept.join("steps").exists()
        ),
        ("3", true, false)
    );
    assert!(!study.path("data/out").exists());

    study.write(
        "study.toml",
        "options = ['--time-kernels=absent']\nprogram = [{ command = ['heat'] }]",
    );
    study
        .sweep(&["--collect"])
        .exits(0)
        .says("has changed since it was run");
    study.sweep(&[]).exits(1).says("no launch was timed");
}

#[test]
fn a_killed_sweep_takes_along_what_its_scripts_have_started() {
    let script = r#"sleep 100 > "$0/pipe" & read -r _ < "$0/ready"; kill -9 $PPID; wait"#;
    let study = Study::new(&format!(
        "program = [{{ command = ['sh', '-c', '{script}', '{{here}}'] }}]"
    ));
    finish(Command::new("mkfifo").args(["pipe", "ready"].map(|name| study.path(name)))).is_clean();
    let mut sweep = study.command("sweep", &["--quiet"]).spawn().unwrap();
    let mut reader = Command::new("timeout");
    reader
        .args(["60", "cat"])
        .stdin(fs::File::open(study.path("pipe")).unwrap());
    study.write("ready", "\n");
    // The pipe ends when `sleep` does.
    finish(&mut reader).exits(0);
    assert!(sweep.wait().unwrap().code().is_none());
}
