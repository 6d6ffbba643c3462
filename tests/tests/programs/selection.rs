//! Which PTX each module gets, and what happens to one that has none or is damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Finished, build, built, cuda13, finish, libraries, run, warpstep};

/// Part 0 has PTX for 75, 80 and 100; part 1 for 75 and 90a; part 2 has only machine code, and part 3 has both
/// for 80. Part 3 is a debug build, and comes from a static library.
pub static PARTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let ptx = |target| format!("-gencode=arch=compute_{target},code=compute_{target}");
    let builds = [
        vec![ptx("75"), ptx("80"), ptx("100")],
        vec![ptx("75"), ptx("90a"), "-lineinfo".into()],
        vec!["-gencode=arch=compute_86,code=sm_86".into()],
        vec!["-arch=sm_80".into(), "-G".into(), "-lib".into()],
    ];
    for (number, options) in builds.iter().enumerate() {
        let (part, name) = (
            format!("-DPART={number}"),
            if number == 3 { "a" } else { "o" },
        );
        let options = options
            .iter()
            .map(String::as_str)
            .chain([&*part])
            .chain((name == "o").then_some("-c"));
        build(
            &cuda13(),
            "part.cu",
            &format!("part{number}.{name}"),
            &options.collect::<Vec<_>>(),
        );
    }
    let objects = [
        "part0.o",
        "part1.o",
        "part2.o",
        "-Xlinker=--whole-archive,part3.a,--no-whole-archive",
    ];
    build(&cuda13(), "parts.cpp", "parts", &objects)
});

pub fn lines(targets: &[(u32, u32)]) -> String {
    targets
        .iter()
        .map(|(part, target)| format!("part {part}, target {target}\n"))
        .collect()
}

#[test]
fn each_module_gets_its_own_highest_target_under_the_cap() {
    for extractor in ["builtin", "cuobjdump"] {
        for (cap, first, second) in [
            ("90", 80, 90),
            ("89", 80, 75),
            ("75", 75, 75),
            ("100", 100, 90),
            ("0", 100, 90),
        ] {
            let options = ["--max-capability", cap, "--extractor", extractor];
            run(&PARTS, "01", &options)
                .exits(0)
                .prints(&lines(&[(0, first), (1, second)]));
        }
    }
    run(&PARTS, "013", &[])
        .exits(0)
        .prints(&lines(&[(0, 80), (1, 90), (3, 80)]));
    run(&PARTS, "01", &["--gpu", "a100"])
        .exits(0)
        .prints(&lines(&[(0, 80), (1, 75)]));
}

#[test]
fn the_capability_is_never_below_that_of_the_ptx_that_runs() {
    for (cap, capability, target) in [
        ("75", 90, 75),
        ("90", 90, 80),
        ("120", 120, 100),
        ("0", 100, 100),
    ] {
        let expected = format!(
            "capability {capability}, {capability}\n{}",
            lines(&[(0, target)])
        );
        run(&PARTS, "?0", &["--max-capability", cap])
            .exits(0)
            .prints(&expected);
    }
}

#[test]
fn modules_without_ptx_share_one_warning() {
    // Under this cap, each part lacks PTX in a way of its own.
    let finished = run(
        &PARTS,
        "ab",
        &["--max-capability", "70", "--gpu", "h100", "--gpu", "a100"],
    );
    assert_eq!(
        finished
            .exits(0)
            .says("has no PTX that can be used")
            .stderr
            .lines()
            .count(),
        1
    );
}

#[test]
fn a_module_without_ptx_gives_one_warning_until_it_is_launched() {
    for steps in ["0", "cc0"] {
        let finished = run(&PARTS, steps, &[]);
        assert_eq!(
            finished
                .exits(0)
                .says("machine code: sm_86")
                .stderr
                .lines()
                .count(),
            1
        );
        assert_eq!(
            finished.stdout.matches("cudaSuccess").count(),
            steps.len() - 1
        );
    }
    for ending in ["", "_", "!"] {
        run(&PARTS, &format!("20{ending}"), &[])
            .exits(1)
            .prints(&lines(&[(0, 80)]))
            .says("cannot launch _Z6reportv")
            .says("(PTX: none; machine code: sm_86; cap: 90)")
            .says("`-gencode arch=compute_90,code=compute_90`")
            .says("--cuda-include-ptx=all");
    }
    run(&PARTS, "0_", &[]).exits(0);
}

/// Runs part 0 with no wrapper, beside a `gpgpusim.config` as a Windows editor saves it.
fn beside_configuration(text: &str, variables: &[(&str, &str)]) -> (Finished, serde_json::Value) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("gpgpusim.config"),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    )
    .unwrap();
    let mut command = Command::new(&*PARTS);
    command
        .arg("0")
        .current_dir(&folder)
        .env("LD_PRELOAD", libraries().join("libcuda.so.1"));
    let finished = finish(
        command
            .env("WARPSTEP_STATS", "stats.json")
            .envs(variables.iter().copied()),
    );
    let statistics = fs::read(folder.path().join("stats.json")).unwrap_or(b"null".into());
    (
        finished,
        serde_json::from_slice::<serde_json::Value>(&statistics).unwrap()["kernels"][0].clone(),
    )
}

#[test]
fn gpgpusims_file_sets_the_cap_and_the_mode_and_its_variable_wins() {
    let text = |mode| {
        format!(
            "-gpgpu_ptx_force_max_capability 0 # none\n-gpgpu_ptx_sim_mode {mode}\n-gpgpu_ptx_force_max_capability 75\n"
        )
    };
    for (mode, variable, is_timed) in [
        (0, "", true),
        (1, "", false),
        (0, "1", false),
        (1, "0", true),
    ] {
        let (finished, launch) =
            beside_configuration(&text(mode), &[("PTX_SIM_MODE_FUNC", variable)]);
        finished.exits(0).shows("target 75");
        assert_eq!(launch["cycles"].is_u64(), is_timed);
    }
}

#[test]
fn the_wrapper_reads_gpgpusims_file_only_when_asked_to() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("gpgpusim.config"),
        "-gpgpu_ptx_force_max_capability 75",
    )
    .unwrap();
    let run = |options: &[&str]| {
        finish(
            warpstep(&["run"])
                .args(options)
                .arg(&*PARTS)
                .arg("0")
                .current_dir(&folder),
        )
    };
    run(&[])
        .shows("target 80")
        .says("add --gpu gpgpusim.config");
    run(&["--gpu", "gpgpusim.config"]).shows("target 75");
    run(&["--gpu", "gpgpusim.config", "--max-capability", "0"]).shows("target 100");
}

#[test]
fn ptxplus_asks_for_real_machine_code_and_the_variable_wins() {
    let ptxplus = "-gpgpu_ptx_convert_to_ptxplus 1";
    let (finished, launch) = beside_configuration(ptxplus, &[]);
    finished.exits(0);
    assert_eq!(launch["machine_code"], "sass");
    let no_tools = [("CUDA_INSTALL_PATH", "/absent"), ("PATH", "/absent")];
    let (finished, _) = beside_configuration(ptxplus, &no_tools);
    finished.says("as --machine-code sass asks");
    let (_, launch) = beside_configuration(ptxplus, &[("WARPSTEP_MACHINE_CODE", "estimate")]);
    assert_eq!(launch["machine_code"], "estimate");
}

#[test]
fn a_bad_value_is_refused_with_its_line() {
    let option = "-gpgpu_ptx_force_max_capability 7.5";
    let (finished, _) = beside_configuration(&format!("# first\n{option}"), &[]);
    finished
        .exits(1)
        .prints("")
        .says(&format!("gpgpusim.config:2: `{option}`: invalid digit"));
}

#[test]
fn of_a_thousand_modules_only_the_launched_ones_are_loaded() {
    LazyLock::force(&PARTS);
    let program = build(
        &cuda13(),
        "parts.cpp",
        "thousand",
        &[&format!("-Xlinker={}", ["part0.o"; 1000].join(","))],
    );
    let finished = run(&program, "$07$", &[]);
    let sizes = finished
        .is_clean()
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("1000 parts, "));
    assert_eq!(sizes.collect::<Vec<_>>(), ["0 KiB", "9 KiB"]);
}

/// A copy of the program in which part 0's fatbin has these bytes at an offset.
fn damaged(folder: &Path, offset: usize, bytes: &[u8]) -> PathBuf {
    let (path, mut program) = (folder.join("damaged"), fs::read(&*PARTS).unwrap());
    let object = fs::read(built().join("part0.o")).unwrap();
    let fatbin = object
        .windows(4)
        .position(|word| word == 0xBA55_ED50_u32.to_le_bytes())
        .unwrap();
    let start = program
        .windows(400)
        .position(|window| *window == object[fatbin..][..400])
        .unwrap();
    program[start + offset..][..bytes.len()].copy_from_slice(bytes);
    // Another test's child must not inherit a descriptor through which the program can be written.
    fs::write(folder.join("bytes"), program).unwrap();
    finish(Command::new("install").arg(folder.join("bytes")).arg(&path)).is_clean();
    path
}

#[test]
fn a_damaged_fatbin_is_named_and_the_other_modules_still_run() {
    let folder = tempfile::tempdir().unwrap();
    for (offset, bytes, words) in [
        (0, &b"junk"[..], "not a fatbin"),
        (8, &u64::MAX.to_le_bytes(), "above the limit"),
        (8, &(1_u64 << 30).to_le_bytes(), "the fatbin is cut off"),
        (8, &200_u64.to_le_bytes(), "a fatbin entry is cut off"),
        (
            16 + 56,
            &(1_u64 << 30).to_le_bytes(),
            "does not have the 1073741824 bytes",
        ),
        (96, &[0xff; 64], "does not decompress"),
    ] {
        let (program, options) = (
            damaged(folder.path(), offset, bytes),
            ["--max-capability", "75"],
        );
        run(&program, "01", &options)
            .exits(1)
            .prints(&lines(&[(1, 75)]))
            .says("damaged: ")
            .says(words);
        finish(warpstep(&["inspect"]).args(options).arg(&program))
            .exits(1)
            .says(words);
    }
}
