//! cuobjdump, ptxas and nvdisasm: when they are called, with what, and what happens when they fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::linking::{SEPARATE, SEPARATE_OUTPUT};
use crate::machine_code::KERNELS;
use crate::nested::NESTED;
use crate::selection::{PARTS, lines};
use crate::support::{Finished, cuda13, finish, launches, warpstep};

const SAVED: &str = "CUOBJDUMP_SIM_FILE";
const CUOBJDUMP: [&str; 2] = ["--extractor", "cuobjdump"];

/// A toolkit whose tools note their arguments, a cache, and an empty folder to work in.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let bench = Self(
            tempfile::Builder::new()
                .prefix("it's a \"bench\"; $(x)")
                .tempdir()
                .unwrap(),
        );
        ["bin", "work"]
            .iter()
            .for_each(|folder| fs::create_dir(bench.path(folder)).unwrap());
        ["cuobjdump", "ptxas"]
            .iter()
            .for_each(|tool| bench.install(tool, &format!(r#"exec "$REAL/{tool}" "$@""#)));
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Another test's child must not inherit a descriptor through which the tool can be written.
    fn install(&self, tool: &str, action: &str) {
        fs::write(
            self.path("script"),
            format!("#!/bin/sh\necho {tool} \"$@\" >>\"$CALLS\"\n{action}\n"),
        )
        .unwrap();
        finish(
            Command::new("install")
                .arg(self.path("script"))
                .arg(self.path("bin").join(tool)),
        )
        .is_clean();
    }

    fn command(&self, program: &Path, scenario: &str, options: &[&str]) -> Command {
        let mut command = warpstep(&["run", "--stats"]);
        command
            .arg(self.path("stats.json"))
            .args(options)
            .arg(program)
            .arg(scenario)
            .current_dir(self.path("work"));
        command
            .env("PATH", "/absent")
            .env("CUDA_INSTALL_PATH", self.0.path())
            .env("REAL", cuda13().join("bin"));
        command
            .env("CALLS", self.path("calls"))
            .env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    fn run(&self, program: &Path, scenario: &str, options: &[&str]) -> Finished {
        let finished = finish(&mut self.command(program, scenario, options));
        assert_eq!(
            fs::read_dir(self.path("work")).unwrap().count(),
            0,
            "a file was left behind"
        );
        finished
    }

    /// The calls since the last time that this was asked.
    fn calls(&self) -> String {
        let calls = fs::read_to_string(self.path("calls")).unwrap_or_default();
        fs::write(self.path("calls"), "").unwrap();
        calls
    }

    /// Each launch's text for a field of the statistics.
    fn texts(&self, field: &str) -> Vec<String> {
        launches(&self.path("stats.json"))
            .iter()
            .map(|it| it[field].as_str().unwrap().into())
            .collect()
    }

    fn origins(&self) -> Vec<String> {
        self.texts("resources_from")
    }

    fn machine_codes(&self) -> Vec<String> {
        self.texts("machine_code")
    }

    /// Runs a program on cuobjdump's output for it, after a change.
    fn run_saved(
        &self,
        program: &Path,
        scenario: &str,
        flags: &[&str],
        change: fn(String) -> String,
    ) -> Finished {
        let dump = finish(
            Command::new(cuda13().join("bin/cuobjdump"))
                .args(flags)
                .arg(program),
        )
        .stdout;
        fs::write(self.path("saved"), change(dump)).unwrap();
        finish(self.command(program, scenario, &[]).env(SAVED, "../saved"))
    }
}

#[test]
fn a_functional_run_calls_no_tool_that_it_does_not_need() {
    let bench = Bench::new();
    finish(bench.command(&PARTS, "013d", &["--cdp"]).env(SAVED, "jj")).exits(0);
    assert_eq!(
        (bench.calls(), bench.origins()),
        (
            "".into(),
            ["estimate", "estimate", "cubin"].map(Into::into).into()
        )
    );
}

#[test]
fn cuobjdump_runs_once_and_gets_all_for_dynamic_parallelism() {
    let bench = Bench::new();
    fs::write(bench.path("cdp.config"), "-gpgpu_cdp_enabled 1").unwrap();
    for (program, scenario, options, flags) in [
        (&*PARTS, "013", &[][..], "-ptx"),
        (&*PARTS, "0", &["--cdp"], "-ptx -all"),
        (&*PARTS, "0", &["--gpu", "../cdp.config"], "-ptx -all"),
        (&*NESTED, "waits", &[], "-ptx -all"),
    ] {
        bench
            .run(program, scenario, &[options, &CUOBJDUMP].concat())
            .exits(0);
        assert_eq!(
            bench.calls(),
            format!(
                "cuobjdump {flags} {}\n",
                program.canonicalize().unwrap().display()
            )
        );
    }
}

#[test]
fn both_extractors_give_the_same_ptx() {
    for program in [&*PARTS, &*SEPARATE] {
        let [builtin, dumped] = ["builtin", "cuobjdump"].map(|extractor| {
            let folder = tempfile::tempdir().unwrap();
            let mut command = warpstep(&["inspect", "--extract", ".", "--extractor", extractor]);
            let finished = finish(command.arg(program).current_dir(&folder));
            let files = finished
                .exits(0)
                .stderr
                .lines()
                .map(|line| line.strip_prefix("warpstep: wrote ").unwrap());
            let texts = files.map(|file| {
                fs::read_to_string(folder.path().join(file))
                    .unwrap()
                    .trim()
                    .to_owned()
            });
            (texts.collect::<Vec<_>>(), finished.stdout.clone())
        });
        assert_eq!(builtin, dumped);
    }
}

#[test]
fn another_binary_can_be_named() {
    let bench = Bench::new();
    fs::copy(&*PARTS, bench.path("work/copy")).unwrap();
    finish(bench.command(&PARTS, "30", &[]).env("PYTORCH_BIN", "copy"))
        .exits(0)
        .prints(&lines(&[(3, 80), (0, 80)]));
    let copy = bench.path("work/copy").canonicalize().unwrap();
    assert!(bench.calls().ends_with(&format!("{}\n", copy.display())));
    let wrong = finish(
        bench
            .command(&PARTS, "0", &[])
            .env("PYTORCH_BIN", &*SEPARATE),
    );
    wrong
        .exits(1)
        .says("PYTORCH_BIN=")
        .says("has no PTX for sm_80 of the module that defines _Z6reportv");
}

#[test]
fn saved_output_is_read_in_place_of_a_call() {
    let bench = Bench::new();
    for flags in [
        &["-ptx", "-elf", "-sass"][..],
        &["-ptx", "-elf", "-sass", "-all"],
    ] {
        let change = |text: String| {
            format!(
                "\u{feff}{}",
                text.replace("= {3}", "= {9}").replace('\n', "\r\n")
            )
        };
        bench
            .run_saved(&PARTS, "013", flags, change)
            .exits(0)
            .prints(&lines(&[(0, 80), (1, 90), (9, 80)]));
    }
    bench
        .run_saved(&SEPARATE, "", &["-ptx", "-elf"], |text| text)
        .exits(1)
        .says(SAVED)
        .says("-all");
    finish(bench.command(&PARTS, "0", &[]).env(SAVED, "absent"))
        .exits(1)
        .says(SAVED)
        .says("No such file");
    assert_eq!(bench.calls(), "");
}

#[test]
fn a_section_with_another_identifier_is_found_by_its_kernels() {
    let swap = |text: String| {
        text.replace("caller.cu", "was-caller.cu")
            .replace("callee.cu", "caller.cu")
    };
    let finished = Bench::new().run_saved(&SEPARATE, "", &["-ptx", "-all"], swap);
    finished
        .exits(0)
        .prints(SEPARATE_OUTPUT)
        .says("/was-caller.cu` for the module `")
        .says("/caller.cu`; using");
}

#[test]
fn a_tool_that_fails_or_is_missing_is_quoted() {
    let bench = Bench::new();
    ["cuobjdump", "ptxas"]
        .iter()
        .for_each(|tool| bench.install(tool, "echo out of order >&2; exit 3"));
    bench
        .run(&PARTS, "0", &CUOBJDUMP)
        .exits(1)
        .says(r#"cuobjdump" "-ptx" "#)
        .says("3): out of order");
    bench
        .run(&PARTS, "00", &["--timing"])
        .exits(0)
        .says(r#"ptxas" "-v" "#)
        .says("3): out of order");
    assert_eq!(
        (bench.calls().lines().count(), bench.origins()),
        (2, vec!["estimate".into(); 2])
    );

    fs::remove_dir_all(bench.path("bin")).unwrap();
    bench
        .run(&PARTS, "0", &CUOBJDUMP)
        .exits(1)
        .says(r#"cannot run "cuobjdump" "-ptx""#)
        .says("CUDA_INSTALL_PATH");
    assert_eq!(
        bench
            .run(&PARTS, "01", &["--timing"])
            .exits(0)
            .stderr
            .matches("estimated")
            .count(),
        1
    );
    finish(
        bench
            .command(&PARTS, "0", &["--timing"])
            .env("PTXAS_CUDA_INSTALL_PATH", cuda13()),
    )
    .exits(0);
    assert_eq!(bench.origins(), ["ptxas"]);
}

#[test]
fn ptxas_measures_kernels_without_machine_code_and_its_answers_are_cached() {
    let bench = Bench::new();
    for expected in [&["--gpu-name=sm_90", "--gpu-name=sm_90a"][..], &[]] {
        bench.run(&PARTS, "013", &["--timing"]).exits(0);
        assert_eq!(bench.origins(), ["ptxas", "ptxas", "cubin"]);
        assert_eq!(
            bench
                .calls()
                .split(' ')
                .filter(|word| word.contains("sm_"))
                .collect::<Vec<_>>(),
            expected
        );
    }
    bench
        .run(&PARTS, "a", &["--cdp"])
        .exits(0)
        .shows("100 bytes");
    assert!(bench.calls().contains("--compile-only"));

    let report = "Compiling entry function '_Z6reportv'\nptxas info : Used 77 registers, 5 novelties, 100 bytes smem";
    bench.install("ptxas", &format!("echo \"{report}\" >&2"));
    bench
        .run(&PARTS, "a", &[])
        .exits(0)
        .prints("cudaSuccess, 77 registers, 100 bytes\n");

    // An edit keeps what ptxas says about the original.
    let edit = ".version 7.0\n.target sm_70\n.address_size 64\n.entry _Z6reportv() { ret; }\n";
    fs::write(bench.path("edit.ptx"), edit).unwrap();
    let variables = [
        ("PTX_SIM_USE_PTX_FILE", "1"),
        ("PTX_SIM_KERNELFILE", "../edit.ptx"),
    ];
    finish(bench.command(&PARTS, "0a", &["--timing"]).envs(variables))
        .prints("cudaSuccess, 77 registers, 100 bytes\n");
}

#[test]
fn the_configured_target_is_asked_about_and_may_be_rejected() {
    let bench = Bench::new();
    for (target, origin) in [(86, "ptxas"), (20, "estimate")] {
        let text =
            format!("-gpgpu_ptx_force_max_capability 80\n-gpgpu_occupancy_sm_number {target}");
        fs::write(bench.path("old.config"), text).unwrap();
        bench
            .run(&PARTS, "a0", &["--gpu", "../old.config"])
            .exits(0);
        assert!(bench.calls().contains(&format!("--gpu-name=sm_{target} ")));
        assert_eq!(
            launches(&bench.path("stats.json"))[0]["resources_from"],
            origin
        );
    }
}

#[test]
fn each_tool_runs_once_for_a_module_s_machine_code_and_not_at_all_with_a_warm_cache() {
    let bench = Bench::new();
    bench.install("nvdisasm", r#"exec "$REAL/nvdisasm" "$@""#);
    for expected in [&["ptxas", "nvdisasm"][..], &[]] {
        bench.run(&KERNELS, "spills", &["--timing"]).is_clean();
        assert_eq!(bench.machine_codes(), ["sass", "sass"]);
        let calls = bench.calls();
        let tools = calls.lines().filter_map(|call| call.split(' ').next());
        assert_eq!(Vec::from_iter(tools), expected);
    }
}

#[test]
fn with_no_listing_auto_takes_the_estimate_and_sass_fails() {
    let bench = Bench::new();
    let demanding = ["--timing", "--machine-code", "sass"];
    bench.run(&KERNELS, "spills", &["--timing"]).is_clean();
    assert_eq!(bench.machine_codes(), ["estimate", "estimate"]);
    let refused = bench.run(&KERNELS, "spills", &demanding);
    refused.says("nvdisasm is not in $CUDA_INSTALL_PATH/bin");
    assert!(!refused.status.success());

    let renaming = r#""$REAL/nvdisasm" "$@" | /bin/sed s/LDL/NOVELTY/"#;
    bench.install("nvdisasm", renaming);
    let mixed = bench.run(&KERNELS, "spills", &["--timing"]);
    mixed
        .exits(0)
        .says("is estimated: the opcode NOVELTY is not known");
    assert_eq!(bench.machine_codes(), ["sass", "estimate"]);
    let refused = bench.run(&KERNELS, "spills", &demanding);
    refused.says("as --machine-code sass asks: the opcode NOVELTY is not known");
    assert!(!refused.status.success());
}
